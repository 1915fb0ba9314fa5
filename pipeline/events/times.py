"""Times as integer nanoseconds since 1970 UTC. No time passes through a float on the way.

`to_ns` reads a stamp, which must mean the same whenever it is read. `asked_ns` reads a time that a
user asks about, which may also count back from now.
"""

import numbers
import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator

from pipeline.events import limits
from pipeline.events.errors import InputError
from pipeline.events.notices import warn_caller

SECOND_NS = 1_000_000_000
DAY_NS = 86_400 * SECOND_NS
Time = int | float | str | datetime

_T = TypeVar("_T")
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LENGTH = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([smhdw])", re.ASCII)
_BEFORE_NOW = re.compile(r"^(now ?- ?|-)")
_UNITS = "The units are s, m (minutes), h, d and w"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = re.compile(r"[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2})?", re.ASCII)
_DATE = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[Tt ]\d\d:\d\d(?::\d\d)?)?)(?:(?<=:\d\d:\d\d)[.,](\d{1,18}))?"
    r" ?([Zz]|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII,
)


class NoZoneWarning(UserWarning):
    """A time came without a zone, and was read as UTC."""


class _UnreadableError(InputError):
    """The value is no time at all, as opposed to one that is out of range."""


def to_ns(value: Time) -> int:
    """Integers are nanoseconds. Floats and decimal text are seconds. Other text is RFC 3339."""
    if isinstance(value, str):
        t_ns = _from_text(value.strip())
    elif isinstance(value, bool):
        raise _unreadable(value)
    elif isinstance(value, numbers.Integral):
        t_ns = int(value)
    elif isinstance(value, float):
        t_ns = _from_text(repr(float(value)))
    elif isinstance(value, datetime) and value == value:  # pandas' NaT is unequal to itself
        t_ns = _from_datetime(value) + getattr(value, "nanosecond", 0)
    elif type(value).__name__ == "datetime64":
        t_ns = _from_text(f"{value}Z")
    else:
        raise _unreadable(value)
    if abs(t_ns) > limits.TIME_NS:
        raise InputError(
            f"The time {str(value)[:60]!r} is outside the years 1824 to 2115. "
            "Give epoch seconds, not milliseconds or nanoseconds."
        )
    return t_ns


def asked_ns(value: Time, now_ns: int | None = None) -> int:
    """As `to_ns`, and also `now`, or an age: `7d`, `-7d` and `now-7d` are all a week ago."""
    if (age_ns := _age_ns(value)) is None:
        try:
            return to_ns(value)
        except _UnreadableError as error:
            raise InputError(f"{error} Or give now, or an age such as -7d. {_UNITS}.") from None
    t_ns = (time.time_ns() if now_ns is None else now_ns) - age_ns
    if t_ns < -limits.TIME_NS:
        raise InputError(f"The time {value!r} is before the year 1824. Give a smaller age.")
    return t_ns


def with_one_now(values: Iterable[_T]) -> list[_T | str]:
    """Put RFC 3339 in the place of each `now` and age, from one reading of the clock."""
    now_ns = time.time_ns()
    return [
        format_time(asked_ns(v, now_ns)) if isinstance(v, str) and is_relative(v) else v
        for v in values
    ]


def seconds_as_text(value: object) -> object:
    """In JSON a number is seconds, even a whole one, which `to_ns` would take for nanoseconds."""
    return repr(value) if type(value) in (int, float) else value


def is_relative(text: str) -> bool:
    return _age_ns(text) is not None


def length_s(text: str) -> float | None:
    """The seconds in a length of time with a unit, such as `90d`. None for any other text."""
    length_ns = _length_ns(text.strip())
    return None if length_ns is None else length_ns / SECOND_NS


def to_seconds(value: Any) -> Any:
    """For a field in seconds: text may have a unit. The field checks all that is not text."""
    if not isinstance(value, str):
        return value
    return _number(value, "seconds", "5m") if (found := length_s(value)) is None else found


def to_days(value: Any) -> Any:
    """The same for an age in days, which takes every form that `asked_ns` counts back by."""
    if not isinstance(value, str):
        return value
    return _number(value, "days", "12h") if (found := _age_ns(value)) is None else found / DAY_NS


Seconds = Annotated[float, BeforeValidator(to_seconds)]
Days = Annotated[float, BeforeValidator(to_days, json_schema_input_type=float | str)]


def is_bare_date(value: Time) -> bool:
    found = _DATE.fullmatch(value.strip()) if isinstance(value, str) else None
    return found is not None and len(found[1]) == len("2025-01-31")


def end_of_day_ns(t_ns: int) -> int:
    """The last nanosecond of the day that starts then."""
    return min(t_ns + DAY_NS - 1, limits.TIME_NS)


def format_time(t_ns: int) -> str:
    """RFC 3339 in UTC, with nine digits."""
    seconds, fraction = divmod(int(t_ns), SECOND_NS)
    return f"{_EPOCH + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}.{fraction:09d}Z"


def _age_ns(value: object) -> int | None:
    if not isinstance(value, str):
        return None
    text = value.strip()
    return 0 if text == "now" else _length_ns(_BEFORE_NOW.sub("", text))


def _length_ns(text: str) -> int | None:
    found = _LENGTH.fullmatch(text)
    return int(Decimal(found[1]).scaleb(9)) * _UNIT_S[found[2]] if found else None


def _number(text: str, unit: str, example: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(
            f"give {unit}, or a number and a unit such as {example}, not {text[:60]!r}. {_UNITS}"
        ) from None


def _from_text(text: str) -> int:
    if _SECONDS.fullmatch(text):
        return round(Decimal(text).scaleb(9))
    found = _DATE.fullmatch(text)
    if not found:
        raise _unreadable(text)
    clock, fraction, zone = found.groups("")
    try:
        moment = datetime.fromisoformat(
            (clock if len(clock) > 10 else f"{clock}T00:00") + zone.upper()
        )
    except ValueError:
        raise _unreadable(text) from None
    return _from_datetime(moment) + int(fraction[:9].ljust(9, "0"))


def _from_datetime(moment: datetime) -> int:
    if moment.utcoffset() is None:
        warn_caller(
            "A time with no zone was read as UTC. Add Z or an offset such as +02:00.",
            NoZoneWarning,
            stacklevel=2,
        )
        moment = moment.replace(tzinfo=UTC)
    return datetime.__sub__(moment, _EPOCH) // timedelta(microseconds=1) * 1000


def _unreadable(value: object) -> InputError:
    return _UnreadableError(
        f"{str(value)[:60]!r} is not a time. Give RFC 3339, such as 2025-01-31T14:03:00Z, "
        "or epoch seconds, such as 1738332180.25."
    )
