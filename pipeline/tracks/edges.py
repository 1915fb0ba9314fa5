"""A line as a table of straight edges with their times, so that many tracks fit in one array."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.events import limits
from pipeline.events.rows import Floats, Ints, Mask
from pipeline.events.times import SECOND_NS
from pipeline.tracks.runs import STRAY, starts_of
from pipeline.tracks.timeline import Timeline
from pipeline.tracks.transforms import Placement
from pipeline.tracks.visits import merge_periods, overlaps

# `speedAt` in the incident page's scene.js follows the same rule.
_STEADY_NS = SECOND_NS
_SHARP_COSINE = 0.5**0.5


class EdgeTable(NamedTuple):
    """A row for each edge. `t_ns`, `xy` and `sources` then have its two ends.

    `sources` are places in a list of evidence. A lone observation is an edge with no speed (NaN).
    """

    t_ns: Ints
    xy: Floats
    error_m: Floats
    speed_m_per_s: Floats
    sources: Ints

    def take(self, rows: Ints | Mask) -> "EdgeTable":
        return EdgeTable._make(column[rows] for column in self)

    def at(self, rows: Ints, t_ns: Ints) -> Floats:
        """The position on each of those edges at a time of its own."""
        times, ends = self.t_ns.take(rows, axis=0), self.xy.take(rows, axis=0)
        share = (t_ns - times[:, 0]) / np.maximum(times[:, 1] - times[:, 0], 1)
        result: Floats = ends[:, 0] + (ends[:, 1] - ends[:, 0]) * share[:, None]
        return result

    def inside(self, periods: Ints) -> "EdgeTable":
        """The edges cut to `periods`, which are sorted and apart."""
        edge, *ends = overlaps(self.t_ns[:, 0], self.t_ns[:, 1], periods[:, 0], periods[:, 1])
        found, t_ns = self.take(edge), np.column_stack(ends)
        cut, end = np.nonzero(t_ns != found.t_ns)
        found.xy[cut, end] = self.at(edge[cut], t_ns[cut, end])
        return found._replace(t_ns=t_ns)

    def placed(self, placement: Placement) -> "EdgeTable":
        """The edges in another frame. Their error leaves out the placement's own."""
        if not placement.steps:
            return self
        a, b = self.xy[:, 0], self.xy[:, 1]
        bare = replace(placement, error_m=0.0)
        error_m = np.maximum(bare.widen(self.error_m, a), bare.widen(self.error_m, b))
        xy = np.stack([placement.apply(a), placement.apply(b)], axis=1)
        return self._replace(xy=xy, error_m=error_m + placement.bend_m(a, b))


def concatenated(tables: Sequence[EdgeTable]) -> EdgeTable:
    if len(tables) == 1:
        return tables[0]
    return EdgeTable._make(map(np.concatenate, zip(*tables, strict=True)))


def run_edges(line: Timeline) -> EdgeTable:
    """The edges of every run, and the bridges. Where runs overlap, so do their edges."""
    edges = line.edges()
    return _table(line, edges.start, edges.end, edges.error_m)


def dense_edges(line: Timeline) -> EdgeTable:
    """For a line that keeps every observation: each is joined to the next in time, in any run."""
    every = np.arange(len(line.t_ns))
    main = every[line.flags[line.anchor_run] != STRAY]
    main = main[np.argsort(line.t_ns[main], kind="stable")]
    t_ns = line.t_ns[main]
    joined = (np.diff(t_ns) > 0) & (np.diff(np.searchsorted(line.stretches[1], t_ns)) == 0)
    start, end = main[:-1][joined], main[1:][joined]
    alone = np.ones(len(every), np.bool_)
    alone[start] = alone[end] = False
    start, end = np.append(start, every[alone]), np.append(end, every[alone])
    return _table(line, start, end, np.zeros(len(start)))


def steady_speeds(line: Timeline, t_ns: Ints, speeds: Floats) -> Floats:
    """`speeds` at those times, but the straight way over a second where noise makes a zigzag.

    A zigzag is two turns of over 45 degrees in that second. There, the edges of someone who stands
    still are as fast as a runner's.
    """
    main = np.flatnonzero(line.flags[line.anchor_run] != STRAY)
    times, first = np.unique(line.t_ns[main], return_index=True)
    if len(times) < 4:
        return speeds
    xyz, (firsts, lasts) = line.xyz[main[first]], line.stretches
    dx, dy = np.diff(xyz[:, :2], axis=0).T
    steps = np.hypot(dx, dy)
    sharp = dx[:-1] * dx[1:] + dy[:-1] * dy[1:] < _SHARP_COSINE * steps[:-1] * steps[1:]
    turns_ns = times[1:-1][sharp]
    stretch = np.searchsorted(firsts, t_ns, "right") - 1
    low = np.maximum(t_ns - _STEADY_NS // 2, firsts[stretch])
    high = np.minimum(t_ns + _STEADY_NS // 2, lasts[stretch])
    noisy = np.searchsorted(turns_ns, high) - np.searchsorted(turns_ns, low, "right") >= 2
    ends = np.stack([low[noisy], high[noisy]]) - times[0]
    way = [np.diff(np.interp(ends, times - times[0], axis), axis=0)[0] for axis in xyz.T]
    found = speeds.copy()
    found[noisy] = np.linalg.norm(way, axis=0) / (ends[1] - ends[0]) * SECOND_NS
    return np.where(np.isnan(speeds), np.nan, found)


def overlapping_runs(line: Timeline) -> Ints:
    """The periods in which late data makes runs overlap."""
    before, after = line.leader[:-1], line.order[1:]
    both = (line.first_ns[after] < line.last_ns[before]) & (line.flags[after] != STRAY)
    before, after = before[both], after[both]
    return union(line.first_ns[after], np.minimum(line.last_ns[before], line.last_ns[after]))


def union(low: Ints, high: Ints) -> Ints:
    """Any periods as rows that are sorted and apart."""
    order = np.argsort(low, kind="stable")
    return np.column_stack(merge_periods(low[order], high[order])[1:])


def shared(periods: Ints, others: Ints) -> Ints:
    """The time that is in both. `others` are sorted and apart."""
    return np.column_stack(overlaps(periods[:, 0], periods[:, 1], others[:, 0], others[:, 1])[1:])


def without(periods: Ints, others: Ints) -> Ints:
    """The time in `periods` that is not in `others`, with its ends. Both are sorted and apart."""
    free = np.concatenate([[-limits.TIME_NS], others.ravel(), [limits.TIME_NS]]).reshape(-1, 2)
    found = shared(periods, free)
    return found.compress(found[:, 0] < found[:, 1], axis=0)


def length_ns(periods: Ints) -> int:
    return int((periods[:, 1] - periods[:, 0]).sum())


def touches(periods: Ints, low: Ints, high: Ints) -> Mask:
    """Whether each period from `low` to `high` shares a time with `periods`."""
    return np.searchsorted(periods[:, 1], low) < np.searchsorted(periods[:, 0], high, "right")


def ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every number of each half-open range, after the place of that range."""
    counts = stops - starts
    place = np.repeat(np.arange(len(counts)), counts)
    return place, np.arange(len(place)) + (starts - starts_of(counts))[place]


def _table(line: Timeline, start: Ints, end: Ints, error_m: Floats) -> EdgeTable:
    ends = np.column_stack([start, end])
    t_ns, xyz = line.t_ns[ends], line.xyz[ends]
    seconds = np.where(start == end, np.nan, (t_ns[:, 1] - t_ns[:, 0]) / SECOND_NS)
    speed = np.linalg.norm(xyz[:, 1] - xyz[:, 0], axis=1) / seconds
    xy = np.ascontiguousarray(xyz[:, :, :2])
    return EdgeTable(t_ns, xy, error_m, speed, line.run_evidence[line.anchor_run[ends]])
