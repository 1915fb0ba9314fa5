"""Chunks for readers that find one row at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.events.rejects import Reject
from pipeline.events.rows import COVARIANCE, LOST, QUATERNION, Batch, Floats, Rows
from replay.readers.interface import Chunk

_ROWS = 16_384


class Row(NamedTuple):
    """An observation or, with no frame, a `lost` marker."""

    line: int
    track: str
    t_ns: int
    frame: str | None = None
    xyz: Sequence[float] = (0.0, 0.0, 0.0)
    quaternion: Sequence[float] | None = None
    covariance: Sequence[float] | None = None


def gather(found: Iterable[Row | Reject]) -> Iterator[Chunk]:
    rows: list[Row] = []
    rejects: list[Reject] = []
    for item in found:
        if isinstance(item, Row):
            rows.append(item)
        else:
            rejects.append(item)
        if len(rows) + len(rejects) == _ROWS:
            yield Chunk(_batch(rows), rejects)
            rows, rejects = [], []
    if rows or rejects:
        yield Chunk(_batch(rows), rejects)


def _batch(rows: Sequence[Row]) -> Batch:
    tracks: dict[str, int] = {}
    frames: dict[str, int] = {}
    track = [tracks.setdefault(row.track, len(tracks)) for row in rows]
    frame = [LOST if r.frame is None else frames.setdefault(r.frame, len(frames)) for r in rows]
    extras: dict[str, Floats] = {}
    for names, values in (
        (COVARIANCE, [row.covariance for row in rows]),
        (QUATERNION, [row.quaternion for row in rows]),
    ):
        if any(values):
            table = np.array([value or (np.nan,) * len(names) for value in values], np.float64)
            extras.update(zip(names, np.ascontiguousarray(table.T), strict=True))
    columns = Rows(
        np.array([row.t_ns for row in rows], np.int64),
        np.array([row.xyz for row in rows], np.float64).reshape(-1, 3),
        np.array(frame, np.int32),
        tuple(frames),
        extras,
    )
    lines = np.array([row.line for row in rows], np.int64)
    return Batch(columns, np.array(track, np.int32), tuple(tracks), lines)
