"""A time column to integer nanoseconds. No digit passes through a float."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC

import numpy as np
import pyarrow as pa
from pyarrow import compute

from pipeline.events import limits
from pipeline.events.rows import Codes, Floats, Ints, Mask
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.dates import DAY_FIRST, DateCells, WallClock, zone_named
from replay.readers.interface import ReadOptions
from replay.readers.numbers import DecimalMarks, plain_text, to_floats
from replay.readers.source import Source

_DIGITS = {"s": 9, "ms": 6, "us": 3, "ns": 0}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_UNIT_NAMES["excel"] = "spreadsheet days"
_ASK_UNIT = "--time-unit s, ms, us, ns or excel"
# From 1990 to 2100. A count in this range, in some unit, is taken for a date.
_EPOCH_S = 6.3e8, 4.1e9
_EXCEL_1970, _EXCEL_2100 = 25_569, 73_051
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
# Arrow's decimal parser crashes on a huge exponent, so it sees only numbers of this form.
_BOUNDED = r"[-+]?(\d{1,20}\.?\d{0,30}|\.\d{1,30})([eE][-+]?0?[01]?\d)?"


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
        self.arrow_type = pa.string()
        source.details["time"] = "dates"
        if pa.types.is_temporal(sample.type) and not pa.types.is_duration(sample.type):
            return
        if pa.types.is_duration(sample.type):
            unit, sample = sample.type.unit, compute.cast(sample, pa.int64())
        self._settle(arrays.as_text(sample), options.time_unit or unit)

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
        for name, digits in _DIGITS.items():
            if _EPOCH_S[0] <= size / 10 ** (9 - digits) <= _EPOCH_S[1]:
                unit = name
        if unit is None or (_EXCEL_1970 < size < _EXCEL_2100 and step < 0.001 - 1e-6):
            raise self._source.error(
                f"the unit of times such as {size:.15g} in column {self._name!r} is unclear. "
                f"Give {_ASK_UNIT}."
            )
        step_s = step * 10 ** (_DIGITS[unit] - 9)
        if step_s > 86_400 or (size < _EPOCH_S[0] and step >= 10 and len(steps) > 4):
            self._source.warn(
                f"column {self._name!r} was read as {_UNIT_NAMES[unit]}, which puts rows "
                f"{step_s:g} s apart. If that is wrong, give {_ASK_UNIT}."
            )
        return unit

    def read(self, cells: Array, track: Codes, tracks: list[str]) -> tuple[Ints, Mask]:
        """The times, and which cells hold none."""
        if self._unit in _DIGITS:
            return self._counts(cells, _DIGITS[self._unit])
        t_ns, bad, local = self._wall_times(cells)
        if not (local := local & ~bad).any():
            return t_ns, bad
        if self._options.timezone is None:
            if not self._undated:
                self._source.warn("the times have no zone, and were read as UTC. See --timezone.")
            return t_ns, bad
        t_ns, bad = t_ns.copy(), bad.copy()
        t_ns[local], bad[local] = self._clock.to_utc(t_ns[local], track[local], tracks)
        if self._clock.met_repeated_hour:
            self._source.warn(
                "some times lie in the hour that the clocks repeat. Each was taken for the first "
                "pass until its track's time stepped back."
            )
        return t_ns, bad

    def _wall_times(self, cells: Array) -> tuple[Ints, Mask, Mask]:
        if self._unit == "excel":
            days = to_floats(cells, self._marks.of(self._name, cells))[0] - _EXCEL_1970
            bad = ~(np.abs(days) < 50_000)
            # A spreadsheet's day count is a float, and good to about a millisecond.
            t_ms = np.rint(np.where(bad, 0, days) * 86_400_000).astype(np.int64)
            return t_ms * 1_000_000, bad, ~bad
        if pa.types.is_timestamp(cells.type):
            t_ns, bad = _scaled(compute.cast(cells, pa.int64()), _DIGITS[cells.type.unit])
            return t_ns, bad, np.full(len(cells), cells.type.tz is None)
        dates = DateCells.split(arrays.as_text(cells))
        named_zones = self._options.timezone is not None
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
                "Give --date-order day-first or --date-order month-first."
            )
        if orders:
            self._order = orders.pop()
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
                    return _unscaled(compute.cast(cells, pa.decimal128(38, digits)))
        return _rounded(plain_text(cells, self._marks.of(self._name, cells)), digits)


def _scaled(counts: Array, digits: int) -> tuple[Ints, Mask]:
    values, most = arrays.values(counts, np.int64), limits.TIME_NS // 10**digits
    bad = (values > most) | (values < -most) | ~arrays.present(counts)
    return values * 10**digits if digits else values, bad


def _unscaled(decimals: Array) -> tuple[Ints, Mask]:
    """A decimal is stored as a whole number of its last place, which here is a nanosecond."""
    words = arrays.values(decimals, np.int64, 2)
    t_ns = words[::2].copy()
    return t_ns, (words[1::2] != t_ns >> 63) | ~arrays.present(decimals)


def _rounded(cells: Array, digits: int) -> tuple[Ints, Mask]:
    """For exponents, and for digits past the nanosecond."""
    good = arrays.matches(cells, _BOUNDED)
    good &= np.abs(to_floats(cells)[0]) < limits.TIME_NS / 10**digits
    wide = compute.cast(arrays.where(cells, good), pa.decimal256(76, 36), safe=False)
    exact = compute.cast(compute.round(wide, digits), pa.decimal128(38, digits))
    t_ns = np.zeros(len(cells), np.int64)
    t_ns[good] = _unscaled(exact)[0]
    return t_ns, ~good
