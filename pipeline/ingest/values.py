"""One parsed value as a number, a time, a name or a flag. Each raises ValueError if it can't be."""

import math
from decimal import Decimal
from typing import Any

import msgpack

from pipeline.events import limits
from pipeline.events.errors import InputError
from pipeline.events.times import SECOND_NS, to_ns

_FLAGS = {None: False, False: False, True: True, "false": False, "true": True}
# Where xx, xy, xz, yy, yz and zz lie in the six values, a 3 by 3 matrix and a pose's 6 by 6.
_COVARIANCE_PLACES = {6: range(6), 9: (0, 1, 2, 4, 5, 8), 36: (0, 1, 2, 7, 8, 14)}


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
    if type(value) is not list or len(value) not in _COVARIANCE_PLACES:
        raise ValueError
    return [as_number(value[place]) for place in _COVARIANCE_PLACES[len(value)]]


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
