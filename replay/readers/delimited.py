"""CSV, TSV, TUM, EuRoC and `rostopic echo -p` dumps.

Each block of lines is parsed in the quickest of three ways that works on it: by Arrow into typed
columns, by Arrow into text, or line by line. All three give the same rows.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import csv

from pipeline.events.rejects import Reject
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.dialect import SPACES, Dialect, is_filler, sniff, split
from replay.readers.interface import Chunk, ReadOptions
from replay.readers.numbers import EMPTY
from replay.readers.source import BLOCK_BYTES, Source
from replay.readers.table import SAMPLE_ROWS, Block, Table

# How many lines a quoted field may span. Past that, its quote is taken for a stray one.
QUOTED_LINES = 50

# Rejects take far more memory than their lines, so short lines need a cap of their own.
_BLOCK_ROWS = 2**17
_THREADS = min(os.cpu_count() or 1, 4)
_SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", SPACES: "spaces"}

_Record = tuple[int, str, list[str] | None]


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    dialect = sniff(source, options)
    source.details |= {"format": dialect.format, "separator": _SEPARATOR_NAMES[dialect.separator]}
    text = TextTable(source, dialect)
    table = Table(
        source, options, dialect.names, text.sample(), text.rescan, separator=dialect.separator
    )
    for block, rejects in text.blocks(table.arrow_types(), lambda: table.marks.common):
        yield table.decode(block, rejects)


class TextTable:
    """The rows of a text table as blocks of cells."""

    def __init__(self, source: Source, dialect: Dialect) -> None:
        self._source, self._dialect = source, dialect

    def sample(self) -> Callable[[int], Array]:
        lines = self._source.head_text.split("\n", self._dialect.skip + SAMPLE_ROWS)
        lines = [line for line in lines[self._dialect.skip : -1] if not is_filler(line)]
        found = [fields for _, _, fields in self._records(lines) if fields]
        width = len(self._dialect.names)
        rows = [row for row in found if len(row) == self._dialect.width] or found
        rows = [row + [""] * (width - len(row)) for row in rows if row != self._dialect.names]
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
        for data in self._source.text_blocks(BLOCK_BYTES):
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
    return csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(
            use_threads=False,
            block_size=len(data) + 1,
            column_names=[str(column) for column in range(dialect.width)],
        ),
        csv.ParseOptions(delimiter=dialect.separator, ignore_empty_lines=False),
        csv.ConvertOptions(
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
