"""The records of the `observations` topic: slices of tracks, barriers and ticks.

Columns run across all slices of a record, so one array operation checks them however many
tracks share it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from pipeline.events import limits, wire
from pipeline.events.errors import FormatError
from pipeline.events.names import name_fault
from pipeline.events.policy import Policy, policy_values, shared_policy
from pipeline.events.rejects import row_faults
from pipeline.events.rows import EXTRAS, LOST, Batch, Rows, used_codes
from pipeline.events.state import RECORD_CHANGES, SLICE_CHANGES, Change, is_storable
from pipeline.events.topics import partition_of

CAPTURE_ID_BYTES = 8
# A fleet sends the same names in every record, so the last few lists of them are cached.
_CACHED_LISTS = 32
_CACHED_NAMES = 2048
# Shared, and read-only like the other columns: `np.zeros` would hand over the GIL each time.
_FIRST_FRAME = np.frombuffer(bytes(4 * limits.RECORD_ROWS), np.int32)


@dataclass(frozen=True, slots=True)
class Slices:
    """`counts[i]` consecutive rows belong to `tracks[i]`, under `policies[i]`.

    `capture` identifies the replayed file that the rows came from, and is empty for live data.
    `rewritten` rows are those that `forget` kept of a segment, and so are no news to the watcher.
    `changes` holds the changes of state of some of `tracks`, which may then have no rows.
    """

    tracks: Sequence[str]
    counts: Sequence[int]
    policies: Sequence[Policy]
    rows: Rows
    capture: bytes = b""
    rewritten: bool = False
    changes: Mapping[str, Sequence[Change]] = field(default_factory=dict)

    def batch(self) -> Batch:
        codes = np.repeat(np.arange(len(self.tracks), dtype=np.int32), self.counts)
        return Batch(self.rows, codes, tuple(self.tracks))

    def only(self, keep: Sequence[bool]) -> "Slices":
        """The slices for which `keep` is true."""
        kept = [index for index, wanted in enumerate(keep) if wanted]
        tracks = [self.tracks[index] for index in kept]
        return Slices(
            tracks,
            [self.counts[index] for index in kept],
            [self.policies[index] for index in kept],
            self.rows.take(np.repeat(np.array(keep, np.bool_), self.counts)),
            self.capture if kept else b"",
            self.rewritten,
            {track: self.changes[track] for track in tracks if track in self.changes},
        )


@dataclass(frozen=True, slots=True)
class Barrier:
    """Seals every window of its partition. A replay's barrier has no time."""

    t_ns: int | None = None


@dataclass(frozen=True, slots=True)
class Tick:
    """Tells the watcher that time has passed, and with any field, that from here on:

    - the rules are those below the offset `rules` of their topic;
    - it keeps nothing of `forget`: a track's tag, and the first and last time of a period;
    - it keeps nothing of the tracks that it last heard before `expire_ms`.
    """

    rules: int | None = None
    forget: tuple[int, int, int] | None = None
    expire_ms: int | None = None


SourceRecord = Slices | Barrier | Tick


def encode_record(record: SourceRecord) -> bytes:
    if isinstance(record, Tick):
        return wire.pack("tick", {k: v for k, v in asdict(record).items() if v}, DECODERS)
    if isinstance(record, Barrier):
        return wire.pack("barrier", {"t_ns": record.t_ns}, DECODERS)
    rows = record.rows
    frame, frames = used_codes(rows.frame, rows.frames)
    table: dict[tuple[float, float, float, bool], int] = {}
    policy = [table.setdefault(policy_values(p), len(table)) for p in record.policies]
    columns = {"t_ns": _raw(rows.t_ns, "<i8"), "xyz": _raw(rows.xyz, "<f8")}
    if frame.any():
        columns["frame"] = _raw(frame, "<i4")
    for name in EXTRAS:
        if name in rows.extras and not np.isnan(rows.extras[name]).all():
            columns[name] = _raw(rows.extras[name], "<f8")
    fields: dict[str, Any] = {"tracks": record.tracks, "counts": record.counts, "policy": policy}
    fields |= {"policies": list(table), "frames": frames}
    if record.rewritten:
        fields["rewritten"] = True
    fields |= {"capture": record.capture, "columns": columns}
    if not record.changes:
        return wire.pack("slices", fields, DECODERS, 1)
    places = {track: place for place, track in enumerate(record.tracks)}
    changes = [(places[track], *each) for track, own in record.changes.items() for each in own]
    return wire.pack("slices", fields | {"changes": changes}, DECODERS, 2)


def decode_record(data: bytes, partition: int = 0, partitions: int = 1) -> SourceRecord:
    """The record, with every field and row checked: anyone may have written to the topic."""
    return wire.unpack(data, DECODERS, partition, partitions)


def _barrier_v1(fields: dict[str, Any], *_: int) -> Barrier:
    t_ns = fields.get("t_ns")
    if t_ns is not None and (type(t_ns) is not int or abs(t_ns) > limits.TIME_NS):
        raise FormatError("The barrier's t_ns is not a time in nanoseconds.")
    return Barrier(t_ns)


def _tick_v1(fields: dict[str, Any], *_: int) -> Tick:
    try:
        return _tick_adapter().validate_python(fields)
    except ValidationError:
        raise FormatError("A field of the tick has the wrong form.") from None


@cache
def _tick_adapter() -> TypeAdapter[Tick]:
    return TypeAdapter(Tick)


def _checked_slices(
    version: int, fields: dict[str, Any], partition: int, partitions: int
) -> Slices:
    try:
        slices = _slices(version, fields, partition, partitions)
    except (KeyError, IndexError, TypeError, ValueError):
        raise FormatError("A field of the record is missing or has the wrong form.") from None
    for _, message, _ in row_faults(slices.rows):
        raise FormatError(f"A row of the record can't be used. {message}")
    return slices


DECODERS: dict[str, wire.Decoders[SourceRecord]] = {
    "slices": {version: partial(_checked_slices, version) for version in (1, 2)},
    "barrier": {1: _barrier_v1},
    "tick": {1: _tick_v1},
}


def _raw(values: np.ndarray[Any, Any], dtype: str) -> memoryview:
    return np.ascontiguousarray(values, dtype).reshape(-1).view(np.uint8).data


def _slices(version: int, fields: dict[str, Any], partition: int, partitions: int) -> Slices:
    tracks = _names(fields["tracks"], partition, partitions)
    counts, capture = fields["counts"], fields["capture"]
    policies = [_policy(values) for values in fields["policies"]]
    policy = fields["policy"]
    if not (type(counts) is type(policy) is list and len(tracks) == len(counts) == len(policy)):
        raise FormatError("The record's tracks, counts and policy must be lists of one length.")
    if tracks and not (set(map(type, counts + policy)) == {int} and min(policy) >= 0):
        raise FormatError("The record's counts and policy must hold whole numbers.")
    changes = _changes(fields["changes"], tracks) if version > 1 else {}
    # A slice with changes of state needs no rows.
    sizes = [n or t in changes for t, n in zip(tracks, counts, strict=True)] if changes else counts
    if tracks and not 1 <= min(sizes) <= max(sizes) <= limits.SLICE_ROWS:
        raise FormatError(f"A slice must hold 1 to {limits.SLICE_ROWS} rows.")
    if (total := sum(counts)) > limits.RECORD_ROWS:
        raise FormatError(f"The record has {total} rows; the limit is {limits.RECORD_ROWS}.")
    if type(capture) is not bytes or len(capture) not in (0, CAPTURE_ID_BYTES):
        raise FormatError(f"The record's capture must be 0 or {CAPTURE_ID_BYTES} bytes.")
    rows = _rows(fields["columns"], _names(fields["frames"]), total)
    rewritten = fields.get("rewritten") is True
    policies = [policies[index] for index in policy]
    return Slices(tracks, counts, policies, rows, capture, rewritten, changes)


def _changes(listed: Any, tracks: Sequence[str]) -> dict[str, list[Change]]:
    if type(listed) is not list or len(listed) > RECORD_CHANGES:
        raise FormatError(f"The record's changes must be a list of at most {RECORD_CHANGES}.")
    found: dict[str, list[Change]] = {}
    for place, *values in listed:
        if type(place) is not int or place < 0 or not is_storable(change := Change(*values)):
            raise FormatError("A change of state has an unusable track, time, field or value.")
        found.setdefault(tracks[place], []).append(change)
    if any(len(own) > SLICE_CHANGES for own in found.values()):
        raise FormatError(f"A slice must hold at most {SLICE_CHANGES} changes of state.")
    return found


def _policy(values: Any) -> Policy:
    if [type(value) for value in values] != [float, float, float, bool]:
        raise FormatError("A policy must be three floats and a boolean.")
    return shared_policy(*values)


def _names(names: Any, partition: int = 0, partitions: int = 1) -> tuple[str, ...]:
    if type(names) is not list:
        raise FormatError("The record's tracks and frames must be lists.")
    check = _cached_names if len(names) <= _CACHED_NAMES else _checked_names
    return check(tuple(names), partition, partitions)


def _checked_names(names: tuple[str, ...], partition: int, partitions: int) -> tuple[str, ...]:
    if len(set(names)) != len(names):
        raise FormatError("The record names a track or frame twice.")
    if not all(_checked_partition(name, partitions) == partition for name in names):
        raise FormatError("The record holds a track of another partition. Partition by murmur2.")
    return names


_cached_names = lru_cache(maxsize=_CACHED_LISTS)(_checked_names)


@lru_cache(maxsize=16_384)
def _checked_partition(name: str, partitions: int) -> int:
    if name_fault(name):
        raise FormatError("A track or frame of the record has an unusable name.")
    return partition_of(name, partitions)


def _rows(columns: Any, frames: tuple[str, ...], count: int) -> Rows:
    if type(columns) is not dict or not columns.keys() <= {"t_ns", "xyz", "frame", *EXTRAS}:
        raise FormatError("The record holds a column that this release doesn't know.")
    frame, lowest, highest = _FIRST_FRAME[:count], 0, 0
    if "frame" in columns:
        frame = np.frombuffer(columns["frame"], "<i4").reshape(count)
        lowest, highest = frame.min(initial=0), frame.max(initial=LOST)
    if count and not (lowest >= LOST and highest < len(frames)):
        raise FormatError("A row of the record names a frame that the record doesn't list.")
    return Rows(
        np.frombuffer(columns["t_ns"], "<i8").reshape(count),
        np.frombuffer(columns["xyz"], "<f8").reshape(count, 3),
        frame,
        frames,
        {n: np.frombuffer(columns[n], "<f8").reshape(count) for n in EXTRAS if n in columns},
    )
