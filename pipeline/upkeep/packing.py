"""`pack`: from raw records to one packed record for each segment.

Each step takes a few epochs of one partition, and may be cut off anywhere:

1. Append each segment's rows to `packed`, and after each epoch an empty record.
2. Append each epoch's pack, which lists them. The next step removes records that no pack lists.
3. Read the packed records back and prove them against their receipts. Then free the raw ones.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, islice
from typing import NamedTuple

from pipeline.events import records, wire
from pipeline.events.envelope import Envelope
from pipeline.events.errors import VerificationError
from pipeline.events.rows import Rows
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log
from pipeline.log.source import Source
from pipeline.log.watching import drop_old_snapshots
from pipeline.queries.checks import unreadable_packs
from pipeline.tracks.checkpoints import Kind, decode_checkpoint
from pipeline.tracks.damage import Fault
from pipeline.tracks.packed import NOT_PACKED, Pack, encode_pack, encode_packed
from pipeline.tracks.segment import Segment
from pipeline.tracks.verify import uncovered_key
from pipeline.upkeep.backend import UPKEEP_LOCK, Backend
from pipeline.views.tracks.damage import REMEDY, known_faults, note_faults
from pipeline.views.tracks.epochs import (
    CheckpointRow,
    checkpoint_at,
    checkpoints_after,
    has_source,
    is_gone,
    segments_in,
)

_STEP_ROWS = 2**19
_STEP_EPOCHS = 256
_THREADS = 4
_COUNTING = threading.Lock()


@dataclass(frozen=True, slots=True)
class Packed:
    """`freed_bytes` is the raw records that went, less the packed ones that came.

    `left_out` names the damage at which a partition's packing waits.
    """

    segments: int
    freed_bytes: int
    left_out: list[str]


@dataclass(slots=True)
class Tally:
    """The fields of `Packed`, while the steps run."""

    segments: int = 0
    freed_bytes: int = 0
    left_out: list[str] = field(default_factory=list)


def pack(
    backend: Backend, partitions: Iterable[int] | None = None, keep_raw_s: float = 0
) -> Packed:
    """Pack all that is checkpointed, and free the raw records that are `keep_raw_s` old."""
    done = Tally()
    for _ in pack_steps(backend, done, partitions, keep_raw_s, side_by_side=True):
        pass
    return Packed(done.segments, max(0, done.freed_bytes), done.left_out)


def pack_steps(
    backend: Backend,
    done: Tally,
    partitions: Iterable[int] | None = None,
    keep_raw_s: float = 0,
    *,
    only_pruned: bool = False,
    side_by_side: bool = False,
) -> Iterator[None]:
    """With `only_pruned`, it writes just the packs of epochs that have no source any more.

    With `side_by_side`, each turn at the lock takes a step in every partition, on all cores.
    """
    wanted = range(backend.log.partitions) if partitions is None else sorted(partitions)
    backend.tracks.sync(wanted)
    before_ms = (time.time() - keep_raw_s) * 1000 if keep_raw_s else math.inf
    # No further than the present head, or a busy partition would never be finished.
    until = {partition: backend.tracks.head(partition).end for partition in wanted}
    if only_pruned:
        until = {p: backend.log.bounds(Topic.OBSERVATIONS)[p].start for p in wanted}

    def succeeds(action: Callable[[_Step], bool], partition: int) -> bool:
        try:
            return action(_Step(backend, partition, done, until[partition], before_ms))
        except VerificationError as error:
            done.left_out.append(f"Partition {partition} is not packed to its end. {error}")
            return False

    for partition in wanted:
        drop_old_snapshots(backend.log, partition)
    for group in [list(wanted)] if side_by_side else [[partition] for partition in wanted]:
        while group := [partition for partition in group if succeeds(_Step.has_work, partition)]:
            with backend.log.lock(UPKEEP_LOCK):
                backend.tracks.sync(group)
                group = list(compress(group, _for_each(partial(succeeds, _Step.run), group)))
            yield
    done.left_out.sort()


def _for_each(work: Callable[[int], bool], partitions: list[int]) -> list[bool]:
    """Hashing, coding and SQLite all release the GIL."""
    if len(partitions) == 1:
        return [work(*partitions)]
    threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _THREADS), thread_name_prefix="pack")
    try:
        return list(threads.map(work, partitions))
    finally:
        threads.shutdown(cancel_futures=True)


class _Encoded(NamedTuple):
    """An epoch's records for `packed`: one for each of `ids`, and then the empty one."""

    signed: Envelope
    stored_ms: int
    ids: list[bytes]
    records: list[bytes]


class _Step:
    def __init__(
        self, backend: Backend, partition: int, done: Tally, until: int, before_ms: float
    ) -> None:
        self._log, self._view, self._partition = backend.log, backend.tracks, partition
        self._done, self._until, self._before_ms = done, until, before_ms
        self._source = Source(self._log, partition)
        self._last = self._source.last_pack()
        self._free_until = backend.processed_until(partition, until)
        self._raw_start = self._log.bounds(Topic.OBSERVATIONS)[partition].start
        self._loaded: dict[bytes, Segment] = {}
        self._rows = 0

    def has_work(self) -> bool:
        return next(self._to_free(), None) is not None or next(self._to_pack(), None) is not None

    def run(self) -> bool:
        if next(self._to_free(), None) is None:
            self._pack()
        self._free()
        return True

    def _to_pack(self) -> Iterator[CheckpointRow]:
        """Raises if the very next epoch is damaged. Later damage only ends the list."""
        database, start = self._view.database, self._last.checkpoint.end if self._last else 0
        for count, epoch in enumerate(checkpoints_after(database, self._partition, start)):
            if epoch.end > self._until or count == _STEP_EPOCHS:
                return
            if not count:
                faults = [
                    f for f in known_faults(database, self._partition) if f.epoch.stop > start
                ]
                if _has_unreadable_pack_after(self._log, self._partition, self._last):
                    raise VerificationError(f"The list of its last pack is damaged. {REMEDY}")
            if faults and faults[0].epoch.start < epoch.end:
                if count:
                    return
                raise VerificationError(f"{faults[0].reason} {REMEDY}")
            yield epoch

    def _to_free(self) -> Iterator[Pack]:
        for pack in self._source.packs_from(self._raw_start):
            if pack.stored_ms > self._before_ms or pack.checkpoint.end > self._free_until:
                return
            yield pack

    def _pack(self) -> None:
        log, partition, last = self._log, self._partition, self._last
        remove_unlisted(log, partition, last)
        epochs = self._encode_next()
        values = [value for epoch in epochs for value in epoch.records]
        offsets = iter(log.append([Entry(Topic.PACKED, partition, value) for value in values]))
        end, total_bytes = (last.end, last.total_bytes) if last else (0, 0)
        packs = []
        for place, epoch in enumerate(epochs, log.bounds(Topic.PACKS)[partition].end):
            taken = list(islice(offsets, len(epoch.records)))
            places = dict(zip(epoch.ids, taken, strict=False))
            ids = decode_checkpoint(epoch.signed).segments
            listed = tuple(places.get(id_, NOT_PACKED) for id_ in ids)
            end = taken[-1] + 1 if taken else end
            total_bytes += sum(map(len, epoch.records))
            packs.append(Pack(place, epoch.signed, epoch.stored_ms, listed, end, total_bytes))
        log.append([Entry(Topic.PACKS, partition, encode_pack(pack)) for pack in packs])
        self._count(sum(len(epoch.ids) for epoch in epochs), -sum(map(len, values)))

    def _count(self, segments: int, freed_bytes: int) -> None:
        with _COUNTING:
            self._done.segments += segments
            self._done.freed_bytes += freed_bytes

    def _encode_next(self) -> list[_Encoded]:
        epochs: list[_Encoded] = []
        for epoch in self._to_pack():
            try:
                epochs.append(self._encode(epoch))
            except VerificationError:
                if epochs:
                    break
                raise
            if self._rows > _STEP_ROWS:
                break
        return epochs

    def _encode(self, epoch: CheckpointRow) -> _Encoded:
        signed = self._view.segments.signed_at(self._partition, epoch.cursor - 1, epoch.id)
        listed = decode_checkpoint(signed).segments
        stored_ms = stored_at_ms(self._log, self._partition, epoch)
        if epoch.start < self._raw_start:
            return _Encoded(signed, stored_ms, [], [])
        segments, encoded = self._segments(epoch.offsets), {}
        uncovered = uncovered_key(self._partition, epoch.offsets)
        for segment, rows in self._source.find(segments, epoch.offsets):
            if segment and isinstance(rows, VerificationError):
                self._fail(Kind.SOURCE, segment.id, str(rows), epoch.offsets)
            elif segment and isinstance(rows, Rows):
                encoded[segment.id] = encode_packed(segment, rows)
                self._rows += len(rows)
            elif len(segments) == len(listed) and not is_gone(self._view.database, uncovered):
                why = "An epoch holds observations that no segment covers."
                self._fail(Kind.RECORD, uncovered, why, epoch.offsets)
        ids = [id_ for id_ in listed if id_ in encoded]
        # The empty record keeps an epoch whose segments were all erased from looking pruned.
        return _Encoded(signed, stored_ms, ids, [*(encoded[id_] for id_ in ids), b""])

    def _free(self) -> None:
        cut = rows = 0
        for count, pack in enumerate(self._to_free()):
            try:
                rows += self._prove(pack)
            except VerificationError:
                if cut:
                    break
                raise
            cut = pack.checkpoint.end
            if rows > _STEP_ROWS or count == _STEP_EPOCHS:
                break
        if cut:
            self._count(0, expire_raw(self._log, self._partition, cut).bytes)

    def _prove(self, pack: Pack) -> int:
        """Raise unless the epoch's raw records are needless. Return the count of its rows."""
        epoch, database = pack.checkpoint.offsets, self._view.database
        known = checkpoint_at(database, self._partition, epoch.start)
        faults = known_faults(database, self._partition)
        if not known or known.id != pack.signed.id or any(f.epoch == epoch for f in faults):
            raise VerificationError(f"The epoch from offset {epoch.start} fails. {REMEDY}")
        segments = self._segments(epoch)
        for segment, rows in self._source.find(self._source.not_packed(segments)):
            if segment and segment.id in pack.by_id and not isinstance(rows, VerificationError):
                again = {pack.by_id[segment.id]: encode_packed(segment, rows)}
                self._log.rewrite(Topic.PACKED, self._partition, again)
            if segment and self._source.not_packed([segment]):
                self._fail(Kind.SOURCE, segment.id, "Its packed source fails.", epoch)
        return sum(segment.receipt.count for segment in segments)

    def _segments(self, epoch: range) -> Sequence[Segment]:
        """Those whose source is to be kept."""
        database, start = self._view.database, self._source.start()
        ids = [row.id for row in segments_in(database, self._partition, epoch)]
        ids = [id_ for id_ in ids if has_source(database, id_, start)]
        for id_ in ids:
            try:
                self._loaded[id_] = self._loaded.get(id_) or self._view.segments.load(id_)
            except VerificationError:
                self._fail(Kind.SEGMENT, id_, f"Segment {id_.hex()[:12]} is damaged.", epoch)
        return [self._loaded[id_] for id_ in ids]

    def _fail(self, kind: Kind, key: bytes, why: str, epoch: range) -> None:
        note_faults(self._view.database, [Fault(kind, key, self._partition, why, epoch)])
        raise VerificationError(f"{why} {REMEDY}")


def stored_at_ms(log: Log, partition: int, epoch: CheckpointRow) -> int:
    """When the epoch's last record was appended, or failing that, its checkpoint."""
    found = log.read(Topic.OBSERVATIONS, partition, epoch.end - 1, epoch.end)
    return found[0].appended_ms if found and found[0].appended_ms else epoch.appended_ms


def _has_unreadable_pack_after(log: Log, partition: int, last: Pack | None) -> bool:
    return any(True for _ in unreadable_packs(log, partition, last.place + 1 if last else 0))


def remove_unlisted(log: Log, partition: int, last: Pack | None) -> None:
    """Remove the packed records of a step that was cut off. The caller holds the lock."""
    start, end = log.bounds(Topic.PACKED)[partition]
    start = max(start, last.end if last else 0)
    if start < end and not _has_unreadable_pack_after(log, partition, last):
        offsets = [record.offset for record in log.scan(Topic.PACKED, partition, start, end)]
        if offsets:
            log.remove(Topic.PACKED, partition, offsets)


@dataclass(frozen=True, slots=True)
class Expired:
    """`later` counts the records that stayed because a later release wrote them."""

    bytes: int
    later: int


def expire_raw(log: Log, partition: int, before: int, keep: Sequence[range] = ()) -> Expired:
    newest = {kind: max(decoders) for kind, decoders in records.DECODERS.items()}
    return expire_known(log, Topic.OBSERVATIONS, partition, before, newest, keep)


def expire_known(
    log: Log,
    topic: Topic,
    partition: int,
    before: int,
    newest: dict[str, int],
    keep: Sequence[range] = (),
) -> Expired:
    """Expire records, but for those in `keep` and those of a version after the `newest` known."""
    kept, size, later = set(), 0, 0
    for offset, _, value in log.scan(topic, partition, 0, before):
        if wire.is_later(value, newest):
            kept.add(offset)
            later += 1
        elif any(offset in span for span in keep):
            kept.add(offset)
        else:
            size += len(value)
    log.expire(topic, partition, before, kept)
    return Expired(size, later)
