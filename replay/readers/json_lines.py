"""JSON Lines, and a JSON array of objects. Nested fields become columns such as `pose.x`."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from pipeline.events.errors import LimitError
from pipeline.events.rejects import Reject
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.delimited import COLUMNS, is_filler
from replay.readers.interface import Chunk, ReadOptions
from replay.readers.source import BLOCK_BYTES, LINE_BYTES, Source
from replay.readers.table import Block, Table

DEPTH = 16
LIST_ITEMS = 36
BLOCK_ROWS = 16_384

# Numbers stay as their text, so that a time keeps every digit.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_BETWEEN = re.compile(r"(?:[\s,\[\]\x1e]|(?://|```)[^\n]*)*+")
_LAST_COMMA = re.compile(r",(?=[ }\]]{1,40}$)")
_WORDS = {None: "", True: "true", False: "false"}

_Record = tuple[int, str, Any]


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    names: dict[str, int] = {}
    table, known = None, 0

    def rescan(columns: Sequence[int]) -> Iterator[Block]:
        return (rows.block(columns) for rows in _blocks(source, names))

    for rows in _blocks(source, names):
        if not rows.lines:
            yield Chunk.of_rejects(rows.rejects)
            continue
        if table is None:
            table = Table(source, options, list(names), rows.cells, rescan)
        elif len(names) > known:
            table.widen(list(names), rows.cells)
        known = len(names)
        yield table.decode(rows.block(table.layout.values()), rows.rejects)


class _Rows:
    """Flattened objects. `names` numbers every field of the file in the order first seen."""

    def __init__(self, source: Source, names: dict[str, int], records: Iterable[_Record]) -> None:
        self._names = names
        self._rows: list[dict[str, str]] = []
        self._texts: list[str] = []
        self.lines: list[int] = []
        self.rejects: list[Reject] = []
        for line, text, value in records:
            if type(value) is not dict:
                self.rejects.append(source.reject(line, "json", "This is no JSON object.", text))
                continue
            row: dict[str, str] = {}
            _flatten(value.items(), "", row, DEPTH)
            if not row.keys() <= names.keys():
                for name in islice(row, max(COLUMNS - len(names), 0)):
                    names.setdefault(name, len(names))
            self._rows.append(row)
            self._texts.append(text)
            self.lines.append(line)

    def cells(self, column: int) -> Array:
        name = next(islice(self._names, column, None))
        return arrays.from_texts([row.get(name, "") for row in self._rows])

    def block(self, columns: Iterable[int]) -> Block:
        cells = {column: self.cells(column) for column in columns}
        return Block(cells, np.array(self.lines, np.int64), self._texts.__getitem__)


def _flatten(
    items: Iterable[tuple[object, Any]], prefix: str, row: dict[str, str], depth: int
) -> None:
    for key, value in items:
        kind = type(value)
        if kind is str:
            row[f"{prefix}{key}"] = value
        elif kind is not dict and kind is not list:
            row[f"{prefix}{key}"] = _WORDS[value]
        elif depth and (kind is dict or len(value) <= LIST_ITEMS):
            inner = value.items() if kind is dict else enumerate(value)
            _flatten(inner, f"{prefix}{key}.", row, depth - 1)


def _blocks(source: Source, names: dict[str, int]) -> Iterator[_Rows]:
    records = _from_document(source) if _is_document(source.head_text) else _from_lines(source)
    for first in records:
        yield _Rows(source, names, _some(chain([first], records)))


def _some(records: Iterator[_Record]) -> Iterator[_Record]:
    size = 0
    for record in islice(records, BLOCK_ROWS):
        yield record
        if (size := size + len(record[1])) > BLOCK_BYTES:
            return


def _is_document(head: str) -> bool:
    """Whether objects are in an array or spread over lines, rather than one to a line."""
    lines = (line.strip() for line in head.split("\n", 50)[:50] if not is_filler(line))
    first = next(lines, "")
    return first == "{" or bool(re.match(r"\[\s*($|\{)", first))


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
    for block in source.text_blocks():
        text, place, fault = text + block.decode(), 0, None
        while (start := _skip(text, place)) < len(text):
            try:
                value, end = _DECODER.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                # It may only be cut by the end of the block.
                fault = line + text.count("\n", place, getattr(error, "pos", start))
                break
            yield (line := line + text.count("\n", place, start)), text[start:end], value
            line, place = line + text.count("\n", start, end), end
        if len(text := text[place:]) > LINE_BYTES:
            raise LimitError(
                f"{source.name}, line {line}: no JSON value ends within {LINE_BYTES // 2**20} MiB."
            )
    if fault:
        raise source.error("the JSON is broken or cut short here.", fault)


def _skip(text: str, place: int) -> int:
    found = _BETWEEN.match(text, place)
    return found.end() if found else place
