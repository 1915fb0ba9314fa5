"""Parquet files, and Arrow tables in memory. Nested fields become columns such as `pose.x`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.interface import CHUNK_ROWS, Chunk, ReadOptions
from replay.readers.nested import DEPTH, LIST_ITEMS
from replay.readers.sampled import Block
from replay.readers.source import Source
from replay.readers.table import SAMPLE_ROWS, Table

# Gives the record batches, with at least the named top-level columns; None means all.
Batches = Callable[[list[str] | None], Iterable[pa.RecordBatch]]
_Path = tuple[str | int, ...]


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    try:
        with parquet.ParquetFile(source.plain_path, buffer_size=2**20, pre_buffer=False) as file:
            yield from _read(
                source,
                options,
                lambda columns: file.iter_batches(CHUNK_ROWS, columns=columns),
                file.metadata.num_rows,
            )
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise source.error(f"the Parquet file can't be read: {str(error)[:200]}") from None


def read_table(table: pa.Table, source: Source, options: ReadOptions) -> Iterator[Chunk]:
    try:
        yield from _read(source, options, lambda _: table.to_batches(CHUNK_ROWS), len(table))
    except pa.ArrowException as error:
        raise source.error(f"a column can't be read: {str(error)[:200]}") from None


def _read(source: Source, options: ReadOptions, batches: Batches, total: int) -> Iterator[Chunk]:
    first = next((batch for batch in batches(None) if len(batch)), None)
    if first is None:
        return
    first = first.slice(0, SAMPLE_ROWS)
    if len(set(first.schema.names)) < first.num_columns:
        raise source.error("two columns have the same name.")
    paths = [path for name in first.schema.names for path in _leaves((name,), first[name])]
    names = [".".join(map(str, path)) for path in paths]

    def blocks(columns: Sequence[int]) -> Iterator[Block]:
        row = 1
        for batch in batches(sorted({str(paths[column][0]) for column in columns})):
            cells = {column: _cells(batch, paths[column]) for column in columns}
            text_of = partial(_row_text, {names[column]: cells[column] for column in cells})
            yield Block(cells, np.arange(row, row + len(batch)), text_of)
            row += len(batch)
            source.progress(row / (total + 1))

    table = Table(source, options, names, lambda column: _cells(first, paths[column]), blocks)
    for block in blocks(table.columns):
        yield table.decode(block)
    table.finish()


def _leaves(path: _Path, cells: Array) -> Iterator[_Path]:
    if len(path) > DEPTH:
        return
    if pa.types.is_struct(cells.type):
        for field, inner in zip(cells.type, cells.flatten(), strict=True):
            yield from _leaves((*path, field.name), inner)
    elif not pa.types.is_nested(cells.type):
        yield path
    elif hasattr(cells.type, "value_type") and not pa.types.is_nested(cells.type.value_type):
        longest = compute.max(compute.list_value_length(cells)).as_py() or 0
        if longest <= LIST_ITEMS:
            yield from ((*path, index) for index in range(longest))


def _cells(batch: pa.RecordBatch, path: _Path) -> Array:
    cells = batch[path[0]]
    for step in path[1:]:
        is_field = isinstance(step, str)
        cells = (
            cells.flatten()[cells.type.get_field_index(step)]
            if is_field
            else _item(cells, int(step))
        )
    if pa.types.is_dictionary(cells.type):
        cells = compute.cast(cells, cells.type.value_type)
    if isinstance(cells.type, pa.BaseExtensionType) or "binary" in str(cells.type):
        return arrays.from_texts([_text(value) for value in cells.to_pylist()])
    if pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type):
        return arrays.as_text(cells)
    return cells


def _item(lists: Array, index: int) -> Array:
    """One item of each list, which is null where the list is too short."""
    counts = compute.cast(compute.list_value_length(lists), pa.int64())
    lengths = np.where(arrays.present(counts), arrays.values(counts, np.int64), 0)
    places = np.cumsum(lengths) - lengths + index
    valid = pa.py_buffer(np.packbits(lengths > index, bitorder="little"))
    indices = pa.Array.from_buffers(pa.int64(), len(places), [valid, pa.py_buffer(places)])
    return compute.take(lists.flatten(), indices)


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def _row_text(cells: dict[str, Array], row: int) -> str:
    texts = {name: arrays.as_text(column.slice(row, 1))[0] for name, column in cells.items()}
    return " ".join(f"{name}={text}" for name, text in texts.items())
