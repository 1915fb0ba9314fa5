"""The bounds that a writer stamps on its observations, and the rules that choose them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from pipeline.events.errors import validated
from pipeline.events.times import SECOND_NS, Seconds

RESOLUTIONS_M = frozenset(float(f"1e{power}") for power in range(-9, 4))


class Policy(BaseModel):
    """How far a track's anchors may be from its observations. Unset fields defer to other rules.

    `resolution_m` makes the writer round the observations. It is not stamped on them.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_error_m: float = Field(default=0.1, ge=0, le=1e6)
    max_error_s: Seconds = Field(default=30.0, gt=0, le=1e9)
    max_gap_s: Seconds = Field(default=5.0, gt=0, le=1e9)
    compress: bool = True
    resolution_m: float | None = Field(default=None, exclude=True)

    @field_validator("resolution_m")
    @classmethod
    def _power_of_ten(cls, resolution_m: float | None) -> float | None:
        if resolution_m is not None and resolution_m not in RESOLUTIONS_M:
            raise ValueError("give a power of ten from 1e-9 to 1000, such as 0.001 for 1 mm")
        return resolution_m

    @property
    def max_error_ns(self) -> int:
        return round(self.max_error_s * SECOND_NS)

    @property
    def max_gap_ns(self) -> int:
        return round(self.max_gap_s * SECOND_NS)


def make_policy(**given: float | str | bool | None) -> Policy:
    """A policy from flags or arguments, where None means unset."""
    return validated(Policy, "The policy", **{k: v for k, v in given.items() if v is not None})


@lru_cache(maxsize=4096)
def shared_policy(
    max_error_m: float,
    max_error_s: float,
    max_gap_s: float,
    compress: bool,
    resolution_m: float | None = None,
) -> Policy:
    """One object for equal values, which hot loops can compare by identity first."""
    return Policy(
        max_error_m=max_error_m + 0.0,  # -0.0 equals 0.0 here, but would be signed differently
        max_error_s=max_error_s,
        max_gap_s=max_gap_s,
        compress=compress,
        resolution_m=resolution_m,
    )


def policy_values(policy: Policy) -> tuple[float, float, float, bool]:
    """What records and segments hold of a policy."""
    return policy.max_error_m, policy.max_error_s, policy.max_gap_s, policy.compress


@dataclass(frozen=True)
class PolicyRules:
    """Later rules win: the source's own gap limit, `default`, each matching pattern, `flags`."""

    default: Policy = field(default_factory=Policy)
    patterns: Mapping[str, Policy] = field(default_factory=dict)
    flags: Policy = field(default_factory=Policy)

    def for_track(self, track: str, source_gap_s: float | None = None) -> Policy:
        values: dict[str, Any] = dict(_DEFAULTS)
        if source_gap_s is not None:
            values["max_gap_s"] = source_gap_s
        matching = [rule for glob, rule in self.patterns.items() if fnmatchcase(track, glob)]
        for rule in (self.default, *matching, self.flags):
            for name in rule.model_fields_set:
                values[name] = getattr(rule, name)
        return shared_policy(*values.values())


_DEFAULTS = dict(Policy())
