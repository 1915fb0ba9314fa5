"""Where a message keeps each field of an observation, and in which units."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from pipeline.events.errors import InputError
from pipeline.events.names import name_fault
from pipeline.events.rows import DEFAULT_FRAME

FIELDS = (
    *("track", "t_ns", "t", "x", "y", "z", "frame"),
    *("confidence", "covariance", "yaw", "quaternion", "lost", "observations"),
)
PER_METRE = {"m": 1, "cm": 100, "mm": 1000}
NS_DIGITS = {"s": 9, "ms": 6, "us": 3, "ns": 0}

_OUTSIDE = re.compile(r"@(key|received|topic(\.-?[0-9]{1,3})?)")


@dataclass(frozen=True)
class FieldMapping:
    """`paths` gives a dotted path for each field that is not under its own name.

    A path may also be `@topic`, `@topic.N` (a level; negative counts from the end), `@key` or
    `@received`. `track` and `frame` serve for rows that name none.
    """

    paths: Mapping[str, str] = field(default_factory=dict)
    unit: str = "m"
    time_unit: str = "s"
    track: str | None = None
    frame: str = DEFAULT_FRAME

    def __post_init__(self) -> None:
        for kind, given, known in (
            ("unit", self.unit, PER_METRE),
            ("time unit", self.time_unit, NS_DIGITS),
            *(("field", name, FIELDS) for name in self.paths),
        ):
            if given not in known:
                raise InputError(f"There is no {kind} {given!r}. Use one of: {', '.join(known)}.")
        for name, path in self.paths.items():
            if not path or (path[0] == "@" and not _OUTSIDE.fullmatch(path)):
                raise InputError(
                    f"The path of {name} must be like pose.x, @topic.2, @key or @received."
                )
        if {"t", "t_ns"} <= self.paths.keys():
            raise InputError("Map t or t_ns, not both.")
        for kind, default in ("track", self.track), ("frame", self.frame):
            if default is not None and (fault := name_fault(default)):
                raise InputError(f"The {kind}'s name {fault}.")

    def path(self, name: str) -> str:
        return self.paths.get(name, name)

    @property
    def time_keys(self) -> list[str]:
        """The last steps of the paths whose digits a parser must keep."""
        return [self.path(name).rpartition(".")[2] for name in ("t", "t_ns")]


def parse_paths(text: str) -> dict[str, str]:
    """`x=pose.x,t=stamp` as a dict."""
    paths = {}
    for item in filter(str.strip, text.split(",")):
        name, equals, path = (part.strip() for part in item.partition("="))
        if not equals or name in paths:
            raise InputError("Give each field once, as FIELD=PATH: for example x=pose.x,t=stamp.")
        paths[name] = path
    return paths
