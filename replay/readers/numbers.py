"""Cells to numbers, however a locale or a spreadsheet wrote them."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
from pyarrow import compute

from pipeline.events.rows import Floats, Mask
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.source import Source

EMPTY = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-")

_PLAIN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
# Such as 1,234: the mark may be a thousands mark or a decimal mark.
_EITHER = r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*"
_SHOWS = r"\s*[-+]?[\d {other}'\x{{a0}}\x{{202f}}]*[{mark}]\d+([eE][-+]?\d+)?\s*"
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([.,' ])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d*))?")

# As accountants' number formats write them.
_NEGATIVE = re.compile(r"\((\d[^()]*)\)|(\d[^-]*)-")


class DecimalMarks:
    """Settles each column's decimal mark from its own cells, else from the other columns'."""

    def __init__(self, source: Source, given: str | None, *, separator_is_comma: bool) -> None:
        self._source = source
        self._given = given
        self._points_are_usual = separator_is_comma
        self._marks: dict[str, str] = {}

    @property
    def common(self) -> str | None:
        """The mark that a whole block can be parsed with, if the columns agree."""
        marks = {self._given} if self._given else set(self._marks.values()) or {"."}
        return marks.pop() if len(marks) == 1 else None

    def learn(self, name: str, cells: Array) -> None:
        if self._given or name in self._marks or not arrays.is_text(cells):
            return
        clear = ~arrays.matches(cells, _EITHER)
        counts = {
            mark: (arrays.matches(cells, _SHOWS.format(mark=mark, other=other)) & clear).sum()
            for mark, other in (".,", ",.")
        }
        if any(counts.values()):
            self._marks[name] = "," if counts[","] > counts["."] else "."

    def of(self, name: str, cells: Array) -> str:
        self.learn(name, cells)
        if mark := self._given or self._marks.get(name) or self._shown_elsewhere():
            return mark
        if arrays.is_text(cells) and (unclear := self._unclear(cells)):
            raise self._source.error(
                f"{unclear!r} in column {name!r} may hold a decimal mark or a thousands mark. "
                "Give --decimal point or --decimal comma."
            )
        return "."

    def _shown_elsewhere(self) -> str | None:
        return self.common if self._marks else None

    def _unclear(self, cells: Array) -> str | None:
        either = arrays.where(cells, arrays.matches(cells, _EITHER)).to_pylist()
        if commas := [cell for cell in either if "," in cell]:
            return str(commas[0])
        # In a column that also holds 946, 1.995 may mean 1995.
        whole = arrays.matches(cells, r"\s*-?\d{3}\s*").any()
        return str(either[0]) if either and whole and not self._points_are_usual else None


def plain_text(cells: Array, mark: str) -> Array:
    """The cells with every number spelled as `float` reads it, and every empty one as ''."""
    cells = compute.utf8_trim_whitespace(cells)
    usual = arrays.matches(cells, _PLAIN.replace(r"\.", f"[{mark}]"))
    if usual.all():
        return cells if mark == "." else arrays.replaced(cells, ",", ".")
    codes, distinct = arrays.coded(cells)
    respelled = arrays.from_texts([_respelled(cell, mark) for cell in distinct])
    indices = pa.Array.from_buffers(pa.int32(), len(codes), [None, pa.py_buffer(codes)])
    return compute.take(respelled, indices)


def _respelled(cell: str, mark: str) -> str:
    if cell in EMPTY:
        return ""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
        cell = cell.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").strip("\ufeff\u200b")
    cell = cell.strip("\"'")
    if negative := _NEGATIVE.fullmatch(cell):
        cell = f"-{negative[1] or negative[2]}"
    grouped = _GROUPED.fullmatch(cell)
    if grouped and (grouped[2] != mark or cell.count(mark) > 1 or grouped[3] is not None):
        return f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    return cell.replace(",", ".")


def to_floats(cells: Array, mark: str = ".") -> tuple[Floats, Mask, Mask]:
    """The numbers, with NaN where there is none; which cells are empty; which hold other text."""
    nowhere = np.zeros(len(cells), np.bool_)
    if arrays.is_text(cells) and mark == ".":
        with suppress(pa.ArrowInvalid):
            cells = compute.cast(cells, pa.float64())
    if not arrays.is_text(cells):
        if cells.type != pa.float64():
            cells = compute.cast(cells, pa.float64(), safe=False)
        numbers = arrays.values(cells, np.float64)
        if not cells.null_count:
            return numbers, nowhere, nowhere
        empty = ~arrays.present(cells)
        return np.where(empty, np.nan, numbers), empty, nowhere
    cells = plain_text(cells, mark)
    good = arrays.matches(cells, rf"{_PLAIN}|(?i:[-+]?(nan|inf|infinity))")
    numbers = np.full(len(cells), np.nan)
    numbers[good] = arrays.values(compute.cast(arrays.where(cells, good), pa.float64()), np.float64)
    empty = arrays.matches(cells, "") | ~arrays.present(cells)
    return numbers, empty, ~good & ~empty
