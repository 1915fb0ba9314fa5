"""What a reader is: `read(source, options) -> Iterator[Chunk]`.

A reader yields rows in file order, a bounded chunk at a time. It turns a bad row into a reject and
raises `source.error(...)` for an unusable file, however late: nothing is stored until every file
has been read. Projecting, screening, sorting and the gap limit are done for it afterwards.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.events.rejects import Reject
from pipeline.events.rows import Batch, Rows
from replay.readers.source import Source

# Rows in this frame hold longitude, latitude and height in metres, and are projected after reading.
DEGREES = "EPSG:4326"
CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about a capture. None and empty mean "work it out"."""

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


@dataclass(frozen=True, slots=True)
class Chunk:
    """Some rows of a capture, with their places in `batch.line`, and those that were refused."""

    batch: Batch
    rejects: Sequence[Reject] = ()

    @classmethod
    def of_rejects(cls, rejects: Sequence[Reject]) -> "Chunk":
        empty = Rows.concat([])
        return cls(Batch(empty, empty.frame, ()), rejects)


Reader = Callable[[Source, ReadOptions], Iterator[Chunk]]
