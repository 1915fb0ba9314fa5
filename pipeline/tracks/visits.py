"""Visits to a region, as far as the bound can tell.

The dense track is always within an edge's error of the line. So it *may* be inside wherever the
line is within that error of the region, and it *must* be wherever the line is that deep inside, or
an anchor is. A visit is one unbroken period of "may". Where a transform placed the region, its
error adds to every edge's, and an anchor must be that deep inside.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from pipeline.events.rows import Floats, Ints, Mask
from pipeline.events.times import SECOND_NS
from pipeline.kernels.regions import Region, signed_distance, within
from pipeline.tracks.from_columns import from_columns
from pipeline.tracks.runs import starts_of
from pipeline.tracks.timeline import Receipt, Timeline, cited


@dataclass(frozen=True, slots=True)
class Visit:
    """The track can't have been inside before `earliest_ns` or after `latest_ns`.

    `enter_ns` and `exit_ns` are the best estimates: the line's first entry and last exit, between
    which it is inside for `inside_s`. `certain` says that the bound proves a visit. With neither
    that nor any time inside, the line only came within its error of the border: a near miss.

    `frame` is the track's own, and `transforms` names those that join it to the area's.
    """

    track: str
    frame: str
    enter_ns: int
    exit_ns: int
    earliest_ns: int
    latest_ns: int
    inside_s: float
    certain: bool
    receipts: tuple[Receipt, ...]
    provisional: bool
    transforms: tuple[str, ...] = ()

    @property
    def likely(self) -> bool:
        return self.certain or self.inside_s > 0


@dataclass(frozen=True, slots=True)
class Near:
    """Edges that pass near a region. Each array has a row for an edge, and then its two ends.

    `sources` are places in `receipts`, where None stands for provisional rows.
    """

    t_ns: Ints
    xy: Floats
    error_m: Floats
    sources: Ints
    receipts: list[Receipt | None]


def near_edges(line: Timeline, region: Region, periods: Ints) -> Near:
    """The edges near `region` that lie wholly in one of `periods`, which are sorted and apart."""
    edges = line.edges(sides_beyond(region, line.xyz, line.run_error_m.max(initial=0)))
    x, y = line.xyz[:, 0], line.xyz[:, 1]
    ends = np.column_stack([edges.start, edges.end])
    place = np.searchsorted(periods[:, 0], line.t_ns[ends[:, 0]], "right") - 1
    inside = (place >= 0) & (line.t_ns[ends[:, 1]] <= periods[place, 1])
    ends = ends[inside]
    sources = line.run_evidence[line.anchor_run[ends]]
    xy = np.stack([x[ends], y[ends]], axis=2)
    receipts = [item.receipt for item in line.evidence]
    return Near(line.t_ns[ends], xy, edges.error_m[inside], sources, receipts)


def sides_beyond(region: Region, xyz: Floats, error_m: float) -> NDArray[np.uint8]:
    """For each point, a bit for each side of the region's box that it is beyond by over `error_m`.

    An edge is far from the region when its two ends share a bit.
    """
    x, y = xyz[:, 0].copy(), xyz[:, 1].copy()
    margin = error_m + _slack(region)
    (x0, y0), (x1, y1) = region.bounds
    beyond = np.zeros(len(x), np.uint8)
    for side in (x < x0 - margin, x > x1 + margin, y < y0 - margin, y > y1 + margin):
        beyond += beyond + side
    return beyond


def visits_along(
    track: str,
    frame: str,
    parts: Sequence[Near],
    region: Region,
    periods: tuple[Ints, Ints],
    region_error_m: float = 0.0,
) -> list[Visit]:
    """The visits that the edges make within the periods, in time order."""
    near = _joined(parts)
    count, room_m = len(near.error_m), near.error_m + _slack(region) + region_error_m
    # One pass for the three questions: may it be inside, is the line, must it be?
    margins = np.stack([room_m, np.zeros(count), -room_m])
    level, edge, start, stop = within(region, near.xy[:, 0], near.xy[:, 1], margins)
    low, high = _times(near.t_ns.take(edge, axis=0), start, stop, outward=level == 0)
    seen = near.t_ns.ravel()[signed_distance(region, near.xy.reshape(-1, 2)) <= -region_error_m]
    low, high = np.concatenate([low, seen]), np.concatenate([high, seen])
    level = np.concatenate([level, np.full(len(seen), 2)])
    edge = np.concatenate([edge, np.zeros(len(seen), np.int64)])
    wanted, low, high = overlaps(low, high, *periods)
    order = np.argsort(low, kind="stable")
    low, high, level, edge = low[order], high[order], level[wanted[order]], edge[wanted[order]]
    if not (may := level == 0).any():
        return []

    starts, earliest, latest = merge_periods(low[may], high[may])
    enter, leave, inside_s, certain = _estimates(
        earliest, latest, low[~may], high[~may], level[~may] == 2
    )
    proofs = _proofs(near.receipts, near.sources.take(edge[may], axis=0), starts)
    return from_columns(
        Visit,
        len(starts),
        track=repeat(track),
        frame=repeat(frame),
        enter_ns=enter.tolist(),
        exit_ns=leave.tolist(),
        earliest_ns=earliest.tolist(),
        latest_ns=latest.tolist(),
        inside_s=inside_s.tolist(),
        certain=certain.tolist(),
        receipts=map(itemgetter(0), proofs),
        provisional=map(itemgetter(1), proofs),
    )


def joined_visits(visits: Sequence[Visit]) -> list[Visit]:
    """One visit where one frame of a track takes over from another without a break."""
    found: list[Visit] = []
    for visit in sorted(visits, key=lambda visit: visit.earliest_ns):
        if not found or visit.earliest_ns > found[-1].latest_ns + 1:
            found.append(visit)
            continue
        pair = found[-1], visit
        inside = [each for each in pair if each.likely] or [pair[0]]
        found[-1] = replace(
            max(inside, key=lambda each: each.inside_s),
            enter_ns=inside[0].enter_ns,
            exit_ns=inside[-1].exit_ns,
            earliest_ns=pair[0].earliest_ns,
            latest_ns=visit.latest_ns,
            inside_s=sum(each.inside_s for each in pair),
            certain=any(each.certain for each in pair),
            receipts=tuple(dict.fromkeys(pair[0].receipts + visit.receipts)),
            provisional=any(each.provisional for each in pair),
            transforms=tuple(dict.fromkeys(pair[0].transforms + visit.transforms)),
        )
    return found


def _proofs(
    receipts: list[Receipt | None], sources: Ints, starts: Ints
) -> list[tuple[tuple[Receipt, ...], bool]]:
    """What each visit cites. Most lie in one segment, and share its citation."""
    flat, cuts = sources.ravel(), 2 * starts
    lows, highs = np.minimum.reduceat(flat, cuts), np.maximum.reduceat(flat, cuts)
    alone = [((receipt,), False) if receipt else ((), True) for receipt in receipts]
    proofs: list[tuple[tuple[Receipt, ...], bool]] = [alone[low] for low in lows.tolist()]
    cuts = np.append(cuts, len(flat))
    for visit in np.flatnonzero(lows != highs).tolist():
        places = set(flat[cuts[visit] : cuts[visit + 1]].tolist())
        proofs[visit] = cited([receipts[place] for place in sorted(places)])
    return proofs


def _estimates(
    earliest: Ints, latest: Ints, low: Ints, high: Ints, proven: Mask
) -> tuple[Ints, Ints, Floats, Mask]:
    """Each visit's entry, exit, seconds inside and certainty, from the periods spent inside."""

    def owners(times: Ints) -> Ints:
        return (np.searchsorted(earliest, times, "right") - 1).clip(0)

    certain = np.bincount(owners(low[proven]), minlength=len(earliest)) > 0
    _, low, high = merge_periods(low, high)
    owner = owners(low)
    inside_s = np.bincount(owner, high - low, len(earliest)) / SECOND_NS
    enter = earliest + (latest - earliest) // 2  # for a near miss
    leave = enter.copy()
    first = np.flatnonzero(np.diff(owner, prepend=-1))
    last = np.flatnonzero(np.diff(owner, append=len(earliest)))
    enter[owner[first]], leave[owner[last]] = low[first], high[last]
    return enter.clip(earliest, latest), leave.clip(earliest, latest), inside_s, certain


def merge_periods(low: Ints, high: Ints) -> tuple[Ints, Ints, Ints]:
    """Join periods, sorted by `low`, that touch: each union's first index, start and end."""
    opens = np.ones(len(low), np.bool_)
    opens[1:] = low[1:] > np.maximum.accumulate(high)[:-1]
    starts = np.flatnonzero(opens)
    return starts, low[starts], np.maximum.reduceat(high, starts) if len(starts) else high


def overlaps(low: Ints, high: Ints, firsts: Ints, lasts: Ints) -> tuple[Ints, Ints, Ints]:
    """The parts of periods that lie in others, which are sorted and apart: whose, from and to."""
    start = np.searchsorted(lasts, low)
    counts = np.searchsorted(firsts, high, "right") - start
    whose = np.repeat(np.arange(len(low)), counts)
    other = np.arange(len(whose)) + (start - starts_of(counts))[whose]
    return whose, np.maximum(low[whose], firsts[other]), np.minimum(high[whose], lasts[other])


def _joined(parts: Sequence[Near]) -> Near:
    if len(parts) == 1:
        return parts[0]
    receipts: list[Receipt | None] = []
    sources = []
    for part in parts:
        sources.append(part.sources + len(receipts))
        receipts += part.receipts
    return Near(
        np.concatenate([part.t_ns for part in parts]),
        np.concatenate([part.xy for part in parts]),
        np.concatenate([part.error_m for part in parts]),
        np.concatenate(sources),
        receipts,
    )


def _times(t_ns: Ints, start: Floats, stop: Floats, outward: Mask) -> tuple[Ints, Ints]:
    """Shares of edges as times. Each is measured from its own end, so the ends stay exact."""
    span = t_ns[:, 1] - t_ns[:, 0]
    rounding = np.where(outward, 0.0, 0.5)
    low = t_ns[:, 0] + np.minimum((start * span + rounding).astype(np.int64), span)
    high = t_ns[:, 1] - np.minimum(((1 - stop) * span + rounding).astype(np.int64), span)
    return low, np.maximum(low, high)


def _slack(region: Region) -> float:
    """Room for the rounding of coordinates of this size."""
    return 1e-9 + 4e-15 * (float(np.abs(region.a).max()) + region.reach_m)
