"""What a track was doing: named fields, such as `battery`, kept as changes of their values."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from pipeline.events import limits
from pipeline.events.names import name_fault
from pipeline.events.times import SECOND_NS

if TYPE_CHECKING:
    from pipeline.events.rows import Ints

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


def in_slices(t_ns: "Ints", changes: Sequence[Change]) -> Iterator[tuple[int, Sequence[Change]]]:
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
