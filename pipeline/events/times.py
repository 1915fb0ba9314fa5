"""Times as integer nanoseconds since 1970 UTC. No time passes through a float on the way."""

import numbers
import re
import warnings
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from pipeline.events import limits
from pipeline.events.errors import InputError

SECOND_NS = 1_000_000_000
Time = int | float | str | datetime

_DAY_NS = 86_400 * SECOND_NS
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = re.compile(r"[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2})?", re.ASCII)
_DATE = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[Tt ]\d\d:\d\d(?::\d\d)?)?)(?:(?<=:\d\d:\d\d)[.,](\d{1,18}))?"
    r" ?([Zz]|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII,
)


class NoZoneWarning(UserWarning):
    """A time came without a zone, and was read as UTC."""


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


def is_bare_date(value: Time) -> bool:
    found = _DATE.fullmatch(value.strip()) if isinstance(value, str) else None
    return found is not None and len(found[1]) == len("2025-01-31")


def day_after_ns(t_ns: int) -> int:
    """The last nanosecond of the day that starts then."""
    return min(t_ns + _DAY_NS - 1, limits.TIME_NS)


def format_time(t_ns: int) -> str:
    """RFC 3339 in UTC, with nine digits."""
    seconds, fraction = divmod(int(t_ns), SECOND_NS)
    return f"{_EPOCH + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}.{fraction:09d}Z"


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
        warnings.warn(
            "A time with no zone was read as UTC. Add Z or an offset such as +02:00.",
            NoZoneWarning,
            stacklevel=2,
        )
        moment = moment.replace(tzinfo=UTC)
    return datetime.__sub__(moment, _EPOCH) // timedelta(microseconds=1) * 1000


def _unreadable(value: object) -> InputError:
    return InputError(
        f"{str(value)[:60]!r} is not a time. Give RFC 3339, such as 2025-01-31T14:03:00Z, "
        "or epoch seconds, such as 1738332180.25."
    )
