"""The `rules` topic: what the watcher looks for, with the shapes of the zones that rules name."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pipeline.events import wire
from pipeline.events.annotations import Zone
from pipeline.events.limits import Count
from pipeline.events.names import Name, matches
from pipeline.events.times import Seconds

RULES = 1000
# A number must be this share back from its limit to end an alert, or one at the limit would flap.
LEEWAY = 0.05
RULE_PATTERNS = 256
CONDITIONS = ("enters", "leaves", "speed_over_m_per_s", "still_for_s", "silent_for_s", "state")

_Seconds = Annotated[Seconds, Field(ge=1, le=366 * 86_400)]
_STATE_TEST = re.compile(r"([^!=<>]+)(!=|=|<|>)(?![=<>])(.*)")


class StateTest(NamedTuple):
    field: str
    sign: str
    wanted: str

    def holds(self, value: bool | float | str | None, held: bool) -> bool:
        """`=` ignores case, and finds an item of a list. An empty `wanted` stands for no value."""
        if self.sign in "<>":
            found, limit = _number(value), _number(self.wanted)
            beyond = limit - found if self.sign == "<" else found - limit
            return beyond > -LEEWAY * abs(limit) * held
        if value is None and self.wanted:
            return False
        text = "" if value is None else str(value).casefold()
        wanted = self.wanted.casefold()
        same = wanted in (text, *text.split(",")) or _number(value) == _number(wanted)
        return same == (self.sign == "=")

    def suits(self, value: bool | float | str) -> bool:
        """Whether a field with values of this kind can both pass the test and fail it."""
        if self.sign in "<>":
            return not math.isnan(_number(value))
        words = ("", "true", "false") if isinstance(value, bool) else ("",)
        is_number = not math.isnan(_number(self.wanted))
        return isinstance(value, str) or is_number or self.wanted.casefold() in words


def _number(value: bool | float | str | None) -> float:
    with suppress(TypeError, ValueError):
        return float(value)  # type: ignore[arg-type]
    return math.nan


class Rule(BaseModel):
    """One condition, for `tracks` (all, if empty) while they are `inside` or `outside` a zone."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: Name
    enters: Name | None = None
    leaves: Name | None = None
    speed_over_m_per_s: float | None = Field(None, gt=0)
    still_for_s: _Seconds | None = None
    silent_for_s: _Seconds | None = None
    state: Name | None = Field(None, description="FIELD=VALUE, or with !=, < or > for the sign.")
    tracks: tuple[Name, ...] = Field((), max_length=RULE_PATTERNS)
    inside: Name | None = None
    outside: Name | None = None

    @model_validator(mode="after")
    def _check_condition(self) -> Self:
        if sum(getattr(self, name) is not None for name in CONDITIONS) != 1:
            raise ValueError(
                "give exactly one condition: enters, leaves, speed over, still for, silent for or "
                "state"
            )
        if self.state and not _STATE_TEST.fullmatch(self.state):
            raise ValueError("write the state as FIELD=VALUE, or with !=, < or > for the sign")
        test = state_test(self.state)
        if test and test.sign in "<>" and math.isnan(_number(test.wanted)):
            raise ValueError(f"{test.sign} compares the state with a number")
        if {self.enters, self.inside} & {self.leaves, self.outside} - {None}:
            raise ValueError("no track can be both inside and outside one zone")
        return self


# A Rule is a public result, so what only the watcher needs of it is in functions.


@lru_cache(maxsize=RULES)
def state_test(state: str | None) -> StateTest | None:
    found = _STATE_TEST.fullmatch(state or "")
    return StateTest(*map(str.strip, found.groups())) if found else None


def zones_named(rule: Rule) -> set[str]:
    return {name for name in (rule.enters, rule.leaves, rule.inside, rule.outside) if name}


def watches(rule: Rule, track: str) -> bool:
    return not rule.tracks or matches(track, rule.tracks)


class RuleEdit(BaseModel):
    """Adds or replaces a rule, removes one, or reshapes zones.

    `zones` holds every shape of each name that it mentions. The first edit has `ends`: where each
    partition of `observations` ended just before, and so where its watcher starts.
    """

    model_config = ConfigDict(frozen=True)

    added: Rule | None = None
    removed: Name | None = None
    zones: tuple[Zone, ...] = ()
    ends: tuple[Count, ...] = ()


DECODERS: dict[str, wire.Decoders[RuleEdit]] = {"rules": {1: RuleEdit.model_validate}}


def encode_edit(edit: RuleEdit) -> bytes:
    return wire.pack("rules", edit.model_dump(exclude_none=True), DECODERS)


def decode_edit(data: bytes) -> RuleEdit:
    return wire.unpack_model(data, DECODERS, "edit of the rules")


@dataclass
class RuleSet:
    """The edits below the offset `end`, folded."""

    end: int = 0
    rules: dict[str, Rule] = field(default_factory=dict)
    shapes: dict[str, list[Zone]] = field(default_factory=dict)

    def apply(self, edit: RuleEdit) -> None:
        self.rules.pop(edit.removed or "", None)
        if (rule := edit.added) and (rule.name in self.rules or len(self.rules) < RULES):
            self.rules[rule.name] = rule
        for name in {zone.name for zone in edit.zones}:
            self.shapes[name] = [zone for zone in edit.zones if zone.name == name]

    @property
    def zone_names(self) -> set[str]:
        return {name for rule in self.rules.values() for name in zones_named(rule)}
