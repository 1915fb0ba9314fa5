"""Dates as people write them, to nanoseconds on the wall clock and then to UTC."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
from pyarrow import compute

from pipeline.events.errors import InputError
from pipeline.events.rows import Codes, Ints, Mask
from pipeline.events.times import SECOND_NS
from replay.readers import arrays
from replay.readers.arrays import Array

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
YEARS = range(1824, 2116)

_EPOCH = datetime(1970, 1, 1)
_QUARTER_HOUR_NS = 900 * SECOND_NS
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_COMPACT = r"^(\d{4})-?(\d\d)-?(\d\d)[T _-]?(\d\d)[-.]?(\d\d)[-.]?(\d\d)($|[^\d:])"
_PARTS = (
    r"^(?P<day>[^:]*?)[Tt _,]*(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9})\d*)?)?"
    r"[\s\x{202f}]*(?P<half>[AaPp]\.?[Mm]\.?)?\s*(?P<zone>(?:[A-Za-z+-].*)?)$"
)
_OFFSET = re.compile(r"(?i)(?:Z|UTC|GMT|)\s*(?:([+-])(\d\d?)(?::?([0-5]\d))?)?(?: ?UTC)?")
_WEEKDAY = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")


def zone_named(name: str) -> tzinfo:
    """The zone for an IANA name, or for an offset such as +02:00 or UTC+2."""
    if name and (offset_s := _offset_s(name)) is not None:
        return timezone(timedelta(seconds=offset_s)) if offset_s else UTC
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"--timezone {name[:60]!r} is not a zone. Give a name such as Europe/Berlin, "
            "or an offset such as +02:00."
        ) from None


def _offset_s(text: str) -> int | None:
    found = _OFFSET.fullmatch(text)
    if not found or int(found[2] or 0) > 18:
        return None
    return (-60 if found[1] == "-" else 60) * (60 * int(found[2] or 0) + int(found[3] or 0))


def day_number(text: str, order: str) -> int | None:
    """Days since 1970. `order` matters only to a date of three numbers with the year last."""
    if re.fullmatch(r"\d{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    words = re.findall(r"\d+|[^\W\d_]+", _WEEKDAY.sub("", text[:60]))
    numbers = [word for word in words if word.isdecimal()]
    months = [word[:3].lower() for word in words if not word.isdecimal()]
    if len(words) != 3 or len(months) > 1 or not set(months) <= set(_MONTHS):
        return None
    if months:
        day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
        month = str(_MONTHS.index(months[0]) + 1)
    elif len(numbers[0]) == 4:
        year, month, day = numbers
    else:
        day, month = numbers[:2] if order == DAY_FIRST else reversed(numbers[:2])
        year = numbers[2]
    full_year = (int(year) - 70) % 100 + 1970 if len(year) == 2 else int(year)
    try:
        moment = date(full_year, int(month), int(day))
    except (ValueError, OverflowError):
        return None
    return (moment - _EPOCH.date()).days if full_year in YEARS else None


@dataclass(frozen=True)
class DateCells:
    """A column cut into its days and zones, of which there are few, and its times of day."""

    day: Codes
    days: list[str]
    zone: Codes
    zones: list[str]
    of_day_ns: Ints
    bad: Mask

    @classmethod
    def split(cls, cells: Array) -> "DateCells":
        cells = compute.utf8_trim_whitespace(cells)
        if not arrays.matches(cells, r"[^:]*:.*").all():
            cells = arrays.replaced(cells, _COMPACT, r"\1-\2-\3 \4:\5:\6\7")
            cells = arrays.replaced(cells, r"^([^:]+)$", r"\1 0:00")
        parts = arrays.groups(cells, _PARTS)
        hour, minute, second = (_whole(parts[name]) for name in ("hour", "minute", "second"))
        half, halves = arrays.coded(parts["half"])
        noon = np.array([{"a": 0, "p": 12}.get(text[:1].lower(), -1) for text in halves])[half]
        bad = (hour > np.where(noon < 0, 23, 12)) | (minute > 59) | (second > 60)
        hour = np.where(noon < 0, hour, hour % 12 + noon)
        fraction = _whole(parts["fraction"]) * 10 ** (9 - _lengths(parts["fraction"]))
        return cls(
            *arrays.coded(parts["day"]),
            *arrays.coded(parts["zone"]),
            ((hour * 60 + minute) * 60 + second) * SECOND_NS + fraction,
            bad | ~arrays.present(parts["hour"]),
        )

    def readings(self) -> tuple[dict[str, str], str | None]:
        """A date that shows each order to be right, and one that reads differently in each."""
        shown: dict[str, str] = {}
        unclear = None
        for text in self.days:
            by_day, by_month = day_number(text, DAY_FIRST), day_number(text, MONTH_FIRST)
            if (by_day is None) != (by_month is None):
                shown.setdefault(DAY_FIRST if by_month is None else MONTH_FIRST, text)
            elif by_day != by_month:
                unclear = unclear or text
        return shown, unclear

    def to_ns(self, order: str, *, undated: bool, named_zones: bool) -> tuple[Ints, Mask, Mask]:
        """The times, which are bad, and which have no offset and so are still on the wall clock."""
        days = [0 if undated and not text else day_number(text, order) for text in self.days]
        local = [not text or (named_zones and _is_zone_name(text)) for text in self.zones]
        offsets = [0 if no else _offset_s(z) for z, no in zip(self.zones, local, strict=True)]
        seconds = _known(days)[self.day] * 86_400 - _known(offsets)[self.zone]
        bad = self.bad | _unknown(days)[self.day] | _unknown(offsets)[self.zone]
        return seconds * SECOND_NS + self.of_day_ns, bad, np.array(local, np.bool_)[self.zone]


class WallClock:
    """Turns a zone's wall-clock times into UTC.

    The hour that a clock shows twice in autumn is told apart by order: a track is in its second
    pass once its time has stepped back.
    """

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._repeats: dict[tuple[str, int], tuple[int, bool]] = {}

    @property
    def met_repeated_hour(self) -> bool:
        return bool(self._repeats)

    def to_utc(self, t_ns: Ints, track: Codes, tracks: list[str]) -> tuple[Ints, Mask]:
        """The times in UTC, and which of them the clock skipped in spring."""
        if (fixed := self._zone.utcoffset(None)) is not None:
            return t_ns - fixed // timedelta(seconds=1) * SECOND_NS, np.zeros(len(t_ns), np.bool_)
        quarters, index = np.unique(t_ns // _QUARTER_HOUR_NS, return_inverse=True)
        first, second = (
            np.array([self._offset_ns(quarter, fold) for quarter in quarters.tolist()], np.int64)
            for fold in (0, 1)
        )
        offsets = first[index]
        for row in np.flatnonzero((first > second)[index]).tolist():
            if self._is_second_pass(tracks[track[row]], int(t_ns[row])):
                offsets[row] = second[index[row]]
        return t_ns - offsets, (first < second)[index]

    def _offset_ns(self, quarter: int, fold: int) -> int:
        moment = (_EPOCH + timedelta(minutes=15 * quarter)).replace(fold=fold)
        return (self._zone.utcoffset(moment) or timedelta()) // timedelta(seconds=1) * SECOND_NS

    def _is_second_pass(self, track: str, t_ns: int) -> bool:
        key = track, t_ns // (86_400 * SECOND_NS)
        latest, second = self._repeats.get(key, (t_ns, False))
        second = second or t_ns < latest - 60 * SECOND_NS
        self._repeats[key] = max(latest, t_ns), second
        return second


def _is_zone_name(text: str) -> bool:
    return text.isalpha() and _offset_s(text) is None


def _lengths(cells: Array) -> Ints:
    return np.minimum(arrays.text_bytes(cells)[1], 9).astype(np.int64)


def _whole(digits: Array) -> Ints:
    given = arrays.present(digits) & (_lengths(digits) > 0)
    numbers = np.zeros(len(digits), np.int64)
    numbers[given] = arrays.values(compute.cast(arrays.where(digits, given), pa.int64()), np.int64)
    return numbers


def _known(numbers: list[int | None]) -> Ints:
    return np.array([number or 0 for number in numbers], np.int64)


def _unknown(numbers: list[int | None]) -> Mask:
    return np.array([number is None for number in numbers], np.bool_)
