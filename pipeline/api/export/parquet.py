"""Parquet, with the columns of the CSV export and names exactly as stored."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.api.export.selection import Selection
from pipeline.api.export.target import Sink
from pipeline.api.export.text import COLUMNS
from pipeline.api.pieces import Piece
from pipeline.events.rows import EXTRAS, Rows

_GROUP_ROWS = 131_072
_GROUP_PIECES = 16_384
_TYPES = {
    "track": pa.string(),
    "frame": pa.string(),
    "t_ns": pa.int64(),
    "time": pa.timestamp("ns", "UTC"),
    "stretch": pa.int64(),
    "receipt": pa.string(),
}
_SCHEMA = pa.schema([(name, _TYPES.get(name, pa.float64())) for name in (*COLUMNS, *EXTRAS)])


def write_parquet(selection: Selection, sink: Sink) -> None:
    held: list[tuple[int, Piece]] = []
    written = 0
    with pq.ParquetWriter(sink, _SCHEMA, compression="zstd") as writer:
        for numbered in selection:
            held.append(numbered)
            if selection.rows - written >= _GROUP_ROWS or len(held) >= _GROUP_PIECES:
                writer.write_table(_table(held))
                held, written = [], selection.rows
        if held:
            writer.write_table(_table(held))


def _table(held: Sequence[tuple[int, Piece]]) -> pa.Table:
    rows = Rows.concat([piece.rows for _, piece in held])
    owner = np.repeat(np.arange(len(held)), [len(piece.rows) for _, piece in held])
    columns = {"t_ns": rows.t_ns, "time": rows.t_ns, **dict(zip("xyz", rows.xyz.T, strict=True))}
    columns |= {name: pa.array(rows.extra(name), from_pandas=True) for name in EXTRAS}
    columns["stretch"] = np.array([stretch for stretch, _ in held]).take(owner)
    for name in ("track", "frame", "error_m", "receipt"):
        values = [getattr(piece, name) for _, piece in held]
        columns[name] = pa.array(values, _SCHEMA.field(name).type).take(owner)
    return pa.table(columns, schema=_SCHEMA)
