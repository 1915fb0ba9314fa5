"""A column of counts or dates as integer nanoseconds in UTC. No digit passes through a float."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from pipeline.events import limits
from pipeline.events.errors import InputError
from pipeline.events.rows import Codes, Floats, Ints, Mask
from pipeline.events.times import DAY_NS, SECOND_NS
from pipeline.ingest.fields import NS_DIGITS
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.interface import ReadOptions
from replay.readers.numbers import DecimalMarks, plain_text, to_floats
from replay.readers.source import Source

_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_UNIT_NAMES |= {"excel": "spreadsheet days", "gps": "seconds of GPS time"}
_ASK_UNIT = "--time-unit s, ms, us, ns or excel"
# From 1990 to 2100. A count in this range, in some unit, is taken for a date.
_EPOCH_S = 6.3e8, 4.1e9
_EXCEL_1970, _EXCEL_2100 = 25_569, 73_051
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
# Arrow's decimal parser crashes on a huge exponent, so it sees only numbers of this form.
_BOUNDED = r"[-+]?(\d{1,20}\.?\d{0,30}|\.\d{1,30})([eE][-+]?0?[01]?\d)?"
DATE_ORDERS = DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day-first", "month-first", "year-first"
YEARS = range(1824, 2116)

GPS_START_S = 315_964_800
# The days on which UTC fell another second behind GPS time.
_LEAP_DAYS = np.array(
    "1981-07 1982-07 1983-07 1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 "  # noqa: SIM905
    "1997-07 1999-01 2006-01 2009-01 2012-07 2015-07 2017-01".split(),
    "datetime64[s]",
)
_LEAPS_NS = (_LEAP_DAYS.astype(np.int64) + np.arange(1, len(_LEAP_DAYS) + 1)) * SECOND_NS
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
_SAYS_UTC = r"(?i)(utc|gmt)(?! ?[-+\N{MINUS SIGN}] ?\d)|gpst"
_SHORT_DATE = re.compile(r"\d\d([-/.])\d\d?\1\d\d")
_WEEKDAY = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")


def _scaled(counts: Array, digits: int) -> tuple[Ints, Mask]:
    values, most = arrays.values(counts, np.int64), limits.TIME_NS // 10**digits
    bad = (values > most) | (values < -most) | ~arrays.present(counts)
    return values * 10**digits if digits else values, bad


def _unscaled(decimals: Array) -> tuple[Ints, Mask]:
    """A decimal is stored as a whole number of its last place, which here is a nanosecond."""
    words = arrays.values(decimals, np.int64, 2)
    t_ns = words[::2].copy()
    return t_ns, (words[1::2] != t_ns >> 63) | ~arrays.present(decimals)


def _aligned(data: NDArray[np.uint8], lengths: Codes, digits: int) -> tuple[Ints, Mask] | None:
    """Decimals of one width, with their points in line, parse much faster as whole numbers."""
    if not len(lengths) or not 2 < (width := int(lengths[0])) < 20 or (lengths != width).any():
        return None
    table = data.reshape(-1, width)
    point = table[0].tobytes().find(b".")
    places = width - 1 - point
    if point < 1 or places > digits or (table[:, point] != ord(".")).any():
        return None
    if np.count_nonzero(data < ord("0")) != len(table):
        return None
    ends = np.arange(len(table) + 1, dtype=np.int32) * (width - 1)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(np.delete(table, point, axis=1).ravel())]
    whole = pa.Array.from_buffers(pa.string(), len(table), buffers)
    return _scaled(compute.cast(whole, pa.int64()), digits - places)


def _rounded(cells: Array, digits: int) -> tuple[Ints, Mask]:
    """For exponents, and for digits past the nanosecond."""
    good = arrays.matches(cells, _BOUNDED)
    good &= np.abs(to_floats(cells)[0]) < limits.TIME_NS / 10**digits
    wide = compute.cast(arrays.where(cells, good), pa.decimal256(76, 36), safe=False)
    exact = compute.cast(compute.round(wide, digits), pa.decimal128(38, digits))
    t_ns = np.zeros(len(cells), np.int64)
    t_ns[good] = _unscaled(exact)[0]
    return t_ns, ~good


def gps_to_utc(gps_ns: Ints) -> Ints:
    """From a clock that has counted every second since 1980."""
    return gps_ns - np.searchsorted(_LEAPS_NS, gps_ns, side="right") * SECOND_NS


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
    """Days since 1970. `order` matters only to a date that doesn't start with a full year."""
    if re.fullmatch(r"\d{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    words = re.findall(r"\d+|[^\W\d_]+", _WEEKDAY.sub("", text[:60]))
    numbers = [word for word in words if word.isdecimal()]
    months = [word[:3].lower() for word in words if not word.isdecimal()]
    if len(words) != 3 or len(months) > 1 or not set(months) <= set(_MONTHS):
        return None
    year_first = len(numbers[0]) == 4 or order == YEAR_FIRST
    if months:
        day, year = reversed(numbers) if year_first else numbers
        month = str(_MONTHS.index(months[0]) + 1)
    elif year_first:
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
        key = track, t_ns // DAY_NS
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


class TimeColumn:
    """Settles from a sample how a column writes its times, then reads it a block at a time.

    `rescan` gives all the column's cells, for when the sample leaves day and month in doubt.
    `arrow_type` is the quickest type that a clean block can be parsed as.
    """

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        marks: DecimalMarks,
        name: str,
        unit: str | None,
        sample: Array,
        rescan: Callable[[], Iterable[Array]],
    ) -> None:
        self._source, self._options, self._marks, self._name = source, options, marks, name
        self._rescan = rescan
        self._clock = WallClock(zone_named(options.timezone) if options.timezone else UTC)
        self._order = options.date_order
        self._unit: str | None = None
        self._undated = False
        self._causes: dict[str, Mask] = {}
        self.arrow_type = pa.string()
        source.details["time"] = "dates"
        if pa.types.is_temporal(sample.type) and not pa.types.is_duration(sample.type):
            return
        if pa.types.is_duration(sample.type):
            unit, sample = sample.type.unit, compute.cast(sample, pa.int64())
        self._settle(
            arrays.as_text(sample), options.time_unit or (unit if unit in NS_DIGITS else None)
        )

    def _settle(self, sample: Array, unit: str | None) -> None:
        counts = to_floats(sample, "," if arrays.matches(sample, r"[^.]*,\d+").any() else ".")[0]
        counts = counts[np.isfinite(counts)]
        dated = arrays.matches(sample, r".*\d[-/. ]+\w+[-/. ,]+\d.*|.*\d:\d.*|\d{8}T\d.*")
        dated &= ~arrays.matches(sample, r"[-+]?\d{1,3}([., ]\d{3})+([.,]\d*)?")
        compact = arrays.matches(sample, r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d(\.\d+)?")
        if dated.sum() > len(counts) or (unit is None and 2 * compact.sum() > len(sample)):
            self._settle_dates(sample)
            return
        if len(counts):
            counts = to_floats(sample, self._marks.of(self._name, sample))[0]
            counts = counts[np.isfinite(counts)]
        self._unit = unit or self._unit_of(counts)
        self._source.details["time"] = _UNIT_NAMES[self._unit]
        if self._unit != "excel" and arrays.matches(sample, r"\s*-?\d{1,19}").all():
            self.arrow_type = pa.int64()

    def _settle_dates(self, sample: Array) -> None:
        if arrays.matches(sample, _ISO).all():
            self.arrow_type = pa.timestamp("ns")
        elif arrays.matches(sample, _ISO + r"(Z|[-+]\d\d:?\d\d)").all():
            self.arrow_type = pa.timestamp("ns", "UTC")
        elif 2 * arrays.matches(sample, r"\s*\d\d?:\d\d:\d\d.*").sum() > len(sample):
            self._undated = True
            self._source.warn(
                f"column {self._name!r} has times of day and no date, so they fall on 1970-01-01. "
                "If another column has the date, give --columns date=NAME."
            )

    def _unit_of(self, counts: Floats) -> str:
        if not len(counts):
            return "s"
        size = float(np.median(np.abs(counts)))
        steps = np.diff(np.unique(counts))
        step = float(np.median(steps)) if len(steps) else 1.0
        unit = "s" if size < _EPOCH_S[0] else None
        for name, digits in NS_DIGITS.items():
            if _EPOCH_S[0] <= size / 10 ** (9 - digits) <= _EPOCH_S[1]:
                unit = name
        if unit is None or (_EXCEL_1970 < size < _EXCEL_2100 and step < 0.001 - 1e-6):
            raise self._source.error(
                f"the unit of times such as {size:.15g} in column {self._name!r} is unclear. "
                f"Give {_ASK_UNIT}."
            )
        step_s = step * 10 ** (NS_DIGITS[unit] - 9)
        if step_s > 86_400 or (size < _EPOCH_S[0] and step >= 10 and len(steps) > 4):
            self._source.warn(
                f"column {self._name!r} was read as {_UNIT_NAMES[unit]}, which puts rows "
                f"{step_s:g} s apart. If that is wrong, give {_ASK_UNIT}."
            )
        return unit

    def read(self, cells: Array, track: Codes, tracks: list[str]) -> tuple[Ints, Mask]:
        """The times, and which cells hold none."""
        self._causes = {}
        if self._unit == "gps":
            t_ns, bad = self._counts(cells, 9)
            return gps_to_utc(t_ns + GPS_START_S * SECOND_NS), bad
        if self._unit in NS_DIGITS:
            return self._counts(cells, NS_DIGITS[self._unit])
        t_ns, bad, local = self._wall_times(cells)
        if not (local := local & ~bad).any():
            return t_ns, bad
        if self._options.timezone is None:
            if not self._undated and not re.search(_SAYS_UTC, self._name):
                self._source.warn("the times have no zone, and were read as UTC. See --timezone.")
            return t_ns, bad
        t_ns, skipped = t_ns.copy(), np.zeros_like(bad)
        t_ns[local], skipped[local] = self._clock.to_utc(t_ns[local], track[local], tracks)
        cause = (
            f"That time doesn't exist there on that day: the clocks of {self._options.timezone} "
            "skipped it. For a clock with no summer time, give --timezone as an offset."
        )
        self._causes[cause] = skipped
        if self._clock.met_repeated_hour:
            self._source.warn(
                "some times lie in the hour that the clocks repeat. Each was taken for the first "
                "pass until its track's time stepped back."
            )
        return t_ns, bad | skipped

    def explain(self, bad: Mask) -> dict[str, Mask]:
        """Why the `bad` cells of the latest `read` hold no time. A cell's first cause counts."""
        wanted = "date and time, such as 2025-01-31 14:03:09,"
        if self._unit:
            wanted = f"count of {_UNIT_NAMES[self._unit]} (see --time-unit)"
        return self._causes | {f"Column {self._name!r} holds no {wanted} from 1824 to 2115.": bad}

    def _wall_times(self, cells: Array) -> tuple[Ints, Mask, Mask]:
        if self._unit == "excel":
            days = to_floats(cells, self._marks.of(self._name, cells))[0] - _EXCEL_1970
            bad = ~(np.abs(days) < 50_000)
            # A spreadsheet's day count is a float, and good to about a millisecond.
            t_ms = np.rint(np.where(bad, 0, days) * 86_400_000).astype(np.int64)
            return t_ms * 1_000_000, bad, ~bad
        if pa.types.is_timestamp(cells.type):
            t_ns, bad = _scaled(compute.cast(cells, pa.int64()), NS_DIGITS[cells.type.unit])
            return t_ns, bad, np.full(len(cells), cells.type.tz is None)
        dates = DateCells.split(arrays.as_text(cells))
        named_zones = self._options.timezone is not None
        if not named_zones and any(named := list(map(_is_zone_name, dates.zones))):
            cause = "A zone's short name can mean several zones. Give --timezone."
            self._causes[cause] = np.array(named)[dates.zone]
        return dates.to_ns(self._order_of(dates), undated=self._undated, named_zones=named_zones)

    def _order_of(self, dates: DateCells) -> str:
        if self._options.date_order:
            return self._options.date_order
        shown, unclear = dates.readings()
        if unclear and not shown and not self._order:
            for cells in self._rescan():
                if shown := DateCells.split(arrays.as_text(cells)).readings()[0]:
                    break
        orders = {*shown, self._order} - {None}
        if unclear and not orders and "." in unclear:
            orders = {DAY_FIRST}  # Nobody writes the month first with dots.
        if len(orders) > 1 or (unclear and not orders):
            fault = "mixes both orders" if orders else "could have the day or the month first"
            raise self._source.error(
                f"column {self._name!r} {fault}, as in {unclear or next(iter(shown.values()))!r}. "
                "Give --date-order day-first, month-first or year-first."
            )
        if orders:
            first, self._order = self._order is None, orders.pop()
            days = [day for day in dates.days if day]
            if first and all(_SHORT_DATE.fullmatch(d) and day_number(d, YEAR_FIRST) for d in days):
                self._source.warn(
                    f"dates such as {days[0]!r} were read {self._order}. If the year comes first, "
                    "give --date-order year-first."
                )
            self._source.details["time"] = f"dates, {self._order}"
        return self._order or DAY_FIRST

    def _counts(self, cells: Array, digits: int) -> tuple[Ints, Mask]:
        if pa.types.is_integer(cells.type) or pa.types.is_duration(cells.type):
            return _scaled(compute.cast(cells, pa.int64(), safe=False), digits)
        cells = arrays.as_text(cells)
        if self._marks.common == ".":
            data, lengths = arrays.text_bytes(cells)
            if data.max(initial=0) <= ord("9") and lengths.max(initial=0) <= 28:
                with suppress(pa.ArrowInvalid):
                    return _aligned(data, lengths, digits) or _unscaled(
                        compute.cast(cells, pa.decimal128(38, digits))
                    )
        return _rounded(plain_text(cells, self._marks.of(self._name, cells)), digits)
