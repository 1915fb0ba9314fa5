"""Replay from Python. The readers load on first use, as they need pyarrow."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from pipeline.api.captures import CaptureStore
from pipeline.api.settings import load_settings
from pipeline.api.store import Store
from pipeline.events.errors import InputError
from pipeline.events.policy import make_policy
from replay.engine.results import Inspection, Replayed, Undone

if TYPE_CHECKING:
    import pandas as pd

    from replay.engine.capture import Capture
    from replay.engine.spool import Scratch
    from replay.readers.interface import ReadOptions

File: TypeAlias = str | PathLike[str]
Captures: TypeAlias = "File | Sequence[File] | pd.DataFrame"


def replay(
    store: Store,
    captures: Captures,
    *,
    max_error_m: float | None = None,
    max_error_s: float | None = None,
    max_gap_s: float | None = None,
    compress: bool | None = None,
    speed: float | None = None,
    **options: Any,
) -> Replayed:
    """Replay a file, several files or a DataFrame, and return once all is checkpointed.

    Bounds that are left out come from the store's settings. `options` say how to read the
    captures: format, track, frame, topics, columns, unit, metres_per_pixel, timezone, time_unit,
    date_order, decimal, times, rate_hz and encoding. An unusable capture raises InputError, and
    then nothing is stored.
    """
    from replay.engine.driver import replay_captures
    from replay.readers.formats import check_positive

    flags = make_policy(
        max_error_m=max_error_m, max_error_s=max_error_s, max_gap_s=max_gap_s, compress=compress
    )
    check_positive("speed", speed)
    with _read(captures, options) as (found, scratch):
        return replay_captures(CaptureStore(store), found, flags, speed, scratch)


def inspect(capture: "File | pd.DataFrame", **options: Any) -> Inspection:
    """How `replay` would read a capture with these options. Nothing is stored."""
    from replay.engine.driver import inspection_of

    with _read(capture, options) as (found, _):
        return inspection_of(found[0], load_settings().policy_rules())


def undo(store: Store, captures: Captures, **options: Any) -> Undone:
    """Erase what `replay` stored of these captures. Give the options that they were read with."""
    from replay.engine.driver import undo_captures

    with _read(captures, options) as (found, _):
        return undo_captures(CaptureStore(store), found)


@contextmanager
def _read(
    captures: Captures, given: Mapping[str, Any]
) -> Iterator[tuple[list["Capture"], "Scratch"]]:
    from replay.engine.driver import read_files
    from replay.engine.spool import Scratch
    from replay.readers.formats import read_options

    options = read_options(given)
    with closing(Scratch()) as scratch:
        if isinstance(captures, str | PathLike):
            yield read_files([Path(captures)], options, scratch), scratch
        elif hasattr(captures, "columns"):
            yield [_from_frame(captures, options, scratch)], scratch
        else:
            yield read_files([Path(path) for path in captures], options, scratch), scratch


def _from_frame(frame: Any, options: "ReadOptions", scratch: "Scratch") -> "Capture":
    import pandas as pd
    import pyarrow as pa

    from replay.engine.capture import Capture
    from replay.readers.parquet import read_table
    from replay.readers.source import Source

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
    source = Source(Path("dataframe"))
    source.details["format"] = "dataframe"
    table = pa.table(arrays, names=[name for name, _ in columns])
    return Capture(source, read_table(table, source, options), scratch)
