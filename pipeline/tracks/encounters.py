"""When two tracks came within a distance of each other, as far as their bounds can tell.

Each dense track is within an edge's error of its line. So two tracks *may* have been within the
distance wherever their lines are within it plus both errors, and *must* have been wherever their
lines are within it less both errors. An encounter is one unbroken period of "may".

Time is cut into slabs, and each line gets a box in each slab. Only edges whose boxes touch are
compared. While two edges last, one track moves straight as seen from the other, so their closest
approach and the ends of the period each have a formula.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pipeline.events.rows import Floats, Ints, Mask
from pipeline.events.state import Value
from pipeline.events.times import SECOND_NS
from pipeline.late_imports import IMPORT_LOCK
from pipeline.tracks.edges import EdgeTable, ranges
from pipeline.tracks.timeline import Receipt

_LEAST_SLAB_NS = 2 * SECOND_NS
_BOX_PAIRS_AT_ONCE = 2**20
_EDGES_AT_ONCE = 2**16


@dataclass(frozen=True, slots=True)
class Encounter:
    """The two can't have been within the distance just before `earliest_ns` or after `latest_ns`.

    Their lines were closest at `closest_ns`: `distance_m` apart, ignoring z. The dense tracks'
    closest approach is within `error_m` of that. `certain` says that the bounds prove the
    encounter. Positions, speeds and states are those at `closest_ns`, and `error_m` covers none of
    them. `transforms` names those that brought the two into `frame`.
    """

    track: str
    other: str
    frame: str
    earliest_ns: int
    latest_ns: int
    closest_ns: int
    distance_m: float
    error_m: float
    certain: bool
    x: float
    y: float
    other_x: float
    other_y: float
    speed_m_per_s: float | None
    other_speed_m_per_s: float | None
    transforms: tuple[str, ...]
    receipts: tuple[Receipt, ...]
    provisional: bool
    state: dict[str, Value] = field(default_factory=dict, hash=False)
    other_state: dict[str, Value] = field(default_factory=dict, hash=False)


class Lines(NamedTuple):
    """A row for each line: one track in one of its own frames. Names are given as numbers.

    Lines are compared if they were placed in the same frame, one is `first` and the other
    `second`. `error_m` is what placing added. It cancels between lines of one `own_frame`.
    """

    track: Ints
    own_frame: Ints
    frame: Ints
    error_m: Floats
    first: Mask
    second: Mask


class Approaches(NamedTuple):
    """A row for each period of "may". `edges` and the sources have a column for either track.

    `edges` are those of the closest approach. `least_m` is the least distance that the bounds
    allow. The evidence lies from `first_source` to `last_source`.
    """

    pair: Ints
    earliest_ns: Ints
    latest_ns: Ints
    closest_ns: Ints
    distance_m: Floats
    least_m: Floats
    certain: Mask
    edges: Ints
    first_source: Ints
    last_source: Ints


def approaches(
    edges: EdgeTable, line_of: Ints, lines: Lines, within_m: float
) -> Iterator[Approaches]:
    """Batches of periods, for `merged` to join. `line_of` gives each edge's row in `lines`."""
    if not len(line_of):
        return
    # Room for the rounding of coordinates of this size.
    within_m += 1e-9 + 4e-15 * (float(np.abs(edges.xy).max()) + within_m)
    slabs = _Slabs(edges, line_of, lines, within_m)
    for one, other in slabs.touching():
        yield merged([_compare(edges, line_of, lines, within_m, *slabs.edge_pairs(one, other))])


def merged(batches: list[Approaches]) -> Approaches:
    """Join each pair's periods that touch. The earliest of equally close approaches stands."""
    found = Approaches._make(map(np.concatenate, zip(*batches, strict=True)))
    if not len(found.pair):
        return found
    latest = found.latest_ns[np.lexsort((found.latest_ns, found.pair))]
    order = np.lexsort((found.earliest_ns, found.pair))
    found = Approaches._make(column.take(order, axis=0) for column in found)
    # With starts and ends sorted apart, no period is open where a start follows the end before it.
    # One frame of a track takes over from another in the next nanosecond.
    opens = np.ones(len(order), np.bool_)
    opens[1:] = (found.pair[1:] != found.pair[:-1]) | (found.earliest_ns[1:] > latest[:-1] + 1)
    starts, group = np.flatnonzero(opens), np.cumsum(opens) - 1
    distance_m = np.minimum.reduceat(found.distance_m, starts)
    ties = np.flatnonzero(found.distance_m == distance_m[group])
    best = ties[np.searchsorted(ties, starts)]
    return Approaches(
        found.pair[starts],
        found.earliest_ns[starts],
        np.maximum.reduceat(latest, starts),
        found.closest_ns[best],
        distance_m,
        np.minimum.reduceat(found.least_m, starts),
        np.logical_or.reduceat(found.certain, starts),
        found.edges[best],
        np.minimum.reduceat(found.first_source, starts),
        np.maximum.reduceat(found.last_source, starts),
    )


def joined(before: Encounter, after: Encounter) -> Encounter:
    """One encounter from its parts in two pieces of time."""
    best = before if before.distance_m <= after.distance_m else after
    least_m = min(part.distance_m - part.error_m for part in (before, after))
    return replace(
        best,
        earliest_ns=before.earliest_ns,
        latest_ns=after.latest_ns,
        error_m=max(best.error_m, best.distance_m - least_m),
        certain=before.certain or after.certain,
        receipts=tuple({r.id: r for r in (*before.receipts, *after.receipts)}.values()),
        provisional=before.provisional or after.provisional,
    )


class _Slabs:
    """Edges cut at the slabs' borders. The cuts of one line in one slab share a box."""

    def __init__(self, edges: EdgeTable, line_of: Ints, lines: Lines, within_m: float) -> None:
        t_ns, origin_ns = edges.t_ns, int(edges.t_ns.min())
        # Slabs as long as the mean edge cut each edge about once.
        slab_ns = max(int((t_ns[:, 1] - t_ns[:, 0]).mean()), _LEAST_SLAB_NS)
        first, last = ((t_ns - origin_ns) // slab_ns).T
        edge, slab = ranges(first, last + 1)
        order = np.lexsort((t_ns[edge, 0], line_of[edge], slab))
        edge, slab = edge[order], slab[order]
        line, begins = line_of[edge], origin_ns + slab * slab_ns
        self._edge = edge
        self._from_ns = np.maximum(t_ns[edge, 0], begins)
        self._to_ns = np.minimum(t_ns[edge, 1], begins + slab_ns)
        opens = (np.diff(slab, prepend=-1) != 0) | (np.diff(line, prepend=-1) != 0)
        self._starts = starts = np.flatnonzero(opens)
        self._stops = np.append(starts[1:], len(edge))
        # One sorted key of box and time finds the cuts of any box that start in a period.
        self._stride = slab_ns + 1
        self._offset_ns = self._from_ns - begins
        self._keys = (np.cumsum(opens) - 1) * self._stride + self._offset_ns

        ends = edges.at(edge, self._from_ns), edges.at(edge, self._to_ns)
        reach_m = (edges.error_m[edge] + lines.error_m[line] + within_m / 2)[:, None]
        self._low = np.minimum.reduceat(np.minimum(*ends) - reach_m, starts)
        self._high = np.maximum.reduceat(np.maximum(*ends) + reach_m, starts)
        self._lines = Lines._make(column[line[starts]] for column in lines)
        self._slot = slab[starts] * (lines.frame.max() + 1) + self._lines.frame

    def touching(self) -> Iterator[tuple[Ints, Ints]]:
        """Batches of the pairs of boxes that touch, each pair of tracks one way round."""
        with IMPORT_LOCK:
            import shapely  # slow to import, and most queries don't need it

        # The tree is flat, so each slab and frame gets a strip of the plane to itself.
        low, high, lines = self._low.copy(), self._high.copy(), self._lines
        shift = self._slot * 2 * (high[:, 0].max() - low[:, 0].min() + 1)
        low[:, 0] = np.nextafter(low[:, 0] + shift, -np.inf)
        high[:, 0] = np.nextafter(high[:, 0] + shift, np.inf)
        diagonals = np.asarray(shapely.linestrings(np.stack([low, high], axis=1)))
        firsts, seconds = np.flatnonzero(lines.first), np.flatnonzero(lines.second)
        tree = shapely.STRtree(diagonals[seconds])
        sizes, both = self._stops - self._starts, lines.first & lines.second
        crowd = np.bincount(self._slot[seconds], minlength=self._slot.max() + 1)
        for some in _batches(crowd[self._slot[firsts]], _BOX_PAIRS_AT_ONCE):
            one, other = tree.query(diagonals[firsts[some]])
            one, other = firsts[some][one], seconds[other]
            track, rival = lines.track[one], lines.track[other]
            keep = np.where(both[one] & both[other], track < rival, track != rival)
            one, other = one[keep], other[keep]
            for batch in _batches(sizes[one] + sizes[other], _EDGES_AT_ONCE):
                yield one[batch], other[batch]

    def edge_pairs(self, one: Ints, other: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """The edges of those boxes that share some time, and the start and end of it."""
        a, b = self._starting_during(one, other, 0)
        later_b, later_a = self._starting_during(other, one, 1)
        a, b = np.append(a, later_a), np.append(b, later_b)
        from_ns = np.maximum(self._from_ns[a], self._from_ns[b])
        return self._edge[a], self._edge[b], from_ns, np.minimum(self._to_ns[a], self._to_ns[b])

    def _starting_during(self, one: Ints, other: Ints, after_ns: int) -> tuple[Ints, Ints]:
        """Each cut in the box `one`, with each in `other` that starts while it lasts."""
        pair, cut = ranges(self._starts[one], self._stops[one])
        key = other[pair] * self._stride + self._offset_ns[cut]
        last = key + (self._to_ns[cut] - self._from_ns[cut])
        found = self._keys.searchsorted(key + after_ns), self._keys.searchsorted(last, "right")
        place, rival = ranges(*found)
        return cut[place], rival


def _compare(
    edges: EdgeTable,
    line_of: Ints,
    lines: Lines,
    within_m: float,
    a: Ints,
    b: Ints,
    from_ns: Ints,
    to_ns: Ints,
) -> Approaches:
    """A period for each pair of edges that may come within the distance."""
    x, y = (edges.at(a, from_ns) - edges.at(b, from_ns)).T
    end_x, end_y = (edges.at(a, to_ns) - edges.at(b, to_ns)).T
    dx, dy = end_x - x, end_y - y
    length2 = np.maximum(dx * dx + dy * dy, 1e-200)
    nearest = -(x * dx + y * dy) / length2  # as a share of the time that they have in common
    share = nearest.clip(0, 1)
    distance_m = np.hypot(x + dx * share, y + dy * share)
    one, other = line_of[a], line_of[b]
    placing_m = lines.error_m[one] + lines.error_m[other]
    placing_m[lines.own_frame[one] == lines.own_frame[other]] = 0
    error_m = edges.error_m[a] + edges.error_m[b] + placing_m

    may = np.flatnonzero(distance_m <= within_m + error_m)
    x, y, dx, dy, length2, nearest, share, distance_m, error_m = (
        column[may] for column in (x, y, dx, dy, length2, nearest, share, distance_m, error_m)
    )
    from_ns, to_ns, reach_m = from_ns[may], to_ns[may], within_m + error_m
    half = np.sqrt(np.maximum(reach_m**2 - (x * dy - y * dx) ** 2 / length2, 0) / length2)
    start = np.where(np.hypot(x, y) <= reach_m, 0, (nearest - half).clip(0, share))
    stop = np.where(np.hypot(x + dx, y + dy) <= reach_m, 1, (nearest + half).clip(share, 1))
    span_ns = to_ns - from_ns
    pairs = np.column_stack([a[may], b[may]])
    sources = edges.sources.take(pairs, axis=0)
    return Approaches(
        lines.track[one[may]] * (lines.track.max() + 1) + lines.track[other[may]],
        from_ns + np.floor(start * span_ns).astype(np.int64),
        from_ns + np.ceil(stop * span_ns).astype(np.int64),
        from_ns + np.rint(share * span_ns).astype(np.int64),
        distance_m,
        distance_m - error_m,
        distance_m + error_m <= within_m,
        pairs,
        np.minimum(sources[..., 0], sources[..., 1]),
        np.maximum(sources[..., 0], sources[..., 1]),
    )


def _batches(sizes: Ints, most: int) -> list[slice]:
    """Consecutive slices whose sizes add up to about `most`."""
    starts = np.flatnonzero(np.diff(np.cumsum(sizes) // most, prepend=-1)).tolist()
    return [slice(start, stop) for start, stop in pairwise([*starts, len(sizes)])]
