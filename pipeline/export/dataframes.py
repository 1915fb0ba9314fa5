"""Lines and answers as pandas DataFrames."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pipeline.events.rows import Rows
from pipeline.queries.lines import Line
from pipeline.tracks.answers import Answer


def lines_to_frame(lines: Iterable[Line]) -> pd.DataFrame:
    """`stretch` numbers the periods with no gap, so `groupby("stretch")` never draws across one."""
    found = list(lines)
    rows, sizes = Rows.concat([line.rows for line in found]), [len(line.rows) for line in found]

    def each(name: str, dtype: Any) -> Any:
        return np.repeat(np.array([getattr(line, name) for line in found], dtype), sizes)

    columns = {
        "track": each("track", object),
        "frame": each("frame", object),
        "t_ns": rows.t_ns,
        **dict(zip("xyz", rows.xyz.T, strict=True)),
        **rows.extras,
        "t": pd.to_datetime(rows.t_ns, unit="ns", utc=True),
        "stretch": each("stretch", np.int64) - 1,
        "error_m": each("error_m", np.float64),
        "receipt": each("receipt", object),
    }
    if any(line.transforms for line in found):
        columns["transforms"] = [line.transforms for line in found for _ in range(len(line.rows))]
    return pd.DataFrame(columns)


def answers_to_frame(answers: Sequence[Answer]) -> pd.DataFrame:
    numbers = ("x", "y", "z", "error_m", "confidence", "variance_m2", "lat", "lon")
    kinds: dict[str, Any] = {"track": object, "status": object, "frame": object}
    kinds |= {"at_ns": np.int64, "t_ns": np.int64, **dict.fromkeys(numbers, np.float64)}
    kinds["provisional"] = np.bool_
    columns: dict[str, Any] = {
        name: np.array([getattr(answer, name) for answer in answers], kind)
        for name, kind in kinds.items()
    }
    columns["receipts"] = [tuple(receipt.id for receipt in a.receipts) for a in answers]
    if any(answer.transforms for answer in answers):
        columns["transforms"] = [answer.transforms for answer in answers]
    return pd.DataFrame(columns)
