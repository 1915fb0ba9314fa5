"""Parquet, with the columns of the CSV export and names exactly as stored."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.events.rows import EXTRAS, Rows
from pipeline.export.target import Output
from pipeline.export.text import COLUMNS
from pipeline.queries.lines import Line

_GROUP_ROWS = 131_072
_GROUP_LINES = 16_384
_TYPES = {
    "track": pa.string(),
    "frame": pa.string(),
    "t_ns": pa.int64(),
    "time": pa.timestamp("ns", "UTC"),
    "stretch": pa.int64(),
    "receipt": pa.string(),
}
_SCHEMA = pa.schema([(name, _TYPES.get(name, pa.float64())) for name in (*COLUMNS, *EXTRAS)])


def write_parquet(output: Output) -> None:
    held: list[Line] = []
    written = 0
    with pq.ParquetWriter(output.sink, _SCHEMA, compression="zstd") as writer:
        for line in output.runs():
            held.append(line)
            if output.rows - written >= _GROUP_ROWS or len(held) >= _GROUP_LINES:
                writer.write_table(_table(held))
                held, written = [], output.rows
        if held:
            writer.write_table(_table(held))


def _table(held: Sequence[Line]) -> pa.Table:
    rows = Rows.concat([line.rows for line in held])
    owner = np.repeat(np.arange(len(held)), [len(line.rows) for line in held])
    columns = {"t_ns": rows.t_ns, "time": rows.t_ns, **dict(zip("xyz", rows.xyz.T, strict=True))}
    columns |= {name: pa.array(rows.extra(name), from_pandas=True) for name in EXTRAS}
    for name in ("track", "frame", "stretch", "error_m", "receipt"):
        values = [getattr(line, name) for line in held]
        columns[name] = pa.array(values, _SCHEMA.field(name).type).take(owner)
    return pa.table(columns, schema=_SCHEMA)
