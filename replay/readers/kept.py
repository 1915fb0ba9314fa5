"""The columns of a table that `--keep` names, as reports of state."""

import math
import re
from collections.abc import Mapping, Sequence

from pipeline.events.rows import Batch
from pipeline.events.state import StateReport, Value, as_value
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.numbers import to_floats

_FLAGS = {"true": True, "false": False}
# Digits that a number would not give back are an id.
_ID = re.compile(r"0\d+|\d{16,}")


def kept_columns(keep: Mapping[str, str], names: Sequence[str]) -> dict[str, list[int]]:
    """Each field's column, or those of its list's items. Letter case counts only if it must."""
    found = {}
    for field, path in keep.items():
        exact, item = re.escape(path), rf"{re.escape(path)}\.\d+"
        for pattern in (exact, f"(?i){exact}", item):
            if columns := [
                i for i, name in enumerate(names) if re.fullmatch(pattern, name.strip())
            ]:
                found[field] = columns if pattern is item else columns[:1]
                break
    return found


def reports_of(
    batch: Batch, cells: Mapping[int, Array], kept: Mapping[str, list[int]], mark: str
) -> list[StateReport]:
    """One for each row that has a value. An empty cell says nothing."""
    fields = {}
    for field, columns in kept.items():
        values = [_values(cells[column], mark) for column in columns if column in cells]
        if values:
            several = len(values) > 1
            fields[field] = list(map(as_value, zip(*values, strict=True))) if several else values[0]
    reports = []
    for row, (track, t_ns) in enumerate(
        zip(batch.track.tolist(), batch.rows.t_ns.tolist(), strict=True)
    ):
        if given := {field: own[row] for field, own in fields.items() if own[row] is not None}:
            reports.append(StateReport(batch.tracks[track], t_ns, given))
    return reports


def _values(cells: Array, mark: str) -> list[Value]:
    codes, texts = arrays.coded(cells)
    numbers, empty, other = (each.tolist() for each in to_floats(arrays.from_texts(texts), mark))
    distinct: list[Value] = []
    for text, number, is_empty, is_text in zip(texts, numbers, empty, other, strict=True):
        if is_text or _ID.fullmatch(text):
            distinct.append(_FLAGS.get(text.lower(), as_value(text)))
        else:
            distinct.append(None if is_empty or not math.isfinite(number) else number + 0.0)
    return [distinct[code] for code in codes.tolist()]
