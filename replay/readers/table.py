"""Columns of cells to observations: the part that every table reader shares."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa

from pipeline.events.errors import InputError
from pipeline.events.rejects import Reject
from pipeline.events.rows import (
    DEFAULT_FRAME,
    EXTRAS,
    LOST,
    QUATERNION,
    Batch,
    Codes,
    Floats,
    Ints,
    Mask,
    Rows,
)
from replay.readers import arrays
from replay.readers.clocks import TIME_ROLES, clock_for
from replay.readers.columns import (
    LENGTH_UNITS,
    ROLES,
    SPREADS,
    Sample,
    check_complete,
    distinct,
    parse_heading,
    settle_layout,
    unit_named,
)
from replay.readers.degrees import Degrees
from replay.readers.devices import add_device_roles, no_fix_of
from replay.readers.interface import DEGREES, Chunk, ReadOptions
from replay.readers.kept import kept_columns, reports_of
from replay.readers.leaps import origin_dropouts, splitting_column
from replay.readers.numbers import DecimalMarks, to_floats
from replay.readers.sampled import Block, Cells, Sampled, finite
from replay.readers.source import Source

SAMPLE_ROWS = 4096

_TRUE = {"1", "1.0", "true", "t", "yes", "y"}
_FALSE = {"", "0", "0.0", "false", "f", "no", "n"}
# Our CSV export puts an apostrophe before a name that a spreadsheet would run as a formula.
_EXPORTED = ["track", "frame", "t_ns", "x", "y", "z"]
_ESCAPE = re.compile(r"""(?:^|(?<=;))'(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_LABELS = ("track", "frame", "lost", "fix", "ns", "ew")
_LATE_ROLES = ("z", "track", "frame", "lost", "fix", *EXTRAS, *SPREADS)
# How a title row states the unit, as in "Length Units,Millimeters" or "positions in mm".
_TITLE_UNIT = re.compile(
    r"(?i)(?:\bunits?|(?:positions?|coordinates?|lengths?|values?|data)(?: are)?(?: in\b| ?[(\[]))"
    r"[\s\"',;:=(\[]*(?:in\s+|are\s+)?([^\W\d_]+)\b(?!/)"
)
_SMALL_UNIT = re.compile(r"(?i)(?<![\d.] )\b([mc]m|(?:milli|centi)met(?:er|re)s)\b(?!/)")
# No vehicle with a receiver flies this high, so such a height is in millimetres.
_HIGHEST_M = 20_000
_SPLIT_BLOCKS = 8

_Fault = tuple[str, str, Mask]


class Table:
    """Settles a table's layout, units and times from its first rows, then decodes its blocks.

    `sample(column)` gives the first cells of a column, and `rescan(columns)` all of its blocks.
    `title` is the text above the headings. Call `finish` after the last block.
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
        title: str = "",
    ) -> None:
        self._source, self._options, self._names, self._title = source, options, names, title
        self._escaped = separator is not None and list(names[:6]) == _EXPORTED
        self._sampled = table = _settled(Sampled(source, options, names, sample, rescan))
        self.layout = table.layout
        source.kept, self._kept = options.keep, kept_columns(options.keep, names)
        self.marks = DecimalMarks(
            source, options.decimal, separator_is_comma=separator in (None, ",", " ")
        )
        for role, column in self.layout.items():
            if role == "subsecond" or role not in (*_LABELS, *TIME_ROLES):
                self.marks.learn(names[column], sample(column))
        self._clock = clock_for(table, self.marks)
        self._degrees = Degrees(table, self.marks) if "lat" in self.layout else None
        self._no_fix = no_fix_of(table, self.layout["fix"]) if "fix" in self.layout else None
        self._axes = ("lon", "lat", "z") if self._degrees else ("x", "y", "z")
        self._units: dict[str, str] = {}
        self._scales = {axis: self._scale(axis) for axis in self._axes}
        # Reading the sample as text also meets a doubtful decimal mark, which Arrow would not.
        empty = {
            axis: self._floats(axis, {column: sample(column)})[1]
            for axis, column in self.layout.items()
            if axis in ("x", "y", "z")
        }.get("z", np.ones(0, np.bool_))
        # A height that is often missing means flat sources, and not broken rows.
        self._flat_rows = bool(empty.all() or empty.sum() >= max(2, len(empty) / 5))
        self._judges_zeros = not source.as_v1 and options.columns.get("fix") != ""
        self._has_turned = False
        self._last_ns, self._went_back = -(2**62), False
        self._describe()

    def widen(self, names: Sequence[str], sample: Sample) -> None:
        """Take up optional columns that first appear after the sample, as JSON's fields may."""
        table = self._sampled
        later = _settled(Sampled(self._source, self._options, names, sample, table.rescan))
        for role, column in later.layout.items():
            if role in _LATE_ROLES:
                self.layout.setdefault(role, column)
        self._names = table.names = names
        self._kept = kept_columns(self._options.keep, names)
        if "fix" in self.layout:
            self._no_fix = self._no_fix or no_fix_of(later, self.layout["fix"])
        self._scales["z"] = self._scale("z")
        self._describe()

    @property
    def columns(self) -> list[int]:
        """Those in use."""
        return [*self.layout.values(), *(i for own in self._kept.values() for i in own)]

    def arrow_types(self) -> dict[int, pa.DataType]:
        """The type that each column in use can be parsed as, if its block is clean."""
        special = dict.fromkeys(_LABELS, pa.dictionary(pa.int32(), pa.string()))
        special |= dict.fromkeys(TIME_ROLES[:-1], pa.string()) | {"t": self._clock.arrow_type}
        types: dict[int, pa.DataType] = {}
        for role, column in self.layout.items():
            types[column] = pa.string() if column in types else special.get(role, pa.float64())
        return types | {i: pa.string() for own in self._kept.values() for i in own}

    def finish(self) -> None:
        """Warn of an unused column that would turn leaping tracks into smooth ones."""
        table = self._sampled
        if self._options.track or self._source.as_v1 or "track" in self._options.columns:
            return
        if "track" in self.layout and distinct(table.sample(self.layout["track"])) > 1:
            return
        columns = [i for i in table.judged() if 2 * distinct(table.text(i)) <= len(table.text(i))]
        used = sorted({*self.layout.values(), *columns})
        if not columns:
            return
        cells = {i: table.text(i) if i in columns else table.sample(i) for i in used}
        # In a file that lists one object after another, the first rows show only one.
        if self._went_back and "track" not in self.layout:
            blocks = [block.cells for block in islice(table.rescan(used), _SPLIT_BLOCKS)]
            cells = {i: pa.concat_arrays([block[i] for block in blocks]) for i in used}
        block = Block(cells, np.arange(len(cells[used[0]])), lambda _: None)
        warnings = list(self._source.warnings)
        batch = self.decode(block).batch
        self._source.warnings = warnings
        if batch.line is None:
            return
        xy = np.where((batch.rows.frame == LOST)[:, None], np.nan, batch.rows.xyz[:, :2])
        codes = {i: arrays.coded(cells[i])[0][batch.line] for i in columns}
        if (found := splitting_column(batch.track, batch.rows.t_ns, xy, codes)) is not None:
            self._source.warn(
                f"the positions leap to and fro, and are smooth for each value of column "
                f"{self._names[found]!r}. If it names objects, give {table.flag(track=found)}."
            )

    def decode(self, block: Block, rejects: Sequence[Reject] = ()) -> Chunk:
        """The block's rows, and its rejects together with `rejects`."""
        if not len(block.line):
            return Chunk.of_rejects(rejects)
        faults: list[_Fault] = []
        track, tracks = self._labels("track", block, self._options.track, self._source.stem)
        t_ns = self._times(block, track, tracks, faults)
        lost = self._lost(block, faults)
        if (unseen := self._unseen(block)) is not None:
            lost = unseen if lost is None else lost | unseen
        frame, frames = self._frames(block, lost)
        xyz = self._positions(block, lost, faults)
        if (dropped := self._dropouts(track, xyz, frame)) is not None:
            frame = np.where(dropped, np.int32(LOST), frame)
        rows = Rows(t_ns, xyz, frame, tuple(frames), self._extras(block, faults))
        batch = Batch(rows, track, tuple(tracks), block.line)
        cells = block.cells
        if faults := [fault for fault in faults if fault[2].any()]:
            bad = np.logical_or.reduce([mask for _, _, mask in faults])
            batch, rejects = batch.take(~bad), [*rejects, *self._rejects(block, faults, bad)]
            cells = {i: arrays.where(cells[i], ~bad) for i in cells} if self._kept else cells
        if self._kept:
            mark = self._options.decimal or self.marks.common or "."
            batch = replace(batch, reports=reports_of(batch, cells, self._kept, mark))
        return Chunk(batch, rejects)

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
        roles = dict.fromkeys((*ROLES, *TIME_ROLES))
        used = [f"{role}={self._name(role)}" for role in roles if role in self.layout]
        self._source.details["columns"] = ", ".join(used)

    def _scale(self, axis: str) -> tuple[float, float]:
        """The factor and divisor that give metres."""
        if axis in ("lon", "lat"):
            return 1, 1
        stated = self._unit(axis)
        if not self._degrees:
            stated = stated or self._unit("x") or self._unit("y") or self._unit("z")
        pixels = self._options.metres_per_pixel
        if not (stated or pixels or self._options.unit or self._source.as_v1):
            stated = self._unit_of_heights() if self._degrees else self._unit_in_title()
            self._source.differs_from_v1 |= stated not in (None, "m")
        unit = self._options.unit or ("px" if pixels and not stated else stated) or "m"
        if stated in LENGTH_UNITS and stated != unit:
            self._source.warn(f"the header says {stated}, and --unit {unit} was used instead.")
        self._source.details.setdefault("unit", unit)
        self._units[axis] = "[mM]" if unit == "m" and not self._source.as_v1 else unit
        if unit == "px" and pixels:
            return pixels, 1
        if unit not in LENGTH_UNITS:
            flag = "--metres-per-pixel M" if unit == "px" else f"--unit ({', '.join(LENGTH_UNITS)})"
            raise self._source.error(f"{axis} is in {unit[:40]!r}, not in metres. Give {flag}.")
        return LENGTH_UNITS[unit]

    def _unit_in_title(self) -> str | None:
        """Or in a column of its own."""
        table = self._sampled
        words = _TITLE_UNIT.findall(self._title)
        if "z" not in self.layout and re.search(r"(?m)^bodyparts\b", self._title):  # DeepLabCut
            words.append("px")
        words += [word for i in table.named(r"(length_|pos_)?units?") for word in table.words(i)]
        units = set(map(unit_named, words)) & {*LENGTH_UNITS, "px"}
        if len(units) == 1:
            return units.pop()
        if found := sorted(map(str, units)) or _SMALL_UNIT.findall(self._title):
            self._source.warn(
                f"the file mentions {' and '.join(found[:3])}, and lengths were read as metres. "
                "If that is wrong, give --unit."
            )
        return None

    def _unit_of_heights(self) -> str | None:
        """MAVLink and u-blox give millimetres beside degrees times 10^7, and others metres."""
        if "z" not in self.layout or not self._degrees or self._degrees.notation != "e7":
            return None
        heights = np.abs(finite(self._sampled.numbers(self.layout["z"])))
        unit, other = (
            ("mm", "m") if 2 * (heights > _HIGHEST_M).sum() > len(heights) else ("m", "mm")
        )
        self._source.warn(
            f"column {self._name('z')!r} was read in {unit}. If that is wrong, give --unit {other}."
        )
        return unit

    def _times(self, block: Block, track: Codes, tracks: list[str], faults: list[_Fault]) -> Ints:
        t_ns, causes = self._clock.read(block.cells, track, tracks)
        faults += [("time", message, bad) for message, bad in causes.items()]
        if "track" not in self.layout and len(self._names) > len(self.layout):
            self._went_back |= bool(t_ns[0] < self._last_ns or (t_ns[1:] < t_ns[:-1]).any())
            self._last_ns = int(t_ns[-1])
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

    def _unseen(self, block: Block) -> Mask | None:
        """Rows with no fix, and the zeros that motion capture writes for a body that it lost."""
        unseen = None
        if self._no_fix:
            unseen = self._no_fix(block.cells[self.layout["fix"]])
            self._source.differs_from_v1 |= bool(unseen.any())
            self._source.if_all_lost = (
                f"column {self._name('fix')!r} says that no row has a fix. To keep the rows "
                "anyway, give --columns fix=."
            )
        if "qw" in self.layout and "x" in self.layout and self._judges_zeros:
            # Some tools leave every quaternion at zero, and start at the origin.
            zeros = self._floats("qw", block.cells)[0] == 0
            self._has_turned |= not zeros.all()
            for role in (*self._axes, *QUATERNION) if self._has_turned else ():
                if role in self.layout and zeros.any():
                    zeros &= self._floats(role, block.cells)[0] == 0
            if self._has_turned and zeros.any():
                self._source.differs_from_v1 = True
                unseen = zeros if unseen is None else unseen | zeros
        return unseen

    def _dropouts(self, track: Codes, xyz: Floats, frame: Codes) -> Mask | None:
        if self._degrees or "z" not in self.layout or not self._judges_zeros:
            return None
        if (dropped := origin_dropouts(track, xyz, frame != LOST)) is not None:
            self._source.differs_from_v1 = True
            self._source.warn(
                "rows at exactly (0, 0, 0), far from the rest of their track, were taken for lost. "
                "To keep them, give --columns fix=."
            )
        return dropped

    def _floats(self, role: str, cells: Cells) -> tuple[Floats, Mask, Mask]:
        column = cells[self.layout[role]]
        if role in ("x", "y", "z") and arrays.is_text(column):
            column = arrays.replaced(column, rf"(\d)\s*{self._units[role]}\s*$", r"\1")
        return to_floats(column, self.marks.of(self._names[self.layout[role]], column))

    def _positions(self, block: Block, lost: Mask | None, faults: list[_Fault]) -> Floats:
        xyz = np.zeros((len(block.line), 3))
        for place, axis in enumerate(self._axes):
            if axis not in self.layout:
                continue
            if self._degrees and axis != "z":
                values, wanted = self._degrees.read(axis, block.cells), "degrees"
            else:
                (values, empty, _), wanted = self._floats(axis, block.cells), "finite number"
            if axis == "z" and self._flat_rows and empty.any():
                values = np.where(empty, 0.0, values)
                if not (empty if lost is None else empty == lost).all():
                    self._source.warn(f"rows with no {self._name('z')!r} were put at height 0.")
            xyz[:, place] = _scaled(values, self._scales[axis])
            bad = ~np.isfinite(values) if lost is None else ~np.isfinite(values) & ~lost
            faults.append(("position", f"Column {self._name(axis)!r} holds no {wanted}.", bad))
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

    def _extra(self, role: str, cells: Cells) -> tuple[Floats, Mask]:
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


def _settled(table: Sampled) -> Sampled:
    table.layout = settle_layout(table.source, table.options, table.names, table.sample)
    if not table.source.as_v1:
        add_device_roles(table)
    try:
        check_complete(table.names, table.layout)
    except InputError as error:
        raise table.source.error(str(error)) from None
    return table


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
