"""Per-track windows over one partition's records.

Rows wait as bytes, row after row, so taking a slice costs one append however many columns it has.
They become arrays only when the window is read.
"""

from dataclasses import dataclass, field

import numpy as np

from pipeline.events import limits
from pipeline.events.policy import Policy
from pipeline.events.records import Slices
from pipeline.events.rows import LOST, Ints, Rows, used_codes

_FIXED_COLUMNS = 5  # t_ns, x, y, z, frame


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
    chunks: list[tuple[tuple[str, ...], bytearray]] = field(default_factory=list)

    def rows(self) -> Rows:
        return Rows.concat([self._unpacked(*chunk) for chunk in self.chunks]).canonical()

    def spans(self) -> list[tuple[str, int, int, int]]:
        """Each frame's name, first and last time, and count of observations."""
        tables = [_table(*chunk) for chunk in self.chunks]
        t_ns, frame = (np.concatenate([table[:, i] for table in tables]) for i in (0, 4))
        found = []
        for code in frame[:1].tolist() if (frame == frame[0]).all() else np.unique(frame).tolist():
            if code != LOST:
                mine = t_ns[frame == code]
                found.append((self.frames[code], int(mine.min()), int(mine.max()), len(mine)))
        return found

    def _unpacked(self, extras: tuple[str, ...], data: bytearray) -> Rows:
        table = _table(extras, data)
        floats = table.view(np.float64)
        return Rows(
            table[:, 0].copy(),
            floats[:, 1:4].copy(),
            *used_codes(table[:, 4].astype(np.int32), self.frames),
            {name: floats[:, _FIXED_COLUMNS + i].copy() for i, name in enumerate(extras)},
        )


def _table(extras: tuple[str, ...], data: bytearray) -> Ints:
    return np.frombuffer(data, np.int64).reshape(-1, _FIXED_COLUMNS + len(extras))


class Windows:
    """The open windows. One closes when it is full, or when its policy or capture changes."""

    def __init__(self) -> None:
        self.open: dict[str, Window] = {}
        self.open_rows = 0
        self.frames: list[str] = []
        self._frame_codes: dict[str, int] = {}

    def add(self, offset: int, record: Slices) -> list[Window]:
        """Take a record, and return the windows that it closed."""
        extras = tuple(record.rows.extras)
        data = self._packed(record.rows)
        row_bytes = 8 * (_FIXED_COLUMNS + len(extras))
        capture, closed, start = record.capture, [], 0
        self.open_rows += len(record.rows)
        for track, count, policy in zip(record.tracks, record.counts, record.policies, strict=True):
            window = self.open.get(track)
            if window is not None and (
                window.capture != capture
                or (window.policy is not policy and window.policy != policy)
            ):
                closed += self.close(track)
                window = None
            if window is None:
                window = Window(track, policy, capture, offset, offset, self.frames)
                self.open[track] = window
            if not window.chunks or window.chunks[-1][0] != extras:
                window.chunks.append((extras, bytearray()))
            stop = start + count * row_bytes
            window.chunks[-1][1].extend(data[start:stop])
            start = stop
            window.last_offset = offset
            window.count += count
            if window.count >= limits.WINDOW_ROWS:
                closed += self.close(track)
        return closed

    def close(self, track: str) -> list[Window]:
        """The track's window, if it has one."""
        if (window := self.open.pop(track, None)) is None:
            return []
        self.open_rows -= window.count
        return [window]

    def close_all(self) -> list[Window]:
        return [window for track in sorted(self.open) for window in self.close(track)]

    def _packed(self, rows: Rows) -> memoryview:
        for name in rows.frames:
            if self._frame_codes.setdefault(name, len(self.frames)) == len(self.frames):
                self.frames.append(name)
        codes = np.array([*(self._frame_codes[name] for name in rows.frames), LOST])
        table = np.empty((len(rows), _FIXED_COLUMNS + len(rows.extras)), np.int64)
        floats = table.view(np.float64)
        table[:, 0] = rows.t_ns
        for axis in range(3):
            floats[:, 1 + axis] = rows.xyz[:, axis]
        table[:, 4] = codes.take(rows.frame)
        for index, values in enumerate(rows.extras.values()):
            floats[:, _FIXED_COLUMNS + index] = values
        return table.reshape(-1).view(np.uint8).data
