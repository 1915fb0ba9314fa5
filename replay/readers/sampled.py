"""A table's headings and first cells, from which its layout and notations are judged."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.events.errors import InputError
from pipeline.events.rows import Floats, Ints
from pipeline.events.times import SECOND_NS
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.columns import Heading, Layout, Sample, columns_flag, parse_heading
from replay.readers.interface import ReadOptions
from replay.readers.numbers import DecimalMarks, to_floats
from replay.readers.source import Source
from replay.readers.times import DAY_FIRST, TimeColumn

# So many unused columns are judged by their cells. Any others are judged by their headings.
_JUDGED = 64
SPREADSHEET_DAY = r"[3-6]\d{4}"
_1990_NS = 631_152_000 * SECOND_NS

Cells = Mapping[int, Array]


@dataclass(frozen=True)
class Block:
    """Some rows of a table: the cells of each column in use, and each row's place and text.

    `text_of` gives None for a line that was never meant as a row, and so is no reject.
    """

    cells: Cells
    line: Ints
    text_of: Callable[[int], str | None]


@dataclass
class Sampled:
    """`sample(column)` gives a column's first cells, and `rescan(columns)` all of its blocks."""

    source: Source
    options: ReadOptions
    names: Sequence[str]
    sample: Sample
    rescan: Callable[[Sequence[int]], Iterable[Block]]
    layout: Layout = field(default_factory=dict)

    def name(self, role: str) -> str:
        return self.names[self.layout[role]].strip()

    def heading(self, column: int) -> Heading:
        return parse_heading(self.names[column])

    def is_named(self, column: int, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self.heading(column).key))

    def unused(self) -> list[int]:
        return [column for column in range(len(self.names)) if column not in self.layout.values()]

    def judged(self) -> list[int]:
        return self.unused()[:_JUDGED]

    def named(self, *patterns: str) -> list[int]:
        """The unused columns with such a heading, in the order of the patterns."""
        return [i for pattern in patterns for i in self.unused() if self.is_named(i, pattern)]

    def take(self, **roles: int | None) -> None:
        """Give roles to columns, or with None take them away. What the user gave stays."""
        for role, column in roles.items():
            if role not in self.options.columns and self.layout.get(role) != column:
                self.source.differs_from_v1 |= role != "fix"  # That shows in the rows.
                self.layout.pop(role, None)
                self.layout |= {} if column is None else {role: column}

    def flag(self, **roles: int | None) -> str:
        return columns_flag(self.names, **roles)

    def first_cells(self, *roles: str) -> Cells:
        return {self.layout[role]: self.sample(self.layout[role]) for role in roles}

    def text(self, column: int) -> Array:
        try:
            return arrays.as_text(self.sample(column))
        except pa.ArrowException:  # A type with no text says nothing about the rows.
            return arrays.from_texts([""] * len(self.sample(column)))

    def words(self, column: int) -> set[str]:
        """The distinct cells, in lower case, but for the empty one."""
        _, texts = arrays.coded(self.text(column))
        return {" ".join(text.lower().split()) for text in texts} - {""}

    def mostly(self, column: int, pattern: str) -> bool:
        return arrays.mostly(self.text(column), pattern)

    def numbers(self, column: int) -> Floats:
        """NaN where a cell holds none. A doubtful mark is judged by the other columns."""
        cells, mark = self.text(column), self.options.decimal
        if not mark and arrays.matches(cells, r".*,.*|\s*\d{1,3}(\.\d{3})+\s*").any():
            marks = DecimalMarks(self.source, None, separator_is_comma=True)
            for other in (column, *self.layout.values()):
                marks.learn(self.names[other], self.text(other))
            with suppress(InputError):  # It is asked about if the column is used.
                mark = marks.of(self.names[column], cells)
        return to_floats(cells, mark or ".")[0]

    def options_for_dates(self, column: int) -> ReadOptions:
        """Beside a count, `--time-unit` is the count's, unless it is `excel`."""
        is_days = self.options.time_unit == "excel" and self.mostly(
            column, SPREADSHEET_DAY + r"([.,]\d+)?"
        )
        return replace(self.options, time_unit="excel" if is_days else None, rate_hz=None)

    def moments(self, column: int) -> Floats | None:
        """Seconds since 1970, or NaN, if most cells hold a date. Nothing is warned of or asked."""
        cells, aside = self.text(column), Source(Path("sample"))
        unit = self.heading(column).unit
        for order in (self.options.date_order, DAY_FIRST):
            options = replace(self.options_for_dates(column), date_order=order)
            marks = DecimalMarks(aside, options.decimal, separator_is_comma=True)
            try:
                times = TimeColumn(aside, options, marks, "", unit, cells, list)
                t_ns, bad = times.read(cells, np.zeros(len(cells), np.int32), [""])
            except InputError:
                continue
            dated = ~bad & (t_ns > _1990_NS)
            return np.where(dated, t_ns / SECOND_NS, np.nan) if 2 * dated.sum() > len(bad) else None
        return None


def finite(values: Floats) -> Floats:
    kept: Floats = values[np.isfinite(values)]
    return kept
