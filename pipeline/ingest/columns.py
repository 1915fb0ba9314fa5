"""Parsed objects as a batch, a column at a time.

A column whose values all have the expected type is converted at once. Only another is walked value
by value, and a value that can't be used then spoils its own row alone.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pipeline.events import limits
from pipeline.events.observation import code_names
from pipeline.events.rows import COVARIANCE, LOST, QUATERNION, Batch, Codes, Floats, Ints, Rows
from pipeline.ingest import values
from pipeline.ingest.fields import NS_DIGITS, PER_METRE, FieldMapping

_Value = TypeVar("_Value")
_REASONS = {"x": "position", "y": "position", "z": "position", "t": "time", "t_ns": "time"}
_REASONS |= {name: name for name in ("track", "frame", "confidence")}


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

    def batch(self) -> Batch:
        """Every row, those with faults too."""
        track, tracks = self._names("track", self._mapping.track)
        t_ns = self._times()
        frame, frames = self._names("frame", self._mapping.frame)
        if (lost := self._column("lost")) is not None:
            frame[self._each("lost", lost, values.as_flag, False, "true or false")] = LOST
        xyz = np.stack([self._numbers("x"), self._numbers("y"), self._numbers("z", 0.0)], axis=1)
        xyz[frame == LOST] = 0.0
        for axis, name in enumerate("xyz"):
            for row in np.flatnonzero(~np.isfinite(xyz[:, axis])).tolist():
                self._fault(row, name, "a finite number")
        # Dividing keeps a value's short decimal form, which multiplying by 0.001 would not.
        xyz /= PER_METRE[self._mapping.unit]
        return Batch(Rows(t_ns, xyz, frame, frames, self._extras()), track, tracks)

    def _names(self, name: str, default: str | None) -> tuple[Codes, tuple[str, ...]]:
        column = self._column(name)
        if column is None and default is not None:
            return np.zeros(len(self._objects), np.int32), (default,)
        if column is None or set(map(type, column)) != {str}:
            given = [default if v is None else v for v in column or [None] * len(self._objects)]
            column = self._each(name, given, values.as_name, "", "text or a whole number")
        return code_names(column)

    def _times(self) -> Ints:
        absent = [None] * len(self._objects)
        paths = self._mapping.paths
        exact = None if "t" in paths else self._column("t_ns")
        if exact and set(map(type, exact)) == {int} and max(map(abs, exact)) <= limits.TIME_NS:
            return np.array(exact, np.int64)
        unit = "ns" if "t_ns" in paths or paths.get("t") == "@received" else self._mapping.time_unit
        name = "t_ns" if "t_ns" in paths else "t"
        convert = partial(values.as_time, digits=NS_DIGITS[unit])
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
            column = self._each(name, given, values.as_number, default, "a number")
        return np.array(column, np.float64)

    def _extras(self) -> dict[str, Floats]:
        extras: dict[str, Floats] = {}
        for name, parts, convert, wanted in (
            ("covariance", COVARIANCE, values.as_covariance, "a list of xx, xy, xz, yy, yz and zz"),
            ("quaternion", QUATERNION, values.as_quaternion, "a list of x, y, z and w"),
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
    return values.as_time(pair[1], digits) if pair[0] is None else values.as_time(pair[0], 0)


def _from_transport(message: Message, path: str) -> Any:
    if path == "@received":
        # A retained message may be of any age.
        return None if message.retained else message.received_ns
    if path == "@key":
        return message.key and message.key.decode(errors="backslashreplace")
    level = path.partition(".")[2]
    return step_into(message.topic.split("/"), level) if level else message.topic
