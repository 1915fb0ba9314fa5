"""A bounded memory of the rows written last, so that a message delivered twice is stored once.

A source repeats what was not acknowledged, which after a crash includes rows that did reach the
log. So the memory starts from the log's own tail.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from pipeline.events.errors import FormatError
from pipeline.events.records import Slices, decode_record
from pipeline.events.rows import LOST, Batch, Mask
from pipeline.events.topics import Topic
from pipeline.log.interface import Log

ROWS = 2**18
_RECALL_RECORDS = 4096

_Words = NDArray[np.uint64]


class Repeats:
    """Knows at least the last ROWS rows, by a 64-bit hash of every column."""

    def __init__(self, log: Log, stored_name: Callable[[str], str]) -> None:
        self._log = log
        self._stored_name = stored_name
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def marks(self, batch: Batch) -> list[int]:
        return _hashes(batch, [self._stored_name(track) for track in batch.tracks])

    def fresh(self, marks: list[int]) -> Mask:
        """Which rows repeat neither a remembered row nor an earlier one of these."""
        unseen = set(marks) - self._newer - self._older
        fresh = np.full(len(marks), len(unseen) == len(marks))
        if 0 < len(unseen) < len(marks):
            first = dict(zip(reversed(marks), range(len(marks) - 1, -1, -1), strict=True))
            fresh[[first[mark] for mark in unseen]] = True
        return fresh

    def remember(self, marks: list[int]) -> None:
        if len(self._newer) >= ROWS:
            self._older, self._newer = self._newer, set()
        self._newer.update(marks[-ROWS:])

    def recall(self) -> None:
        """Remember the live rows at the end of the log."""
        marks: list[int] = []
        for batch in self._tail():
            marks += _hashes(batch, batch.tracks)
            if len(marks) >= ROWS:
                break
        self.remember(marks[:ROWS])

    def _tail(self) -> Iterator[Batch]:
        """The last records, newest first, from each partition in turn and in growing steps."""
        bounds = self._log.bounds(Topic.OBSERVATIONS)
        stops = [end for _, end in bounds]
        read, step, rows = 0, 1, 0
        while (
            read < _RECALL_RECORDS and stops != [start for start, _ in bounds] and rows < 4 * ROWS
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


def _hashes(batch: Batch, tracks: Sequence[str]) -> list[int]:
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
    """SplitMix64's finaliser: one to one, and each bit of the input stirs the whole output."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
