"""Reading one partition of `segments`: which of its records count.

Workers that crash or overlap write records twice, and anyone may have written to the topic. So a
record counts only if a trusted key signed it, the first checkpoint for a range wins, and a segment
counts only when such a checkpoint lists it.
"""

from dataclasses import dataclass

from pipeline.events.envelope import Domain, Envelope, Place, Trust
from pipeline.events.errors import FormatError, VerificationError
from pipeline.events.topics import Topic
from pipeline.tracks.checkpoint import (
    Checkpoint,
    Erasure,
    Head,
    decode_checkpoint,
    decode_erasure,
)


@dataclass(frozen=True, slots=True)
class Refused:
    """A record that doesn't count, and why. `envelope` is None when it isn't even one."""

    reason: str
    envelope: Envelope | None


@dataclass(frozen=True, slots=True)
class Epoch:
    """A checkpoint that counts, with those of its segments that arrived intact.

    `follows` is false when checkpoints before it are missing. `refused` holds the records that
    were passed over since the last one.
    """

    envelope: Envelope
    checkpoint: Checkpoint
    segments: dict[bytes, Envelope]
    follows: bool
    refused: list[Refused]


class Chain:
    """`refused` holds what was passed over since `head`: the last checkpoint may be among it."""

    def __init__(self, namespace: str, partition: int, trust: Trust, head: Head) -> None:
        self.head = head
        self.refused: list[Refused] = []
        self._namespace = namespace
        self._partition = partition
        self._trust = trust
        self._waiting: dict[bytes, Envelope] = {}

    def take(self, data: bytes, offset: int | None) -> Epoch | Erasure | None:
        """Take the next record. `offset` is None for one that comes from a bundle."""
        envelope = None
        try:
            envelope = Envelope.decode(data)
            place = None if offset is None else Place(Topic.SEGMENTS, self._partition, offset)
            self._trust.check(envelope, place)
            if envelope.is_in(Domain.SEGMENT):
                self._waiting[envelope.id] = envelope
                return None
            if envelope.is_in(Domain.ERASURE):
                erasure = decode_erasure(envelope)
                self._check_belongs(erasure)
                return erasure
            return self._link(envelope)
        except (FormatError, VerificationError) as error:
            self.refused.append(Refused(str(error), envelope))
            return None

    def _link(self, envelope: Envelope) -> Epoch | None:
        checkpoint = decode_checkpoint(envelope)
        self._check_belongs(checkpoint)
        if checkpoint.start < self.head.end:
            return None
        follows = checkpoint.start == self.head.end
        if follows and checkpoint.previous != self.head.id:
            raise VerificationError("The checkpoint continues a different history.")
        listed = {id_: self._waiting[id_] for id_ in checkpoint.segments if id_ in self._waiting}
        epoch = Epoch(envelope, checkpoint, listed, follows, self.refused)
        self.head = Head(envelope.id, checkpoint.end)
        self._waiting, self.refused = {}, []
        return epoch

    def _check_belongs(self, record: Checkpoint | Erasure) -> None:
        if (record.namespace, record.partition) != (self._namespace, self._partition):
            raise VerificationError("The record was copied from another partition or namespace.")
