"""The batching writer: every observation enters the log through here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
from pipeline.events.topics import Topic, partition_of
from pipeline.ingest.privacy import Privacy
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.interface import Entry, Log, reject_entries

if TYPE_CHECKING:
    from pipeline.ingest.crossings import StoredRows
    from pipeline.ingest.masking import Convert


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

    `write` is `screen`, `round`, `mask` and `append`, which a caller may also call one by one.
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
    ) -> None:
        self.log = log
        self._source = source
        self._capture = capture
        self._privacy = privacy or Privacy()
        self._policy_for = policy_for
        self.stored_name = lru_cache(limits.CACHED_TRACKS)(self._privacy.stored_name)
        self._privacy.check_key()
        self._zones = self._crossings = None
        if self._privacy.zones:
            with IMPORT_LOCK:
                from pipeline.ingest import crossings, masking  # shapely is slow to import

            self._zones = masking.ZoneMask(self._privacy.zones, convert)
            if stored:
                self._crossings = crossings.Crossings(log, self._zones, stored, self.partition_of)

    def write(
        self, batch: Batch, rejects: Sequence[Reject] = (), *, latest_ns: int | None = None
    ) -> Written:
        """Append `batch` and the `rejects` that its reader found. Refuse rows past `latest_ns`."""
        batch, screened = screen(batch, self._source, latest_ns=latest_ns)
        written = self.append(self.mask(self.round(batch)), [*rejects, *screened])
        return replace(written, accepted=len(batch))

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

    def mask(self, batch: Batch) -> Batch:
        """Rounded rows as the log will hold them, still under their real names."""
        if self._zones and self._crossings and not self._capture:
            self._zones.forget_steps()  # Another writer may come between: `append` asks the log.
        return self._zones.apply(batch) if self._zones else batch

    def append(self, batch: Batch, rejects: Sequence[Reject] = ()) -> Written:
        """Append rows that were screened and masked. The result has the rejects unredacted."""
        if self._capture:
            rejects = [r.model_copy(update={"capture": self._capture.hex()}) for r in rejects]
        redacted = [self._privacy.redact(reject) for reject in rejects]
        if self._crossings and len(batch) and not self._capture:
            markers = self._crossings.markers(batch)
            taken = self._store(Batch.concat([markers, batch]) if len(markers) else batch, redacted)
            if not self._crossings.follows(taken):
                self.mark_crossings([batch])
        else:
            taken = self._store(batch, redacted, self._capture)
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
        self, batch: Batch, rejects: Sequence[Reject] = (), capture: bytes = b""
    ) -> dict[int, list[int]]:
        """The offsets that the rows took in each partition."""
        entries = list(self._entries(batch, capture))
        offsets = self.log.append(entries + reject_entries(rejects))
        taken: dict[int, list[int]] = {}
        for entry, offset in zip(entries, offsets, strict=False):
            taken.setdefault(entry.partition, []).append(offset)
        return taken

    def _entries(self, batch: Batch, capture: bytes) -> Iterator[Entry]:
        real = batch.tracks
        if self._privacy.renames:
            codes, names = merge_codes([(batch.track, [self.stored_name(name) for name in real])])
            batch = Batch(batch.rows, codes, names)
        real_name = {self.stored_name(name): name for name in real}
        counts = np.bincount(batch.track, minlength=len(batch.tracks)).tolist()
        order = sorted(
            (partition_of(track, self.log.partitions), track, code)
            for code, track in enumerate(batch.tracks)
            if counts[code]
        )
        rows = batch.rows
        if len(order) > 1:
            # numpy sorts 16-bit keys by radix, in linear time.
            rank = np.zeros(len(counts), np.uint16 if len(order) <= 2**16 else np.int64)
            rank[[code for _, _, code in order]] = np.arange(len(order))
            rows = rows.take(np.argsort(rank.take(batch.track), kind="stable"))
        start = 0
        for partition, tracks, sizes in _plan([(p, track, counts[c]) for p, track, c in order]):
            stop = start + sum(sizes)
            policies = [self._policy_for(real_name[track]) for track in tracks]
            record = Slices(tracks, sizes, policies, rows.take(slice(start, stop)), capture)
            yield Entry(Topic.OBSERVATIONS, partition, encode_record(record))
            start = stop


def _plan(tracks: list[tuple[int, str, int]]) -> list[tuple[int, list[str], list[int]]]:
    """Pack each (partition, track, row count), in order, into records of one full slice's size."""
    records: list[tuple[int, list[str], list[int]]] = []
    room = 0
    for partition, track, count in tracks:
        for start in range(0, count, limits.SLICE_ROWS):
            size = min(count - start, limits.SLICE_ROWS)
            if size > room or records[-1][0] != partition:
                records.append((partition, [], []))
                room = limits.SLICE_ROWS
            records[-1][1].append(track)
            records[-1][2].append(size)
            room -= size
    return records
