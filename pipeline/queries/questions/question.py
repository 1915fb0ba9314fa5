"""What a search asks for, whether it came as words or as arguments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from pipeline.events.errors import InputError
from pipeline.events.times import to_seconds
from pipeline.tracks.phases import Kind

Pick = Literal["first", "last", "longest", "shortest"]
Names = tuple[str, ...]

MOST_STEPS = 8
_LISTED = 4
_NOUNS = {"stationary": "stop", "moving": "move", "turning": "turn", "unobserved": "gap"}


class Criteria(NamedTuple):
    """The exact parts of a search, as arguments. A duration is seconds, or text such as "5m"."""

    zone: str | None
    phase: Kind | None
    route: Sequence[str] | None
    after_zone: str | None
    before_zone: str | None
    longer_than_s: float | str | None
    shorter_than_s: float | str | None
    pick: Pick | None


@dataclass(frozen=True, slots=True)
class Question:
    """An empty field asks for nothing. Of several names in a field, or a step, any one will do.

    `recent_s` counts back from now. `words` are those that remain, for captions. A question with
    an unknown place or track, or with `unsupported` words, has no exact answer.
    """

    tracks: Names = ()
    zones: Names = ()
    phases: tuple[Kind, ...] = ()
    route: tuple[Names, ...] = ()
    after_zones: Names = ()
    before_zones: Names = ()
    longer_than_s: float | None = None
    shorter_than_s: float | None = None
    recent_s: float | None = None
    pick: Pick | None = None
    words: Names = ()
    unknown_places: Names = ()
    unknown_tracks: Names = ()
    unsupported: Names = ()

    @property
    def is_ordered(self) -> bool:
        return bool(self.route or self.after_zones or self.before_zones)

    @property
    def is_timed(self) -> bool:
        return self.longer_than_s is not None or self.shorter_than_s is not None

    @property
    def is_placed(self) -> bool:
        return bool(self.zones) or self.is_ordered

    @property
    def wants_trips(self) -> bool:
        return bool(self.route) and not self.zones and self.phases in ((), ("moving",))

    @property
    def wants_visits(self) -> bool:
        """Whole visits, where a bare place gives the stops and moves within them."""
        exact = self.is_timed or self.pick is not None
        return bool(self.zones) and exact and not (self.phases or self.is_ordered)

    @property
    def wants_sighting(self) -> bool:
        """Where a track was first or last seen."""
        plain = not (self.is_placed or self.phases or self.is_timed)
        return plain and self.pick in ("first", "last")

    def lasts(self, seconds: float) -> bool:
        least, most = self.bounds_s
        return least < seconds < most

    @property
    def bounds_s(self) -> tuple[float, float]:
        return (
            -math.inf if self.longer_than_s is None else self.longer_than_s,
            math.inf if self.shorter_than_s is None else self.shorter_than_s,
        )


@dataclass(frozen=True, slots=True)
class Understood:
    """How a search was read: in a line of `text`.

    `notes` say what is not known, what could not be honoured, and what was not searched.
    """

    text: str
    notes: tuple[str, ...] = ()


def from_arguments(given: Criteria, require: Callable[[str], object]) -> Question:
    """`require` raises for a zone that doesn't exist."""

    def zones(name: str | None) -> Names:
        if name is not None:
            require(name)
        return () if name is None else (name,)

    phase, pick, route = given.phase, given.pick, given.route or ()
    for name, value, choices in (("phase", phase, get_args(Kind)), ("pick", pick, get_args(Pick))):
        if value is not None and value not in choices:
            raise InputError(f"The {name} must be one of {', '.join(choices)}, not {value!r}.")
    if route and (isinstance(route, str) or not 2 <= len(route) <= MOST_STEPS):
        raise InputError(f"A route is 2 to {MOST_STEPS} zones, in the order of their visits.")
    question = Question(
        zones=zones(given.zone),
        phases=() if phase is None else (phase,),
        route=tuple(map(zones, route)),
        after_zones=zones(given.after_zone),
        before_zones=zones(given.before_zone),
        longer_than_s=_seconds("longer than", given.longer_than_s),
        shorter_than_s=_seconds("shorter than", given.shorter_than_s),
        pick=pick,
    )
    least, most = question.bounds_s
    if least >= most:
        raise InputError(f"Nothing is longer than {least:g} s and shorter than {most:g} s.")
    return question


def _seconds(name: str, value: float | str | None) -> float | None:
    if value is None:
        return None
    try:
        seconds = float(to_seconds(value))
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"Give '{name}' as 0 or more seconds, or with a unit, as in 5m.")
    return seconds


def describe(question: Question) -> str:
    """The question in a line, such as "the last stop of r1 in dock, longer than 25 s"."""
    noun = _noun(question)
    parts = [f"the {question.pick} {noun}" if question.pick else f"any {noun}"]
    each = "each of " if question.pick and len(question.tracks) > 1 else ""
    if question.tracks:
        parts.append(f"of {each}{listed(question.tracks, 'and' if each else 'or')}")
    elif question.pick:
        parts.append("of each track")
    if question.zones:
        parts.append(f"{'to' if noun == 'visit' else 'in'} {listed(question.zones)}")
    if question.route:
        way = "from" if noun == "trip" else "on a trip from"
        parts.append(f"{way} {' to '.join(map(listed, question.route))}")
    limits = {
        "next after a visit to {}": listed(question.after_zones),
        "just before a visit to {}": listed(question.before_zones),
        "longer than {:g} s": question.longer_than_s,
        "shorter than {:g} s": question.shorter_than_s,
        "in the last {:g} s": question.recent_s,
    }
    given = (form.format(value) for form, value in limits.items() if value not in (None, ""))
    return ", ".join([" ".join(parts), *given])


def _noun(question: Question) -> str:
    if question.wants_trips:
        return "trip"
    if question.wants_visits:
        return "visit"
    if question.wants_sighting:
        return "sighting"
    if question.phases:
        return " or ".join(_NOUNS[phase] for phase in question.phases)
    if question.is_ordered:
        return "visit" if question.zones else "stop in a zone"
    return "phase"


def listed(names: Sequence[str], joint: str = "or", most: int = _LISTED) -> str:
    shown = [*names[:most]]
    if len(names) > most:
        shown[-1] = f"{len(names) - most + 1:,} more"
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
