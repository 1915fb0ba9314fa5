"""Plain numpy answers from rows in memory. It shares no query code with the pipeline."""

from dataclasses import dataclass

import numpy as np

from pipeline.events.rows import Floats, Ints, Mask, Rows
from replay.demo.scenarios import Box

Period = tuple[int, int]

_BLOCK_ROWS = 32_768


@dataclass(frozen=True, eq=False)
class Line:
    """One track in one frame, in time order. A row is `joined` if it leads to the next."""

    rows: Rows
    joined: Mask

    @classmethod
    def of(cls, rows: Rows, lost_ns: Ints, max_gap_ns: int) -> "Line":
        unmarked = np.diff(np.searchsorted(lost_ns, rows.t_ns)) == 0
        return cls(rows, np.append((np.diff(rows.t_ns) <= max_gap_ns) & unmarked, False))

    @classmethod
    def unbroken(cls, rows: Rows) -> "Line":
        return cls(rows, np.arange(len(rows)) < len(rows) - 1)

    @property
    def period(self) -> Period:
        return int(self.rows.t_ns[0]), int(self.rows.t_ns[-1])

    def around(self, times: Ints) -> tuple[Ints, Ints]:
        """The rows on either side of each time. At a row, in a gap or outside, they are one."""
        t_ns = self.rows.t_ns
        before = np.maximum(np.searchsorted(t_ns, times, "right") - 1, 0)
        return before, before + (self.joined[before] & (t_ns[before] < times))

    def at(self, times: Ints) -> Floats:
        (before, after), t_ns, xyz = self.around(times), self.rows.t_ns, self.rows.xyz
        share = (times - t_ns[before]) / np.maximum(t_ns[after] - t_ns[before], 1)
        start = xyz.take(before, axis=0)
        result: Floats = start + (xyz.take(after, axis=0) - start) * share[:, None]
        return result

    def gaps(self, from_ns: int, to_ns: int) -> list[Period]:
        first, stop = self._rows_for(from_ns, to_ns)
        opens = first + np.flatnonzero(~self.joined[first : stop - 1])
        starts, ends = self.rows.t_ns[opens].tolist(), self.rows.t_ns[opens + 1].tolist()
        return list(zip(starts, ends, strict=True))

    def visits(self, box: Box, from_ns: int, to_ns: int) -> list[Period]:
        """When the line is in the box, cut to the period."""
        first, stop = self._rows_for(from_ns, to_ns)
        t_ns, xy = self.rows.t_ns[first:stop], self.rows.xyz[first:stop, :2]
        x, y = xy.T
        beyond = (x < box[0], y < box[1], x > box[2], y > box[3])
        sides = np.bitwise_or.reduce([side.view(np.uint8) << n for n, side in enumerate(beyond)])
        following = np.where(self.joined[first:stop], np.append(sides[1:], sides[-1]), sides)
        start = np.flatnonzero(sides & following == 0)
        end = np.minimum(start + self.joined[first + start], len(t_ns) - 1)
        low, high = t_ns[start], t_ns[end]
        crossing = np.flatnonzero(sides[start] | sides[end])
        enter, leave = _clipped(xy[start[crossing]], xy[end[crossing]], box)
        span = high[crossing] - low[crossing]
        low[crossing] += (enter * span).astype(np.int64)
        high[crossing] -= ((1 - leave) * span).astype(np.int64)
        inside = (low <= high) & (high >= from_ns) & (low <= to_ns)
        inside[crossing[enter > leave]] = False
        low, high = low[inside].clip(from_ns), high[inside].clip(max=to_ns)
        if not len(low):
            return []
        apart = low[1:] > high[:-1]
        opens, closes = low[np.append(True, apart)], high[np.append(apart, True)]
        return list(zip(opens.tolist(), closes.tolist(), strict=True))

    def last_in(self, box: Box, before_ns: int) -> int | None:
        """Search backwards, a block at a time."""
        t_ns = self.rows.t_ns
        for stop in range(int(np.searchsorted(t_ns, before_ns, "right")), 0, -_BLOCK_ROWS):
            to_ns = min(int(t_ns[min(stop, len(t_ns) - 1)]), before_ns)
            if found := self.visits(box, int(t_ns[max(stop - _BLOCK_ROWS, 0)]), to_ns):
                return found[-1][1]
        return None

    def _rows_for(self, from_ns: int, to_ns: int) -> tuple[int, int]:
        """The rows of the period, and one more on either side."""
        t_ns = self.rows.t_ns
        first = max(int(np.searchsorted(t_ns, from_ns)) - 1, 0)
        return first, min(int(np.searchsorted(t_ns, to_ns, "right")) + 1, len(t_ns))


def _clipped(start: Floats, end: Floats, box: Box) -> tuple[Floats, Floats]:
    """The shares of each edge at which it enters and leaves the box (Liang and Barsky)."""
    step = end - start
    with np.errstate(divide="ignore", invalid="ignore"):
        a, b = (np.array(box[:2]) - start) / step, (np.array(box[2:]) - start) / step
    # An edge that is level on an axis is within the box's range there, or it would not be here.
    enter = np.where(step == 0, 0, np.minimum(a, b)).max(axis=1, initial=0)
    leave = np.where(step == 0, 1, np.maximum(a, b)).min(axis=1, initial=1)
    return enter, leave
