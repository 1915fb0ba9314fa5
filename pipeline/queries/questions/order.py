"""Trips, and what came next after a zone or just before it, in one track's phases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.events.rows import Floats, Ints, Mask
from pipeline.queries.questions.question import Names
from pipeline.tracks.frames import is_odometry
from pipeline.views.search.sequences import Phases

# A question that names only a place is more often about a stop there than about passing by.
EXACT, PASSING, INDIRECT = 0.9, 0.8, 0.7
_RANKS = 2**20


class Stays(NamedTuple):
    """Runs of phases in one zone, by the phases' indexes, in order of `start`.

    `start` also orders the zones of one move. `zone` is an index into the zones asked for.
    `first_stop` and `last_stop` mean something only where there are `stops`.
    """

    start: Ints
    first: Ints
    last: Ints
    zone: Ints
    stops: Ints
    first_stop: Ints
    last_stop: Ints

    def take(self, chosen: Ints | Mask) -> "Stays":
        return Stays(*(column[chosen] for column in self))


class Trips(NamedTuple):
    """Each takes the phases from `first` to `last`, and makes `other_stops` in zones on the way.

    `zones` has a row for each step of the route.
    """

    first: Ints
    last: Ints
    from_ns: Ints
    to_ns: Ints
    zones: Ints
    other_stops: Ints
    score: Floats


def in_one_line(phases: Phases, zones: Names) -> Phases:
    """Where frames or a link's members describe the same time, keep one that knows the zones."""
    if len(sources := np.unique(phases.source).tolist()) == 1:
        return phases
    placed = set(phases.source[phases.matching(zones=zones)].tolist())
    sources.sort(key=lambda source: (source not in placed, is_odometry(phases.sources[source][1])))
    seen = ~phases.matching(("unobserved",))
    middle_ns = phases.from_ns + (phases.to_ns - phases.from_ns) // 2
    keep = ~seen
    for source in sources:
        own = np.flatnonzero(seen & (phases.source == source))
        from_ns, to_ns = phases.from_ns[keep & seen], phases.to_ns[keep & seen]
        ends_ns = np.append(np.iinfo(np.int64).min, to_ns)
        keep[own] = ends_ns[np.searchsorted(from_ns, middle_ns[own])] <= middle_ns[own]
    return phases.take(keep)


def stays_in(phases: Phases, zones: Names) -> Stays:
    """A gap that begins in the zone doesn't end the stay."""
    parts = [np.empty((4, 0), np.int64)]
    for number, zone in enumerate(zones):
        if (ranks := phases.forms.ranks(zone)) is not None:
            inside = np.concatenate([[False], ranks[phases.form] >= 0, [False]])
            first, stop = np.flatnonzero(inside[1:] != inside[:-1]).reshape(-1, 2).T
            start = first * _RANKS + ranks[phases.form[first]]
            parts.append(np.array([start, first, stop - 1, np.full(len(first), number)]))
    table = np.hstack(parts)
    start, first, last, zone_of = table[:, np.argsort(table[0], kind="stable")]
    stops = np.flatnonzero(phases.matching(("stationary",)))
    low, high = np.searchsorted(stops, first), np.searchsorted(stops, last, "right")
    stops = np.append(stops, -1)
    return Stays(start, first, last, zone_of, high - low, stops[low], stops[high - 1])


def trips(phases: Phases, route: Sequence[Names]) -> Trips:
    """From a stay in the first zone to the next in the last, with no return to the first."""
    chain = [stays_in(phases, route[-1])]
    for zones in reversed(route[:-1]):
        stays = stays_in(phases, zones)
        earlier = np.searchsorted(stays.start, chain[0].start) - 1
        chain = [stays.take(earlier[earlier >= 0]), *(own.take(earlier >= 0) for own in chain)]
    origin, *between, goal = chain
    # One zone may lie inside another, so the origin's stay can outlast the trip.
    stops = np.append(-1, np.flatnonzero(phases.matching(("stationary",))))
    until = np.minimum(origin.last, chain[1].first - 1)
    left = stops[np.searchsorted(stops, until, "right") - 1]
    starts, ends = left >= origin.first, goal.stops > 0
    first = np.where(starts, left + 1, np.minimum(origin.last, chain[1].first))
    last = np.where(ends, goal.first_stop - 1, goal.first)
    from_ns = np.where(starts, phases.to_ns[left], phases.from_ns[first])
    to_ns = np.where(ends, phases.from_ns[goal.first_stop], phases.to_ns[last])
    placed = np.append(0, phases.matching(("stationary",), None).cumsum())
    others = (placed[last + 1] - placed[first] - sum(own.stops for own in between)).clip(0)
    score = np.where(others, INDIRECT, np.where(starts & ends, EXACT, PASSING))
    # Of the trips from one stay, the first of the best.
    order = np.lexsort((-score, origin.start))
    order = order[from_ns[order] < to_ns[order]]
    best = order[np.unique(origin.start[order], return_index=True)[1]]
    zones_of = np.array([own.zone for own in chain])
    columns = first, last, from_ns, to_ns, zones_of, others, score
    return Trips._make(column[..., best] for column in columns)


def next_to(phases: Phases, wanted: Mask, stays: Stays, *, after: bool) -> Floats:
    """A score for the nearest `wanted` phase after each stay, or before it, and 0 for the rest."""
    indexes, scores = np.flatnonzero(wanted), np.zeros(len(phases))
    if after:
        place = np.searchsorted(indexes, np.where(stays.stops, stays.last_stop + 1, stays.last))
    else:
        bound = np.where(stays.stops, stays.first_stop, stays.first + 1)
        place = np.searchsorted(indexes, bound) - 1
    found = (place >= 0) & (place < len(indexes))
    np.maximum.at(scores, indexes[place[found]], np.where(stays.stops, EXACT, PASSING)[found])
    return scores
