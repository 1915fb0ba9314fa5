"""The periods that answer a question exactly: phases, trips, visits and sightings."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar, cast

import numpy as np

from pipeline.events.rows import Floats, Ints, Mask
from pipeline.events.times import SECOND_NS
from pipeline.queries.positions import where
from pipeline.queries.questions.order import (
    EXACT,
    INDIRECT,
    PASSING,
    in_one_line,
    next_to,
    stays_in,
    trips,
)
from pipeline.queries.questions.question import Pick, Question
from pipeline.queries.scope import ALL_TIME, Period, Scope
from pipeline.queries.visits import find_visits
from pipeline.queries.zones import find_zones, zone_regions
from pipeline.tracks.phases import Kind, caption
from pipeline.tracks.visits import Visit
from pipeline.views.search.captions import Captions
from pipeline.views.search.periods import Captioned, Filters, by_caption, whole_phase
from pipeline.views.search.sequences import Phases, phases_of
from pipeline.views.search.tables import subject
from pipeline.views.tiling import TILE_NS
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.summaries import frame_periods

Times = TypeVar("Times", int, Ints)
Groups = Mapping[str, Sequence[str]]

# A search looks this far, and then in growing steps, so recent hits cost the same on a long past.
_PHASES_REACH_NS = 24 * TILE_NS
_VISITS_REACH_NS = 2 * TILE_NS
_VISITS_MARGIN_NS = TILE_NS // 2
_GROWTH = 8


class Found(NamedTuple):
    score: float
    period: Captioned


@dataclass(frozen=True)
class Searched:
    """What a search covers. `groups` has each link's members, and each other track by itself."""

    scope: Scope
    reader: TrackReader
    groups: Groups
    labels: Mapping[str, str | None]
    period: Period

    @property
    def tracks(self) -> list[str]:
        return [track for members in self.groups.values() for track in members]

    def called(self, track: str) -> str:
        return subject(track, self.labels.get(track))


def best_first(found: Iterable[Found]) -> list[Found]:
    return sorted(found, key=lambda f: (-f.score, -f.period.from_ns, f.period.track, f.period.text))


def pick_order(pick: Pick, from_ns: Times, to_ns: Times) -> Times:
    """The least is the one to pick."""
    length_ns = to_ns - from_ns
    return {"first": from_ns, "last": -to_ns, "longest": -length_ns, "shortest": length_ns}[pick]


def picked(found: Iterable[Found], pick: Pick, groups: Groups) -> list[Found]:
    """One for each track or link, the first, last, longest or shortest of all leading."""
    group_of = {track: name for name, members in groups.items() for track in members}
    best: dict[str, Found] = {}
    for each in sorted(found, key=lambda f: (pick_order(pick, *f.period[2:4]), f.period.track)):
        best.setdefault(group_of[each.period.track], each)
    return list(best.values())


def find_exact(
    searched: Searched, question: Question, captions: Captions, limit: int
) -> list[Found]:
    if question.wants_sighting:
        return _sightings(searched, question.pick == "last", limit)
    if not (question.is_ordered or question.is_timed or question.pick):
        return _plain(searched, question, captions, limit)
    find, reach_ns = (_visits, _VISITS_REACH_NS) if question.wants_visits else (_phases, 0)
    found: list[Found] = []
    groups = dict(searched.groups)
    for window in _windows(searched, question.pick, reach_ns or _PHASES_REACH_NS):
        own = find(searched, groups, question, window, limit)
        if not question.pick:
            if len(found := own) >= limit:
                break
            continue
        found += own
        answered = {each.period.track for each in own}
        groups = {name: own for name, own in groups.items() if answered.isdisjoint(own)}
        if not groups or len(groups) + limit <= len(searched.groups):
            break
    if not question.pick:
        return best_first(found)[:limit]
    return [Found(EXACT, f.period) for f in picked(found, question.pick, searched.groups)[:limit]]


def every_period(searched: Searched, question: Question) -> list[Period]:
    """Those of all the phases or trips that answer."""
    found = _phases(searched, searched.groups, question, searched.period, sys.maxsize)
    return [(period.from_ns, period.to_ns) for _, period in found]


def _windows(searched: Searched, pick: Pick | None, reach_ns: int) -> Iterator[Period]:
    """Ever more of the period, from its end; or from its start, for the first of something."""
    from_ns, to_ns = searched.period
    seen = frame_periods(searched.reader, searched.tracks)
    if seen and pick not in ("longest", "shortest"):
        low = max(from_ns, min(first_ns for _, _, first_ns, _ in seen))
        high = min(to_ns, max(last_ns for *_, last_ns in seen))
        while 2 * reach_ns < high - low:
            yield (from_ns, low + reach_ns) if pick == "first" else (high - reach_ns, to_ns)
            reach_ns *= _GROWTH
    yield searched.period


def _plain(searched: Searched, question: Question, captions: Captions, limit: int) -> list[Found]:
    """The index of captions says in which hours to look."""
    tracks, kinds = set(searched.tracks), question.phases
    stock = [(who, what) for who, what in captions.stock if who.track in tracks]
    if kinds:
        ranked = [(EXACT, [each for each in stock if each[1].kind in kinds])]
    else:
        ranked = [
            (score, [each for each in stock if (each[1].kind == "stationary") == still])
            for score, still in ((EXACT, True), (PASSING, False))
        ]
    found: dict[Captioned, float] = {}
    filters = Filters(*searched.period, frozenset(question.zones))
    with closing(by_caption(searched.reader, ranked, filters)) as scored:
        for score, period in scored:
            found.setdefault(whole_phase(searched.reader, period), score)
            if len(found) == limit:
                break
    return [Found(score, period) for period, score in found.items()]


def _phases(
    searched: Searched, groups: Groups, question: Question, window: Period, limit: int
) -> list[Found]:
    found: list[Found] = []
    named = (*question.after_zones, *question.before_zones, *sum(question.route, ()))
    for phases in phases_of(searched.reader, groups, window).values():
        if question.is_ordered:
            phases = in_one_line(phases, named)
        if question.wants_trips:
            found += _trips(searched, phases, question, limit)
            continue
        scores = _scores(phases, question)
        for index in _leading(question, phases.from_ns, phases.to_ns, scores, limit):
            kind, zones = phases.forms.listed[phases.form[index]]
            track, frame = phases.sources[phases.source[index]]
            text = caption(searched.called(track), cast(Kind, kind), zones)
            period = int(phases.from_ns[index]), int(phases.to_ns[index])
            found.append(
                Found(float(scores[index]), Captioned(track, frame, *period, kind, 0, text))
            )
    return found


def _leading(
    question: Question, from_ns: Ints, to_ns: Ints, scores: Floats, limit: int
) -> list[int]:
    """The indexes of one track's best periods, of those with a score and the right length."""
    least, most = question.bounds_s
    seconds = (to_ns - from_ns) / SECOND_NS
    fit = np.flatnonzero((scores > 0) & (seconds > least) & (seconds < most))
    if question.pick is None:
        return list(fit[np.lexsort((-from_ns[fit], -scores[fit]))[:limit]].tolist())
    order = pick_order(question.pick, from_ns[fit], to_ns[fit])
    return list(fit[np.lexsort((order, scores[fit] <= INDIRECT))[:1]].tolist())


def _scores(phases: Phases, question: Question) -> Floats:
    """For each phase. Those that don't answer the question get 0."""
    wanted = _wanted(phases, question)
    scores = np.where(wanted, EXACT, 0.0)
    limits = []
    for zones, after in ((question.after_zones, True), (question.before_zones, False)):
        if zones:
            stays = stays_in(phases, zones)
            limits.append(next_to(phases, wanted, stays, after=after))
            if question.phases == ("stationary",) and not question.zones:
                # "The next stop" is more often the next place than a halt on the way there.
                placed = next_to(phases, wanted & phases.matching(zones=None), stays, after=after)
                limits[-1] = np.maximum(placed, limits[-1].clip(max=INDIRECT))
    if question.route:
        limits.append(np.zeros(len(phases)))
        made = trips(phases, question.route)
        for first, last, score in zip(made.first, made.last, made.score, strict=True):
            limits[-1][first : last + 1] = score
    result: Floats = np.min([scores, *limits], axis=0)
    return result


def _wanted(phases: Phases, question: Question) -> Mask:
    if question.phases or not question.is_ordered:
        return phases.matching(question.phases, question.zones)
    wanted = phases.matching(("stationary",), question.zones or None)
    if question.zones:
        stays = stays_in(phases, question.zones)
        wanted[stays.first[stays.stops == 0]] = True
    return wanted


def _trips(searched: Searched, phases: Phases, question: Question, limit: int) -> list[Found]:
    route = [*filter(None, [question.after_zones, *question.route, question.before_zones])]
    made, found = trips(phases, route), []
    seen = ~phases.matching(("unobserved",))
    seen_ns = np.append(0, ((phases.to_ns - phases.from_ns) * seen).cumsum())
    for index in _leading(question, made.from_ns, made.to_ns, made.score, limit):
        first, last, from_ns, to_ns = (int(column[index]) for column in made[:4])
        track, frame = phases.sources[phases.source[max(first, last)]]
        zones = (names[zone] for names, zone in zip(route, made.zones[:, index], strict=True))
        text = f"{searched.called(track)} went from {' to '.join(zones)}"
        if others := int(made.other_stops[index]):
            text += f", with {others:,} other stop{'s' * (others > 1)}"
        if seen_ns[last + 1] - seen_ns[first] < to_ns - from_ns:
            text += ", and was out of sight on the way"
        trip = Captioned(track, frame, from_ns, to_ns, "trip", 0, text)
        found.append(Found(float(made.score[index]), trip))
    return found


def _visits(
    searched: Searched, groups: Groups, question: Question, window: Period, limit: int
) -> list[Found]:
    tracks, found = [track for members in groups.values() for track in members], []
    for zone in question.zones:
        for visit in _whole_visits(searched, tracks, zone, window):
            period = visit.enter_ns, visit.exit_ns
            if visit.likely and question.lasts((visit.exit_ns - visit.enter_ns) / SECOND_NS):
                text = f"{searched.called(visit.track)} was in {zone}"
                visited = Captioned(visit.track, visit.frame, *period, "visit", 0, text)
                found.append(Found(EXACT, visited))
    return found


def _whole_visits(searched: Searched, tracks: list[str], zone: str, period: Period) -> list[Visit]:
    """Visits are cut to the period that is read, so it grows until none that counts is cut."""
    regions, margin_ns = zone_regions(find_zones(searched.scope.view, zone)), _VISITS_MARGIN_NS
    while True:
        read = max(period[0] - margin_ns, ALL_TIME[0]), min(period[1] + margin_ns, ALL_TIME[1])
        every = find_visits(searched.reader, tracks, regions, read)
        found = [v for v in every if v.exit_ns >= period[0] and v.enter_ns <= period[1]]
        if read == ALL_TIME or all(read[0] < v.enter_ns and v.exit_ns < read[1] for v in found):
            return found
        margin_ns *= _GROWTH


def _sightings(searched: Searched, last: bool, limit: int) -> list[Found]:
    """Each is one moment. Unlike a phase, it may be provisional."""
    (from_ns, to_ns), moments = searched.period, []
    for track, _, first_ns, last_ns in frame_periods(searched.reader, searched.tracks):
        if first_ns > to_ns or last_ns < from_ns:
            continue
        at_ns = last_ns if last else first_ns
        if not from_ns <= at_ns <= to_ns:
            at_ns = _seen_at_edge(searched, track, last)
        if from_ns <= at_ns <= to_ns:
            moments.append(Found(EXACT, Captioned(track, None, at_ns, at_ns, "sighting", 0, "")))
    pick: Pick = "last" if last else "first"
    found = []
    for score, period in islice(picked(moments, pick, searched.groups), limit):
        (answer,) = where(searched.scope, period.track, [period.to_ns], None, False)
        place = f" at {', '.join(answer.zones)}" if answer.zones else ""
        text = f"{searched.called(period.track)} was {pick} seen{place}"
        found.append(Found(score, period._replace(text=text)))
    return found


def _seen_at_edge(searched: Searched, track: str, last: bool) -> int:
    """The sighting nearest to the period's end or start, of a track that goes on beyond it."""
    edge_ns = searched.period[last]
    (answer,) = where(searched.scope, track, [edge_ns], None, False)
    if last or answer.status != "last_seen":
        return answer.t_ns
    phases = phases_of(searched.reader, {track: [track]}, (edge_ns, edge_ns)).get(track)
    return answer.t_ns if phases is None else int(phases.to_ns[-1])
