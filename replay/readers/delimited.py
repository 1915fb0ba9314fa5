"""CSV, TSV, TUM, EuRoC and `rostopic echo -p` dumps.

`sniff` finds the separator, the headings and the first row. Each block of lines is then parsed in
the quickest of three ways that works on it: by Arrow into typed columns, by Arrow into text, or
line by line. All three give the same rows.
"""

import csv
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, takewhile

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from pipeline.events.rejects import Reject
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.columns import looks_like_header, unit_named
from replay.readers.interface import Chunk, ReadOptions
from replay.readers.numbers import EMPTY
from replay.readers.sampled import Block
from replay.readers.source import BLOCK_BYTES, Source
from replay.readers.table import SAMPLE_ROWS, Table

# How many lines a quoted field may span. Past that, its quote is taken for a stray one.
QUOTED_LINES = 50

# Rejects take far more memory than their lines, so short lines need a cap of their own.
_BLOCK_ROWS = 2**17
_THREADS = min(os.cpu_count() or 1, 4)

_Record = tuple[int, str, list[str] | None]
SPACES = " "
TITLE_LINES = 200
COLUMNS = 4096
COMMENTS = ("#", "%", "//", "```")

_SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", SPACES: "spaces"}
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
    title: str = ""


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    dialect = sniff(source, options)
    source.details |= {"format": dialect.format, "separator": _SEPARATORS[dialect.separator]}
    text = TextTable(source, dialect)
    table = Table(
        source,
        options,
        dialect.names,
        text.sample(),
        text.rescan,
        separator=dialect.separator,
        title=dialect.title,
    )
    for block, rejects in text.blocks(table.arrow_types(), lambda: table.marks.common):
        yield table.decode(block, rejects)
    table.finish()


class TextTable:
    """The rows of a text table as blocks of cells."""

    def __init__(self, source: Source, dialect: Dialect) -> None:
        self._source, self._dialect = source, dialect

    def sample(self) -> Callable[[int], Array]:
        lines = self._source.table_head.split("\n", self._dialect.skip + SAMPLE_ROWS)
        lines = [line for line in lines[self._dialect.skip : -1] if not is_filler(line)]
        names, width = self._dialect.names, len(self._dialect.names)
        data = "\n".join([*lines, ""]).encode()
        cells = self._by_arrow(data, dict.fromkeys(range(width), pa.string()), None)
        if cells and names[0] not in arrays.coded(cells[0])[1]:
            return cells.__getitem__
        found = [fields for _, _, fields in self._records(lines) if fields]
        rows = [row for row in found if len(row) == self._dialect.width] or found
        rows = [row + [""] * (width - len(row)) for row in rows if row != names]
        return cache(lambda column: arrays.from_texts([row[column] for row in rows]))

    def rescan(self, columns: Sequence[int]) -> Iterator[Block]:
        return (block for block, _ in self.blocks(dict.fromkeys(columns, pa.string())))

    def blocks(
        self, types: Mapping[int, pa.DataType], mark: Callable[[], str | None] = lambda: None
    ) -> Iterator[tuple[Block, list[Reject]]]:
        """Each block with its malformed rows. `mark` gives the decimal mark known so far."""
        line = self._dialect.skip + 1
        for data, cells in self._parsed_ahead(types, mark):
            if cells is None:
                records = self._records(data.decode().split("\n")[:-1])
                while some := list(islice(records, _BLOCK_ROWS)):
                    yield self._by_line(some, line, list(types))
                line += data.count(b"\n")
            else:
                yield from ((block, []) for block in self._sliced(data, line, cells))
                line += len(next(iter(cells.values())))

    def _sliced(self, data: bytes, first: int, cells: Mapping[int, Array]) -> Iterator[Block]:
        lines = cache(lambda: data.decode().split("\n"))

        def text_of(start: int, row: int) -> str | None:
            return self._row_text(lines()[start + row].rstrip("\r"), first + start + row)

        count = len(next(iter(cells.values())))
        for start in range(0, count, _BLOCK_ROWS):
            some = {column: array.slice(start, _BLOCK_ROWS) for column, array in cells.items()}
            line = np.arange(first + start, first + min(start + _BLOCK_ROWS, count))
            yield Block(some, line, partial(text_of, start))

    def _row_text(self, text: str, line: int) -> str | None:
        """The text of an unusable line, unless it is blank, a comment or the header again."""
        if is_filler(text):
            return None
        names = [name for name in self._dialect.names if name]
        fields = [f.strip("\ufeff ") for f in split(text, self._dialect.separator) or () if f]
        if fields != names and sorted(fields) == sorted(names):
            raise self._source.error(
                "a second header puts the columns in another order. Split the file.", line
            )
        return None if fields == names else text

    def _parsed_ahead(
        self, types: Mapping[int, pa.DataType], mark: Callable[[], str | None]
    ) -> Iterator[tuple[bytes, dict[int, Array] | None]]:
        """Arrow parses the next blocks in threads while the caller works on this one."""
        ahead: deque[tuple[bytes, str | None, Future[dict[int, Array] | None]]] = deque()
        pieces = self._pieces()
        with ThreadPoolExecutor(_THREADS) as pool:
            while True:
                for data in islice(pieces, _THREADS + 1 - len(ahead)):
                    ahead.append((data, mark(), pool.submit(self._by_arrow, data, types, mark())))
                if not ahead:
                    return
                data, used, parsed = ahead.popleft()
                yield (
                    data,
                    parsed.result() if used == mark() else self._by_arrow(data, types, mark()),
                )

    def _pieces(self) -> Iterator[bytes]:
        """The lines after the header, cut where no quote is open."""
        skip, rest = self._dialect.skip, b""
        for data in map(self._source.unpadded, self._source.text_blocks(BLOCK_BYTES)):
            start = 0
            while skip and start < len(data):
                start, skip = data.index(b"\n", start) + 1, skip - 1
            data, rest = rest + data[start:], b""
            if b'"' in data and data.count(b'"') % 2:
                data, rest = _cut_before_open_quote(data)
            if data:
                yield data
        if rest:
            yield rest

    def _by_arrow(
        self, data: bytes, types: Mapping[int, pa.DataType], mark: str | None
    ) -> dict[int, Array] | None:
        """The cells, if every line is one row with the header's fields."""
        dialect = self._dialect
        if dialect.width != len(dialect.names) or max(types) >= dialect.width:
            return None
        if dialect.separator == SPACES and (b"  " in data or b"\t" in data or b"#" in data):
            return None
        quoted = b'"' in data
        if quoted and f'{dialect.separator} "'.encode() in data:
            return None
        as_text = dict.fromkeys(types, pa.string())
        for attempt in (types, as_text) if mark else (as_text,):
            try:
                table = _parse(data, dialect, attempt, mark or ".")
            except pa.ArrowInvalid:
                continue
            if quoted and table.num_rows != data.count(b"\n"):
                return None
            return {column: arrays.single(table[str(column)]) for column in types}
        return None

    def _by_line(
        self, records: Sequence[_Record], first: int, columns: list[int]
    ) -> tuple[Block, list[Reject]]:
        rows, texts, lines, rejects = [], [], [], []
        width, needed = len(self._dialect.names), max(columns) + 1
        for index, text, fields in records:
            if fields is not None and (len(fields) == width or self._is_whole(fields, needed)):
                rows.append(fields)
                texts.append(text)
                lines.append(first + index)
            elif self._row_text(text, first + index) is not None:
                fault = "A quote is left open."
                if fields is not None:
                    fault = f"{len(fields)} fields were found, and {width} are wanted."
                rejects.append(self._source.reject(first + index, "fields", fault, text))
        cells = {column: arrays.from_texts([row[column] for row in rows]) for column in columns}
        line = np.array(lines, np.int64)
        return Block(cells, line, lambda row: self._row_text(texts[row], lines[row])), rejects

    def _is_whole(self, fields: list[str], needed: int) -> bool:
        """Whether a row of the wrong length differs only by empty or unused fields at its end."""
        names = self._dialect.names
        if len(fields) > len(names):
            return not "".join(fields[len(names) :]).strip()
        if len(fields) < needed or self._dialect.separator == SPACES:
            return False
        if any(names[len(fields) :]):
            self._source.warn("some rows end early. Their missing fields were taken for the last.")
        return True

    def _records(self, lines: list[str]) -> Iterator[_Record]:
        """Each record's first line, text and fields. A quoted field may take in more lines."""
        separator, resume = self._dialect.separator, 0
        for index, text in enumerate(lines):
            if index < resume:
                continue
            fields = split(text := text.rstrip("\r"), separator)
            if fields is None:
                later = range(index + 1, min(index + QUOTED_LINES, len(lines)))
                last = next((i for i in later if lines[i].count('"') % 2), index)
                joined = "\n".join(lines[index : last + 1]).rstrip("\r")
                if len(whole := split(joined, separator) or []) == self._dialect.width:
                    text, fields, resume = joined, whole, last + 1
            yield index, text, fields


def _parse(data: bytes, dialect: Dialect, types: Mapping[int, pa.DataType], mark: str) -> pa.Table:
    return arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(
            use_threads=False,
            block_size=len(data) + 1,
            column_names=[str(column) for column in range(dialect.width)],
        ),
        arrow_csv.ParseOptions(delimiter=dialect.separator, ignore_empty_lines=False),
        arrow_csv.ConvertOptions(
            check_utf8=False,
            column_types={str(column): kind for column, kind in types.items()},
            include_columns=[str(column) for column in types],
            null_values=EMPTY,
            decimal_point=mark,
        ),
    )


def _cut_before_open_quote(data: bytes) -> tuple[bytes, bytes]:
    end = len(data)
    for _ in range(QUOTED_LINES):
        start = data.rfind(b"\n", 0, max(end - 1, 0)) + 1
        if data.count(b'"', start, end) % 2:
            return data[:start], data[start:]
        end = start
    return data, b""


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
    lines = [line.rstrip("\r") for line in source.table_head.split("\n", 2 * TITLE_LINES)[:-1]]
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
            if names[0] == "GPST" and width == len(names) + 1:  # RTKLIB's heads two columns.
                names = ["GPS week", "GPS time", *names[1:]]
            named = len(_trimmed(names))
            fits = named <= width <= len(names) + 1
            if fits or not (line.lstrip().startswith(COMMENTS) or separator == SPACES):
                title = "\n".join(above[:4096] for above in lines[:index])
                dialect = Dialect(
                    _format_of(names, separator), separator, names, skip, width, title
                )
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
