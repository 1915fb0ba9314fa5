"""What a track was doing: named fields, such as `battery`, kept as changes of their values."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pipeline.events import limits
from pipeline.events.names import name_fault
from pipeline.events.times import SECOND_NS

Value: TypeAlias = bool | float | str | None

# These are part of the stored formats.
FIELD_BYTES = 64
TEXT_BYTES = 512
SLICE_CHANGES = 512
RECORD_CHANGES = 4096
WINDOW_CHANGES = 8192
SEGMENT_CHANGES = WINDOW_CHANGES - 1 + SLICE_CHANGES
EPOCH_OPEN_CHANGES = 2**16
# Writers state a field again within this time, so a lookup reads no further back.
LOOKBACK_NS = 15 * 60 * SECOND_NS

TRACK_FIELDS = 32
# The field of a break: just after its time, no field is set. `forget` and privacy zones write it.
EVERY_FIELD = ""


class Change(NamedTuple):
    """From `t_ns` on, `field` has `value`, or with None is no longer set.

    The value may equal the one before, since writers state fields again.
    """

    t_ns: int
    field: str
    value: Value


def state_break(t_ns: int) -> Change:
    return Change(t_ns, EVERY_FIELD, None)


def time_order(change: Change) -> tuple[int, bool]:
    """Among the changes of one time, a break comes last."""
    return change.t_ns, change.field == EVERY_FIELD


def in_time_order(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=time_order)


def in_slices(
    t_ns: NDArray[np.int64], changes: Sequence[Change]
) -> Iterator[tuple[int, Sequence[Change]]]:
    """One track's rows and changes as slices: each one's count of rows, and its changes.

    A change goes with the first slice whose rows reach its time.
    """
    taken = 0
    for start in range(0, len(t_ns) or 1, limits.SLICE_ROWS):
        times, stop = t_ns[start : start + limits.SLICE_ROWS], len(changes)
        if taken < stop and start + len(times) < len(t_ns):
            last_ns = int(times.max())
            stop = next((i for i in range(taken, stop) if changes[i].t_ns > last_ns), stop)
        while stop - taken > SLICE_CHANGES:
            yield 0, changes[taken : taken + SLICE_CHANGES]
            taken += SLICE_CHANGES
        if len(times) or taken < stop:
            yield len(times), changes[taken:stop]
        taken = stop


def field_fault(field: object) -> str | None:
    """Why `field` can't name a field of state; None if it can."""
    if isinstance(field, str) and len(field.encode(errors="replace")) > FIELD_BYTES:
        return f"is longer than {FIELD_BYTES} bytes"
    return name_fault(field)


def is_storable(change: Change) -> bool:
    t_ns, field, value = change
    if type(t_ns) is not int or abs(t_ns) > limits.TIME_NS:
        return False
    if field == EVERY_FIELD:
        return value is None
    if field_fault(field):
        return False
    if type(value) is str:
        return len(value.encode()) <= TEXT_BYTES
    return math.isfinite(value) if type(value) is float else value is None or type(value) is bool


class StateReport(NamedTuple):
    """The fields that a source gave at one time, changed or not. With None, they are withheld.

    `line` is its place in the source. `alone` marks an observation that has no position.
    """

    track: str
    t_ns: int
    values: Mapping[str, Value] | None
    line: int | None = None
    alone: bool = False


def as_state(given: Mapping[Any, Any]) -> tuple[dict[str, Value], str | None]:
    """The usable fields, and what is wrong with the first that isn't.

    The members of an inner object become fields with dotted names.
    """
    values: dict[str, Value] = {}
    faults = []
    for name, value in islice(_members(given, ""), TRACK_FIELDS + 1):
        if fault := field_fault(name):
            faults.append(f"A name in the state {fault}.")
        elif len(values) + len(faults) >= TRACK_FIELDS:
            faults.append(f"The state has more than {TRACK_FIELDS} fields.")
        else:
            try:
                values[name] = as_value(value)
            except ValueError:
                faults.append(
                    f"The state's {name} must be a flag, a number, text or a list of those."
                )
    return values, next(iter(faults), None)


def _members(given: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in given.items():
        if isinstance(value, dict) and len(prefix) < FIELD_BYTES:
            yield from _members(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def as_value(value: Any) -> Value:
    """A list becomes its distinct items as text, sorted and joined with commas.

    Long text is cut. A whole number that no float can hold, such as an id, becomes text.
    """
    if value is None or type(value) is bool:
        return value
    if isinstance(value, str):
        if type(value) is str and len(value) <= TEXT_BYTES and value.isascii():
            return value
        data = value[: TEXT_BYTES + 1].encode(errors="replace")
        cut = len(data) > TEXT_BYTES
        return data[: TEXT_BYTES - 3].decode(errors="ignore") + "…" if cut else data.decode()
    if isinstance(value, int):
        return float(value) if abs(value) <= 2**53 else as_value(str(value))
    if isinstance(value, float | Decimal):
        return float(value) + 0.0 if math.isfinite(value) else None
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return as_value(value.item())
    if isinstance(value, list | tuple | set) and not any(
        isinstance(v, list | tuple) for v in value
    ):
        items = {as_text(as_value(item)) for item in value if item is not None}
        return as_value(",".join(sorted(items)))
    raise ValueError


def as_text(value: Value) -> str:
    """Text as it is, and any other value as JSON spells it."""
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
