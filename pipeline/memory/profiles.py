"""How each robot's memory is merged, and what its evaluation needs."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict


class Profile(BaseModel):
    """`[robots.NAME]` in trackseal.toml. Unset fields keep the robot's built-in value.

    `auto_merge` merges a cell when its run ends. `verdict` says whose report of success counts.
    `conflicts = "credit"` is RPent's rule: a differing text counts as support for the note.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    auto_merge: bool = False
    verdict: Literal["environment", "operator"] = "operator"
    conflicts: Literal["hold", "credit"] = "hold"
    needs: tuple[Literal["any", "global", "pairs"], ...] = ()


_SIMULATOR = Profile(auto_merge=True, verdict="environment")
_BUILT_IN = {
    "libero": _SIMULATOR.model_copy(update={"needs": ("any",)}),
    "robocasa": _SIMULATOR.model_copy(update={"needs": ("global", "pairs")}),
    "robodojo": _SIMULATOR,
    "robotwin": _SIMULATOR,
}


def profile_of(robot: str, configured: Mapping[str, Profile]) -> Profile:
    """A robot that nobody described is taken for a real one, and waits for an operator."""
    given = configured[robot].model_dump(exclude_unset=True) if robot in configured else {}
    return _BUILT_IN.get(robot, Profile()).model_copy(update=given)
