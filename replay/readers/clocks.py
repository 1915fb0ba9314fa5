"""Times that take more than one column, or are not seconds: dates beside clock digits, frame
numbers, GPS weeks, and a count beside a date. `clock_for` picks the one that a table has.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import compute

from pipeline.events import limits
from pipeline.events.rows import Codes, Floats, Ints, Mask
from pipeline.events.times import SECOND_NS
from pipeline.ingest.fields import NS_DIGITS
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.columns import Heading, subsecond_ns, unit_named
from replay.readers.numbers import DecimalMarks, to_floats
from replay.readers.sampled import SPREADSHEET_DAY, Cells, Sampled, finite
from replay.readers.times import DATE_ORDERS, GPS_START_S, TimeColumn, day_number, gps_to_utc

DATE_PARTS = ("year", "month", "day")
CLOCK_PARTS = ("hour", "minute")
TIME_ROLES = (*DATE_PARTS, *CLOCK_PARTS, "date", "week", "t", "subsecond")
FRAME_NUMBERS = (
    r"(video_?)?(frame|tick|step|sample|seq|image)s?_?(id|no|nr|num|number|index|idx|count)?"
    r"|time_?step|index|idx|coords"  # DeepLabCut heads them `coords`.
)
WEEK_TIME = r"(gps|gnss)?_?(i?tow|sow|gms|(time|sec(ond)?s?)_?of_?week|week_?sec(ond)?s?)"
WEEK_S = 604_800
TIME_OF_DAY = r"\d\d?:\d\d.*"

_HHMMSS = r"([01]\d|2[0-3])[0-5]\d[0-5]\d"
_HEADING_ZONE = re.compile(r"(?i)(?:UTC|GMT) ?([-+](?:0?\d|1[0-4])(?::?[0-5]\d)?)(?![.,:]?\d)")
_LONG_UNITS_S = {"min|mins|minutes?": 60, "h|hrs?|hours?": 3600}
# What some cell must look like, and the replacements that then give a usual spelling.
_RESPELLINGS = {
    r".*\d:\d\d:\d\d:\d{3}(\D.*|\d{3}|\d{6})?": (
        (r"(\d:\d\d:\d\d):(\d)(\D|$)", r"\1.00\2\3"),
        (r"(\d:\d\d:\d\d):(\d\d)(\D|$)", r"\1.0\2\3"),
        (r"(\d:\d\d:\d\d):(\d{3})", r"\1.\2"),
    ),
    rf"20\d\d[01]\d[0-3]\d{_HHMMSS}\d{{3}}": ((r"^(\d{14})(\d{3})$", r"\1.\2"),),
    r"\d{4}:\d\d:\d\d \d.*": ((r"^(\d{4}):(\d\d):", r"\1-\2-"),),
}
_MINUTES_AND_SECONDS = (r"^(\d):(\d\d[.,])", r"0\1:\2"), (r"^(\d\d:\d\d[.,])", r"0:\1")
_SPREADSHEET_START = np.datetime64("1899-12-30")
# How far a count and the date beside it may drift apart, beyond the date's own step.
_DRIFT_S = 2

# The times, and for each message the rows that it refuses.
Times = tuple[Ints, dict[str, Mask]]


class Clock(ABC):
    """`arrow_type` is the quickest type that a clean block's `t` can be parsed as."""

    arrow_type = pa.string()

    def __init__(self, table: Sampled, marks: DecimalMarks) -> None:
        self._table, self._marks, self._layout = table, marks, table.layout

    @abstractmethod
    def read(self, cells: Cells, track: Codes, tracks: list[str]) -> Times: ...

    def _numbers(self, role: str, cells: Cells) -> Floats:
        column = cells[self._layout[role]]
        return to_floats(column, self._marks.of(self._table.name(role), column))[0]

    def _counts(self, unit: str | None) -> TimeColumn:
        table = self._table
        sample = table.sample(self._layout["t"])
        return TimeColumn(
            table.source, table.options, self._marks, table.name("t"), unit, sample, list
        )


def clock_for(table: Sampled, marks: DecimalMarks) -> Clock:
    if table.source.as_v1:
        return Stamps(table, marks)
    layout = table.layout
    clock: Clock | None = None
    if step_s := _step_s(table):
        clock = Steps(table, marks, step_s)
    elif "week" in layout:
        clock = GpsWeeks(table, marks)
    elif "date" in layout and "hour" not in layout and is_count(table, layout["t"]):
        is_clock = is_start(table, layout["date"]) and clock_digits(table, dated=True)
        clock = None if is_clock else Elapsed(table, marks)
    table.source.differs_from_v1 |= clock is not None
    return clock or Stamps(table, marks)


def is_count(table: Sampled, column: int) -> bool:
    return table.mostly(
        column, r"[-+]?(\d*|\d{1,3}([.,'\s\x{a0}\x{202f}]\d{3})+)[.,]?\d*([eE][-+]?\d+)?"
    )


def stated_unit(heading: Heading) -> str | None:
    """From `time [ms]`, and also from `millis` or `ms_since_boot`."""
    units = (heading.unit, *map(unit_named, heading.key.split("_")))
    return next((unit for unit in units if unit in NS_DIGITS), None)


def clock_digits(table: Sampled, *, dated: bool) -> int:
    """How many digits `t` has, if it is a clock's hhmmss and maybe a fraction. Otherwise 0."""
    column = table.layout["t"]
    if table.options.time_unit or stated_unit(table.heading(column)):
        return 0
    if not table.mostly(column, r"\d{3,9}([.,]\d*)?"):
        return 0
    counts = finite(table.numbers(column))
    if not len(counts) or not 0 <= counts.min() <= counts.max() < 1e9:
        return 0
    width = next((w for w in (9, 8) if dated and table.mostly(column, rf"\d{{{w}}}")), 6)
    clock = counts / 10 ** (width - 6)
    fits = (clock < 240_000) & (clock % 10_000 < 6000) & (clock % 100 < 60)
    if fits.mean() < 0.99:
        return 0
    if dated:
        return width
    # With no date, only the heading or the leap from 59 to 100 tells it from seconds.
    steps_s = np.diff(clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100)
    leaps = (np.diff(clock // 100) > 0) & (clock[1:] > 1000)
    usual_s = np.median(steps_s[~leaps]) if (~leaps).any() else 0
    is_shown = usual_s < 10 and (steps_s[leaps] <= 2 * usual_s).any()
    is_named = table.is_named(column, r".*hhmmss.*|(time_)?utc(_?time)?")
    is_padded = table.mostly(column, r"0[1-9]\d{4}([.,]\d*)?")
    return (
        6 if is_shown or is_padded or (is_named and table.mostly(column, r"\d{6}([.,]\d*)?")) else 0
    )


def agreeing_unit(dates_s: Floats, counts: Floats, stated: str | None) -> str | None:
    """The unit in which the counts keep pace with the dates."""
    if stated and stated not in NS_DIGITS:
        return None
    both = np.isfinite(dates_s + counts)
    dates_s, counts = dates_s[both], counts[both]
    if not len(counts) or not (stated or np.ptp(dates_s)):
        return None
    spreads = {
        unit: np.ptp(dates_s - counts / 10 ** (9 - NS_DIGITS[unit]))
        for unit in ([stated] if stated else NS_DIGITS)
    }
    unit = min(spreads, key=spreads.__getitem__)
    return unit if spreads[unit] <= _tick_s(dates_s) + _DRIFT_S else None


def _tick_s(dates_s: Floats) -> int:
    return 60 if np.ptp(dates_s) and not (dates_s % 60).any() else 1


def _step_s(table: Sampled) -> float | None:
    """The seconds in one count of `t`, if it counts frames, minutes or hours."""
    column, options = table.layout["t"], table.options
    heading = table.heading(column)
    is_frames = table.is_named(column, FRAME_NUMBERS) and not stated_unit(heading)
    is_frames |= bool(re.fullmatch(FRAME_NUMBERS, (heading.unit or "").lower()))
    last_word = (heading.unit or heading.key.rpartition("_")[2]).lower()
    long_s = next((s for words, s in _LONG_UNITS_S.items() if re.fullmatch(words, last_word)), None)
    could_be = is_frames or long_s or options.rate_hz
    if could_be and not options.time_unit and is_count(table, column):
        is_whole = table.mostly(column, r"\d{1,8}(\.0*)?")
        if options.rate_hz and (is_frames or (is_whole and "t" in options.columns)):
            return 1 / options.rate_hz
        if is_frames and is_whole:
            raise table.source.error(
                f"column {table.name('t')!r} counts frames, not seconds. "
                "Give --rate HZ, the frames a second."
            )
        if long_s and "hour" not in table.layout:
            return long_s
    if options.rate_hz:
        table.source.warn(
            f"--rate has no effect: column {table.name('t')!r} was read as a time. To count frames "
            "instead, give --columns t=NAME."
        )
    return None


class Stamps(Clock):
    """One date or count for each row, once its columns are joined and respelled."""

    def __init__(self, table: Sampled, marks: DecimalMarks) -> None:
        super().__init__(table, marks)
        self._roles = [role for role in TIME_ROLES[:-1] if role in table.layout]
        self._respellings: list[tuple[str, str]] = []
        self._digits, self._is_gps, self._has_spreadsheet_days = 0, False, False
        options, heading = table.options, table.heading(table.layout["t"])
        unit = heading.unit
        if not table.source.as_v1:
            if unit not in NS_DIGITS and (stated := stated_unit(heading)) and stated != "s":
                unit, table.source.differs_from_v1 = stated, True
            zone = options.timezone or self._zone_in_heading()
            options = replace(options, date_order=self._settle_spelling(), timezone=zone)
        columns = [table.layout[role] for role in self._roles]
        self._times = TimeColumn(
            table.source,
            options,
            marks,
            table.name("t"),
            "s" if "subsecond" in table.layout else unit,
            self._stamps(table.first_cells(*self._roles)),
            lambda: (self._stamps(block.cells) for block in table.rescan(columns)),
        )
        if len(columns) == 1 and not (self._digits or self._respellings):
            self.arrow_type = self._times.arrow_type

    def read(self, cells: Cells, track: Codes, tracks: list[str]) -> Times:
        t_ns, bad = self._times.read(self._stamps(cells), track, tracks)
        if "subsecond" in self._layout:
            name = self._table.name("subsecond")
            unit = None if self._table.source.as_v1 else unit_named(name)
            count_ns = subsecond_ns(name) or 10 ** NS_DIGITS.get(unit or "ns", 0)
            self._table.source.differs_from_v1 |= unit is not None
            part = self._numbers("subsecond", cells) * count_ns
            # u-blox rounds to the nearest second, so its `nano` may be negative.
            is_signed = name.lower() == "nano" and not self._table.source.as_v1
            self._table.source.differs_from_v1 |= is_signed
            bad = bad | ~(((part >= 0) | is_signed) & (np.abs(part) < 1e9))
            t_ns = t_ns + np.where(bad, 0, part).astype(np.int64)
        return gps_to_utc(t_ns) if self._is_gps else t_ns, self._times.explain(bad)

    def _zone_in_heading(self) -> str | None:
        """As in `time (UTC+2)` or `Date Time, GMT-05:00`."""
        found = _HEADING_ZONE.search(" ".join(map(self._table.name, reversed(self._roles))))
        self._table.source.differs_from_v1 |= bool(found)
        return found[1] if found else None

    def _settle_spelling(self) -> str | None:
        """Finds the respellings that the first cells need, and returns the order of dates."""
        table, column = self._table, self._layout["t"]
        source, name, dated = table.source, table.name("t"), len(self._roles) > 1
        if pa.types.is_temporal(table.sample(column).type) and not dated:
            return table.options.date_order
        if "hour" not in self._layout:
            self._digits = clock_digits(table, dated=dated)
        if self._digits and dated and not table.mostly(column, r"0\d{5}.*|(9\d{4}|\d{6})([.,].*)?"):
            source.warn(
                f"column {name!r} was read as a clock's digits, hhmmss. If it is a count since "
                "midnight, give --time-unit s or ms."
            )
        for sign, replacements in _RESPELLINGS.items():
            if arrays.matches(table.text(column), sign).any():
                self._respellings += replacements
        if not dated and table.mostly(column, r"\d\d?:\d\d[.,]\d+"):
            self._respellings += _MINUTES_AND_SECONDS
            source.warn(
                f"column {name!r} has only minutes and seconds. If a spreadsheet hid the rest, "
                "replay its workbook, or save the times in full."
            )
        if not (dated or self._digits or table.options.time_unit):
            self._warn_of_other_epoch()
        self._is_gps = table.is_named(column, "gpst") and table.mostly(column, ".*:.*")
        order = self._settle_date_digits()
        source.differs_from_v1 |= bool(self._digits or self._respellings or self._is_gps)
        return order

    def _warn_of_other_epoch(self) -> None:
        table, column = self._table, self._layout["t"]
        is_gps = table.is_named(column, r"(gps|gnss)_?(time|sec(ond)?s?)")
        has_unit = stated_unit(table.heading(column))
        is_large = table.mostly(column, r"\d{5,8}([.,]\d*)?") and not has_unit
        if table.is_named(column, WEEK_TIME) or (is_large and "lat" in self._layout):
            table.source.warn(
                f"column {table.name('t')!r} has no date, so its times fall in 1970. If another "
                "column has the day, give --columns date=NAME, or for a GPS week, "
                "--columns week=NAME."
            )
        elif is_gps and table.mostly(column, r"1[0-5]\d{8}([.,]\d*)?"):
            table.source.warn(
                f"column {table.name('t')!r} was read as seconds since 1970. For seconds since GPS "
                "time began in 1980, give --time-unit gps."
            )
        elif "lat" in self._layout and table.mostly(column, r"(6[3-9]|[78]\d|9[0-3])\d{7}(\.\d*)?"):
            table.source.warn(
                f"column {table.name('t')!r} was read as seconds since 1970, which puts it in the "
                "1990s. If it counts from 2001, as Apple's devices do, add 978307200 to it."
            )

    def _settle_date_digits(self) -> str | None:
        """A date such as 250314 reads in three ways, so the order is asked for."""
        table, given = self._table, self._table.options.date_order
        column = self._layout.get("date", self._layout["t"])
        if "year" in self._layout or ("date" not in self._layout and table.options.time_unit):
            return given
        if "date" in self._layout and table.mostly(column, r"\d{7,8}"):
            if table.mostly(column, r"(19|20)\d\d[01]\d[0-3]\d"):
                return given
            self._respellings.append((r"^(\d\d?)(\d\d)(\d{4}) ", r"\1/\2/\3 "))
            return given
        if table.heading(column).rank("date") is not None and table.mostly(column, r"20\d{6}"):
            self._respellings.append((r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"))
        short = r"\d{5,6}" if "date" in self._layout else rf"[0-3]\d[0-3]\d{{3}}[ _T-]?{_HHMMSS}"
        if not table.mostly(column, short):
            return given
        found = (re.match(r"(\d\d?)(\d\d)(\d\d)", word) for word in sorted(table.words(column)))
        days = dict.fromkeys("-".join(day.groups()) for day in found if day and int(day[0]))
        readings = {order: tuple(day_number(day, order) for day in days) for order in DATE_ORDERS}
        possible = {read: order for order, read in readings.items() if None not in read}
        if not possible and "date" not in self._layout:
            return given
        if not possible and table.mostly(column, SPREADSHEET_DAY):
            self._has_spreadsheet_days = table.source.differs_from_v1 = True
            return given
        if not given and len(possible) > 1:
            raise table.source.error(
                f"dates such as {next(iter(days)).replace('-', '')!r} in column "
                f"{table.names[column]!r} can be read in several orders. "
                f"Give --date-order {' or '.join(possible.values())}."
            )
        self._respellings += [
            (r"^(\d{6})[_T-]?(\d{6})", r"\1 \2"),
            (r" (\d\d)(\d\d)(\d\d)$", r" \1:\2:\3"),
            (r"^(\d\d?)(\d\d)(\d\d) ", r"\1-\2-\3 "),
        ]
        return given or next(iter(possible.values()), None)

    def _stamps(self, cells: Cells) -> Array:
        if len(self._roles) == 1 and not (self._digits or self._respellings):
            return cells[self._layout["t"]]
        text = {
            role: compute.utf8_trim_whitespace(arrays.as_text(cells[self._layout[role]]))
            for role in self._roles
        }
        stamps = text["t"]
        if self._digits:
            if self._digits > 6:
                stamps = arrays.replaced(stamps, rf"^(\d+)(\d{{{self._digits - 6}}})$", r"\1.\2")
            stamps = arrays.replaced(stamps, r"^(\d)", r"00000\1")
            stamps = arrays.replaced(stamps, r"^0*(\d\d)(\d\d)(\d\d)($|[.,])", r"\1:\2:\3\4")
        if "hour" in text:
            clock = [text["hour"], text.get("minute", stamps), *[stamps] * ("minute" in text)]
            stamps = _joined([arrays.replaced(p, r"^(\d)($|[.,])", r"0\1\2") for p in clock], ":")
        if self._has_spreadsheet_days:
            text["date"] = _from_spreadsheet_days(text["date"])
        if "year" in text:
            year = arrays.replaced(text["year"], r"^(\d\d)$", r"20\1")
            text["date"] = _joined([year, text["month"], text["day"]], "-")
        if "date" in text:
            stamps = _joined([arrays.replaced(text["date"], r"[ T]00:00.*", ""), stamps], " ")
        for pattern, replacement in self._respellings:
            stamps = arrays.replaced(stamps, pattern, replacement)
        return stamps


def _from_spreadsheet_days(cells: Array) -> Array:
    codes, days = arrays.coded(cells)
    dates = [
        str(_SPREADSHEET_START + int(d)) if re.fullmatch(SPREADSHEET_DAY, d) else d for d in days
    ]
    return arrays.from_texts([dates[code] for code in codes.tolist()])


def _joined(parts: list[Array], between: str) -> Array:
    return compute.binary_join_element_wise(*parts, arrays.from_texts([between])[0])


class Steps(Clock):
    """A count of frames, minutes or hours from time 0."""

    arrow_type = pa.float64()

    def __init__(self, table: Sampled, marks: DecimalMarks, step_s: float) -> None:
        super().__init__(table, marks)
        self._step_ns = step_s * SECOND_NS
        table.source.details["time"] = f"steps of {step_s:g} s from 0"

    def read(self, cells: Cells, track: Codes, tracks: list[str]) -> Times:
        with np.errstate(over="ignore"):
            t_ns = np.rint(self._numbers("t", cells) * self._step_ns)
        bad = ~(np.abs(t_ns) <= limits.TIME_NS)
        fault = f"Column {self._table.name('t')!r} holds no count, or one of over 146 years."
        return np.where(bad, 0, t_ns).astype(np.int64), {fault: bad}


class GpsWeeks(Clock):
    """A week since 1980 and the time into it, less the leap seconds."""

    def __init__(self, table: Sampled, marks: DecimalMarks) -> None:
        super().__init__(table, marks)
        column = table.layout["t"]
        is_ms = (
            table.is_named(column, r".*(itow|gms)")
            or (finite(table.numbers(column)) > WEEK_S).any()
        )
        self._into = self._counts(stated_unit(table.heading(column)) or ("ms" if is_ms else "s"))
        table.source.details["time"] = f"GPS weeks and {table.source.details['time']}"
        if 0 < finite(table.numbers(table.layout["week"])).max(initial=0) < 1024:
            table.source.warn(
                f"the weeks of column {table.name('week')!r} lie before August 1999. If the "
                "receiver counts them modulo 1024, add 1024 or 2048 to them."
            )

    def read(self, cells: Cells, track: Codes, tracks: list[str]) -> Times:
        into_ns, bad = self._into.read(cells[self._layout["t"]], track, tracks)
        week = self._numbers("week", cells)
        bad = bad | ~((week > 0) & (week < 7000) & (into_ns >= 0) & (into_ns < 2e9 * WEEK_S))
        start_s = GPS_START_S + np.where(bad, 0, week).astype(np.int64) * WEEK_S
        names = f"{self._table.name('week')!r} and {self._table.name('t')!r}"
        fault = f"Columns {names} hold no GPS week and time into it."
        return gps_to_utc(start_s * SECOND_NS + into_ns), {fault: bad}


class Elapsed(Clock):
    """A count beside a date. A date that runs with it sets its start; one that stands is it."""

    def __init__(self, table: Sampled, marks: DecimalMarks) -> None:
        super().__init__(table, marks)
        date, count = table.layout["date"], table.layout["t"]
        alone = replace(table, options=table.options_for_dates(date), layout={"t": date})
        self._dates = Stamps(alone, marks)
        if alone.options.time_unit:
            self._table = table = replace(table, options=replace(table.options, time_unit=None))
        unit = table.options.time_unit or stated_unit(table.heading(count))
        dates_s = alone.moments(date)
        running = None
        if dates_s is not None and not is_start(table, date):
            running = agreeing_unit(dates_s, table.numbers(count), unit)
        self._tolerance_ns = None
        if running and dates_s is not None:
            self._tolerance_ns = (_tick_s(finite(dates_s)) + _DRIFT_S) * SECOND_NS
        self._elapsed = self._counts(running or unit)
        self._start_ns: int | None = None
        details = table.source.details
        details["time"] = f"{details['time']}, dated by {table.name('date')}"

    def read(self, cells: Cells, track: Codes, tracks: list[str]) -> Times:
        date_ns, faults = self._dates.read(cells, track, tracks)
        elapsed_ns, bad = self._elapsed.read(cells[self._layout["t"]], track, tracks)
        faults |= self._elapsed.explain(bad)
        good = ~np.logical_or.reduce(list(faults.values()))
        if self._tolerance_ns is None:
            return date_ns + elapsed_ns, faults
        good &= date_ns > GPS_START_S * SECOND_NS  # A receiver gives zeros until it has a fix.
        if self._start_ns is None and not good.any():
            return date_ns, faults
        if self._start_ns is None:
            # Dates are rounded down, so the start is best seen where the date first moves on.
            dates = date_ns[good]
            end = int((dates != dates[0]).argmax()) + 1
            self._start_ns = int((dates - elapsed_ns[good])[:end].max())
        t_ns = self._start_ns + elapsed_ns
        if (astray := good & (np.abs(t_ns - date_ns) > self._tolerance_ns)).any():
            self._table.source.warn(
                f"column {self._table.name('t')!r} loses step with {self._table.name('date')!r}, "
                "as after a restart. Such rows have the time of the latter."
            )
        return np.where(astray, date_ns, t_ns), faults


def is_start(table: Sampled, column: int) -> bool:
    """Whether the column holds where a count starts: a day's midnight, or a recording's start."""
    is_day = table.mostly(column, r"(\d{5,8}|[^:]*\w[-/. ]\w+[-/., ]+\d+)([ T]00:00:00(\.0*)?Z?)?")
    return is_day or table.is_named(column, r".*(start|begin).*")
