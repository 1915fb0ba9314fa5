"""The reader interface, `read(source, options) -> Iterator[Chunk]`, and what readers share.

A reader yields rows in file order, a bounded chunk at a time. It turns a bad row into a reject and
raises `source.error(...)` for an unusable file, however late: nothing is stored until every file
has been read. Projecting, screening, sorting and the gap limit are done for it afterwards.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.events.errors import InputError
from pipeline.events.observation import build_batch
from pipeline.events.rejects import Reject
from pipeline.events.rows import Batch
from replay.readers.source import Source

# Rows in this frame hold longitude, latitude and height in metres, and are projected after reading.
DEGREES = "EPSG:4326"
CHUNK_ROWS = 65_536
_GATHERED_ROWS = 16_384


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for a capture. None and empty mean "detect it"."""

    format: str | None = None
    track: str | None = None
    frame: str | None = None
    topics: Sequence[str] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    unit: str | None = None
    metres_per_pixel: float | None = None
    timezone: str | None = None
    time_unit: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    times: Path | None = None
    rate_hz: float | None = None
    encoding: str | None = None
    degrees: str | None = None
    table: str | None = None
    keep: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Chunk:
    """Some rows of a capture, with their places in `batch.line`, and those that were refused."""

    batch: Batch
    rejects: Sequence[Reject] = ()

    @classmethod
    def of_rejects(cls, rejects: Sequence[Reject]) -> "Chunk":
        return cls(Batch.concat([]), rejects)


Reader = Callable[[Source, ReadOptions], Iterator[Chunk]]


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
        if len(rows) + len(rejects) == _GATHERED_ROWS:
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


def name_tracks(
    read: Callable[[], Iterator[Chunk]], given: str | None, prefix: str = ""
) -> Iterator[Chunk]:
    """The chunks of `read()`, whose tracks start with `prefix`, under the name that a user gave.

    It names a capture's only track. With several it takes the place of `prefix`, so that two
    objects are never merged.
    """
    if given is None:
        return read()
    only = _only_track(read())  # Others may have state but no rows.
    return renamed(read(), lambda t: given if t == only else f"{given}/{t.removeprefix(prefix)}")


def renamed(chunks: Iterator[Chunk], name: Callable[[str], str]) -> Iterator[Chunk]:
    for chunk in chunks:
        rejects = [
            reject.model_copy(update={"track": name(reject.track)}) if reject.track else reject
            for reject in chunk.rejects
        ]
        tracks = tuple(map(name, chunk.batch.tracks))
        reports = [report._replace(track=name(report.track)) for report in chunk.batch.reports]
        yield Chunk(replace(chunk.batch, tracks=tracks, reports=reports), rejects)


def _only_track(chunks: Iterator[Chunk]) -> str | None:
    seen: set[str] = set()
    for chunk in chunks:
        seen.update(chunk.batch.tracks)
        if len(seen) > 1:
            return None
    return next(iter(seen), None)


def check_positive(flag: str, value: float | None) -> None:
    if value is not None and not (math.isfinite(value) and 1e-9 <= value <= 1e12):
        raise InputError(f"{flag} must be a number above 0, and at most 1e12.")
