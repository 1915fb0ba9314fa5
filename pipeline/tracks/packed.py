"""The packed tier: a segment's source rows in one record, and each epoch's list of those records.

Neither is signed, since the receipt's Merkle root proves the rows. docs/formats.md specifies both.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from pipeline.events import wire
from pipeline.events.envelope import Envelope
from pipeline.events.errors import FormatError
from pipeline.events.rejects import row_faults
from pipeline.events.rows import LOST, Rows
from pipeline.kernels.column_coding import pack_columns
from pipeline.tracks.binary import read_fields
from pipeline.tracks.checkpoints import Checkpoint, decode_checkpoint
from pipeline.tracks.segment import Header, pack_header, pack_layout, read_header, read_layout

NOT_PACKED = -1


def encode_packed(header: Header, rows: Rows) -> bytes:
    """`rows` are canonical and in log order, as the receipt's root covers them."""
    columns = rows.t_ns, rows.frame.astype(np.int64), *rows.xyz.T, *rows.extras.values()
    data = pack_header(header) + pack_layout(rows) + pack_columns(*columns)
    return wire.pack("packed", {"data": data}, PACKED_DECODERS, header.version)


def decode_packed(value: bytes) -> tuple[Header, Rows]:
    return wire.unpack(value, PACKED_DECODERS)


def _packed(version: int, record: dict[str, Any]) -> tuple[Header, Rows]:
    if type(data := record.get("data")) is not bytes:
        raise FormatError("The packed record holds no data.")
    with read_fields(data, "packed record") as fields:
        header = read_header(fields, version)
        frames, extras = read_layout(fields)
        count = header.receipt.count
        t_ns, frame = fields.ints(count), fields.ints(count)
        if count and (frame.min() < LOST or frame.max() >= len(frames)):
            raise ValueError("a row names a frame that isn't listed")
        xyz = np.stack([fields.floats(count) for _ in range(3)], axis=1)
        columns = {name: fields.floats(count) for name in extras}
        rows = Rows(t_ns, xyz, frame.astype(np.int32), frames, columns)
        if any(row_faults(rows)):
            raise ValueError("a row holds an unusable value")
    return header, rows


@dataclass(frozen=True)
class Pack:
    """Where an epoch's packed records lie, with a spare copy of its signed checkpoint.

    `offsets` follows the checkpoint's list of segments. `end` is the offset of `packed` after this
    epoch, and `total_bytes` all that was packed up to there. `place` is this record's own offset:
    one that lies elsewhere was written by a process that had lost its lock, and doesn't count.
    """

    place: int
    signed: Envelope
    stored_ms: int
    offsets: tuple[int, ...]
    end: int
    total_bytes: int

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return decode_checkpoint(self.signed)

    @cached_property
    def by_id(self) -> dict[bytes, int]:
        pairs = zip(self.checkpoint.segments, self.offsets, strict=True)
        return {id_: offset for id_, offset in pairs if offset != NOT_PACKED}


_NUMBERS = ("place", "stored_ms", "end", "total_bytes")


def encode_pack(pack: Pack) -> bytes:
    fields = {name: getattr(pack, name) for name in (*_NUMBERS, "offsets")}
    return wire.pack("pack", fields | {"checkpoint": pack.signed.encode()}, PACK_DECODERS)


def decode_pack(value: bytes) -> Pack:
    return wire.unpack(value, PACK_DECODERS)


def _pack_v1(fields: dict[str, Any]) -> Pack:
    signed, offsets = fields.get("checkpoint"), fields.get("offsets")
    numbers: dict[str, Any] = {name: fields.get(name) for name in _NUMBERS}
    if not (
        type(signed) is bytes
        and type(offsets) is list
        and all(type(n) is int and -1 <= n < 2**63 for n in (*numbers.values(), *offsets))
    ):
        raise FormatError("A field of the pack is missing or has the wrong form.")
    pack = Pack(signed=Envelope.decode(signed), offsets=tuple(offsets), **numbers)
    if len(offsets) != len(pack.checkpoint.segments):
        raise FormatError("The pack doesn't list its checkpoint's segments.")
    return pack


PACKED_DECODERS: dict[str, wire.Decoders[tuple[Header, Rows]]] = {
    "packed": {version: partial(_packed, version) for version in (1, 2)}
}
PACK_DECODERS: dict[str, wire.Decoders[Pack]] = {"pack": {1: _pack_v1}}
