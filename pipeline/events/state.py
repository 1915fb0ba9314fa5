"""What a track was doing: named fields, such as `battery`, kept as changes of their values."""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from pipeline.events import limits
from pipeline.events.names import name_fault
from pipeline.events.times import SECOND_NS

Value: TypeAlias = bool | float | str | None

# These are part of the stored formats.
FIELD_BYTES = 64
TEXT_BYTES = 512
SLICE_CHANGES = 1024
RECORD_CHANGES = 4096
WINDOW_CHANGES = 1024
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


def in_time_order(changes: Iterable[Change]) -> list[Change]:
    """Changes of one time keep their order, but that a break comes last."""
    return sorted(changes, key=lambda change: (change.t_ns, change.field == EVERY_FIELD))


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
