"""A track's line over a period, as stretches with no gap in them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.api.pieces import Piece, frame_pieces
from pipeline.kernels.interpolate import interpolate
from pipeline.tracks.timeline import Receipt
from pipeline.views.reading import Reading


@dataclass(frozen=True, slots=True)
class Point:
    t_ns: int
    x: float
    y: float
    z: float


@dataclass(frozen=True, slots=True)
class Stretch:
    """A line that stays within `error_m` of the observations at their own times.

    Its points are anchors, except where the period asked for cuts it.
    """

    track: str
    frame: str
    from_ns: int
    to_ns: int
    error_m: float
    points: tuple[Point, ...]
    receipts: tuple[Receipt, ...]
    provisional: bool


def stretches(
    reading: Reading, track: str, frame: str, from_ns: int, to_ns: int
) -> Iterator[Stretch]:
    group: list[Piece] = []
    for piece in frame_pieces(reading, track, frame, from_ns, to_ns, around=True):
        if group and not piece.joined:
            yield from _stretch(reading, group, from_ns, to_ns)
            group = []
        group.append(piece)
    if group:
        yield from _stretch(reading, group, from_ns, to_ns)


def _stretch(reading: Reading, group: list[Piece], from_ns: int, to_ns: int) -> Iterator[Stretch]:
    t_ns = np.concatenate([piece.rows.t_ns for piece in group])
    xyz = np.concatenate([piece.rows.xyz for piece in group])
    low, high = max(from_ns, int(t_ns[0])), min(to_ns, int(t_ns[-1]))
    if low > high:
        return
    times = np.unique(t_ns.clip(low, high))
    line = interpolate(t_ns, xyz, np.searchsorted(t_ns, times, "right") - 1, times)
    ids = dict.fromkeys(piece.receipt for piece in group)
    receipts = (reading.segments.evidence(bytes.fromhex(id_)).receipt for id_ in ids if id_)
    yield Stretch(
        group[0].track,
        group[0].frame,
        low,
        high,
        max(piece.error_m for piece in group),
        tuple(map(Point, times.tolist(), *line.T.tolist())),
        tuple(filter(None, receipts)),
        None in ids,
    )
