"""Checkpoints, erasures, repairs, and the chain that decides which records of `segments` count.

Checkpoints cover a partition's offsets with no gap, and erasures retire their segments.

Workers that crash or overlap write records twice, and anyone may have written to the topic. So a
record counts only if a trusted key signed it, the first checkpoint for a range wins, and a segment
counts only when such a checkpoint lists it.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeVar

from pipeline.events import limits
from pipeline.events.envelope import ID_BYTES, Domain, Envelope, Place, Trust
from pipeline.events.errors import FormatError, VerificationError
from pipeline.events.topics import Topic
from pipeline.events.wire import Decoders
from pipeline.kernels.column_coding import pack_varint
from pipeline.tracks.binary import Fields, pack_ids, pack_text, read_fields

NO_CHECKPOINT = bytes(ID_BYTES)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """One epoch: the source offsets [start, end), and the ids of every segment made from them."""

    namespace: str
    partition: int
    partitions: int
    start: int
    end: int
    barrier_ns: int | None
    previous: bytes
    segments: tuple[bytes, ...]

    @property
    def offsets(self) -> range:
        return range(self.start, self.end)


@dataclass(frozen=True, slots=True)
class Head:
    """The last checkpoint of a partition: all that is needed to carry on from it."""

    id: bytes = NO_CHECKPOINT
    end: int = 0


class Kept(NamedTuple):
    """Rows of an erased segment that were written again, in an epoch from the offset `since` on.

    `root` is their Merkle root. They expire with the offset `origin`, where they were first stored.
    """

    root: bytes
    origin: int
    since: int


@dataclass(frozen=True, slots=True)
class Erasure:
    """Segments removed on purpose. It names no track, so that it can stay for ever."""

    namespace: str
    partition: int
    t_ns: int | None
    reason: str
    segments: tuple[bytes, ...]
    kept: tuple[Kept, ...] = ()


class Kind(IntEnum):
    """What can be damaged. The numbers are part of the stored format."""

    SEGMENT = 0
    SOURCE = 1
    CHECKPOINT = 2
    RECORD = 3


@dataclass(frozen=True, slots=True)
class Repair:
    """Says that the partition was repaired, and what was given up for good, by its key."""

    namespace: str
    partition: int
    t_ns: int | None
    lost: tuple[tuple[Kind, bytes], ...]


def encode_checkpoint(checkpoint: Checkpoint) -> bytes:
    start, end = checkpoint.start, checkpoint.end
    return b"".join(
        [
            pack_text(checkpoint.namespace),
            *map(pack_varint, (checkpoint.partition, checkpoint.partitions, start, end - start)),
            _pack_time(checkpoint.barrier_ns),
            checkpoint.previous,
            pack_ids(checkpoint.segments),
        ]
    )


def decode_checkpoint(envelope: Envelope) -> Checkpoint:
    return envelope.read(Domain.CHECKPOINT, CHECKPOINT_DECODERS)


def _checkpoint_v1(payload: bytes) -> Checkpoint:
    with read_fields(payload, "checkpoint") as fields:
        namespace = fields.text()
        partition, partitions = fields.varint(), fields.varint(limits.PARTITIONS)
        start = fields.varint()
        end = start + fields.varint(2**63 - 1 - start)
        if end == start or partition >= partitions:
            raise ValueError("it covers no offset, or its partition is past the count")
        barrier_ns, previous = _read_time(fields), fields.raw(ID_BYTES)
        return Checkpoint(
            namespace, partition, partitions, start, end, barrier_ns, previous, fields.ids()
        )


def encode_erasure(erasure: Erasure) -> bytes:
    return b"".join(
        [
            pack_text(erasure.namespace),
            pack_varint(erasure.partition),
            _pack_time(erasure.t_ns),
            pack_text(erasure.reason),
            pack_ids(erasure.segments),
            pack_varint(len(erasure.kept)),
            *(root + pack_varint(at) + pack_varint(since) for root, at, since in erasure.kept),
        ]
    )


def decode_erasure(envelope: Envelope) -> Erasure:
    return envelope.read(Domain.ERASURE, ERASURE_DECODERS)


def _erasure_v1(payload: bytes) -> Erasure:
    return _erasure_v2(payload + pack_varint(0))


def _erasure_v2(payload: bytes) -> Erasure:
    with read_fields(payload, "erasure") as fields:
        head = fields.text(), fields.varint(), _read_time(fields), fields.text(), fields.ids()
        count = fields.varint(fields.left)
        kept = [Kept(fields.raw(ID_BYTES), fields.varint(), fields.varint()) for _ in range(count)]
        return Erasure(*head, tuple(kept))


def encode_repair(repair: Repair) -> bytes:
    return b"".join(
        [
            pack_text(repair.namespace),
            pack_varint(repair.partition),
            _pack_time(repair.t_ns),
            pack_varint(len(repair.lost)),
            *(pack_varint(kind) + key for kind, key in repair.lost),
        ]
    )


def _repair_v1(payload: bytes) -> Repair:
    with read_fields(payload, "repair") as fields:
        head = fields.text(), fields.varint(), _read_time(fields)
        count = fields.varint(fields.left)
        lost = [(Kind(fields.varint()), fields.raw(ID_BYTES)) for _ in range(count)]
        return Repair(*head, tuple(lost))


CHECKPOINT_DECODERS: Decoders[Checkpoint] = {1: _checkpoint_v1}
ERASURE_DECODERS: Decoders[Erasure] = {1: _erasure_v1, 2: _erasure_v2}
REPAIR_DECODERS: Decoders[Repair] = {1: _repair_v1}


def _pack_time(t_ns: int | None) -> bytes:
    return b"\0" if t_ns is None else b"\1" + t_ns.to_bytes(8, "little", signed=True)


def _read_time(fields: Fields) -> int | None:
    return int.from_bytes(fields.raw(8), "little", signed=True) if fields.varint(1) else None


@dataclass(frozen=True, slots=True)
class Refused:
    """A record that doesn't count, and why. `envelope` is None when it isn't even one."""

    reason: str
    envelope: Envelope | None
    offset: int | None


@dataclass(frozen=True, slots=True)
class Epoch:
    """A checkpoint that counts, with those of its segments that arrived intact.

    `offsets` says where each of those lies. `gap` holds the offsets before it that lack their
    checkpoints. `refused` holds the records that were passed over since the last one, and `strays`
    counts those together with repeated and unlisted segments.
    """

    envelope: Envelope
    checkpoint: Checkpoint
    segments: dict[bytes, Envelope]
    offsets: dict[bytes, int | None]
    gap: range
    refused: list[Refused]
    strays: int


_Signed = TypeVar("_Signed", Checkpoint, Erasure, Repair)


class Chain:
    """`refused` holds what was passed over since `head`: the last checkpoint may be among it."""

    def __init__(self, namespace: str, partition: int, trust: Trust, head: Head) -> None:
        self.head = head
        self.refused: list[Refused] = []
        self._namespace = namespace
        self._partition = partition
        self._trust = trust
        self._waiting: dict[bytes, Envelope] = {}
        self._offsets: dict[bytes, int | None] = {}
        self._segments = 0

    @property
    def unlisted(self) -> dict[bytes, int | None]:
        """Where the segments since `head` lie."""
        return self._offsets

    def take(self, data: bytes, offset: int | None) -> Epoch | Erasure | Repair | None:
        """Take the next record. `offset` is None for one that comes from a bundle."""
        envelope = None
        try:
            envelope = Envelope.decode(data)
            place = None if offset is None else Place(Topic.SEGMENTS, self._partition, offset)
            self._trust.check(envelope, place)
            if envelope.is_in(Domain.SEGMENT):
                id_ = envelope.id
                self._waiting[id_], self._offsets[id_] = envelope, offset
                self._segments += 1
                return None
            if envelope.is_in(Domain.ERASURE):
                return self._own(decode_erasure(envelope))
            if envelope.is_in(Domain.REPAIR):
                return self._own(envelope.read(Domain.REPAIR, REPAIR_DECODERS))
            return self._link(envelope)
        except (FormatError, VerificationError) as error:
            self.refused.append(Refused(str(error), envelope, offset))
            return None

    def _link(self, envelope: Envelope) -> Epoch | None:
        checkpoint = self._own(decode_checkpoint(envelope))
        if checkpoint.start < self.head.end:
            return None
        gap = range(self.head.end, checkpoint.start)
        if not gap and checkpoint.previous != self.head.id:
            raise VerificationError("The checkpoint continues a different history.")
        listed = {id_: self._waiting[id_] for id_ in checkpoint.segments if id_ in self._waiting}
        strays = self._segments - len(listed) + len(self.refused)
        epoch = Epoch(envelope, checkpoint, listed, self._offsets, gap, self.refused, strays)
        self.head = Head(envelope.id, checkpoint.end)
        self._waiting, self._offsets, self.refused, self._segments = {}, {}, [], 0
        return epoch

    def _own(self, record: _Signed) -> _Signed:
        if (record.namespace, record.partition) != (self._namespace, self._partition):
            raise VerificationError("The record was copied from another partition or namespace.")
        return record
