"""What Python callers write, DataFrames or Observations, as a batch."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

import numpy as np

from pipeline.events.errors import InputError
from pipeline.events.observation import Observation, to_batch
from pipeline.events.rows import DEFAULT_FRAME, EXTRAS, LOST, Batch, Codes, Floats, Ints, Rows

if TYPE_CHECKING:
    import pandas as pd

_NO_TIME = np.iinfo(np.int64).min  # out of range, so the row is rejected
_OTHER_NAMES = "`replay.replay(store, frame)` finds columns under other names and units."


def as_batch(
    data: "pd.DataFrame | Observation | Iterable[Observation]",
    track: str | None = None,
    frame: str | None = None,
) -> Batch:
    if hasattr(data, "columns"):
        return frame_to_batch(cast("pd.DataFrame", data), track, frame)
    observations = [data] if isinstance(data, Observation) else list(data)
    if not all(isinstance(item, Observation) for item in observations):
        raise InputError("Write an Observation, several of them, or a pandas DataFrame.")
    if track is not None or frame is not None:
        raise InputError("track= and frame= are for DataFrames. An Observation names its own.")
    return to_batch(observations)


def frame_to_batch(
    data: "pd.DataFrame", track: str | None = None, frame: str | None = None
) -> Batch:
    """Rows from the columns track, t_ns (or t), x, y and optionally z, frame, lost and EXTRAS."""
    if not data.columns.is_unique:
        raise InputError("The DataFrame has two columns of one name. Rename or drop one.")
    if track is None and "track" not in data:
        raise InputError("The DataFrame has no 'track' column. Add one, or pass track=.")
    xyz = np.column_stack([_floats(data, "x"), _floats(data, "y"), np.zeros(len(data))])
    if "z" in data:
        xyz[:, 2] = _floats(data, "z")
    codes, frames = _names(data, "frame", frame, DEFAULT_FRAME)
    if "lost" in data:
        codes = np.where(np.nan_to_num(_floats(data, "lost")) != 0, np.int32(LOST), codes)
    extras = {name: _floats(data, name) for name in EXTRAS if name in data}
    return Batch(Rows(_times(data), xyz, codes, frames, extras), *_names(data, "track", track, ""))


def _floats(data: "pd.DataFrame", name: str) -> Floats:
    if name not in data:
        raise InputError(f"The DataFrame has no {name!r} column. {_OTHER_NAMES}")
    try:
        return data[name].to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise InputError(f"The column {name!r} must hold numbers. {_OTHER_NAMES}") from None


def _times(data: "pd.DataFrame") -> Ints:
    import pandas as pd  # already loaded, since `data` is a DataFrame

    if "t_ns" in data:
        if not pd.api.types.is_integer_dtype(data["t_ns"]):
            raise InputError(
                "The column 't_ns' must hold integers: a float can't keep nanoseconds. "
                f"Put dates in a column 't'. {_OTHER_NAMES}"
            )
        return data["t_ns"].to_numpy(np.int64, na_value=_NO_TIME)
    if "t" not in data or not isinstance(data["t"].dtype, pd.DatetimeTZDtype):
        raise InputError(
            "The DataFrame needs a column 't_ns' of integer nanoseconds, or 't' of dates with a "
            f"zone. {_OTHER_NAMES}"
        )
    try:
        return np.asarray(data["t"].dt.tz_convert(None).dt.as_unit("ns")).view(np.int64)
    except (ValueError, OverflowError):
        raise InputError("The column 't' holds a date outside the years 1824 to 2115.") from None


def _names(
    data: "pd.DataFrame", column: str, given: str | None, default: str
) -> tuple[Codes, tuple[str, ...]]:
    if given is not None or column not in data:
        return np.zeros(len(data), np.int32), (default if given is None else given,)
    # Through text, so that 7 and "7" are one name.
    codes, names = data[column].astype("string").fillna(default).factorize()
    return codes.astype(np.int32), tuple(names)
