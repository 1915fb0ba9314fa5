"""A file of points that were measured in two frames: a CSV, or a sheet of Excel's."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pipeline.events.errors import InputError, LimitError
from pipeline.events.rows import Floats
from pipeline.events.text import read_text
from pipeline.late_imports import IMPORT_LOCK

PAIRS = 10_000
_FILE_BYTES = 4 * 2**20
_SHEET_BYTES = 64 * 2**20
_COLUMNS = 64
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# A comment, or a sum under the table. `#3` names a point, and `#N/A` is a spreadsheet's error.
_NO_POINT = re.compile(
    r"(?i)#(?!(?:\d+|N/A|[A-Z/0]+[!?])$)|(?:grand )?(?:total|sum|mean|average):?$"
)
_SIDES = (
    {"from", "source", "src"},
    {"to", "target", "dst", "dest", "destination"},
)
_AXES = {"x": 0, "east": 0, "easting": 0, "y": 1, "north": 1, "northing": 1}
_UNITS_PER_M = {
    "mm|millimet(re|er)s?": 1000.0,
    "cm|centimet(re|er)s?": 100.0,
    "ft|feet": 1 / 0.3048,
}

# A line's number, and its cells.
_Row = tuple[int, list[str]]


def read_pairs(path: Path, frame: str, to: str) -> tuple[Floats, list[str]]:
    """A row for each point: x and y in `frame`, then in `to`. And how a message calls each."""
    rows = _sheet_rows(path) if path.suffix.lower() == ".xlsx" else _text_rows(path)
    rows = [(n, cells) for n, cells in rows if any(cells)]
    above: list[list[str]] = []
    while rows and _is_heading(rows[0][1]):
        above.append(rows.pop(0)[1])
    heading = _heading(above)
    rows = [(number, cells) for number, cells in rows if not _NO_POINT.match(cells[0])]
    if len(rows) > PAIRS:
        raise LimitError(f"{path} has over {PAIRS:,} points. A few dozen are enough.")
    if not rows:
        raise InputError(f"{path} holds no points. {_layout(frame, to)}")
    columns = _by_heading(heading, frame, to) or _by_place(path, heading, rows, frame, to)
    pairs = [[_number(path, number, cells, c) for c in columns] for number, cells in rows]
    names = {*_words(frame), *_words(to)}
    per_m = [_units_per_m(heading[c], names) if c < len(heading) else 1.0 for c in columns]
    return np.array(pairs) / per_m, [f"line {number}" for number, _ in rows]


def _heading(above: Sequence[list[str]]) -> list[str]:
    """Each column's heading, with what another line adds for an x and its y: a frame or a unit.

    Such a line has the same text over both, or one merged cell. Titles and comments don't.
    """
    full = [cells for cells in above if sum(map(bool, cells)) >= 4]
    if not (named := [cells for cells in full if _axes(cells)]):
        return full[-1] if full else []
    heading = list(own := named[-1])
    xs, ys = _axes(own)
    for cells in above:
        spread = cells + [""] * len(own)
        for column in range(1, len(own)):
            spread[column] = spread[column] or spread[column - 1]
        paired = all(spread[x] == spread[y] for x, y in zip(xs, ys, strict=True))
        if paired and sum(map(bool, cells)) >= 2:
            for column in (*xs, *ys):
                words = [word for word in _words(spread[column]) if word not in _AXES]
                heading[column] = " ".join([heading[column], *words])
    return heading


def _axes(heading: Sequence[str]) -> list[list[int]]:
    """The two columns of x and the two of y, or nothing."""
    axes: list[list[int]] = [[], []]
    for column, words in enumerate(map(_words, heading)):
        if len(named := {_AXES[word] for word in words if word in _AXES}) == 1:
            axes[named.pop()].append(column)
    return axes if [len(each) for each in axes] == [2, 2] else []


def _units_per_m(heading: str, frame_words: set[str]) -> float:
    words = set(_words(heading)) - frame_words
    found = (n for unit, n in _UNITS_PER_M.items() if any(re.fullmatch(unit, w) for w in words))
    return next(found, 1.0)


def _is_heading(cells: Sequence[str]) -> bool:
    numbers, filled = sum(map(_is_number, cells)), sum(map(bool, cells))
    title = filled < 4 and numbers < 3 and not _is_number(cells[0])
    return bool(not numbers or _NO_POINT.match(cells[0]) or title)


def _layout(frame: str, to: str) -> str:
    return (
        f"Give four numbers a line: x and y in {frame!r}, then x and y in {to!r}. "
        "With more columns, head those four from_x, from_y, to_x and to_y."
    )


def _text_rows(path: Path) -> list[_Row]:
    with path.open("rb") as file:
        text = read_text(file, path, _FILE_BYTES, "A few dozen points are enough.")
    lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    counted = [line for _, line in lines if not re.match(r"#(?!\d)", line)][-1:] or [""]
    # A comma comes last, since with any other it is the decimal mark.
    delimiter = next((each for each in ";\t|" if each in counted[0].strip()), ",")
    if delimiter == "," and len(words := counted[0].split()) >= 4:
        spaced = not any(word.endswith(",") or word.startswith(",") for word in words)
        delimiter = " " if spaced and sum(map(_is_number, words)) >= 4 else ","
    try:
        return [
            (number, [cell.strip() for cell in cells])
            for number, line in lines
            for cells in csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)
        ]
    except csv.Error as error:
        raise InputError(f"{path} is not a table of points: {error}.") from None


def _sheet_rows(path: Path) -> list[_Row]:
    with IMPORT_LOCK:
        import zipfile

        import openpyxl  # slow to import

    def rows(data: io.BytesIO) -> Iterator[_Row]:
        if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) > _SHEET_BYTES:
            raise LimitError(f"{path} unpacks to over {_SHEET_BYTES >> 20} MiB. Save it as CSV.")
        sheet = openpyxl.load_workbook(data, read_only=True, data_only=True).worksheets[0]
        values = sheet.iter_rows(max_row=2 * PAIRS, max_col=_COLUMNS, values_only=True)
        for number, row in enumerate(values, 1):
            yield number, ["" if cell is None else str(cell).strip() for cell in row]

    with path.open("rb") as file:
        if len(data := file.read(_FILE_BYTES + 1)) > _FILE_BYTES:
            raise LimitError(f"{path} is over {_FILE_BYTES} bytes. Save the points as CSV.")
    try:
        return list(rows(io.BytesIO(data)))
    except LimitError:
        raise
    except Exception:  # openpyxl lets the errors of its parsers through
        raise InputError(f"{path} is not a workbook that can be read. Save it as CSV.") from None


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def _by_heading(heading: Sequence[str], frame: str, to: str) -> list[int] | None:
    """The columns, if the headings say which is x and which is y.

    Those that name a frame, or say from or to, may come in any order.
    """
    if not (axes := _axes(heading)):
        return None
    names = [set(_words(name)) for name in (frame, to)]
    marks = [names[side] - names[1 - side] for side in (0, 1)]

    def side(column: int) -> tuple[int, int]:
        words = [word for word in _words(heading[column]) if word not in _AXES]
        own, other = (len(mark.intersection(words)) for mark in marks)
        source, target = (len(mark.intersection(words)) for mark in _SIDES)
        return other - own, target - source

    xs, ys = (sorted(each, key=side) for each in axes)
    return [xs[0], ys[0], xs[1], ys[1]]


def _by_place(
    path: Path, heading: Sequence[str], rows: Sequence[_Row], frame: str, to: str
) -> list[int]:
    """The four columns of numbers. A column of names may stand beside them."""
    number, cells = rows[0]
    columns = [column for column, cell in enumerate(cells) if _is_number(cell)]
    if len(columns) != 4:
        raise InputError(f"{path}, line {number} has {len(columns)} numbers. {_layout(frame, to)}")
    if {"lat", "latitude"} & {word for cell in heading for word in _words(cell)}:
        raise InputError(f"{path} holds degrees. Give the metres of a projection, such as UTM.")
    for number, cells in rows:
        if (count := sum(map(_is_number, cells))) > 4:
            raise InputError(f"{path}, line {number} has {count} numbers. {_layout(frame, to)}")
    return columns


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace("\u2212", "-")))


def _number(path: Path, line: int, cells: Sequence[str], column: int) -> float:
    if not _is_number(cell := cells[column] if column < len(cells) else ""):
        raise InputError(
            f"{path}, line {line}, column {column + 1}: {cell[:40]!r} is not a number of metres."
        )
    return float(cell.replace("\u2212", "-").replace(",", "."))
