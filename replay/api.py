"""Replay from Python.

Each function imports the engine when called: it needs pyarrow, and `import replay` must be quick.
"""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from pipeline.api.captures import CaptureStore
from pipeline.api.settings import load_settings
from pipeline.api.store import Store
from pipeline.events.policy import make_policy
from replay.engine.results import Inspection, Replayed, Undone
from replay.readers.interface import check_positive

if TYPE_CHECKING:
    import pandas as pd

File: TypeAlias = str | PathLike[str]
Captures: TypeAlias = "File | Sequence[File] | pd.DataFrame"


def replay(
    store: Store,
    captures: Captures,
    *,
    max_error_m: float | None = None,
    max_error_s: float | str | None = None,
    max_gap_s: float | str | None = None,
    compress: bool | None = None,
    resolution_m: float | None = None,
    speed: float | None = None,
    **options: Any,
) -> Replayed:
    """Replay a file, several files or a DataFrame, and return once all is checkpointed.

    Bounds that are left out come from the store's settings. `options` say how to read the
    captures: format, track, frame, topics, columns, unit, metres_per_pixel, timezone, time_unit,
    date_order, decimal, times, rate_hz, degrees, table, keep and encoding. An unusable capture
    raises InputError, and then nothing is stored.
    """
    from replay.engine import driver

    flags = make_policy(
        max_error_m=max_error_m,
        max_error_s=max_error_s,
        max_gap_s=max_gap_s,
        compress=compress,
        resolution_m=resolution_m,
    )
    check_positive("speed", speed)
    with driver.read_given(captures, options) as found:
        return driver.replay_captures(CaptureStore(store), found, flags, speed)


def inspect(capture: "File | pd.DataFrame", **options: Any) -> Inspection:
    """How `replay` would read a capture with these options. Nothing is stored."""
    from replay.engine import driver

    with driver.read_given(capture, options) as found:
        return driver.inspection_of(found[0], load_settings().policy_rules())


def undo(store: Store, captures: Captures, **options: Any) -> Undone:
    """Erase what `replay` stored of these captures. Give the options that they were read with."""
    from replay.engine import driver

    with driver.read_given(captures, options, to_undo=True) as found:
        return driver.undo_captures(CaptureStore(store), found)
