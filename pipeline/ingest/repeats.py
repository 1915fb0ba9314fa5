"""Recognising rows that a live source sends again."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from pipeline.events.envelope import Domain
from pipeline.events.errors import FormatError
from pipeline.events.records import Slices, decode_record
from pipeline.events.rows import LOST, Batch, Mask
from pipeline.events.topics import Topic
from pipeline.log.interface import Log
from pipeline.log.source import Source

REMEMBERED_ROWS = 2**18
_RECALL_RECORDS = 4096

_Words = NDArray[np.uint64]


class Repeats:
    """Remembers at least the last REMEMBERED_ROWS rows, by a 64-bit hash of every column.

    A source repeats what was not acknowledged, which after a crash includes rows that did reach
    the log, so `recall` reads the log's tail. Two sets take a whole batch in one call, where an
    LRU cache would take a call for each row.
    """

    def __init__(self, log: Log, stored_name: Callable[[str], str]) -> None:
        self._log = log
        self._stored_name = stored_name
        self._newer: set[int] = set()
        self._older: set[int] = set()
        self._ends = [0] * log.partitions  # of `segments`, when we last looked for erasures

    def hashes(self, batch: Batch) -> list[int]:
        return _row_hashes(batch, [self._stored_name(track) for track in batch.tracks])

    def fresh(self, hashes: list[int]) -> Mask:
        """Which rows repeat neither a remembered row nor an earlier one of these."""
        unseen = set(hashes)
        if not (unseen.isdisjoint(self._newer) and unseen.isdisjoint(self._older)):
            unseen = unseen - self._newer - self._older
        fresh = np.full(len(hashes), len(unseen) == len(hashes))
        if 0 < len(unseen) < len(hashes):
            first = dict(zip(reversed(hashes), range(len(hashes) - 1, -1, -1), strict=True))
            fresh[[first[hash_] for hash_ in unseen]] = True
        return fresh

    def remember(self, hashes: list[int]) -> None:
        if len(self._newer) >= REMEMBERED_ROWS:
            self._older, self._newer = self._newer, set()
        self._newer.update(hashes[-REMEMBERED_ROWS:])

    def drop_forgotten(self) -> bool:
        """A row that was erased is no repeat. Start again if any may have been, and say so."""
        ends = [end for _, end in self._log.bounds(Topic.SEGMENTS)]
        spans = list(enumerate(map(range, self._ends, ends)))
        records = (
            r for p, at in spans for r in self._log.scan(Topic.SEGMENTS, p, at.start, at.stop)
        )
        if sum(len(at) for _, at in spans) < _RECALL_RECORDS and not any(
            Domain.ERASURE.tags(record.value) and b"forget" in record.value for record in records
        ):
            self._ends = ends
            return False
        self._newer, self._older = set(), set()
        self.recall()
        return True

    def recall(self) -> None:
        """Remember the live rows at the end of the log."""
        self._ends = [end for _, end in self._log.bounds(Topic.SEGMENTS)]
        hashes: list[int] = []
        for batch in chain(self._tail(), self._packed_tail()):
            hashes += _row_hashes(batch, batch.tracks)
            if len(hashes) >= REMEMBERED_ROWS:
                break
        self.remember(hashes[:REMEMBERED_ROWS])

    def _tail(self) -> Iterator[Batch]:
        """The last unpacked records, newest first, by partition in turn and in growing steps."""
        bounds = [
            (max(start, Source(self._log, partition).packed_until()), end)
            for partition, (start, end) in enumerate(self._log.bounds(Topic.OBSERVATIONS))
        ]
        bounds = [(min(start, end), end) for start, end in bounds]
        stops = [end for _, end in bounds]
        read, step, rows = 0, 1, 0
        while (
            read < _RECALL_RECORDS
            and stops != [start for start, _ in bounds]
            and rows < 4 * REMEMBERED_ROWS
        ):
            for partition, (first, _) in enumerate(bounds):
                start, stop = max(first, stops[partition] - step), stops[partition]
                for record in self._log.scan(Topic.OBSERVATIONS, partition, start, stop):
                    with suppress(FormatError):
                        if isinstance(found := decode_record(record.value), Slices):
                            rows += len(found.rows)
                            if not found.capture:
                                yield found.batch()
                stops[partition] = start
                read += stop - start
            step = min(2 * step, 128)

    def _packed_tail(self) -> Iterator[Batch]:
        count = self._log.partitions
        for partition in range(count):
            yield from Source(self._log, partition).latest_packed(REMEMBERED_ROWS // count)


def _row_hashes(batch: Batch, tracks: Sequence[str]) -> list[int]:
    rows = batch.rows
    placed = rows.frame != LOST
    state = _mixed(_name_hashes(tracks)[batch.track] ^ rows.t_ns.view(np.uint64))
    state = _mixed(state ^ _name_hashes((*rows.frames, ""))[rows.frame])
    for axis in np.where(placed[:, None], rows.xyz, 0.0).T:
        state = _mixed(state ^ axis.view(np.uint64))
    # A sum, so that neither the order of the extras nor an empty one counts.
    for name, values in rows.extras.items():
        term = _mixed(_mixed(values.view(np.uint64)) ^ _name_hashes([name]))
        state += term * (placed & ~np.isnan(values))
    hashes: list[int] = state.tolist()
    return hashes


def _name_hashes(names: Sequence[str]) -> _Words:
    return np.fromiter(map(hash, names), np.int64, len(names)).view(np.uint64)


def _mixed(words: _Words) -> _Words:
    """SplitMix64's finaliser: one to one, and each bit of the input affects the whole output."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
