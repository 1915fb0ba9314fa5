"""Where straight edges come within a distance of a region of the plane."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.kernels.interpolate import Floats, Ints

_PAIRS_AT_ONCE = 2**18
_ON_THE_LINE_M = 1e-12
_ROUNDING_M = 1e-6


@dataclass(frozen=True, slots=True)
class Region:
    """All within `reach_m` of the area that the sides from `a` to `b` enclose, border included."""

    a: Floats
    b: Floats
    reach_m: float = 0.0

    @classmethod
    def of(cls, rings: Sequence[Sequence[Sequence[float]]], reach_m: float = 0.0) -> "Region":
        """A ring inside another is a hole. A ring of one corner is a point."""
        corners = [np.array(ring, np.float64) for ring in rings]
        following = [np.roll(ring, -1, axis=0) for ring in corners]
        return cls(np.concatenate(corners), np.concatenate(following), reach_m)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return self.a.min(axis=0) - self.reach_m, self.a.max(axis=0) + self.reach_m


def signed_distance(region: Region, xy: Floats) -> Floats:
    """How far each point is outside the region; negative inside."""
    result = np.empty(len(xy))
    (ax, ay), (sx, sy) = region.a.T[:, :, None], (region.b - region.a).T[:, :, None]
    by, length2 = region.b[:, 1:], np.maximum(sx * sx + sy * sy, 1e-300)
    for some in _chunks(len(xy), region):
        x, y = xy[some, 0], xy[some, 1]
        wx, wy = x - ax, y - ay
        along = np.clip((wx * sx + wy * sy) / length2, 0, 1)
        nearest = np.sqrt(((wx - along * sx) ** 2 + (wy - along * sy) ** 2).min(axis=0))
        crosses = ((ay > y) != (by > y)) & ((wx * sy < wy * sx) == (sy > 0))
        result[some] = np.where(np.logical_xor.reduce(crosses, axis=0), -nearest, nearest)
    return result - region.reach_m


def within(
    region: Region, p0: Floats, p1: Floats, margins_m: Floats
) -> tuple[Ints, Ints, Floats, Floats]:
    """The parts of edges whose signed distance is at most a margin: row, edge, from and to.

    Each row of `margins_m` has a margin for every edge. From and to are shares of the edge.
    """
    p0, p1 = np.asfortranarray(p0), np.asfortranarray(p1)
    # The distance changes no faster than one moves, which settles most edges from their middle.
    spare = margins_m - signed_distance(region, (p0 + p1) / 2)
    half = np.hypot(*(p1 - p0).T) / 2 + _ROUNDING_M
    whole_row, whole = np.nonzero(spare > half)
    row, edge = np.nonzero(np.abs(spare) <= half)
    part, start, stop = _parts(region, _take(p0, edge), _take(p1, edge), margins_m[row, edge])
    return (
        np.concatenate([whole_row, row[part]]),
        np.concatenate([whole, edge[part]]),
        np.concatenate([np.zeros(len(whole)), start]),
        np.concatenate([np.ones(len(whole)), stop]),
    )


def _parts(region: Region, p0: Floats, p1: Floats, margin_m: Floats) -> tuple[Ints, Floats, Floats]:
    """The parts of edges within their margins. The distance crosses a margin only on a circle
    round a corner or a line beside a side, so one test between each two crossings is enough.
    """
    every = np.arange(len(p0))
    edges, shares = [every, every], [np.zeros(len(p0)), np.ones(len(p0))]
    for some in _chunks(len(p0), region):
        edge, share = _crossings(region, p0[some], p1[some], margin_m[some] + region.reach_m)
        edges.append(edge + some.start)
        shares.append(share)
    edge, share = np.concatenate(edges), np.concatenate(shares)
    # As `lexsort`, but faster: numpy sorts keys of up to 16 bits by radix.
    order = np.argsort(share)
    order = order[np.argsort(edge[order].astype(np.min_scalar_type(len(p0))), kind="stable")]
    edge, share = edge[order], share[order]
    part = np.flatnonzero(edge[1:] == edge[:-1])
    edge, start, stop = edge[part], share[part], share[part + 1]
    middle = _take(p0, edge) + _take(p1 - p0, edge) * ((start + stop) / 2)[:, None]
    inside = signed_distance(region, middle) <= margin_m[edge] + _ON_THE_LINE_M
    return edge[inside], start[inside], stop[inside]


def _crossings(region: Region, p0: Floats, p1: Floats, radius: Floats) -> tuple[Ints, Floats]:
    (dx, dy), (sx, sy) = (p1 - p0).T, (region.b - region.a).T[:, :, None]
    wx, wy = region.a[:, :1] - p0[:, 0], region.a[:, 1:] - p0[:, 1]
    with np.errstate(all="ignore"):  # parallel and empty edges give NaN or infinity, and drop out
        length2, side2 = dx * dx + dy * dy, sx * sx + sy * sy
        closest = (wx * dx + wy * dy) / length2
        half = np.sqrt((radius**2 - (wx * dy - wy * dx) ** 2 / length2) / length2)
        offset, slope = radius * np.sqrt(side2), dx * sy - dy * sx
        beside = (wx * sy - wy * sx + np.stack([offset, -offset])) / slope
        along = (beside * (dx * sx + dy * sy) - (wx * sx + wy * sy)) / side2
        beside[np.abs(along - 0.5) > 0.501] = np.nan
        shares = np.concatenate([beside, [closest - half, closest + half]]).reshape(-1, len(p0))
    found = (shares > 0) & (shares < 1)
    return np.nonzero(found)[1], shares[found]


def _take(xy: Floats, rows: Ints) -> Floats:
    """Column after column, since numpy is slow on rows of two."""
    return xy.T.take(rows, axis=1).T


def _chunks(count: int, region: Region) -> list[slice]:
    size = max(1, _PAIRS_AT_ONCE // len(region.a))
    return [slice(start, start + size) for start in range(0, count, size)]
