"""Bundles: chosen segments with their checkpoints, and optionally their source, in one file.

A signed manifest ends the file and holds the hash of all before it, so nothing can be changed,
dropped or added. docs/formats.md specifies the bytes.
"""

import hashlib
import struct
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum

from pipeline.events import limits
from pipeline.events.envelope import Domain, Envelope, Signer, Trust
from pipeline.events.errors import FormatError, VerificationError
from pipeline.events.wire import Decoders
from pipeline.tracks.binary import pack_text, read_fields
from pipeline.tracks.checkpoints import Chain, Epoch, Head
from pipeline.tracks.segment import Segment, read_leaves
from pipeline.tracks.source import check_root, check_runs
from pipeline.tracks.verify import Findings

MAGIC = b"TSBUNDLE\x01"
MANIFEST_DECODERS: Decoders[bytes] = {1: bytes}
_FRAME = struct.Struct("<BI")


class Part(IntEnum):
    PARTITION = 1  # the namespace and partition of the parts that follow
    SIGNED = 2  # a segment or a checkpoint, in the order of the log
    SOURCE = 3  # a segment's id and its leaves, after its checkpoint
    MANIFEST = 4


def partition_part(namespace: str, partition: int) -> tuple[Part, bytes]:
    return Part.PARTITION, pack_text(namespace) + partition.to_bytes(2, "little")


def encode_bundle(parts: Iterable[tuple[Part, bytes]], signer: Signer) -> Iterator[bytes]:
    digest = hashlib.sha256(MAGIC)
    yield MAGIC
    for kind, data in parts:
        framed = _FRAME.pack(kind, len(data)) + data
        digest.update(framed)
        yield framed
    manifest = signer.sign(Domain.MANIFEST, digest.digest()).encode()
    yield _FRAME.pack(Part.MANIFEST, len(manifest)) + manifest


def check_bundle(
    read: Callable[[int], bytes], trust_for: Callable[[str], Trust], heads: Iterable[str] = ()
) -> Findings:
    """Check the bundle that `read(size)` streams. `trust_for` takes a namespace."""
    reader = _Reader(trust_for, heads)
    try:
        for kind, data in _parts(read, lambda: reader.findings.trust):
            reader.take(kind, data)
        reader.end_partition()
    except (FormatError, VerificationError) as error:
        reader.end_partition()
        reader.findings.problems.append(f"The bundle fails as a whole. {error}")
        for id_, found in reader.findings.verdicts.items():
            if found.verdict != "failed":
                reader.findings.give(id_, found.track, "failed", "Its bundle fails as a whole.")
    return reader.findings


def resembles_bundle(start: bytes) -> bool:
    """Whether a file that begins so is a bundle, if perhaps a damaged one."""
    return sum(a != b for a, b in zip(start, MAGIC, strict=False)) <= min(2, len(start) // 3)


def _parts(read: Callable[[int], bytes], trust: Callable[[], Trust]) -> Iterator[tuple[int, bytes]]:
    def exactly(size: int) -> bytes:
        if len(data := read(size)) != size:
            raise FormatError("It is cut short.")
        return data

    if exactly(len(MAGIC)) != MAGIC:
        raise FormatError("Its header is damaged, or from a later release of Trackseal.")
    digest = hashlib.sha256(MAGIC)
    while True:
        kind, size = _FRAME.unpack(frame := exactly(_FRAME.size))
        if size > limits.RECORD_BYTES:
            raise FormatError(f"A part claims {size} bytes; the limit is {limits.RECORD_BYTES}.")
        data = exactly(size)
        if kind == Part.MANIFEST:
            break
        digest.update(frame + data)
        yield kind, data
    trust().check(manifest := Envelope.decode(data))
    if manifest.read(Domain.MANIFEST, MANIFEST_DECODERS) != digest.digest():
        raise VerificationError("Its contents were changed after its manifest was signed.")
    if read(1):
        raise VerificationError("Bytes were added after its manifest.")


class _Reader:
    def __init__(self, trust_for: Callable[[str], Trust], heads: Iterable[str]) -> None:
        self.findings = Findings(trust_for(""), heads)
        self._trust_for = trust_for
        self._chain: Chain | None = None
        self._partition = -1
        self._unlisted: set[bytes] = set()
        self._segments: dict[bytes, Segment] = {}

    def take(self, kind: int, data: bytes) -> None:
        if kind == Part.PARTITION:
            self._start_partition(data)
        elif kind == Part.SIGNED and self._chain:
            self._take_signed(self._chain, data)
        elif kind == Part.SOURCE and data[:32] in self._segments:
            self._take_source(data[:32], data[32:])
        elif not (kind == Part.SOURCE and self._chain and self._chain.refused):
            raise FormatError("A part is out of place, or belongs to a segment that fails.")

    def end_partition(self) -> None:
        if self._chain:
            self.findings.refuse(self._partition, self._chain.refused)
        for id_ in self._unlisted - self.findings.verdicts.keys():
            self.findings.give(id_, None, "failed", "No checkpoint lists the segment.")
        self._chain, self._unlisted, self._segments = None, set(), {}

    def _start_partition(self, data: bytes) -> None:
        self.end_partition()
        with read_fields(data, "partition header") as fields:
            namespace, partition = fields.text(), int.from_bytes(fields.raw(2), "little")
        if partition <= self._partition:
            raise FormatError("Its partitions are out of order.")
        self._partition = partition
        self.findings.trust = self._trust_for(namespace)
        self._chain = Chain(namespace, partition, self.findings.trust, Head())

    def _take_signed(self, chain: Chain, data: bytes) -> None:
        first = chain.head == Head()
        taken = chain.take(data, None)
        if isinstance(taken, Epoch):
            self.findings.refuse(self._partition, taken.refused)
            self._segments = self.findings.link(taken, may_start=first)
        elif taken is not None:
            raise FormatError("It holds an erasure or a repair, which belongs in no bundle.")
        elif (envelope := Envelope.decode(data)).is_in(Domain.SEGMENT):
            self._unlisted.add(envelope.id)

    def _take_source(self, id_: bytes, data: bytes) -> None:
        segment = self._segments.pop(id_)
        try:
            track, rows = read_leaves(data)
            if track != segment.track:
                raise VerificationError("The source rows are another track's.")
            check_root(segment, rows)
            check_runs(segment, rows)
            self.findings.give(id_, track, "verified")
        except (FormatError, VerificationError) as error:
            self.findings.give(id_, segment.track, "failed", str(error))
