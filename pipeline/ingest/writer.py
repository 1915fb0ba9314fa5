"""The batching writer: every observation enters the log through here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pipeline.events import limits
from pipeline.events.policy import Policy
from pipeline.events.records import Slices, encode_record
from pipeline.events.rejects import Reject, screen
from pipeline.events.rounding import round_rows
from pipeline.events.rows import Batch, Rows, merge_codes
from pipeline.events.state import RECORD_CHANGES, Change, in_slices
from pipeline.events.topics import Topic, partition_of
from pipeline.ingest.privacy import Privacy
from pipeline.ingest.state_filter import StateFilter
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.interface import Entry, Log, reject_entries

if TYPE_CHECKING:
    from pipeline.ingest.crossings import StoredRows
    from pipeline.ingest.masking import Convert

# By the tracks' real names.
Changes = Mapping[str, Sequence[Change]]
_Slice = tuple[str, int, Sequence[Change]]  # track, rows and changes


@dataclass(frozen=True, slots=True)
class SourceOffsets:
    """The first and last offset of `observations` that a write took in one partition."""

    partition: int
    first_offset: int
    last_offset: int


@dataclass(frozen=True, slots=True)
class Written:
    """A durable write: how many rows it accepted, where they are, and why it refused the rest.

    `repeats` of the accepted rows were in the log already, and were not stored again.
    """

    accepted: int
    offsets: tuple[SourceOffsets, ...]
    rejects: tuple[Reject, ...]
    repeats: int = 0


class BatchWriter:
    """Screens and rounds batches, applies the privacy settings, stamps the policy and appends. It
    has no clock and no buffer, so the same batches always make the same records.

    `write` is `screen`, `round`, `changes`, `mask` and `append`, which may be called one by one.
    Privacy zones use `stored` to see steps from earlier writes, and `convert` for other frames.
    """

    def __init__(
        self,
        log: Log,
        policy_for: Callable[[str], Policy],
        source: str = "",
        capture: bytes = b"",
        privacy: Privacy | None = None,
        stored: "StoredRows | None" = None,
        convert: "Convert | None" = None,
        state: StateFilter | None = None,
    ) -> None:
        self.log = log
        self._source = source
        self._capture = capture
        self._privacy = privacy or Privacy()
        self._policy_for = policy_for
        self.stored_name = lru_cache(limits.CACHED_TRACKS)(self._privacy.stored_name)
        self._privacy.check_key()
        self.state = state or StateFilter()
        self._zones = self._crossings = self._state_mask = None
        if self._privacy.zones:
            with IMPORT_LOCK:
                from pipeline.ingest import crossings, masking  # shapely is slow to import

            self._zones = masking.ZoneMask(self._privacy.zones, convert)
            self._state_mask = masking.StateMask(self._zones, lambda t: policy_for(t).max_gap_ns)
            if stored:
                self._crossings = crossings.Crossings(log, self._zones, stored, self.partition_of)

    def write(
        self, batch: Batch, rejects: Sequence[Reject] = (), *, latest_ns: int | None = None
    ) -> Written:
        """Append `batch` and the `rejects` that its reader found. Refuse rows past `latest_ns`."""
        batch, screened = screen(batch, self._source, latest_ns=latest_ns)
        changes, refused = self.changes(batch := self.round(batch))
        written = self.append(self.mask(batch), [*rejects, *screened, *refused], changes)
        return replace(written, accepted=batch.observations)

    def round(self, batch: Batch) -> Batch:
        """Screened rows, each at its track's `resolution_m`."""
        wanted = [self._policy_for(track).resolution_m or 0.0 for track in batch.tracks]
        if not (len(batch) and any(wanted)):
            return batch
        row_wants = np.array(wanted)[batch.track]
        if self._zones:
            # Rounding must not carry a position out of the zone that hides it.
            row_wants[self._zones.inside(batch.rows)] = 0.0
        rows = batch.rows
        xyz, extras = rows.xyz.copy(), {name: rows.extras[name].copy() for name in rows.extras}
        for resolution_m in filter(None, set(wanted)):
            at = np.flatnonzero(row_wants == resolution_m)
            rounded = round_rows(rows.take(at), resolution_m)
            xyz[at] = rounded.xyz
            for name, values in rounded.extras.items():
                extras[name][at] = values
        return replace(batch, rows=Rows(rows.t_ns, xyz, rows.frame, rows.frames, extras))

    def changes(self, batch: Batch) -> tuple[Changes, list[Reject]]:
        """What to store of the state in rounded rows. If it is not stored, clear `state`."""
        return self.state.changes(self._state_mask.apply(batch) if self._state_mask else batch)

    def mask(self, batch: Batch) -> Batch:
        """Rounded rows as the log will hold them, still under their real names."""
        if self._zones and self._crossings and not self._capture:
            self._zones.forget_steps()  # Another writer may come between: `append` asks the log.
        return self._zones.apply(batch) if self._zones else batch

    def append(
        self, batch: Batch, rejects: Sequence[Reject] = (), changes: Changes | None = None
    ) -> Written:
        """Append rows that were screened and masked. The result has the rejects unredacted."""
        if self._capture:
            rejects = [r.model_copy(update={"capture": self._capture.hex()}) for r in rejects]
        redacted = [self._privacy.redact(reject) for reject in rejects]
        if self._crossings and len(batch) and not self._capture:
            markers = self._crossings.markers(batch)
            marked = Batch.concat([markers, batch]) if len(markers) else batch
            taken = self._store(marked, redacted, changes=changes)
            if not self._crossings.follows(taken):
                self.mark_crossings([batch])
        else:
            taken = self._store(batch, redacted, self._capture, changes)
        spans = tuple(SourceOffsets(p, at[0], at[-1]) for p, at in taken.items())
        return Written(len(batch), spans, tuple(rejects))

    def mark_crossings(self, batches: Iterable[Batch]) -> None:
        """Break each step across a privacy zone between these rows and those that the log holds."""
        if self._crossings:
            for batch in batches:
                if len(markers := self._crossings.markers(batch)):
                    self._store(markers)

    def partition_of(self, track: str) -> int:
        return partition_of(self.stored_name(track), self.log.partitions)

    def _store(
        self,
        batch: Batch,
        rejects: Sequence[Reject] = (),
        capture: bytes = b"",
        changes: Changes | None = None,
    ) -> dict[int, list[int]]:
        """The offsets that the rows took in each partition."""
        entries = list(self._entries(batch, capture, changes or {}))
        offsets = self.log.append(entries + reject_entries(rejects))
        taken: dict[int, list[int]] = {}
        for entry, offset in zip(entries, offsets, strict=False):
            taken.setdefault(entry.partition, []).append(offset)
        return taken

    def _entries(self, batch: Batch, capture: bytes, changes: Changes) -> Iterator[Entry]:
        if changes:
            batch = replace(batch, tracks=(*batch.tracks, *changes.keys() - set(batch.tracks)))
            changes = {self.stored_name(track): own for track, own in changes.items()}
        real = batch.tracks
        if self._privacy.renames:
            codes, names = merge_codes([(batch.track, [self.stored_name(name) for name in real])])
            batch = Batch(batch.rows, codes, names)
        real_name = {self.stored_name(name): name for name in real}
        counts = np.bincount(batch.track, minlength=len(batch.tracks)).tolist()
        order = sorted(
            (partition_of(track, self.log.partitions), track, code)
            for code, track in enumerate(batch.tracks)
            if counts[code] or track in changes
        )
        rows = batch.rows
        if len(order) > 1:
            # numpy sorts 16-bit keys by radix, in linear time.
            rank = np.zeros(len(counts), np.uint16 if len(order) <= 2**16 else np.int64)
            rank[[code for _, _, code in order]] = np.arange(len(order))
            rows = rows.take(np.argsort(rank.take(batch.track), kind="stable"))
        start = 0
        for partition, slices in _plan([(p, t, counts[c]) for p, t, c in order], rows, changes):
            tracks, sizes, _ = zip(*slices, strict=True)
            stop = start + sum(sizes)
            policies = [self._policy_for(real_name[track]) for track in tracks]
            changed = {track: some for track, _, some in slices if some}
            part = rows.take(slice(start, stop))
            record = Slices(tracks, sizes, policies, part, capture, changes=changed)
            yield Entry(Topic.OBSERVATIONS, partition, encode_record(record))
            start = stop


def _plan(
    tracks: list[tuple[int, str, int]], rows: Rows, changes: Changes
) -> list[tuple[int, list[_Slice]]]:
    """Pack each (partition, track, row count), in order, into records of one full slice's size."""
    records: list[tuple[int, list[_Slice]]] = []
    start = room = room_for_changes = 0
    for partition, track, count in tracks:
        slices: Iterable[tuple[int, Sequence[Change]]] = [(count, ())]
        if track in changes or count > limits.SLICE_ROWS:
            slices = in_slices(rows.t_ns[start : start + count], changes.get(track, ()))
        start += count
        for number, (size, some) in enumerate(slices):
            full = not records or size > room or len(some) > room_for_changes
            if full or number or records[-1][0] != partition:
                records.append((partition, []))
                room, room_for_changes = limits.SLICE_ROWS, RECORD_CHANGES
            records[-1][1].append((track, size, some))
            room -= size
            room_for_changes -= len(some)
    return records
