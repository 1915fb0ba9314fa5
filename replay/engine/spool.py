"""An external sort: rows go in a chunk at a time, and come out by key and then by time.

Each chunk is sorted on its way in. Past a budget, chunks move to a temporary file, so memory
doesn't grow with the capture. Rows with the same key and time keep their order.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from pipeline.events.errors import StoreError
from pipeline.events.rows import Codes, Ints

MEMORY_BYTES = 160 * 2**20
SORT_ROWS = 2**18
_MERGE_ROWS = 1024

# "t" is the time. A column that only some chunks have reads as NaN in the others, or as 0.
Columns = dict[str, NDArray[Any]]


class Scratch:
    """Keeps arrays for several spools: in memory within one budget, then in one temporary file."""

    def __init__(self) -> None:
        self._room = MEMORY_BYTES
        self._file: IO[bytes] | None = None

    def keep(self, array: NDArray[Any]) -> "Kept":
        if array.nbytes <= self._room:
            self._room -= array.nbytes
            return array
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            start = self._file.tell()
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise StoreError(
                f"The capture can't be sorted in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from None
        return _Spilled(self._file.fileno(), start, array.dtype, array.shape)

    def close(self) -> None:
        if self._file:
            self._file.close()


@dataclass(frozen=True, slots=True)
class _Spilled:
    """Read back by slices. A memory map would count against the process once it was touched."""

    descriptor: int
    start: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        first, stop, _ = rows.indices(self.shape[0])
        size = self.dtype.itemsize * (self.shape[1] if len(self.shape) > 1 else 1)
        data = os.pread(self.descriptor, (stop - first) * size, self.start + first * size)
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])


Kept = NDArray[Any] | _Spilled


@dataclass(frozen=True, slots=True)
class _Chunk:
    """The rows of `keys[i]` are those from `starts[i]` up to `starts[i + 1]`."""

    keys: Codes
    starts: Ints
    columns: Mapping[str, Kept]

    def span(self, low: int, high: int) -> tuple[int, int]:
        start, stop = self.starts[np.searchsorted(self.keys, (low, high))].tolist()
        return start, stop

    def read(self, start: int, stop: int) -> Columns:
        return {name: column[start:stop] for name, column in self.columns.items()}

    def time_at(self, row: int) -> int:
        return int(self.columns["t"][row : row + 1][0])


class Spool:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._chunks: list[_Chunk] = []

    def add(self, key: Codes, columns: Columns) -> None:
        """Take rows that are grouped by rising key, as `key_order` leaves them."""
        if not len(key):
            return
        columns = _by_time_within_key(key, columns)
        starts = np.concatenate([[0], np.flatnonzero(key[1:] != key[:-1]) + 1, [len(key)]])
        kept = {name: self._scratch.keep(column) for name, column in columns.items()}
        self._chunks.append(_Chunk(key[starts[:-1]], starts, kept))

    def parts(self, rows: int) -> Iterator[tuple[int, Columns]]:
        """Each key's rows in time order, `rows` at a time but for its last part."""
        counts = np.zeros(max((int(c.keys[-1]) + 1 for c in self._chunks), default=0), np.int64)
        for chunk in self._chunks:
            counts[chunk.keys] += np.diff(chunk.starts)
        ends, low = np.cumsum(counts), 0
        while low < len(counts):
            high = int(np.searchsorted(ends, ends[low] - counts[low] + SORT_ROWS, "right"))
            if high <= low + 1:
                yield from ((low, part) for part in _resized(self._merged(low), rows))
            else:
                for key, whole in self._sorted_together(low, high):
                    yield from ((key, part) for part in _resized(iter([whole]), rows))
            low = max(high, low + 1)

    def _sorted_together(self, low: int, high: int) -> Iterator[tuple[int, Columns]]:
        """For keys that have few rows, where one sort is quicker than a merge for each."""
        keys, pieces = [], []
        for chunk in self._chunks:
            first, last = np.searchsorted(chunk.keys, (low, high)).tolist()
            if first < last:
                keys.append(
                    np.repeat(chunk.keys[first:last], np.diff(chunk.starts[first : last + 1]))
                )
                pieces.append(chunk.read(*chunk.span(low, high)))
        if not pieces:
            return
        key = np.concatenate(keys)
        order = key_order(key)
        key = key[order]
        columns = _by_time_within_key(key, take(_joined(pieces), order))
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(key)) + 1).tolist(), len(key)]):
            yield int(key[start]), take(columns, slice(start, stop))

    def _merged(self, key: int) -> Iterator[Columns]:
        spans = [(chunk, *chunk.span(key, key + 1)) for chunk in self._chunks]
        spans = [(chunk, start, stop) for chunk, start, stop in spans if start < stop]
        if all(a.time_at(stop - 1) <= b.time_at(i) for (a, _, stop), (b, i, _) in pairwise(spans)):
            yield from (chunk.read(start, stop) for chunk, start, stop in spans)
            return
        # Short stretches are loaded in the order of their first rows. What lies before the next
        # one's first row is final, and what is left over is at most one stretch a chunk.
        stretches = sorted(
            (chunk.time_at(row), index, row, min(row + _MERGE_ROWS, stop))
            for index, (chunk, start, stop) in enumerate(spans)
            for row in range(start, stop, _MERGE_ROWS)
        )
        left: list[Columns] = []
        step = max(SORT_ROWS // _MERGE_ROWS, 1)
        for at in range(0, len(stretches), step):
            loaded = [
                spans[index][0].read(start, stop) | {"chunk": np.full(stop - start, index)}
                for _, index, start, stop in stretches[at : at + step]
            ]
            rows = _joined(left + loaded)
            rows = take(rows, np.lexsort((rows["chunk"], rows["t"])))
            final = len(rows["t"])
            if at + step < len(stretches):
                t_ns, index = stretches[at + step][:2]
                final = int(
                    ((rows["t"] < t_ns) | (rows["t"] == t_ns) & (rows["chunk"] <= index)).sum()
                )
            left = [take(rows, slice(final, None))]
            del rows["chunk"]
            yield take(rows, slice(final))


def key_order(key: Codes) -> Ints | slice:
    """The stable order that groups the rows by key."""
    if (key[1:] >= key[:-1]).all():
        return slice(None)
    # numpy sorts small integers by radix, in linear time.
    return np.argsort(key.astype(np.min_scalar_type(int(key.max()))), kind="stable")


def take(columns: Columns, which: Ints | slice) -> Columns:
    if isinstance(which, slice):
        return {name: column[which] for name, column in columns.items()}
    return {name: column.take(which, axis=0) for name, column in columns.items()}


def _by_time_within_key(key: Codes, columns: Columns) -> Columns:
    t_ns = columns["t"]
    back = np.flatnonzero(t_ns[1:] < t_ns[:-1])
    return take(columns, np.lexsort((t_ns, key))) if (key[back] == key[back + 1]).any() else columns


def _joined(pieces: Sequence[Columns]) -> Columns:
    if len(pieces) == 1:
        return dict(pieces[0])
    blank = {
        name: np.array(np.nan if column.dtype.kind == "f" else 0, column.dtype)
        for piece in pieces
        for name, column in piece.items()
    }
    return {
        name: np.concatenate([p[name] if name in p else np.full(len(p["t"]), fill) for p in pieces])
        for name, fill in blank.items()
    }


def _resized(pieces: Iterator[Columns], rows: int) -> Iterator[Columns]:
    waiting: list[Columns] = []
    room = rows
    for piece in pieces:
        while len(piece["t"]) >= room:
            yield _joined([*waiting, take(piece, slice(room))])
            piece, waiting, room = take(piece, slice(room, None)), [], rows
        if len(piece["t"]):
            waiting.append(piece)
            room -= len(piece["t"])
    if waiting:
        yield _joined(waiting)
