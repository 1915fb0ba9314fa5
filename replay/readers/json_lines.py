"""JSON Lines and JSON documents. Nested fields become columns such as `pose.x`."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from typing import Any

import numpy as np

from pipeline.events.errors import LimitError
from pipeline.events.rejects import Reject
from pipeline.events.rows import LOST
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.delimited import COLUMNS, is_filler
from replay.readers.interface import Chunk, ReadOptions
from replay.readers.nested import Nested, Row, flattened
from replay.readers.sampled import Block
from replay.readers.source import BLOCK_BYTES, Source
from replay.readers.table import Table

BLOCK_ROWS = 16_384
# One value is parsed whole, and then takes about ten times its size in memory.
VALUE_BYTES = 128 * 2**20
_FIRST_VALUES = 1024

# Numbers stay as their text, so that a time keeps every digit.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_BETWEEN = re.compile(r"(?:[\s,\[\]\x1e]|(?://|```)[^\n]*)*+")
_LAST_COMMA = re.compile(r",(?=[ }\]]{1,40}$)")

# A value's line, its text and the value. A row from inside a value has no text of its own.
_Record = tuple[int, str, Any]


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    names: dict[str, int] = {}
    table, known = None, 0

    def rescan(columns: Sequence[int]) -> Iterator[Block]:
        return (rows.block(columns) for rows in _blocks(source, options, dict(names)))

    for rows in _blocks(source, options, names):
        if not rows.lines:
            yield Chunk.of_rejects(rows.rejects)
            continue
        if table is None:
            table = Table(source, options, list(names), rows.cells, rescan)
        elif len(names) > known:
            table.widen(list(names), rows.cells)
        known = len(names)
        chunk = table.decode(rows.block(table.columns), rows.rejects)
        yield _with_later_breaks(chunk) if rows.has_breaks else chunk
    if table:
        table.finish()


def _with_later_breaks(chunk: Chunk) -> Chunk:
    """A line's break carries the time of its last point, and must come just after that."""
    rows = chunk.batch.rows
    later = replace(rows, t_ns=rows.t_ns + (rows.frame == LOST))
    return replace(chunk, batch=replace(chunk.batch, rows=later))


class _Rows:
    """Flattened objects. `names` numbers every field of the file in the order first seen."""

    def __init__(self, source: Source, names: dict[str, int], records: Iterable[_Record]) -> None:
        self._names = names
        self._rows: list[Row] = []
        self._texts: list[str] = []
        self.lines: list[int] = []
        self.rejects: list[Reject] = []
        self.has_breaks = False
        for line, text, value in records:
            if type(value) is not dict:
                self.rejects.append(source.reject(line, "json", "This is no JSON object.", text))
                continue
            row = flattened(value) if text else value
            if not row.keys() <= names.keys():
                for name in islice(row, max(COLUMNS - len(names), 0)):
                    names.setdefault(name, len(names))
            self._rows.append(row)
            self._texts.append(text)
            self.lines.append(line)
        self.cells = cache(self._cells)

    def _cells(self, column: int) -> Array:
        name = next(islice(self._names, column, None))
        return arrays.from_texts([row.get(name, "") for row in self._rows])

    def block(self, columns: Iterable[int]) -> Block:
        cells = {column: self._cells(column) for column in columns}
        return Block(cells, np.array(self.lines, np.int64), self._text_of)

    def _text_of(self, row: int) -> str:
        return self._texts[row] or json.dumps(self._rows[row], ensure_ascii=False)


def _blocks(source: Source, options: ReadOptions, names: dict[str, int]) -> Iterator[_Rows]:
    records = _from_document(source) if _is_document(source) else _from_lines(source)
    first = list(islice(_some(records), _FIRST_VALUES))
    nested = Nested(source, options, [value for _, _, value in first])
    records = chain(first, records)
    if nested.keys is not None:
        records = _inside(nested, records)
    for record in records:
        rows = _Rows(source, names, _some(chain([record], records)))
        rows.has_breaks = nested.features.has_breaks
        yield rows


def _inside(nested: Nested, records: Iterator[_Record]) -> Iterator[_Record]:
    for line, text, value in records:
        if type(value) is dict:
            yield from ((line, "", row) for row in nested.rows(value))
        else:
            yield line, text, value


def _some(records: Iterator[_Record]) -> Iterator[_Record]:
    size = 0
    for record in islice(records, BLOCK_ROWS):
        yield record
        if (size := size + len(record[1])) > BLOCK_BYTES:
            return


def _is_document(source: Source) -> bool:
    """Whether objects are in an array or spread over lines, rather than one to a line."""
    head = source.head_text
    lines = (line.strip() for line in head.split("\n", 50)[:50] if not is_filler(line))
    first = next(lines, "")
    if first == "{" or re.match(r"\[\s*($|\{)", first):
        return True
    if not first.startswith("{") or source.as_v1:
        return False
    start = head.index(first)
    try:
        return _DECODER.raw_decode(head, start)[1] > start + len(first)
    except (ValueError, RecursionError) as error:
        # It is a document if only the end of the head cuts it, or it goes on far past its line.
        return getattr(error, "pos", 0) >= min(len(head.rstrip()), start + len(first) + 4096)


def _from_lines(source: Source) -> Iterator[_Record]:
    for line, text in source.lines():
        value = _decoded(text)
        if value is None:
            value = _decoded(_LAST_COMMA.sub("", text.strip(",\x1e\ufeff")))
        if value is not None or not is_filler(text):
            yield line, text, value


def _decoded(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


def _from_document(source: Source) -> Iterator[_Record]:
    text, line, fault = "", 1, None
    waiting: list[bytes] = []
    for block in chain(source.text_blocks(end=b"}"), [b""]):
        # A long value is tried again only when there is twice as much of it.
        waiting.append(block)
        if block and sum(map(len, waiting)) < min(len(text), VALUE_BYTES - len(text)):
            continue
        text, place, fault, waiting = text + b"".join(waiting).decode(), 0, None, []
        while (start := _skip(text, place)) < len(text):
            try:
                value, end = _DECODER.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                # It may only be cut by the end of the block.
                fault = line + text.count("\n", place, getattr(error, "pos", start))
                break
            yield (line := line + text.count("\n", place, start)), text[start:end], value
            line, place = line + text.count("\n", start, end), end
        if len(text := text[place:]) > VALUE_BYTES:
            raise LimitError(
                f"{source.name}, line {line}: no JSON value ends within {VALUE_BYTES // 2**20} "
                "MiB. Save the rows as JSON Lines."
            )
    if fault:
        raise source.error("the JSON is broken or cut short here.", fault)


def _skip(text: str, place: int) -> int:
    found = _BETWEEN.match(text, place)
    return found.end() if found else place
