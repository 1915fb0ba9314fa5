"""A window's rows as Merkle leaves. Joined, the leaves are also a bundle's copy of the source."""

import numpy as np

from pipeline.events import limits
from pipeline.events.rows import EXTRAS, LOST, Rows
from pipeline.events.screening import row_faults
from pipeline.kernels.packing import pack_varint
from pipeline.tracks.binary import Fields, pack_text, reading

LEAF_ROWS = 1024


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
    """`rows` must be canonical, and in log order."""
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
    with reading(data, "source") as fields:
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
