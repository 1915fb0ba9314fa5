"""A message's fields as a batch: where each field is, and how its values are converted.

A column whose values all have the expected type is converted at once. Any other goes value by
value through an `as_*` function, whose ValueError rejects that row alone.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar

import msgpack
import numpy as np

from pipeline.events import limits
from pipeline.events.errors import InputError
from pipeline.events.names import name_fault
from pipeline.events.observation import code_names
from pipeline.events.rows import (
    COVARIANCE,
    DEFAULT_FRAME,
    LOST,
    QUATERNION,
    Batch,
    Codes,
    Floats,
    Ints,
    Rows,
)
from pipeline.events.times import SECOND_NS, to_ns

FIELDS = (
    "track", "t_ns", "t", "x", "y", "z", "frame",
    "confidence", "covariance", "yaw", "quaternion", "lost", "observations",
)  # fmt: skip
PER_METRE = {"m": 1, "cm": 100, "mm": 1000}
NS_DIGITS = {"s": 9, "ms": 6, "us": 3, "ns": 0}

_OUTSIDE = re.compile(r"@(key|received|topic(\.-?[0-9]{1,3})?)")
_Value = TypeVar("_Value")
_REASONS = {"x": "position", "y": "position", "z": "position", "t": "time", "t_ns": "time"}
_REASONS |= {name: name for name in ("track", "frame", "confidence")}
_FLAGS = {None: False, False: False, True: True, "false": False, "true": True}
# Where xx, xy, xz, yy, yz and zz lie in the six values, a 3 by 3 matrix and a pose's 6 by 6.
COVARIANCE_PLACES = {6: range(6), 9: (0, 1, 2, 4, 5, 8), 36: (0, 1, 2, 7, 8, 14)}


@dataclass(frozen=True)
class FieldMapping:
    """`paths` gives a dotted path for each field that is not under its own name.

    A path may also be `@topic`, `@topic.N` (a level; negative counts from the end), `@key` or
    `@received`. `track` and `frame` serve for rows that name none. `keep` gives the path of each
    field of state.
    """

    paths: Mapping[str, str] = field(default_factory=dict)
    unit: str = "m"
    time_unit: str = "s"
    track: str | None = None
    frame: str = DEFAULT_FRAME
    keep: Mapping[str, str] = field(default_factory=dict)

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


class Message(NamedTuple):
    """A payload and what its transport says of it. `line` is its line or offset in the source."""

    payload: bytes
    topic: str = ""
    line: int | None = None
    received_ns: int | None = None
    key: bytes | None = None
    retained: bool = False


class Columns:
    """`objects[i]` came in `messages[i]`. `faults` has the reason and message of each bad row."""

    def __init__(
        self, objects: Sequence[dict[Any, Any]], messages: Sequence[Message], mapping: FieldMapping
    ) -> None:
        self._objects = objects
        self._messages = messages
        self._mapping = mapping
        self._keys = set(chain.from_iterable(objects))
        self.faults: dict[int, tuple[str, str]] = {}

    def batch(self, unplaced: Sequence[int] = ()) -> Batch:
        """Every row, those with faults too. The `unplaced` ones need no position."""
        track, tracks = self._names("track", self._mapping.track)
        t_ns = self._times()
        frame, frames = self._names("frame", self._mapping.frame)
        if (lost := self._column("lost")) is not None:
            frame[self._each("lost", lost, as_flag, False, "true or false")] = LOST
        xyz = np.stack([self._numbers("x"), self._numbers("y"), self._numbers("z", 0.0)], axis=1)
        xyz[frame == LOST] = xyz[list(unplaced)] = 0.0
        for axis, name in enumerate("xyz"):
            for row in np.flatnonzero(~np.isfinite(xyz[:, axis])).tolist():
                self._fault(row, name, "a finite number")
        # Dividing keeps a value's short decimal form, which multiplying by 0.001 would not.
        xyz /= PER_METRE[self._mapping.unit]
        return Batch(Rows(t_ns, xyz, frame, frames, self._extras()), track, tracks)

    def unplaced(self, rows: Iterable[int]) -> list[int]:
        """Those of the rows that have neither x nor y, and are not `lost`."""
        absent = [None] * len(self._objects)
        x, y, lost = (self._column(name) or absent for name in ("x", "y", "lost"))
        return [
            r for r in rows if x[r] is None and y[r] is None and lost[r] in (None, False, "false")
        ]

    def _names(self, name: str, default: str | None) -> tuple[Codes, tuple[str, ...]]:
        column = self._column(name)
        if column is None and default is not None:
            return np.zeros(len(self._objects), np.int32), (default,)
        if column is None or set(map(type, column)) != {str}:
            given = [default if v is None else v for v in column or [None] * len(self._objects)]
            column = self._each(name, given, as_name, "", "text or a whole number")
        return code_names(column)

    def _times(self) -> Ints:
        absent = [None] * len(self._objects)
        paths = self._mapping.paths
        exact = None if "t" in paths else self._column("t_ns")
        if exact and set(map(type, exact)) == {int} and max(map(abs, exact)) <= limits.TIME_NS:
            return np.array(exact, np.int64)
        unit = "ns" if "t_ns" in paths or paths.get("t") == "@received" else self._mapping.time_unit
        name = "t_ns" if "t_ns" in paths else "t"
        convert = partial(as_time, digits=NS_DIGITS[unit])
        column = self._column(name) or absent
        if exact is not None and name == "t":
            column = list(zip(exact, column, strict=True))
            convert = partial(_either_time, digits=NS_DIGITS[unit])
        wanted = f"a time from 1824 to 2115, as RFC 3339 or as epoch time in {unit}"
        wanted += "" if paths.keys() & {"t", "t_ns"} else " (or give t_ns, in nanoseconds)"
        return np.array(self._each(name, column, convert, 0, wanted), np.int64)

    def _numbers(self, name: str, default: float = np.nan) -> Floats:
        if (column := self._column(name)) is None:
            return np.full(len(self._objects), default)
        if set(map(type, column)) != {float}:
            given = [default if value is None else value for value in column]
            column = self._each(name, given, as_number, default, "a number")
        return np.array(column, np.float64)

    def _extras(self) -> dict[str, Floats]:
        extras: dict[str, Floats] = {}
        for name, parts, convert, wanted in (
            ("covariance", COVARIANCE, as_covariance, "a list of xx, xy, xz, yy, yz and zz"),
            ("quaternion", QUATERNION, as_quaternion, "a list of x, y, z and w"),
        ):
            if (column := self._column(name)) is not None:
                absent = [np.nan] * len(parts)
                given = [absent if value is None else value for value in column]
                table = np.array(self._each(name, given, convert, absent, wanted), np.float64)
                if name == "covariance":
                    table /= PER_METRE[self._mapping.unit] ** 2
                extras.update(zip(parts, np.ascontiguousarray(table.T), strict=True))
        for name in ("confidence", "yaw"):
            if not np.isnan(numbers := self._numbers(name)).all():
                extras[name] = numbers
        return extras

    def _column(self, name: str) -> list[Any] | None:
        """Each row's value of a field, or None if no row has it."""
        path = self._mapping.path(name)
        if path.startswith("@"):
            return [_from_transport(message, path) for message in self._messages]
        first, *steps = [path] if path in self._keys else path.split(".")
        if first not in self._keys:
            return None
        column: list[Any] = list(map(dict.get, self._objects, repeat(first)))
        for step in steps:
            column = [step_into(value, step) for value in column]
        return column

    def _each(
        self,
        name: str,
        column: Sequence[Any],
        convert: Callable[[Any], _Value],
        filler: _Value,
        wanted: str,
    ) -> list[_Value]:
        converted = []
        for row, value in enumerate(column):
            try:
                converted.append(convert(value))
            except ValueError:
                converted.append(filler)
                self._fault(row, name, wanted)
        return converted

    def _fault(self, row: int, name: str, wanted: str) -> None:
        message = f"The field {self._mapping.path(name)} must be {wanted}."
        self.faults.setdefault(row, (_REASONS.get(name, "value"), message))


def step_into(value: Any, step: str) -> Any:
    """The member of an object or array that one step of a path names, or None."""
    if type(value) is dict:
        return value.get(step)
    try:
        return value[int(step)] if type(value) is list else None
    except (ValueError, IndexError):
        return None


def _either_time(pair: tuple[Any, Any], digits: int) -> int:
    return as_time(pair[1], digits) if pair[0] is None else as_time(pair[0], 0)


def _from_transport(message: Message, path: str) -> Any:
    if path == "@received":
        # A retained message may be of any age.
        return None if message.retained else message.received_ns
    if path == "@key":
        return message.key and message.key.decode(errors="backslashreplace")
    level = path.partition(".")[2]
    return step_into(message.topic.split("/"), level) if level else message.topic


def as_number(value: Any) -> float:
    """NaN for an absent value. Many devices send numbers as text."""
    if value is None:
        return math.nan
    if type(value) not in (float, int, str, Decimal):
        raise ValueError
    try:
        return float(value)
    except OverflowError:
        raise ValueError from None


def as_time(value: Any, digits: int = 9) -> int:
    """Nanoseconds from RFC 3339, a ROS stamp, or a count of units of 10**`digits` nanoseconds."""
    kind = type(value)
    if kind is int:
        t_ns: int = value * 10**digits
    elif kind in (float, str, Decimal):
        t_ns = _time_from_text(str(value), digits)
    elif kind is msgpack.Timestamp:
        t_ns = value.to_unix_nano()
    elif kind is dict:
        whole = value.get("sec", value.get("secs"))
        part = value.get("nanosec", value.get("nsecs", value.get("nsec")))
        if not (type(whole) is type(part) is int):
            raise ValueError
        t_ns = whole * SECOND_NS + part
    else:
        raise ValueError
    if abs(t_ns) > limits.TIME_NS:
        raise ValueError
    return t_ns


def as_name(value: Any) -> str:
    if type(value) is int or (type(value) is str and value):
        return str(value)
    if type(value) in (float, Decimal) and abs(value) < 2**53 and value == int(value):
        return str(int(value))  # pandas and some encoders write 1 as 1.0
    raise ValueError


def as_flag(value: Any) -> bool:
    try:
        return _FLAGS[value]
    except (KeyError, TypeError):
        raise ValueError from None


def as_covariance(value: Any) -> list[float]:
    if type(value) is not list or len(value) not in COVARIANCE_PLACES:
        raise ValueError
    return [as_number(value[place]) for place in COVARIANCE_PLACES[len(value)]]


def as_quaternion(value: Any) -> list[float]:
    if type(value) is dict:
        value = [value.get(axis) for axis in "xyzw"]
    if type(value) is not list or len(value) != 4 or None in value:
        raise ValueError
    return [as_number(part) for part in value]


def _time_from_text(text: str, digits: int) -> int:
    whole, _, fraction = text.partition(".")
    if len(fraction) <= digits and whole and (whole + fraction).isdecimal():
        return int(whole + fraction.ljust(digits, "0"))
    try:
        if ":" in text:
            return to_ns(text)
        number = Decimal(text)
        if number.adjusted() > 20:
            raise ValueError
        return round(number.scaleb(digits))
    except (InputError, ArithmeticError):
        raise ValueError from None
