"""Per-track windows over one partition's records.

Rows wait as bytes, row after row, so taking a slice costs one append however many columns it has.
They become arrays only when the window is read. A long record of one track waits as it came.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pipeline.events import limits
from pipeline.events.policy import Policy
from pipeline.events.records import Slices
from pipeline.events.rows import EXTRAS, LOST, Ints, Rows, used_codes
from pipeline.events.state import WINDOW_CHANGES, Change

_FIXED_COLUMNS = 5  # t_ns, x, y, z, frame
_STREAK_RECORDS = 32
_LONG_ROWS = 256
_read_int = struct.Struct("q").unpack_from


class Table(NamedTuple):
    """Rows of `_FIXED_COLUMNS` and then `extras`, eight bytes a value.

    `data` can't grow while an array views it. `between` and the `_at` methods leave no view, so
    one thread may call them while another adds rows.
    """

    extras: tuple[str, ...]
    data: bytearray

    def values(self) -> Ints:
        return np.frombuffer(self.data, np.int64).reshape(-1, _FIXED_COLUMNS + len(self.extras))

    def columns(self) -> Rows:
        """Views of the data. The frames are places in the window's `frames`."""
        table = self.values()
        floats = table.view(np.float64)
        extras = {name: floats[:, _FIXED_COLUMNS + i] for i, name in enumerate(self.extras)}
        return Rows(table[:, 0], floats[:, 1:4], table[:, 4].astype(np.int32), (), extras)

    def between(self, start: int, stop: int) -> bytearray:
        row_bytes = 8 * (_FIXED_COLUMNS + len(self.extras))
        return self.data[start * row_bytes : stop * row_bytes]

    def time_at(self, row: int) -> int:
        t_ns: int = _read_int(self.data, 8 * (_FIXED_COLUMNS + len(self.extras)) * row)[0]
        return t_ns

    def frame_at(self, row: int) -> int:
        return int(Table(self.extras, self.between(row, row + 1)).values()[0, 4])


@dataclass(slots=True)
class Window:
    """A track's slices in log order, from `first_offset` to `last_offset` inclusive."""

    track: str
    policy: Policy
    capture: bytes
    first_offset: int
    last_offset: int
    frames: list[str]
    count: int = 0
    chunks: list[Rows | Table] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    def rows(self) -> Rows:
        return Rows.concat([self._unpacked(chunk) for chunk in self.chunks]).canonical()

    def table(self) -> Table:
        """All rows as one chunk, with every column that any of them has."""
        first = self.chunks[0]
        if len(self.chunks) == 1 and isinstance(first, Table):
            return first
        extras = tuple(name for name in EXTRAS if any(name in c.extras for c in self.chunks))
        table, rest = Table(extras, bytearray()), self.chunks
        if isinstance(first, Table) and first.extras == extras:
            table, rest = first, self.chunks[1:]
        for rows in map(self._unpacked, rest):
            codes = [*map(self.frames.index, rows.frames)]
            table.data.extend(_packed(rows, codes, extras).tobytes())
        self.chunks = [table]
        return table

    def spans(self) -> list[tuple[str, int, int, int]]:
        """Each frame's name, first and last time, and count of observations."""
        if not self.count:
            return []
        t_ns, frame = map(np.concatenate, zip(*map(self._times, self.chunks), strict=True))
        found = []
        for code in frame[:1].tolist() if (frame == frame[0]).all() else np.unique(frame).tolist():
            if code != LOST:
                mine = t_ns[frame == code]
                found.append((self.frames[code], int(mine.min()), int(mine.max()), len(mine)))
        return found

    def _times(self, chunk: Rows | Table) -> tuple[Ints, Ints]:
        """Each row's time, and its frame's place in `frames`."""
        if isinstance(chunk, Rows):
            codes = np.array([*map(self.frames.index, chunk.frames), LOST])
            return chunk.t_ns, codes.take(chunk.frame)
        table = chunk.values()
        return table[:, 0], table[:, 4]

    def _unpacked(self, chunk: Rows | Table) -> Rows:
        if isinstance(chunk, Rows):
            return chunk
        rows = chunk.columns()
        extras = {name: values.copy() for name, values in rows.extras.items()}
        return Rows(rows.t_ns.copy(), rows.xyz.copy(), *used_codes(rows.frame, self.frames), extras)

    def take(self, extras: tuple[str, ...], data: memoryview) -> None:
        last = self.chunks[-1] if self.chunks else None
        if isinstance(last, Table) and last.extras == extras:
            last.data.extend(data)
        elif data:
            self.chunks.append(Table(extras, bytearray(data)))


@dataclass(slots=True)
class _Streak:
    """Records that are laid out like `first` and close no window, as most of a fleet's are.

    They are dealt to their tracks together, which spares a step for each slice.
    """

    first: Slices
    room: int
    offset: int = 0
    counts: list[Sequence[int]] = field(default_factory=list)
    tables: list[Ints] = field(default_factory=list)

    def take(self, offset: int, record: Slices, table: Ints) -> bool:
        if (
            record.changes
            or _layout(record) != _layout(self.first)
            or len(self.tables) >= _STREAK_RECORDS
        ):
            return False
        self.room -= max(record.counts)
        if self.room <= 0:
            return False
        self.offset = offset
        self.counts.append(record.counts)
        self.tables.append(table)
        return True

    def joined(self) -> tuple[list[int], Ints]:
        """Each track's count of rows, and all the rows by track."""
        counts = np.array(self.counts)
        # numpy sorts 16-bit keys by radix, and a record has at most 2**16 tracks.
        tracks = np.tile(np.arange(counts.shape[1]).astype(np.uint16), len(counts))
        order = np.argsort(tracks.repeat(counts.ravel()), kind="stable")
        return counts.sum(axis=0).tolist(), np.concatenate(self.tables).take(order, axis=0)


def _layout(record: Slices) -> tuple[object, ...]:
    return record.tracks, record.policies, record.capture, tuple(record.rows.extras)


class Windows:
    """The open windows. One closes when it is full, or when its policy or capture changes."""

    def __init__(self) -> None:
        self._open: dict[str, Window] = {}
        self._streak: _Streak | None = None
        self.open_rows = self.open_changes = 0
        self.frames: list[str] = []
        self._frame_codes: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._open)

    @property
    def open(self) -> dict[str, Window]:
        self._settle()
        return self._open

    def add(self, offset: int, record: Slices) -> list[Window]:
        """Take a record, and return the windows that it closed."""
        self._name_frames(record.rows)
        self.open_rows += len(record.rows)
        if len(record.tracks) == 1 and len(record.rows) >= _LONG_ROWS:
            self._settle()
            return self._deal(offset, record, record.counts, None, record.changes)
        codes = [self._frame_codes[name] for name in record.rows.frames]
        table = _packed(record.rows, codes, tuple(record.rows.extras))
        if self._streak and self._streak.take(offset, record, table):
            return []
        self._settle()
        closed = self._deal(offset, record, record.counts, table, record.changes)
        if not closed and len(record.tracks) > 1:
            fullest = max(self._open[track].count for track in record.tracks)
            self._streak = _Streak(record, limits.WINDOW_ROWS - fullest)
        return closed

    def _settle(self) -> None:
        streak, self._streak = self._streak, None
        if streak and streak.tables:
            self._deal(streak.offset, streak.first, *streak.joined(), {})

    def _deal(
        self,
        offset: int,
        record: Slices,
        counts: Sequence[int],
        table: Ints | None,
        changes: Mapping[str, Sequence[Change]],
    ) -> list[Window]:
        """With no `table`, the record's one track gets its rows as they are."""
        extras = tuple(record.rows.extras)
        data = None if table is None else table.reshape(-1).view(np.uint8).data
        row_bytes = 8 * (_FIXED_COLUMNS + len(extras))
        capture, closed, start = record.capture, [], 0
        for track, count, policy in zip(record.tracks, counts, record.policies, strict=True):
            window = self._open.get(track)
            if window is not None and (
                window.capture != capture
                or (window.policy is not policy and window.policy != policy)
            ):
                closed += self.close(track)
                window = None
            if window is None:
                window = Window(track, policy, capture, offset, offset, self.frames)
                self._open[track] = window
            if data is None:
                window.chunks.append(record.rows)
            else:
                window.take(extras, data[start : start + count * row_bytes])
                start += count * row_bytes
            window.last_offset = offset
            window.count += count
            if track in changes:
                window.changes += changes[track]
                self.open_changes += len(changes[track])
            if window.count >= limits.WINDOW_ROWS or len(window.changes) >= WINDOW_CHANGES:
                closed += self.close(track)
        return closed

    def close(self, track: str) -> list[Window]:
        """The track's window, if it has one."""
        if (window := self.open.pop(track, None)) is None:
            return []
        self.open_rows -= window.count
        self.open_changes -= len(window.changes)
        return [window]

    def close_all(self) -> list[Window]:
        return [window for track in sorted(self.open) for window in self.close(track)]

    def _name_frames(self, rows: Rows) -> None:
        for name in rows.frames:
            if self._frame_codes.setdefault(name, len(self.frames)) == len(self.frames):
                self.frames.append(name)


def _packed(rows: Rows, codes: list[int], extras: tuple[str, ...]) -> Ints:
    """The rows as a `Table` holds them. `codes` has one for each of their frames."""
    table = np.empty((len(rows), _FIXED_COLUMNS + len(extras)), np.int64)
    floats = table.view(np.float64)
    table[:, 0] = rows.t_ns
    for axis in range(3):
        floats[:, 1 + axis] = rows.xyz[:, axis]
    table[:, 4] = np.array([*codes, LOST]).take(rows.frame)
    for index, name in enumerate(extras):
        floats[:, _FIXED_COLUMNS + index] = rows.extra(name)
    return table
