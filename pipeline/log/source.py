"""A partition's source rows, whether they are still raw or were packed.

Epochs are packed in order, and pruned in order. So `packs` is sorted by offset, by age and by
place in `packed`, and is searched by bisection, with no index to keep.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby, islice

from pipeline.events.envelope import Domain
from pipeline.events.errors import FormatError, VerificationError
from pipeline.events.records import Slices
from pipeline.events.rows import Batch, Rows
from pipeline.events.topics import Topic
from pipeline.log.interface import Log, Record
from pipeline.tracks.packed import Pack, decode_pack, decode_packed
from pipeline.tracks.segment import Header, Segment, seal, window_source, with_id
from pipeline.tracks.source import Found, check_source, rows_in, slices_in, windows_of

_Faults = dict[bytes, VerificationError]


class Source:
    """It remembers the packs that it has read, so make one for each task."""

    def __init__(self, log: Log, partition: int) -> None:
        self._log = log
        self._partition = partition
        self._pack_from = lru_cache(64)(self._read_pack_from)

    def find(self, segments: Sequence[Segment], epoch: range | None = None) -> Iterator[Found]:
        """Each segment with its rows, proven against its receipt, or with why there are none.

        Given the `epoch` of the segments, raw rows that none of them covers come too, with None.
        """
        faults: _Faults = {}
        left = yield from self._from_packed(segments, faults)
        others = epoch is not None and self.pack_of(epoch.start) is None
        ranges = [epoch] if epoch and others else [segment.receipt.offsets for segment in left]
        proven = set()
        for segment, rows in rows_in(left, self.slices(ranges), others=others):
            if segment and isinstance(rows, VerificationError):
                faults.setdefault(segment.id, rows)
            else:
                proven.add(segment and segment.id)
                yield segment, rows
        # They may have been packed, and their raw records freed, while we read.
        left = yield from self._from_packed([s for s in left if s.id not in proven], faults)
        yield from ((segment, faults[segment.id]) for segment in left)

    def not_packed(self, segments: Sequence[Segment]) -> list[Segment]:
        """Those whose packed record, read now, doesn't match their receipt."""
        proven = {segment.id for segment, _ in self._from_packed(segments, {}) if segment}
        return [segment for segment in segments if segment.id not in proven]

    def start(self) -> int:
        """Rows that were first stored below this offset have been pruned."""
        raw = self._log.bounds(Topic.OBSERVATIONS)[self._partition].start
        packed = self._log.bounds(Topic.PACKED)[self._partition].start
        pruned = self.last_pack(lambda pack: pack.end <= packed)
        if (pruned.place + 1 if pruned else 0) == self._packs_end():
            return raw
        # Not the next pack's start: one between them may be damaged.
        return min(raw, pruned.checkpoint.end if pruned else 0)

    def rebuild(
        self, epoch: range, wanted: Collection[bytes], others: Sequence[Segment]
    ) -> Iterator[Segment]:
        """Seal the epoch's source again, and give the segments that come out with a `wanted` id.

        `others` are its other segments, as far as they are known.
        """
        left, pack = set(wanted), self.pack_of(epoch.start)
        offsets = [pack.by_id[id_] for id_ in left if id_ in pack.by_id] if pack else []
        for _, header, rows in self.unpacked(offsets):
            if (segment := with_id(seal(header, rows))).id in left:
                left.remove(segment.id)
                yield segment
        for owner, window in windows_of(others, self.slices([epoch] if left else []), others=True):
            if owner is None:
                source = window_source(window, self._log.namespace, self._partition)
                if (segment := with_id(seal(*source))).id in left:
                    yield segment

    def packed_until(self) -> int:
        """The offset of `observations` after the last epoch that has a pack."""
        return last.checkpoint.end if (last := self.last_pack()) else 0

    def latest_packed(self, most_rows: int) -> Iterator[Batch]:
        """About that many of the last live rows that were packed, shared among their tracks."""
        stop, erasures = self._log.bounds(Topic.SEGMENTS)[self._partition].end, b""
        for pack in islice(self._packs_backwards(), 64):
            # Kafka hands out an erased segment's record until it has compacted the topic.
            start = max(0, stop - 2 * len(pack.offsets) - 16)
            records = self._scan(Topic.SEGMENTS, start, stop)
            erasures += b"".join(r.value for r in records if Domain.ERASURE.tags(r.value))
            offsets, stop = [at for id_, at in pack.by_id.items() if id_ not in erasures], start
            share = most_rows // max(len(offsets), 1) + 1
            for _, header, rows in self.unpacked(offsets):
                if not header.capture:
                    most_rows -= min(share, len(rows))
                    yield Batch.of_track(header.track, rows.take(slice(-share, None)))
            if most_rows <= 0:
                return

    def slices(self, ranges: Sequence[range]) -> Iterator[tuple[int, Slices]]:
        """The raw records in any of these ranges of offsets."""
        done = 0
        for span in sorted(ranges, key=lambda span: span.start):
            records = self._scan(Topic.OBSERVATIONS, max(span.start, done), span.stop)
            yield from slices_in(records, self._partition, self._log.partitions)
            done = max(done, span.stop)

    def unpacked(self, offsets: Collection[int]) -> Iterator[tuple[int, Header, Rows]]:
        """Those of these packed records that can be read. Nothing has proven them yet."""
        for record in self._packed_records(offsets):
            with suppress(FormatError):
                yield record.offset, *decode_packed(record.value)

    def pack_of(self, offset: int) -> Pack | None:
        """The pack of the epoch that holds this offset of `observations`."""
        pack = self.first_pack(lambda pack: pack.checkpoint.end > offset)
        return pack if pack and pack.checkpoint.start <= offset else None

    def first_pack(self, wanted: Callable[[Pack], bool]) -> Pack | None:
        """`wanted` must hold for every later pack too."""
        end = self._packs_end()
        return self._pack_from(self._bisect(wanted, end), end)

    def last_pack(self, wanted: Callable[[Pack], bool] | None = None) -> Pack | None:
        """`wanted` must hold for every earlier pack too."""
        end = self._packs_end()
        if wanted:
            end = self._bisect(lambda pack: not wanted(pack), end)
        return next(self._packs_backwards(end), None)

    def packs_from(self, offset: int) -> Iterator[Pack]:
        """The packs of the epochs that end after this offset of `observations`."""
        pack = self.first_pack(lambda pack: pack.checkpoint.end > offset)
        while pack:
            yield pack
            pack = self._read_pack_from(pack.place + 1, self._packs_end())

    def _bisect(self, wanted: Callable[[Pack], bool], end: int) -> int:
        def holds(place: int) -> bool:
            return (pack := self._pack_from(place, end)) is None or wanted(pack)

        return bisect_left(range(end), True, key=holds)

    def _packs_end(self) -> int:
        return self._log.bounds(Topic.PACKS)[self._partition].end

    def _packs_backwards(self, end: int | None = None) -> Iterator[Pack]:
        for place in reversed(range(self._packs_end() if end is None else end)):
            if pack := self._read_pack_from(place, place + 1):
                yield pack

    def _read_pack_from(self, place: int, end: int) -> Pack | None:
        for at in range(place, end):
            for record in self._log.read(Topic.PACKS, self._partition, at, at + 1):
                with suppress(FormatError):
                    if (pack := decode_pack(record.value)).place == at:
                        return pack
        return None

    def _from_packed(
        self, segments: Sequence[Segment], faults: _Faults
    ) -> Generator[Found, None, list[Segment]]:
        """Yield the segments that are proven from packed records, and return the rest."""
        left, places, pack = {segment.id: segment for segment in segments}, {}, None
        covered = range(0)
        for segment in sorted(segments, key=lambda segment: segment.receipt.first_offset):
            if (offset := segment.receipt.first_offset) not in covered:
                pack = self.first_pack(lambda pack: pack.checkpoint.end > offset)
                covered = range(offset, pack.checkpoint.end if pack else 2**63)
            if pack and segment.id in pack.by_id:
                places[pack.by_id[segment.id]] = segment
        for offset, _, value in self._packed_records(places):
            segment = places[offset]
            try:
                header, rows = decode_packed(value)
                check_source(segment, header, rows)
            except (FormatError, VerificationError) as error:
                faults[segment.id] = VerificationError(f"Its packed source fails. {error}")
            else:
                yield left.pop(segment.id), rows
        return list(left.values())

    def _packed_records(self, offsets: Collection[int]) -> Iterator[Record]:
        for _, run in groupby(enumerate(sorted(offsets)), lambda pair: pair[1] - pair[0]):
            adjacent = [offset for _, offset in run]
            yield from self._scan(Topic.PACKED, adjacent[0], adjacent[-1] + 1)

    def _scan(self, topic: Topic, start: int, stop: int) -> Iterator[Record]:
        return self._log.scan(topic, self._partition, start, stop)
