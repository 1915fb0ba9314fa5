"""Positions and visits of many live tracks at once, where their latest rows are of the usual kind.

An open window is steady while it has one frame, no marker, and time that rises. Its rows after the
last gap are then one run with no error, so a question needs only the rows at its own times. These
are gathered from all tracks into one array, since a step for each track would cost the most.

The results must equal those of `answers` and `visits_along` on a `Timeline`, to the last bit.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from pipeline.events.rows import LOST, Floats, Ints, Rows
from pipeline.kernels.interpolate import interpolate
from pipeline.kernels.regions import Region, signed_distance
from pipeline.tracks.answers import Answer, motion_of
from pipeline.tracks.from_columns import from_columns
from pipeline.tracks.runs import quality, starts_of
from pipeline.tracks.visits import Near, Visit, sides_beyond, visits_along
from pipeline.tracks.windows import Table, Window

NEVER_NS = -(2**63)
_ROWS_AT_ONCE = 2**15
# For visits, each run gets a lane of one time axis: 19 hours. All lanes fit in an int64.
_LANE_NS = 2**46
_LANES = 2**14
_DEEP_M = 1e-3  # far more than any rounding


class SteadyRun(NamedTuple):
    """The rows from `start` to `stop` of a steady window's table, which only grows.

    `before_ns` is the time of the track's last provisional row before them. `confidence` is their
    lowest, and `variance_m2` their largest.
    """

    track: str
    frame: str
    max_gap_ns: int
    table: Table
    start: int
    stop: int
    before_ns: int
    first_ns: int
    last_ns: int
    confidence: float
    variance_m2: float

    @classmethod
    def opening(cls, window: Window, before_ns: int) -> "SteadyRun | None":
        """The run before it has taken in any row. None if the window opens with a marker."""
        table = window.table()
        if (code := table.frame_at(0)) == LOST:
            return None
        t_ns, own = table.time_at(0), (window.track, window.frames[code], window.policy.max_gap_ns)
        return cls(*own, table, 0, 0, before_ns, t_ns, t_ns, math.nan, -math.inf)

    def is_alone_from(self, from_ns: int, others_ns: int) -> bool:
        """Whether it is all of the track's line from then on, if other rows end at `others_ns`."""
        others_ns = max(others_ns, self.before_ns)
        if self.stop - self.start < 2 or self.last_ns - self.first_ns >= _LANE_NS:
            return False
        if self.first_ns - others_ns > self.max_gap_ns:
            return from_ns > others_ns
        return from_ns > self.first_ns > others_ns  # a bridge may lead to its first row


class _Part(NamedTuple):
    """The rows from `start` to `stop` of a run's table."""

    run: SteadyRun
    table: Table
    start: int
    stop: int


def extended(runs: Iterable[tuple[SteadyRun, Window]]) -> Iterator[SteadyRun]:
    """Each run with its window's new rows, but for those that are no longer steady."""
    grown = (_Part(run, w.table(), max(run.stop - 1, 0), w.count) for run, w in runs)
    for parts, rows, starts in _gathered(grown):
        t_ns, stops = rows.t_ns, np.append(starts[1:], len(rows))
        steps = np.diff(t_ns, prepend=0)
        odd = (steps <= 0) | (np.diff(rows.frame, prepend=0) != 0)
        opens = steps > np.repeat([part.run.max_gap_ns for part in parts], stops - starts)
        odd[starts], opens[starts] = False, True
        opening = np.maximum.reduceat(np.arange(len(rows)) * opens, starts)
        # Every other result is that of the rows before an opening.
        lowest, largest = (v[::2] for v in quality(rows, np.ravel([opening, stops], "F")[:-1]))
        goes_on = opening == starts
        np.fmin(lowest, [part.run.confidence for part in parts], out=lowest, where=goes_on)
        np.maximum(largest, [part.run.variance_m2 for part in parts], out=largest, where=goes_on)
        columns = (
            np.logical_or.reduceat(odd, starts),
            opening - starts,
            t_ns[stops - 1],
            lowest,
            largest,
        )
        for (run, table, from_row, stop), is_odd, skipped, last_ns, low, high in zip(
            parts, *(column.tolist() for column in columns), strict=True
        ):
            track, frame, gap_ns, _, start, _, before_ns, first_ns, _, _, _ = run
            if skipped:
                start = from_row + skipped
                before_ns, first_ns = max(before_ns, table.time_at(start - 1)), table.time_at(start)
            if not is_odd:
                yield SteadyRun(
                    track,
                    frame,
                    gap_ns,
                    table,
                    start,
                    stop,
                    before_ns,
                    first_ns,
                    last_ns,
                    low,
                    high,
                )


def steady_answers(runs: Iterable[SteadyRun], at_ns: int) -> Iterator[Answer]:
    """The positions of those that had begun by then, with speed and heading, in no order."""

    def edge(run: SteadyRun) -> _Part:
        stop = min(_rows_by(run, at_ns) + 1, run.stop)
        return _Part(run, run.table, stop - 2, stop)

    for parts, rows, starts in _gathered(edge(run) for run in runs if run.first_ns <= at_ns):
        ends = starts + 1
        before = np.where(rows.t_ns[ends] <= at_ns, ends, starts)
        t_ns, xyz = rows.t_ns[before], rows.xyz[before]
        confidence, variance_m2 = rows.extra("confidence")[before], rows.variance_m2()[before]
        status = np.where(t_ns == at_ns, "observed", "last_seen").astype(object)
        if len(between := np.flatnonzero((before == starts) & (t_ns < at_ns))):
            status[between], t_ns[between] = "interpolated", at_ns
            xyz[between] = interpolate(rows.t_ns, rows.xyz, before[between], t_ns[between])
            confidence[between] = [parts[place].run.confidence for place in between.tolist()]
            variance_m2[between] = [parts[place].run.variance_m2 for place in between.tolist()]
        steps = zip(*(rows.xyz[ends] - rows.xyz[starts]).T.tolist(), strict=True)
        steps_ns = (rows.t_ns[ends] - rows.t_ns[starts]).tolist()
        motions = list(map(motion_of, steps, steps_ns, repeat(0.0)))
        yield from from_columns(
            Answer,
            len(parts),
            track=[part.run.track for part in parts],
            status=status.tolist(),
            at_ns=repeat(at_ns),
            t_ns=t_ns.tolist(),
            frame=[part.run.frame for part in parts],
            x=xyz[:, 0].tolist(),
            y=xyz[:, 1].tolist(),
            z=xyz[:, 2].tolist(),
            error_m=repeat(0.0),
            confidence=[None if math.isnan(v) else v for v in confidence.tolist()],
            variance_m2=[None if math.isnan(v) else v for v in variance_m2.tolist()],
            provisional=repeat(True),
            speed_m_per_s=[speed for speed, _ in motions],
            heading=[heading for _, heading in motions],
        )


def steady_visits(
    runs: Iterable[SteadyRun], region: Region, period: tuple[int, int], region_error_m: float
) -> Iterator[Visit]:
    """The visits of runs in the region's frame, each run's in time order."""
    asked = [run for run in runs if run.first_ns <= period[1] and run.last_ns >= period[0]]
    for start in range(0, len(asked), _LANES):
        yield from _in_lanes(asked[start : start + _LANES], region, period, region_error_m)


def _in_lanes(
    runs: Iterable[SteadyRun], region: Region, period: tuple[int, int], region_error_m: float
) -> Iterator[Visit]:
    """The runs are laid one after another in time, as if they were a single track's."""
    from_ns, to_ns = period

    def around(run: SteadyRun) -> _Part:
        start = max(_rows_by(run, from_ns - 1) - 1, run.start)
        return _Part(run, run.table, start, min(_rows_by(run, to_ns) + 1, run.stop))

    lanes: list[SteadyRun] = []
    found = []
    for parts, rows, starts in _gathered(map(around, runs)):
        ends, xy = _near_edges(rows.xyz, starts, region, region_error_m)
        found.append((len(lanes) + np.searchsorted(starts, ends, "right") - 1, rows.t_ns[ends], xy))
        lanes += [part.run for part in parts]
    edge_lanes, t_ns, xy = map(np.concatenate, zip(*found, strict=True))
    if not len(t_ns):
        return
    first_ns = np.array([run.first_ns for run in lanes])
    last_ns = np.array([run.last_ns for run in lanes])
    shifts = np.arange(len(lanes)) * _LANE_NS - first_ns
    near = Near(t_ns + shifts[edge_lanes], xy, np.zeros(len(xy)), np.zeros_like(t_ns), [None])
    periods = first_ns.clip(min=from_ns) + shifts, last_ns.clip(max=to_ns) + shifts
    for visit in visits_along("", lanes[0].frame, [near], region, periods, region_error_m):
        lane = visit.earliest_ns // _LANE_NS
        shift = int(shifts[lane])
        yield replace(
            visit,
            track=lanes[lane].track,
            enter_ns=visit.enter_ns - shift,
            exit_ns=visit.exit_ns - shift,
            earliest_ns=visit.earliest_ns - shift,
            latest_ns=visit.latest_ns - shift,
        )


def _near_edges(xyz: Floats, starts: Ints, region: Region, error_m: float) -> tuple[Ints, Floats]:
    """The two rows and two points of each edge that may touch the region.

    Consecutive edges that lie deep inside become one that stands still there: it is the same visit.
    """
    beyond = sides_beyond(region, xyz, error_m)
    is_near = (beyond[:-1] & beyond[1:]) == 0
    is_near[starts[1:] - 1] = False
    edges = np.flatnonzero(is_near)
    a, b = xyz[edges, :2], xyz[edges + 1, :2]
    deep = signed_distance(region, a) + np.hypot(*(b - a).T) + error_m < -_DEEP_M
    opens = np.ones(len(edges) + 1, np.bool_)
    opens[1:-1] = ~(deep[:-1] & deep[1:] & (np.diff(edges) == 1))
    first, last = np.flatnonzero(opens[:-1]), np.flatnonzero(opens[1:])
    xy = np.stack([a[first], np.where(deep[first, None], a[first], b[first])], axis=1)
    return np.column_stack([edges[first], edges[last] + 1]), xy


def _rows_by(run: SteadyRun, t_ns: int) -> int:
    """The place in the table after the run's last row up to that time."""
    if t_ns >= run.last_ns:
        return run.stop
    if t_ns < run.first_ns:
        return run.start
    # Most tracks report at an even rate, which tells where to look first.
    share = (t_ns - run.first_ns) / (run.last_ns - run.first_ns)
    guess = run.start + int(share * (run.stop - run.start - 1))
    low, high, time_at = max(guess - 1, run.start), min(guess + 2, run.stop - 1), run.table.time_at
    if not time_at(low) <= t_ns < time_at(high):
        low, high = run.start, run.stop - 1
    return bisect_right(range(high), t_ns, low + 1, key=time_at)


def _gathered(parts: Iterable[_Part]) -> Iterator[tuple[Sequence[_Part], Rows, Ints]]:
    """Batches of parts, each with all their rows, and where each part's rows start."""
    alike = defaultdict(list)
    for part in parts:
        alike[part.table.extras].append(part)
    for extras, same in alike.items():
        counts = np.array([part.stop - part.start for part in same])
        cuts = np.flatnonzero(np.diff(starts_of(counts) // _ROWS_AT_ONCE)) + 1
        for low, high in pairwise([0, *cuts.tolist(), len(same)]):
            data = bytearray().join([p.table.between(p.start, p.stop) for p in same[low:high]])
            yield same[low:high], Table(extras, data).columns(), starts_of(counts[low:high])
