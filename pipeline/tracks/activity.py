"""What a line adds to a report: when it moved, when it was in a zone, and where it spent time."""

from collections.abc import Iterator, Mapping

import numpy as np

from pipeline.events.rows import Floats, Ints
from pipeline.events.times import SECOND_NS
from pipeline.kernels.regions import Region, within
from pipeline.kernels.travel import noise_m, travelled
from pipeline.tracks.edges import EdgeTable, ranges, shared, union
from pipeline.tracks.phases import Motion
from pipeline.tracks.timeline import Timeline

# Whether a track moves, and how noisy it is, are judged from this much on either side too.
MARGIN_NS = 120 * SECOND_NS

# A noisy track that keeps up such a speed is moving, though its phase may say otherwise.
_SLOW_M_PER_S = 0.05, 0.5
_SLOW_STEPS = 3

_FINEST_CELL_M = 2**-5
_CELLS_ACROSS = 160
_MOST_CELLS = 40_000
# A few wild fixes must not decide the size of a heat map's cells.
_OUTLYING = 0.002


def moving_periods(line: Timeline, periods: Ints) -> Ints:
    """The parts of `periods` whose phase is moving or turning."""
    phases = Motion(line, {}).phases(int(periods[0, 0]), int(periods[-1, 1]), MARGIN_NS)
    moving = [(start, stop) for kind, start, stop, _ in phases if kind != "stationary"]
    return shared(np.array(moving, np.int64).reshape(-1, 2), periods)


def travel(
    t_ns: Ints, xyz: Floats, stretches: Ints, periods: Ints, error_m: float, kept: float
) -> tuple[float, Ints]:
    """The metres travelled in `periods`, and when in them the track crept along under its noise.

    Each period lies in one of the line's `stretches`. The positions are the share `kept` of the
    observations, with the rest within `error_m`.
    """
    t_ns, first = np.unique(t_ns, return_index=True)
    origin_ns, xyz = int(t_ns[0]), xyz.take(first, axis=0)
    t_s, asked_s = (t_ns - origin_ns) / SECOND_NS, (periods - origin_ns) / SECOND_NS
    sigma_m = noise_m(t_s, xyz, error_m, kept)
    owner = np.searchsorted(stretches[:, 0], periods[:, 0], "right") - 1
    total_m, slow_s = 0.0, [np.empty((0, 2))]
    places, starts = np.unique(owner, return_index=True)
    for (low, high), ends_s in zip(stretches[places], np.split(asked_s, starts[1:]), strict=True):
        rows = slice(np.searchsorted(t_ns, low), np.searchsorted(t_ns, high, "right"))
        times_s, metres = travelled(t_s[rows], xyz[rows], sigma_m[rows], error_m)
        total_m += float(np.diff(np.interp(ends_s, times_s, metres)).sum())
        if len(times_s) > _SLOW_STEPS and sigma_m[rows].all():
            slow_s.append(_creeping(times_s, metres))
    slow_ns = origin_ns + np.rint(np.concatenate(slow_s) * SECOND_NS).astype(np.int64)
    return total_m, shared(slow_ns, periods)


def _creeping(times_s: Floats, metres: Floats) -> Floats:
    """Several slow steps in a row at a like speed, which a stop between two legs doesn't make."""
    steps_m, steps_s = np.diff(metres), np.diff(times_s)
    speeds = np.lib.stride_tricks.sliding_window_view(steps_m / steps_s, _SLOW_STEPS)
    least, most = speeds.min(axis=1), speeds.max(axis=1)
    first = np.flatnonzero(
        (least >= _SLOW_M_PER_S[0]) & (most <= _SLOW_M_PER_S[1]) & (most < 2 * least)
    )
    # A step from or to a stop holds half of the stop's time, but was made at the same speed.
    beside = np.column_stack([first, first + _SLOW_STEPS + 1])
    extra_s = np.minimum(np.pad(steps_s, 1)[beside], np.pad(steps_m, 1)[beside] / most[first, None])
    return np.column_stack(
        [times_s[first] - extra_s[:, 0], times_s[first + _SLOW_STEPS] + extra_s[:, 1]]
    )


class ZoneShapes:
    """The zones of one frame, by name."""

    def __init__(self, regions: Mapping[str, Region]) -> None:
        self._regions = list(regions.items())
        self._bounds = np.array([region.bounds for region in regions.values()]).reshape(-1, 2, 2)

    def periods_inside(self, edges: EdgeTable) -> Iterator[tuple[str, Ints]]:
        """When the line itself was in each zone that it entered, border included."""
        a, b = edges.xy[:, 0], edges.xy[:, 1]
        (x0, y0), (x1, y1) = low, high = np.minimum(a, b).T.copy(), np.maximum(a, b).T.copy()
        near = (self._bounds[:, 0] <= high.max(axis=1)) & (self._bounds[:, 1] >= low.min(axis=1))
        for place in np.flatnonzero(near.all(axis=1)).tolist():
            (left, bottom), (right, top) = self._bounds[place].tolist()
            rows = np.flatnonzero((x1 >= left) & (x0 <= right) & (y1 >= bottom) & (y0 <= top))
            if len(rows):
                name, region = self._regions[place]
                _, edge, *shares = within(region, a[rows], b[rows], np.zeros((1, len(rows))))
                start, end = edges.t_ns[rows[edge]].T
                low_ns, high_ns = start + np.rint(np.array(shares) * (end - start)).astype(np.int64)
                yield name, union(low_ns, high_ns)


class HeatGrid:
    """Seconds spent in square cells, which double in size as the area grows."""

    def __init__(self) -> None:
        self.cell_m = _FINEST_CELL_M
        self.cells: Ints = np.empty((0, 2), np.int64)
        self.seconds: Floats = np.empty(0)

    def add(self, edges: EdgeTable) -> None:
        seconds = (edges.t_ns[:, 1] - edges.t_ns[:, 0]) / SECOND_NS
        usable = (seconds > 0) & np.isfinite(edges.xy).all(axis=(1, 2))
        if not usable.any():
            return
        xy, seconds = edges.xy[usable], seconds[usable]
        self._fit(xy.reshape(-1, 2), np.repeat(seconds, 2))
        steps = xy[:, 1] - xy[:, 0]
        counts = 1 + np.minimum(2 * np.hypot(*steps.T) / self.cell_m, 4 * _CELLS_ACROSS)
        edge, part = ranges(np.zeros(len(xy), np.int64), counts := counts.astype(np.int64))
        points = xy[edge, 0] + steps[edge] * ((part + 0.5) / counts[edge])[:, None]
        cells = np.concatenate([self.cells, np.floor(points / self.cell_m).astype(np.int64)])
        self._sum(cells, np.append(self.seconds, (seconds / counts)[edge]))
        self._fit((self.cells + 0.5) * self.cell_m, self.seconds)

    def _fit(self, xy: Floats, seconds: Floats) -> None:
        low, high = usual_bounds(xy, seconds)
        while (high - low).max() > _CELLS_ACROSS * self.cell_m or len(self.cells) > _MOST_CELLS:
            self.cell_m *= 2
            self._sum(self.cells // 2, self.seconds)

    def _sum(self, cells: Ints, seconds: Floats) -> None:
        order = np.lexsort(cells.T)
        opens = np.ones(len(order), np.bool_)
        opens[1:] = np.diff(cells[order], axis=0).any(axis=1)
        self.cells = cells[order[opens]]
        self.seconds = np.bincount(np.cumsum(opens) - 1, seconds[order]).astype(np.float64)


def usual_bounds(xy: Floats, seconds: Floats) -> Floats:
    """The lower and upper corner of where nearly all the time was spent."""
    shares = [_OUTLYING, 1 - _OUTLYING]
    result: Floats = np.quantile(xy, shares, axis=0, weights=seconds, method="inverted_cdf")
    return result
