"""Columns of cells to observations: the part that every table reader shares."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute

from pipeline.events.rejects import Reject
from pipeline.events.rows import DEFAULT_FRAME, EXTRAS, LOST, Batch, Codes, Floats, Ints, Mask, Rows
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.columns import (
    LENGTH_UNITS,
    ROLES,
    SPREADS,
    Sample,
    parse_heading,
    settle_layout,
    subsecond_ns,
)
from replay.readers.interface import DEGREES, Chunk, ReadOptions
from replay.readers.numbers import DecimalMarks, to_floats
from replay.readers.source import Source
from replay.readers.times import TimeColumn

SAMPLE_ROWS = 4096

_TEXT_ROLES = ("track", "frame", "lost", "date", "t")
_TRUE = {"1", "1.0", "true", "t", "yes", "y"}
_FALSE = {"", "0", "0.0", "false", "f", "no", "n"}
# Our CSV export puts an apostrophe before a name that a spreadsheet would run as a formula.
_EXPORTED = ["track", "frame", "t_ns", "x", "y", "z"]
_ESCAPE = re.compile(r"""(?:^|(?<=;))'(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_SOUTH_OR_WEST = r"^\s*([\d.,]+)\s*°?\s*[SW]\s*$"

_Fault = tuple[str, str, Mask]


@dataclass(frozen=True)
class Block:
    """Some rows of a table: the cells of each column in use, and each row's place and text.

    `text_of` gives None for a line that was never meant as a row, and so is no reject.
    """

    cells: Mapping[int, Array]
    line: Ints
    text_of: Callable[[int], str | None]


class Table:
    """Settles a table's layout, units and times from its first rows, then decodes its blocks.

    `sample(column)` gives the first cells of a column, and `rescan(columns)` all of its blocks.
    """

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        names: Sequence[str],
        sample: Sample,
        rescan: Callable[[Sequence[int]], Iterable[Block]],
        *,
        separator: str | None = None,
    ) -> None:
        self._source, self._options, self._names = source, options, names
        self._escaped = separator is not None and list(names[:6]) == _EXPORTED
        self.layout = settle_layout(source, options, names, sample)
        self.marks = DecimalMarks(
            source, options.decimal, separator_is_comma=separator in (None, ",", " ")
        )
        for role, column in self.layout.items():
            if role not in _TEXT_ROLES:
                self.marks.learn(names[column], sample(column))
        stamps = [self.layout[role] for role in ("date", "t") if role in self.layout]
        unit = "s" if "subsecond" in self.layout else self._unit("t")
        self._time = TimeColumn(
            source,
            options,
            self.marks,
            self._name("t"),
            unit if unit in ("s", "ms", "us", "ns") else None,
            self._stamps({column: sample(column) for column in stamps}),
            lambda: (self._stamps(block.cells) for block in rescan(stamps)),
        )
        self._axes = ("lon", "lat", "z") if "lat" in self.layout else ("x", "y", "z")
        self._units: dict[str, str] = {}
        self._scales = {axis: self._scale(axis) for axis in self._axes}
        # Reading the sample as text also meets a doubtful decimal mark, which Arrow would not.
        empty = {
            axis: self._floats(axis, {column: sample(column)})[1]
            for axis, column in self.layout.items()
            if axis in self._axes
        }.get("z", np.ones(0, np.bool_))
        # A height that is often missing means flat sources, and not broken rows.
        self._flat_rows = bool(empty.all() or empty.sum() >= max(2, len(empty) / 5))
        self._describe()

    def widen(self, names: Sequence[str], sample: Sample) -> None:
        """Take up optional columns that first appear after the sample, as JSON's fields may."""
        self._names = names
        for role, column in settle_layout(self._source, self._options, names, sample).items():
            if role in ("z", "track", "frame", "lost", *EXTRAS, *SPREADS):
                self.layout.setdefault(role, column)
        self._scales["z"] = self._scale("z")
        self._describe()

    def arrow_types(self) -> dict[int, pa.DataType]:
        """The type that each column in use can be parsed as, if its block is clean."""
        names = pa.dictionary(pa.int32(), pa.string())
        special = {"track": names, "frame": names, "lost": names, "date": pa.string()}
        special["t"] = pa.string() if "date" in self.layout else self._time.arrow_type
        types: dict[int, pa.DataType] = {}
        for role, column in self.layout.items():
            types[column] = pa.string() if column in types else special.get(role, pa.float64())
        return types

    def decode(self, block: Block, rejects: Sequence[Reject] = ()) -> Chunk:
        """The block's rows, and its rejects together with `rejects`."""
        if not len(block.line):
            return Chunk.of_rejects(rejects)
        faults: list[_Fault] = []
        track, tracks = self._labels("track", block, self._options.track, self._source.stem)
        t_ns = self._times(block, track, tracks, faults)
        lost = self._lost(block, faults)
        frame, frames = self._frames(block, lost)
        xyz = self._positions(block, lost, faults)
        rows = Rows(t_ns, xyz, frame, tuple(frames), self._extras(block, faults))
        batch = Batch(rows, track, tuple(tracks), block.line)
        if not (faults := [fault for fault in faults if fault[2].any()]):
            return Chunk(batch, rejects)
        bad = np.logical_or.reduce([mask for _, _, mask in faults])
        refused = [*rejects, *self._rejects(block, faults, bad)]
        return Chunk(batch.take(~bad), refused)

    def _rejects(self, block: Block, faults: list[_Fault], bad: Mask) -> Iterator[Reject]:
        for row in np.flatnonzero(bad).tolist():
            if (text := block.text_of(row)) is not None:
                reason, message = next(fault[:2] for fault in faults if fault[2][row])
                yield self._source.reject(int(block.line[row]), reason, message, text)

    def _name(self, role: str) -> str:
        return self._names[self.layout[role]].strip()

    def _unit(self, role: str) -> str | None:
        return parse_heading(self._name(role)).unit if role in self.layout else None

    def _describe(self) -> None:
        used = [f"{role}={self._name(role)}" for role in ROLES if role in self.layout]
        self._source.details["columns"] = ", ".join(used)

    def _scale(self, axis: str) -> tuple[float, float]:
        """The factor and divisor that give metres, or degrees."""
        details, stated = self._source.details, self._unit(axis)
        if axis in ("lon", "lat"):
            details["unit"] = "degrees"
            return (180, math.pi) if stated == "rad" else (1, 1)
        if "lat" not in self.layout:
            stated = stated or self._unit("x") or self._unit("y") or self._unit("z")
        pixels = self._options.metres_per_pixel
        unit = self._options.unit or ("px" if pixels and not stated else stated) or "m"
        if stated in LENGTH_UNITS and stated != unit:
            self._source.warn(f"the header says {stated}, and --unit {unit} was used instead.")
        details.setdefault("unit", unit)
        self._units[axis] = unit
        if unit == "px" and pixels:
            return pixels, 1
        if unit not in LENGTH_UNITS:
            flag = "--metres-per-pixel M" if unit == "px" else f"--unit ({', '.join(LENGTH_UNITS)})"
            raise self._source.error(f"{axis} is in {unit[:40]!r}, not in metres. Give {flag}.")
        return LENGTH_UNITS[unit]

    def _stamps(self, cells: Mapping[int, Array]) -> Array:
        times = cells[self.layout["t"]]
        if "date" not in self.layout:
            return times
        days = arrays.replaced(arrays.as_text(cells[self.layout["date"]]), r"[ T]00:00.*", "")
        spaces = arrays.from_texts([" "])[0]
        return compute.binary_join_element_wise(days, arrays.as_text(times), spaces)

    def _times(self, block: Block, track: Codes, tracks: list[str], faults: list[_Fault]) -> Ints:
        t_ns, bad = self._time.read(self._stamps(block.cells), track, tracks)
        if "subsecond" in self.layout:
            part = self._floats("subsecond", block.cells)[0] * (
                subsecond_ns(self._name("subsecond")) or 1
            )
            bad = bad | ~((part >= 0) & (part < 1e9))
            t_ns = t_ns + np.where(bad, 0, part).astype(np.int64)
        message = (
            f"Column {self._name('t')!r} holds no time between the years 1824 and 2115, read as "
            f"{self._source.details['time']}. See --time-unit and --timezone."
        )
        faults.append(("time", message, bad))
        return t_ns

    def _labels(
        self, role: str, block: Block, flag: str | None, default: str
    ) -> tuple[Codes, list[str]]:
        if flag or role not in self.layout:
            return np.zeros(len(block.line), np.int32), [flag or default]
        codes, names = arrays.coded(block.cells[self.layout[role]])
        return codes, [_ESCAPE.sub("", name) if self._escaped else _tidy(name) for name in names]

    def _frames(self, block: Block, lost: Mask | None) -> tuple[Codes, list[str]]:
        if "lat" in self.layout and self._options.frame:
            self._source.warn("--frame was not used: the frame of degrees is their UTM zone.")
        flag = DEGREES if "lat" in self.layout else self._options.frame
        frame, frames = self._labels("frame", block, flag, DEFAULT_FRAME)
        if lost is not None:
            frame = np.where(lost, np.int32(LOST), frame)
        return frame, [name or DEFAULT_FRAME for name in frames]

    def _lost(self, block: Block, faults: list[_Fault]) -> Mask | None:
        if "status" in self.layout:  # NavSatFix: below zero there is no fix.
            return self._floats("status", block.cells)[0] < 0
        if "lost" not in self.layout:
            return None
        codes, words = arrays.coded(block.cells[self.layout["lost"]])
        lost: Mask = np.array([word.lower() in _TRUE for word in words])[codes]
        kept = np.array([word.lower() in _FALSE for word in words])[codes]
        faults.append(
            ("value", f"Column {self._name('lost')!r} must be true or false.", ~(lost | kept))
        )
        return lost

    def _floats(self, role: str, cells: Mapping[int, Array]) -> tuple[Floats, Mask, Mask]:
        column = cells[self.layout[role]]
        if role in ("lon", "lat") and arrays.is_text(column):
            column = arrays.replaced(column, _SOUTH_OR_WEST, r"-\1")
            column = arrays.replaced(column, r"\s*°?\s*[NE]?\s*$", "")
        elif role in ("x", "y", "z") and arrays.is_text(column):
            column = arrays.replaced(column, rf"(\d)\s*{self._units[role]}\s*$", r"\1")
        return to_floats(column, self.marks.of(self._names[self.layout[role]], column))

    def _positions(self, block: Block, lost: Mask | None, faults: list[_Fault]) -> Floats:
        xyz = np.zeros((len(block.line), 3))
        for place, axis in enumerate(self._axes):
            if axis not in self.layout:
                continue
            values, empty, _ = self._floats(axis, block.cells)
            if axis == "z" and self._flat_rows and empty.any():
                values = np.where(empty, 0.0, values)
                if not (empty if lost is None else empty == lost).all():
                    self._source.warn(f"rows with no {self._name('z')!r} were put at height 0.")
            xyz[:, place] = _scaled(values, self._scales[axis])
            bad = ~np.isfinite(values) if lost is None else ~np.isfinite(values) & ~lost
            faults.append(("position", f"Column {self._name(axis)!r} holds no finite number.", bad))
        if lost is not None:
            xyz[lost] = 0
        return xyz

    def _extras(self, block: Block, faults: list[_Fault]) -> dict[str, Floats]:
        extras = {}
        for role in (*SPREADS, *EXTRAS):
            if role in self.layout:
                values, bad = self._extra(role, block.cells)
                faults.append(("value", f"Column {self._name(role)!r} holds no number.", bad))
                extras[f"cov_{role[-1] * 2}" if role in SPREADS else role] = values
        return extras

    def _extra(self, role: str, cells: Mapping[int, Array]) -> tuple[Floats, Mask]:
        unit, column = self._unit(role), cells[self.layout[role]]
        percent = np.full(len(column), unit == "%")
        if role == "confidence" and arrays.is_text(column):
            percent |= arrays.matches(column, r".*%\s*")
            cells = {self.layout[role]: arrays.replaced(column, r"\s*%\s*$", "")}
        values, _, bad = self._floats(role, cells)
        if role == "confidence":
            return np.where(percent, values / 100, values), bad
        if role == "yaw":
            return np.radians(values) if unit == "deg" else values, bad
        if role.startswith("q"):
            return values, bad
        own = LENGTH_UNITS.get(re.sub(r"\^?2$", "", unit or ""))
        factor, divisor = own or ((1, 1) if "lat" in self.layout else self._scales["x"])
        if role.startswith("sigma"):
            with np.errstate(over="ignore"):
                values = values * np.abs(values)
        return _scaled(values, (factor**2, divisor**2)), bad


def _tidy(name: str) -> str:
    """One spelling for names that look the same, and for an id that pandas made a float."""
    if not name.isascii():
        name = unicodedata.normalize("NFC", name).replace("\xa0", " ").strip(" \ufeff\u200b")
    name = name.rstrip("\0")
    return name[:-2] if name.endswith(".0") and name[:-2].isdigit() else name


def _scaled(values: Floats, scale: tuple[float, float]) -> Floats:
    if scale == (1, 1):
        return values
    with np.errstate(over="ignore"):
        return values * scale[0] / scale[1]
