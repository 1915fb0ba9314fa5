"""How a text table is laid out: its separator, its headings and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from replay.readers.headings import unit_named
from replay.readers.interface import ReadOptions
from replay.readers.layout import looks_like_header
from replay.readers.source import Source

SPACES = " "
TITLE_LINES = 200
COLUMNS = 4096
COMMENTS = ("#", "%", "//", "```")

_SEPARATORS = (",", ";", "\t", "|", SPACES)
_TUM = ["t", "x", "y", "z", "qx", "qy", "qz", "qw"]
# OpenVINS adds the upper triangles of the orientation's and the position's covariance.
_TUM_COVARIANCE = [f"P{of}{at}" for of in "rt" for at in (11, 12, 13, 22, 23, 33)]
_EUROC = ["t_ns", "x", "y", "z", "qw", "qx", "qy", "qz"]
_NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|[.,]\d+|nan|inf)([eE][-+]?\d+)?\s*", re.IGNORECASE)
_DATE_THEN_TIME = re.compile(r"(\d[-/.]\d\d?[-/.]\d+) (?=\d\d?:\d\d)")


@dataclass(frozen=True)
class Dialect:
    """`skip` is the count of lines before the first row, and `width` the usual count of fields."""

    format: str
    separator: str
    names: list[str]
    skip: int
    width: int


def split(line: str, separator: str) -> list[str] | None:
    """The fields of a line, or None if a quote is left open."""
    if separator == SPACES:
        line = (_DATE_THEN_TIME.sub(r"\1T", line) if ":" in line else line).partition(" #")[0]
        if '"' not in line:
            return line.split()
        line = " ".join(line.split())
    elif '"' not in line:
        return line.split(separator)
    for strict in (True, False):
        try:
            return next(
                csv.reader([line], delimiter=separator, skipinitialspace=True, strict=strict)
            )
        except csv.Error:
            if line.count('"') % 2:
                break
    return None


def is_filler(line: str) -> bool:
    """Whether a line is blank, a comment, or only separators and rules."""
    return line.lstrip().startswith(COMMENTS) or not line.strip(' \t\r,;|"-:=\xa0\ufeff')


def sniff(source: Source, options: ReadOptions) -> Dialect:
    lines = [line.rstrip("\r") for line in source.head_text.split("\n", 2 * TITLE_LINES)[:-1]]
    headers = [] if options.format in ("tum", "euroc") else list(_headers(lines, options))
    if headers:
        return max(headers, key=lambda header: header[0])[1]
    return _headless(source, options, lines)


def _headers(lines: list[str], options: ReadOptions) -> Iterator[tuple[tuple[int, ...], Dialect]]:
    """Each way to read a line above the rows as their header, with how well it fits."""
    rows_seen = names_seen = 0
    for index, line in enumerate(lines[:TITLE_LINES]):
        for separator in _SEPARATORS:
            names = _names(line, separator)
            if not 2 <= len(names) <= COLUMNS or _is_row(names):
                continue
            if (names_seen := names_seen + len(names)) > 3 * COLUMNS:
                return
            if not (known := looks_like_header(names, options.columns)):
                continue
            names, skip = _with_units(names, lines, index + 1, separator)
            width = _usual_width(lines[skip:], separator, len(names))
            named = len(_trimmed(names))
            fits = named <= width <= len(names) + 1
            if fits or not (line.lstrip().startswith(COMMENTS) or separator == SPACES):
                dialect = Dialect(_format_of(names, separator), separator, names, skip, width)
                yield (min(known, 3), fits, separator != SPACES, -rows_seen, index), dialect
        rows_seen += any(_is_row(_names(line, separator)) for separator in _SEPARATORS)
        if rows_seen > 30:
            return


def _names(line: str, separator: str) -> list[str]:
    line = line[: 64 * COLUMNS].lstrip("#%/ \ufeff")
    if separator == SPACES:
        line = re.sub(r"(?<=\S)\s+(?=[\[(])", "", line)
    return [name.strip() for name in split(line, separator) or ()]


def _is_row(fields: Sequence[str]) -> bool:
    numbers = sum(bool(_NUMBER.fullmatch(field)) for field in fields)
    return numbers >= max(2, len(fields) / 4)


def _trimmed(fields: Sequence[str]) -> Sequence[str]:
    return fields[: max((i + 1 for i, field in enumerate(fields) if field.strip()), default=0)]


def _usual_width(lines: Sequence[str], separator: str, otherwise: int) -> int:
    """The commonest count of fields, in the lines up to the first that leaves a quote open."""
    rows = takewhile(bool, (split(line, separator) for line in lines[:50] if not is_filler(line)))
    widths = Counter(len(row or ()) for row in rows)
    return max(widths, key=lambda width: (widths[width], width == otherwise), default=otherwise)


def _with_units(
    names: list[str], lines: list[str], below: int, separator: str
) -> tuple[list[str], int]:
    """The names with the units from a row of units under them, and the lines that both take."""
    units = _names(lines[below], separator) if below < len(lines) else []
    if any(map(_NUMBER.fullmatch, units)) or not any(map(unit_named, units)):
        return names, below
    units = [unit.strip("[]() -") for unit in units] + [""] * len(names)
    return [
        f"{name} [{unit}]" if unit and not name.endswith(("]", ")")) else name
        for name, unit in zip(names, units, strict=False)
    ], below + 1


def _format_of(names: Sequence[str], separator: str) -> str:
    if names[1].startswith("p_RS_R_x"):
        return "euroc"
    return "tum" if separator == SPACES and names[4:8] == _TUM[4:] else "csv"


def _headless(source: Source, options: ReadOptions, lines: list[str]) -> Dialect:
    first, separator = _first_row(source, lines)
    width = _usual_width(lines[first:], separator, len(_TUM))
    numbered = [f"column {index + 1}" for index in range(min(width, COLUMNS))]
    if any(name.isdigit() for name in options.columns.values()) and not options.format:
        return Dialect("csv", separator, numbered, first, width)
    rows = [split(line, separator) or [] for line in lines[first:] if not is_filler(line)]
    name = options.format if options.format in ("tum", "euroc") else _pose_format(rows, separator)
    if name is None and first and not is_filler(lines[first - 1]):
        return Dialect("csv", separator, _names(lines[first - 1], separator), first, width)
    if name is None and options.columns:
        return Dialect("csv", separator, numbered, first, width)
    if name is None or width < len(_TUM):
        fault = "this is no header that names a time and a position."
        if width < len(_TUM) and (name or separator == SPACES):
            wanted = " ".join(_EUROC if name == "euroc" else _TUM)
            fault = f"{width} fields were found, and 8 are wanted ({wanted})."
        raise source.error(
            f"{fault} For a table with no header, number its columns: --columns t=1,x=2,y=3.",
            first + 1,
        )
    names = _EUROC if name == "euroc" else _TUM + (_TUM_COVARIANCE if width == 20 else [])
    return Dialect(name, separator, names + numbered[len(names) :], first, width)


def _first_row(source: Source, lines: Sequence[str]) -> tuple[int, str]:
    for index, line in enumerate(lines):
        if not is_filler(line):
            # Commas come last: in a line that splits on anything else, they are decimal marks.
            for separator in (";", "\t", "|", SPACES, ","):
                fields = split(line, separator) or []
                if _is_row(fields) and not (separator == SPACES and fields[0].endswith(",")):
                    return index, separator
    raise source.error(
        "no table with a time and a position was found. See --format and --encoding."
    )


def _pose_format(rows: Sequence[Sequence[str]], separator: str) -> str | None:
    """TUM or EuRoC, if fields 5 to 8 are mostly a unit quaternion, or left at zero."""
    poses = 0
    for fields in rows:
        try:
            norm = sum(float(f.replace(",", ".")) ** 2 for f in fields[4:8]) if fields[7:] else -1
        except (ValueError, OverflowError):
            continue
        poses += norm == 0 or abs(norm - 1) < 0.1
    if 2 * poses < len(rows):
        return None
    return "euroc" if separator == "," and len(rows[0][0].strip()) == 19 else "tum"
