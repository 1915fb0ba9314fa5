"""A pandas DataFrame. A named index, or one of times, counts as a column."""

from collections.abc import Iterator

import pandas as pd
import pyarrow as pa

from pipeline.events.errors import InputError
from replay.readers.interface import Chunk, ReadOptions
from replay.readers.parquet import read_table
from replay.readers.source import Source


def read(frame: object, source: Source, options: ReadOptions) -> Iterator[Chunk]:
    if not isinstance(frame, pd.DataFrame):
        raise InputError("Give a path, a list of paths or a pandas DataFrame.")
    columns = [(str(name), cells) for name, cells in frame.items()]
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        name = name or ("time" if isinstance(index, pd.DatetimeIndex) else None)
        if name and name not in frame.columns:
            columns.append((str(name), index.to_series()))
    arrays = []
    for _, cells in columns:
        try:
            arrays.append(pa.array(cells))
        except (pa.ArrowException, OverflowError):  # Mixed types are read as their text.
            arrays.append(pa.array(cells.astype("string")))
    return read_table(pa.table(arrays, names=[name for name, _ in columns]), source, options)
