"""Trips, and what came next after a zone or just before it, in one track's phases."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.events.rows import Ints, Mask
from pipeline.queries.questions.question import Names
from pipeline.tracks.frames import is_odometry
from pipeline.views.search.sequences import Phases

# A question that names only a place is more often about a stop there than about passing by.
EXACT, PASSING, INDIRECT = 0.9, 0.8, 0.7


class Stay(NamedTuple):
    """A run of phases in one zone, by their indexes. `rank` orders those that start in one move."""

    first: int
    rank: int
    last: int
    zone: str
    stops: Sequence[int]


class Trip(NamedTuple):
    """It takes the phases from `first` to `last`, and makes `other_stops` in zones on the way."""

    first: int
    last: int
    zones: Names
    other_stops: int
    score: float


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


def stays_in(phases: Phases, zones: Names) -> list[Stay]:
    """In order of their starts. A gap that begins in the zone doesn't end the stay."""
    inside = np.flatnonzero(phases.matching(zones=zones))
    runs: list[tuple[int, int, str, list[int], list[int]]] = []
    latest: dict[str, tuple[list[int], list[int]]] = {}
    wanted, forms = set(zones), phases.forms.listed
    for index, form in zip(inside.tolist(), phases.form[inside].tolist(), strict=True):
        kind, own = forms[form]
        for rank, zone in enumerate(own):
            if zone not in wanted:
                continue
            if zone not in latest or latest[zone][0][-1] != index - 1:
                latest[zone] = [], []
                runs.append((index, rank, zone, *latest[zone]))
            latest[zone][0].append(index)
            if kind == "stationary":
                latest[zone][1].append(index)
    return [Stay(first, rank, run[-1], zone, stops) for first, rank, zone, run, stops in runs]


def trips(phases: Phases, route: Sequence[Names]) -> list[Trip]:
    """From a stay in the first zone to the next in the last, with no return to the first."""
    steps = [stays_in(phases, zones) for zones in route]
    stops_before = np.append(0, phases.matching(("stationary",), None).cumsum())
    best: dict[tuple[int, int], Trip] = {}
    for goal in steps[-1]:
        chain = [goal]
        for stays in reversed(steps[:-1]):
            if not (earlier := bisect_left(stays, chain[0][:2])):
                break
            chain.insert(0, stays[earlier - 1])
        else:
            trip, start = _trip(chain, stops_before), chain[0][:2]
            if trip.first <= trip.last and (start not in best or trip.score > best[start].score):
                best[start] = trip
    return list(best.values())


def _trip(chain: Sequence[Stay], stops_before: Ints) -> Trip:
    origin, *between, goal = chain
    left = [stop for stop in origin.stops if stop < chain[1].first]
    first = left[-1] + 1 if left else min(origin.last, chain[1].first)
    last = goal.stops[0] - 1 if goal.stops else goal.first
    stops = int(stops_before[last + 1] - stops_before[first])
    others = max(stops - sum(len(stay.stops) for stay in between), 0)
    score = INDIRECT if others else EXACT if left and goal.stops else PASSING
    return Trip(first, last, tuple(stay.zone for stay in chain), others, score)


def next_to(phases: Phases, wanted: Mask, zones: Names, *, after: bool) -> dict[int, float]:
    """The nearest `wanted` phase after each stay in the zones, or before it, with its score."""
    indexes = np.flatnonzero(wanted).tolist()
    found: dict[int, float] = {}
    for stay in stays_in(phases, zones):
        if after:
            place = bisect_left(indexes, stay.stops[-1] + 1 if stay.stops else stay.last)
        else:
            place = bisect_left(indexes, stay.stops[0] if stay.stops else stay.first + 1) - 1
        if 0 <= place < len(indexes):
            index = indexes[place]
            found[index] = max(found.get(index, 0), EXACT if stay.stops else PASSING)
    return found
