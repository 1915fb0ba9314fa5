"""Questions about order and duration, and questions that have no answer.

Their truth is a scenario's true stops, less the times at which the dense data has a gap.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, groupby, islice, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from pipeline.events.times import SECOND_NS
from replay.demo.scenarios import Scenario, ScenarioTrack
from replay.gate.line import Line, Period
from replay.gate.method import Event
from replay.gate.semantic import PERIOD_NS, Description, Wordings
from replay.gate.workload import Workload

T = TypeVar("T")

# A glimpse between two gaps is too short to tell a stop by.
_SHORTEST_NS = 5 * SECOND_NS
_ROUND_A_TRIP_NS = 60 * SECOND_NS
_TRIES = 50


class _Stay(NamedTuple):
    """A stop at a place, as the parts of it that were observed."""

    place: str
    parts: tuple[Event, ...]


class _Asked(NamedTuple):
    truth: Sequence[Event]
    period: Period
    fields: dict[str, str]


def make_ordered(
    scenario: Scenario, workload: Workload, count: int, seed: int, wordings: Wordings
) -> list[Description]:
    """`count` of each kind, unless too little happens. Each kind goes through its forms in turn."""
    author = _Author(scenario, workload, seed)
    ordered, timed, none = wordings["ordered"], wordings["timed"], wordings["unanswerable"]
    unknown = [*none["all"], *none.get(scenario.name, ())]
    forms: dict[str, list[tuple[Callable[[], _Asked | None], Sequence[str]]]] = {
        "ordered": [(getattr(author, form), ordered[form]) for form in _ORDERED],
        "timed": [(getattr(author, form), timed[form]) for form in _TIMED],
        "unanswerable": [
            *[(author.anything, unknown)] * 4,
            (author.opposite_trip, ordered["trip"]),
            (author.too_long, timed["longer"]),
        ],
    }
    found = []
    for kind, own in forms.items():
        texts = {make: cycle(texts) for make, texts in own}
        made = ((make, make()) for make, _ in islice(cycle(own), _TRIES * count))
        for make, asked in islice(((make, asked) for make, asked in made if asked), count):
            text = next(texts[make]).format(**asked.fields)
            found.append(Description(kind, text, *asked.period, (), (), tuple(asked.truth)))
    return found


_ORDERED = "trip", "after", "before", "first", "last", "last_seen"
_TIMED = "longer", "shorter", "longest"


def _stays(track: ScenarioTrack, line: Line) -> list[_Stay]:
    parts: list[tuple[str, Event]] = []
    for place, from_ns, to_ns in track.stops:
        ends = [from_ns, *(t_ns for gap in line.gaps(from_ns, to_ns) for t_ns in gap), to_ns]
        for low, high in zip(ends[::2], ends[1::2], strict=True):
            if parts and parts[-1][0] == place and low - parts[-1][1].to_ns < SECOND_NS:
                low = parts.pop()[1].from_ns  # it was sent to where it stood
            if high - low >= _SHORTEST_NS:
                parts.append((place, Event(track.name, low, high)))
    same = groupby(parts, lambda part: part[0])
    return [_Stay(place, tuple(event for _, event in own)) for place, own in same]


def _seconds(event: Event) -> float:
    return (event.to_ns - event.from_ns) / SECOND_NS


def _duration(seconds: float, rounding: Callable[[float], int]) -> tuple[int, str]:
    if seconds >= 180:
        return 60 * (minutes := rounding(seconds / 60)), f"{minutes} minutes"
    return (whole := 5 * rounding(seconds / 5)), f"{whole} seconds"


class _Author:
    """Each method writes one question of a form, or None if the dice gave it no fit subject."""

    def __init__(self, scenario: Scenario, workload: Workload, seed: int) -> None:
        self._random, self._workload = np.random.default_rng([seed, 1]), workload
        self._lines = {key.track: line for key, line in workload.lines.items()}
        self._stays = {t.name: _stays(t, self._lines[t.name]) for t in scenario.tracks}

    def trip(self) -> _Asked | None:
        return self._of_pair(lambda a, b: [self._between(a, b)], lambda a, b: (a.place, b.place))

    def after(self) -> _Asked | None:
        return self._of_pair(lambda _, b: b.parts, lambda a, _: (a.place,))

    def before(self) -> _Asked | None:
        return self._of_pair(lambda a, _: a.parts, lambda _, b: (b.place,))

    def first(self) -> _Asked | None:
        stays, asked = self._at_a_place()
        return asked._replace(truth=stays[0].parts) if stays else None

    def last(self) -> _Asked | None:
        stays, asked = self._at_a_place()
        return asked._replace(truth=stays[-1].parts) if stays else None

    def last_seen(self) -> _Asked:
        """Half of the time the period ends in a gap, if the track has any."""
        line = self._lines[track := self._any(list(self._lines))]
        gaps = line.gaps(*line.period)
        within = self._any(gaps) if gaps and self._random.random() < 0.5 else line.period
        to_ns = int(self._random.integers(*within, endpoint=True))
        seen_ns = int(line.rows.t_ns[np.searchsorted(line.rows.t_ns, to_ns, "right") - 1])
        reach_ns = round(self._workload.tolerance_s * SECOND_NS)
        truth = [Event(track, seen_ns - reach_ns, seen_ns + reach_ns)]
        return _Asked(truth, (to_ns - PERIOD_NS, to_ns), {"subject": track})

    def longer(self) -> _Asked | None:
        return self._lasting(1)

    def shorter(self) -> _Asked | None:
        return self._lasting(-1)

    def longest(self) -> _Asked | None:
        _, asked = self._at_a_place()
        least_s = max(map(_seconds, asked.truth), default=0) - self._workload.tolerance_s
        truth = [part for part in asked.truth if _seconds(part) >= least_s]
        return asked._replace(truth=truth) if truth else None

    def anything(self) -> _Asked | None:
        stays, asked = self._at_a_place()
        return asked._replace(truth=()) if stays else None

    def too_long(self) -> _Asked | None:
        """Half as long again as any stay there, its gaps included."""
        stays, asked = self._at_a_place()
        if not stays:
            return None
        own = (s.parts for s in self._stays[asked.fields["subject"]] if s.place == stays[0].place)
        longest_ns = max(parts[-1].to_ns - parts[0].from_ns for parts in own)
        _, text = _duration(1.5 * longest_ns / SECOND_NS + 10, math.ceil)
        return _Asked((), asked.period, asked.fields | {"duration": text})

    def opposite_trip(self) -> _Asked | None:
        """In a period round one trip, the way back, if the dense data doesn't show that too."""
        track = self._any(list(self._stays))
        if len(self._stays[track]) < 2:
            return None
        origin, goal = self._any(list(pairwise(self._stays[track])))
        trip, line = self._between(origin, goal), self._lines[track]
        period = trip.from_ns - _ROUND_A_TRIP_NS, trip.to_ns + _ROUND_A_TRIP_NS
        wider = period[0] - _ROUND_A_TRIP_NS, period[1] + _ROUND_A_TRIP_NS
        left, reached = (
            line.visits(self._workload.zones[stay.place].box, *wider) for stay in (origin, goal)
        )
        if not (left and reached) or reached[0][0] < left[-1][1]:
            return None
        return _Asked((), period, {"subject": track, "place": goal.place, "other": origin.place})

    def _lasting(self, sign: int) -> _Asked | None:
        """The limit is close to one stop's length. One within the tolerance of it may count."""
        _, asked = self._at_a_place()
        if not asked.truth:
            return None
        tolerance_s = self._workload.tolerance_s
        near_s = _seconds(self._any(asked.truth)) - sign * tolerance_s
        limit_s, text = _duration(near_s, math.floor if sign > 0 else math.ceil)
        truth = [part for part in asked.truth if sign * (_seconds(part) - limit_s) > -tolerance_s]
        return _Asked(truth, asked.period, asked.fields | {"duration": text})

    def _at_a_place(self) -> tuple[list[_Stay], _Asked]:
        """A track's stays at one place in a period. Their observed parts are the truth."""
        track = self._any(list(self._stays))
        if not self._stays[track]:
            return [], _Asked((), (0, 0), {})
        place, parts = self._any(self._stays[track])
        part = self._any(parts)
        period = self._period_with(part.from_ns, part.from_ns)
        stays = [stay for stay in self._within(track, period) if stay.place == place]
        truth = [part for stay in stays for part in stay.parts]
        return stays, _Asked(truth, period, {"subject": track, "place": place})

    def _of_pair(
        self,
        answer: Callable[[_Stay, _Stay], Iterable[Event]],
        named: Callable[[_Stay, _Stay], tuple[str, ...]],
    ) -> _Asked | None:
        """About two stays in a row. Any other two in the period with those names will do."""
        track = self._any(list(self._stays))
        if len(self._stays[track]) < 2:
            return None
        pair = self._any(list(pairwise(self._stays[track])))
        trip = self._between(*pair)
        period = self._period_with(trip.from_ns - _SHORTEST_NS, trip.to_ns + _SHORTEST_NS)
        alike = (
            own for own in pairwise(self._within(track, period)) if named(*own) == named(*pair)
        )
        fields = dict(zip(("subject", "place", "other"), (track, *named(*pair)), strict=False))
        return _Asked([event for own in alike for event in answer(*own)], period, fields)

    @staticmethod
    def _between(origin: _Stay, goal: _Stay) -> Event:
        return Event(goal.parts[0].track, origin.parts[-1].to_ns, goal.parts[0].from_ns)

    def _within(self, track: str, period: Period) -> list[_Stay]:
        cut = (
            _Stay(place, tuple(p for p in parts if p.to_ns >= period[0] and p.from_ns <= period[1]))
            for place, parts in self._stays[track]
        )
        return [stay for stay in cut if stay.parts]

    def _period_with(self, from_ns: int, to_ns: int) -> Period:
        start_ns = from_ns - int(self._random.integers(PERIOD_NS - (to_ns - from_ns)))
        return start_ns, start_ns + PERIOD_NS

    def _any(self, choices: Sequence[T]) -> T:
        return choices[int(self._random.integers(len(choices)))]
