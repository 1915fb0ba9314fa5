"""Checkpoints, which tile a partition's offsets, and erasures, which retire their segments."""

from dataclasses import dataclass

from pipeline.events import limits
from pipeline.events.envelope import ID_BYTES, Domain, Envelope
from pipeline.kernels.packing import pack_varint
from pipeline.tracks.binary import Fields, pack_ids, pack_text, reading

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


@dataclass(frozen=True, slots=True)
class Head:
    """The last checkpoint of a partition: all that is needed to carry on from it."""

    id: bytes = NO_CHECKPOINT
    end: int = 0


@dataclass(frozen=True, slots=True)
class Erasure:
    """Segments removed on purpose. It names no track, so that it can stay for ever."""

    namespace: str
    partition: int
    t_ns: int | None
    reason: str
    segments: tuple[bytes, ...]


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
    with reading(envelope.payload(Domain.CHECKPOINT), "checkpoint") as fields:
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
        ]
    )


def decode_erasure(envelope: Envelope) -> Erasure:
    with reading(envelope.payload(Domain.ERASURE), "erasure") as fields:
        return Erasure(
            fields.text(), fields.varint(), _read_time(fields), fields.text(), fields.ids()
        )


def _pack_time(t_ns: int | None) -> bytes:
    return b"\0" if t_ns is None else b"\1" + t_ns.to_bytes(8, "little", signed=True)


def _read_time(fields: Fields) -> int | None:
    return int.from_bytes(fields.raw(8), "little", signed=True) if fields.varint(1) else None
