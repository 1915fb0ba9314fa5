"""A window's changes of state: sorted for lookups, and as the bytes that docs/formats.md gives."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from os.path import commonprefix

import numpy as np

from pipeline.events.state import (
    EVERY_FIELD,
    SEGMENT_CHANGES,
    Change,
    Value,
    is_storable,
    time_order,
)
from pipeline.kernels.column_coding import pack_floats, pack_ints, pack_varint
from pipeline.tracks.binary import Fields, pack_bytes, pack_text

# Stored by their place here, so this list is fixed.
_COMMON_FIELDS = (
    EVERY_FIELD, "order", "driving", "paused", "operating_mode", "battery", "errors", "e_stop",
    "field_violation",
)  # fmt: skip
_CONSTANTS = (None, False, True)
_NUMBER, _TEXT, _KINDS = 3, 4, 5


class SortedChanges:
    """Periods include both ends. A break counts from just after its time."""

    def __init__(self, changes: Sequence[Change]) -> None:
        self._changes = sorted(changes, key=time_order)
        self._times = [c.t_ns + (c.field == EVERY_FIELD) for c in self._changes]
        self._fields: dict[str, tuple[list[int], list[Change]]] = {}
        for t_ns, change in zip(self._times, self._changes, strict=True):
            times, own = self._fields.setdefault(change.field, ([], []))
            times.append(t_ns)
            own.append(change)
        self._breaks = self._fields.pop(EVERY_FIELD, ([], []))[0]

    def __len__(self) -> int:
        return len(self._changes)

    @property
    def last_ns(self) -> int:
        """The time of the last change. There must be one."""
        return self._times[-1]

    def last_by(self, at_ns: int) -> int | None:
        """The time of the last change up to `at_ns`."""
        return self._times[end - 1] if (end := bisect_right(self._times, at_ns)) else None

    def unbroken_from(self, from_ns: int, to_ns: int) -> int:
        """The start of the period's last part that has no break in it."""
        end = bisect_right(self._breaks, to_ns)
        return max(from_ns, self._breaks[end - 1]) if end else from_ns

    def between(self, from_ns: int, to_ns: int) -> list[Change]:
        return self._changes[bisect_left(self._times, from_ns) : bisect_right(self._times, to_ns)]

    def last_of_each(self, from_ns: int, to_ns: int) -> list[Change]:
        """Each field's last change in the period."""
        return [
            own[end - 1]
            for times, own in self._fields.values()
            if (end := bisect_right(times, to_ns)) and times[end - 1] >= from_ns
        ]


def pack_changes(changes: Sequence[Change]) -> bytes:
    own = sorted({change.field for change in changes}.difference(_COMMON_FIELDS))
    places = {field: place for place, field in enumerate((*_COMMON_FIELDS, *own))}
    codes, numbers, texts = [], [], []
    last_text: dict[str, bytes] = {}
    for _, field, value in changes:
        if isinstance(value, str):
            kind, text = _TEXT, value.encode()
            shared = len(commonprefix([last_text.get(field, b""), text]))  # noqa: RUF071
            texts.append(pack_varint(shared) + pack_bytes(text[shared:]))
            last_text[field] = text
        elif isinstance(value, float):
            kind = _NUMBER
            numbers.append(value)
        else:
            kind = _CONSTANTS.index(value)
        codes.append(pack_varint(places[field] * _KINDS + kind))
    return b"".join(
        [
            pack_varint(len(changes)),
            pack_varint(len(own)),
            *map(pack_text, own),
            pack_ints(np.array([change.t_ns for change in changes], np.int64)),
            *codes,
            pack_floats(np.array(numbers, np.float64)),
            *texts,
        ]
    )


def read_changes(fields: Fields) -> tuple[Change, ...]:
    if not (count := fields.varint(SEGMENT_CHANGES)):
        raise ValueError("it has no changes of state")
    names = (*_COMMON_FIELDS, *(fields.text() for _ in range(fields.varint(count))))
    times = fields.ints(count).tolist()
    codes = [divmod(fields.varint(len(names) * _KINDS - 1), _KINDS) for _ in times]
    numbers = iter(fields.floats(sum(kind == _NUMBER for _, kind in codes)).tolist())
    last_text: dict[int, bytes] = {}
    changes = []
    value: Value
    for t_ns, (place, kind) in zip(times, codes, strict=True):
        if kind == _TEXT:
            before = last_text.get(place, b"")
            last_text[place] = before[: fields.varint(len(before))] + fields.blob()
            value = last_text[place].decode()
        else:
            value = next(numbers) if kind == _NUMBER else _CONSTANTS[kind]
        changes.append(Change(t_ns, names[place], value))
        if not is_storable(changes[-1]):
            raise ValueError("a change of state holds an unusable time, field or value")
    return tuple(changes)
