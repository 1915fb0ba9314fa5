"""Chunks for readers that find one row at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.events.observation import build_batch
from pipeline.events.rejects import Reject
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
            yield _chunk(rows, rejects)
            rows, rejects = [], []
    if rows or rejects:
        yield _chunk(rows, rejects)


def _chunk(rows: Sequence[Row], rejects: Sequence[Reject]) -> Chunk:
    if not rows:
        return Chunk.of_rejects(rejects)
    line, track, t_ns, frame, xyz, quaternion, covariance = zip(*rows, strict=True)
    batch = build_batch(track, t_ns, frame, xyz, covariance=covariance, quaternion=quaternion)
    return Chunk(replace(batch, line=np.array(line, np.int64)), rejects)
