"""The segment, which is one sealed window, and the Merkle leaves of its source.

docs/formats.md specifies the bytes of both.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pipeline.events import limits
from pipeline.events.envelope import ID_BYTES, Domain, Envelope, Signer
from pipeline.events.policy import Policy, policy_values, shared_policy
from pipeline.events.rejects import row_faults
from pipeline.events.rows import EXTRAS, LOST, Rows
from pipeline.events.state import Change
from pipeline.events.topics import Topic
from pipeline.events.wire import Decoders
from pipeline.kernels.column_coding import pack_columns, pack_floats, pack_ints, pack_varint
from pipeline.kernels.merkle import merkle_root
from pipeline.tracks.binary import Fields, pack_bytes, pack_text, read_fields
from pipeline.tracks.changes import pack_changes, read_changes
from pipeline.tracks.runs import STRAY, Runs, quality, simplified_runs, starts_of
from pipeline.tracks.windows import Window

# A receipt names its topic by place in this list.
_SOURCE_TOPICS = (Topic.OBSERVATIONS,)
LEAF_ROWS = 1024


@dataclass(frozen=True, slots=True)
class SourceRange:
    """Where a segment's rows lie in the log, and their Merkle root. Both offsets are inclusive."""

    namespace: str
    topic: Topic
    partition: int
    first_offset: int
    last_offset: int
    count: int
    root: bytes

    @property
    def offsets(self) -> range:
        return range(self.first_offset, self.last_offset + 1)


@dataclass(frozen=True, slots=True)
class Header:
    """All of a segment but its runs, which follow from this and its source rows.

    `changes` are the window's changes of state, in log order.
    """

    receipt: SourceRange
    track: str
    capture: bytes
    policy: Policy
    changes: tuple[Change, ...] = field(default=(), kw_only=True)

    @property
    def version(self) -> int:
        """The lowest format version that holds it, as a segment or as a packed record."""
        return 2 if self.changes else 1

    def with_runs(self, runs: Runs, id_: bytes = b"") -> "Segment":
        return Segment(
            self.receipt, self.track, self.capture, self.policy, runs, id_, changes=self.changes
        )


@dataclass(frozen=True, slots=True)
class Segment(Header):
    """`id` is empty until the segment has been encoded."""

    runs: Runs
    id: bytes = field(default=b"", compare=False)

    @property
    def period(self) -> tuple[int, int]:
        """The first and last time of any row or change."""
        times = [change.t_ns for change in self.changes]
        times += self.runs.period if self.receipt.count else ()
        return min(times), max(times)

    @property
    def observations(self) -> int:
        return self.receipt.count - len(self.runs.lost_ns)

    @property
    def dense_bytes(self) -> int:
        return self.observations * (32 + 8 * len(self.runs.anchors.extras))

    @property
    def incompressible(self) -> bool:
        """The bound was kept only by keeping most observations: noise exceeds it, or ids clash."""
        kept = len(self.runs.anchors)
        return self.policy.compress and self.observations >= 16 and 2 * kept > self.observations


def source_root(track: str, rows: Rows) -> bytes:
    return merkle_root(leaves(track, rows))


def content_key(root: bytes, changes: Sequence[Change]) -> bytes:
    """What an erasure knows a kept window by: its Merkle root, joined with its changes if any."""
    return hashlib.sha256(root + pack_changes(changes)).digest() if changes else root


def window_source(window: Window, namespace: str, partition: int) -> tuple[Header, Rows]:
    rows = window.rows()
    receipt = SourceRange(
        namespace,
        Topic.OBSERVATIONS,
        partition,
        window.first_offset,
        window.last_offset,
        len(rows),
        source_root(window.track, rows),
    )
    changes = tuple(window.changes)
    return Header(receipt, window.track, window.capture, window.policy, changes=changes), rows


def seal(header: Header, rows: Rows) -> Segment:
    return header.with_runs(simplified_runs(rows, header.policy))


def sign_segment(signer: Signer, segment: Segment) -> Envelope:
    return signer.sign(Domain.SEGMENT, encode_segment(segment), segment.version)


def with_id(segment: Segment) -> Segment:
    """The segment with the id that it has once signed."""
    body = Domain.SEGMENT.body(encode_segment(segment), segment.version)
    return replace(segment, id=hashlib.sha256(body).digest())


def warm_up() -> None:
    """Load the compiled code that sealing needs, compiling it if need be. Safe on any thread."""
    encode_runs(simplified_runs(Rows.in_frame(np.arange(3), np.eye(3)), Policy()))


def encode_segment(segment: Segment) -> bytes:
    return pack_header(segment) + encode_runs(segment.runs)


def pack_header(header: Header) -> bytes:
    receipt = header.receipt
    *bounds, compress = policy_values(header.policy)
    return b"".join(
        [
            pack_text(receipt.namespace),
            pack_varint(_SOURCE_TOPICS.index(receipt.topic)),
            pack_varint(receipt.partition),
            pack_varint(receipt.first_offset),
            pack_varint(receipt.last_offset - receipt.first_offset),
            pack_varint(receipt.count),
            receipt.root,
            pack_text(header.track),
            pack_bytes(header.capture),
            pack_floats(np.array(bounds)),
            pack_varint(int(compress)),
            pack_changes(header.changes) if header.changes else b"",
        ]
    )


def encode_runs(runs: Runs) -> bytes:
    anchors = runs.anchors
    dropped = runs.observations - runs.anchor_counts
    # A run that dropped nothing has no error, and its anchors hold its other statistics.
    lossy = dropped > 0
    statistics = runs.error_ns, runs.error_m, runs.confidence, runs.variance_m2
    return b"".join(
        [
            pack_layout(anchors),
            pack_varint(len(runs.lost_ns)),
            pack_ints(runs.lost_ns),
            pack_varint(len(dropped)),
            pack_columns(
                anchors.frame[runs.starts].astype(np.int64),
                runs.anchor_counts,
                dropped,
                runs.flags,
                *(values[lossy] for values in statistics),
                anchors.t_ns,
                *anchors.xyz.T,
                *anchors.extras.values(),
            ),
        ]
    )


def decode_segment(envelope: Envelope) -> Segment:
    """The segment in `envelope`, whose signature the caller has checked."""
    read = envelope.read(Domain.SEGMENT, SEGMENT_DECODERS)
    return read.with_runs(read.runs, envelope.id)


def read_header(fields: Fields, version: int) -> Header:
    namespace = fields.text()
    topic = _SOURCE_TOPICS[fields.varint(len(_SOURCE_TOPICS) - 1)]
    partition, first = fields.varint(limits.PARTITIONS - 1), fields.varint()
    last = first + fields.varint(2**63 - 1 - first)
    count = fields.varint(limits.SEGMENT_ROWS)
    receipt = SourceRange(namespace, topic, partition, first, last, count, fields.raw(ID_BYTES))
    track, capture = fields.text(), fields.blob()
    policy = shared_policy(*fields.floats(3).tolist(), bool(fields.varint(1)))
    changes = read_changes(fields) if version > 1 else ()
    if not (count or changes):
        raise ValueError("it has no rows")
    return Header(receipt, track, capture, policy, changes=changes)


def _segment(version: int, payload: bytes) -> Segment:
    with read_fields(payload, "segment") as fields:
        header = read_header(fields, version)
        runs = _read_runs(fields, header.receipt.count)
        _check_runs(runs)
    return header.with_runs(runs)


SEGMENT_DECODERS: Decoders[Segment] = {version: partial(_segment, version) for version in (1, 2)}


def _read_runs(fields: Fields, count: int) -> Runs:
    frames, extras = read_layout(fields)
    lost_ns = fields.ints(fields.varint(count))
    size = fields.varint(count)
    table = fields.columns(size, 4, 0)
    # Most segments have one run, where lists are many times quicker than arrays.
    frame, counts, dropped, flags = table.tolist()
    values = frame + counts + dropped + flags
    if size and not (min(values) >= 0 and max(values) <= max(count, STRAY)):
        raise ValueError("a run's frame, counts or flags are out of range")
    if size and (max(frame) >= len(frames) or not all(counts) or max(flags) > STRAY):
        raise ValueError("a run has no frame, no anchor or an unknown flag")
    kept = sum(counts)
    if kept + sum(dropped) + len(lost_ns) != count:
        raise ValueError(f"its runs don't add up to its {count} rows")
    statistics = fields.columns(size - dropped.count(0), 1, 3)
    columns = fields.columns(kept, 1, 3 + len(extras))
    floats, anchor_counts = columns.view(np.float64), table[1]
    # Copies, so that `columns` is not kept alive beside `xyz`.
    anchors = Rows(
        columns[0].copy(),
        floats[1:4].T.copy(),
        table[0].astype(np.int32).repeat(anchor_counts),
        frames,
        {name: floats[row].copy() for row, name in enumerate(extras, 4)},
    )
    if not all(dropped):
        stored, statistics = statistics, np.zeros((4, size), np.int64)
        statistics.view(np.float64)[2:] = quality(anchors, starts_of(anchor_counts))
        statistics[:, table[2] > 0] = stored
    measured = statistics.view(np.float64)
    return Runs(
        anchors,
        lost_ns,
        anchor_counts,
        observations=anchor_counts + table[2],
        flags=table[3],
        error_ns=statistics[0],
        error_m=measured[1],
        confidence=measured[2],
        variance_m2=measured[3],
    )


def _check_runs(runs: Runs) -> None:
    """What the queries take for granted."""
    t_ns, lost_ns = runs.anchors.t_ns, runs.lost_ns
    rising = t_ns[1:] > t_ns[:-1]
    if len(runs.flags) > 1:
        rising[runs.starts[1:] - 1] = True
    if not rising.all() or (len(lost_ns) and (lost_ns[1:] < lost_ns[:-1]).any()):
        raise ValueError("its times are out of order")
    if len(lost_ns) and not -limits.TIME_NS <= lost_ns[0] <= lost_ns[-1] <= limits.TIME_NS:
        raise ValueError("a marker's time is out of range")
    if any(row_faults(runs.anchors)) or not all(0 <= e < math.inf for e in runs.error_m.tolist()):
        raise ValueError("an anchor or an error holds an unusable value")


def pack_layout(rows: Rows) -> bytes:
    """The frames and extra columns that `rows` has."""
    mask = sum(1 << bit for bit, name in enumerate(EXTRAS) if name in rows.extras)
    return pack_varint(len(rows.frames)) + b"".join(map(pack_text, rows.frames)) + pack_varint(mask)


def read_layout(fields: Fields) -> tuple[tuple[str, ...], list[str]]:
    frames = tuple(fields.text() for _ in range(fields.varint(limits.SEGMENT_ROWS)))
    if list(frames) != sorted(set(frames)) or "" in frames:
        raise ValueError("its frames are not distinct names in order")
    mask = fields.varint(2 ** len(EXTRAS) - 1)
    return frames, [name for bit, name in enumerate(EXTRAS) if mask >> bit & 1]


def leaves(track: str, rows: Rows) -> list[bytes]:
    """The Merkle leaves of canonical rows in log order. Joined, they are a bundle's source."""
    columns = [
        np.ascontiguousarray(rows.t_ns, "<i8"),
        np.ascontiguousarray(rows.xyz, "<f8"),
        rows.frame.astype("<i2"),
        *(np.ascontiguousarray(values, "<f8") for values in rows.extras.values()),
    ]
    result = [pack_text(track) + pack_varint(len(rows)) + pack_layout(rows)]
    for start in range(0, len(rows), LEAF_ROWS):
        result.append(b"".join([column[start : start + LEAF_ROWS].data for column in columns]))
    return result


def read_leaves(data: bytes) -> tuple[str, Rows]:
    with read_fields(data, "source") as fields:
        track, count = fields.text(), fields.varint(limits.SEGMENT_ROWS)
        frames, extras = read_layout(fields)
        parts = []
        for start in range(0, count, LEAF_ROWS):
            size = min(LEAF_ROWS, count - start)
            t_ns = np.frombuffer(fields.raw(8 * size), "<i8")
            xyz = np.frombuffer(fields.raw(24 * size), "<f8").reshape(size, 3)
            frame = np.frombuffer(fields.raw(2 * size), "<i2").astype(np.int32)
            if frame.min() < LOST or frame.max() >= len(frames):
                raise ValueError("a row names a frame that isn't listed")
            columns = {name: np.frombuffer(fields.raw(8 * size), "<f8") for name in extras}
            parts.append(Rows(t_ns, xyz, frame, frames, columns))
        rows = Rows.concat(parts)
        if any(row_faults(rows)):
            raise ValueError("a row holds an unusable value")
    return track, rows
