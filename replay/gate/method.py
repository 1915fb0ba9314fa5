"""What the gate asks of a way to store tracks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pipeline.events.rows import Floats, Ints
from replay.gate.line import Line, Period
from replay.gate.workload import Key

# The methods by their names in the JSON, with their names in the report.
METHODS = {
    "dense": "Dense",
    "score": "Score compaction",
    "geometric": "Geometric",
    "hybrid": "Geometric + semantic",
}
OURS = ("geometric", "hybrid")


class Event(NamedTuple):
    track: str
    from_ns: int
    to_ns: int


class Claims(NamedTuple):
    """What answers say of the sensor's quality at their times, with NaN for nothing."""

    t_ns: Ints
    confidence: Floats
    variance_m2: Floats


@dataclass(frozen=True)
class Footprint:
    """`digest` is the SHA-256 of the stored bytes. The source and the index are not among them."""

    stored_bytes: int
    digest: str
    source_bytes: int = 0
    index_bytes: int = 0
    track_bytes: Mapping[str, float] = field(default_factory=dict)


class Method(Protocol):
    def where(self, key: Key, at_ns: int) -> tuple[float, ...] | None: ...

    def gaps(self, key: Key, from_ns: int, to_ns: int) -> list[Period]: ...

    def visits(self, key: Key, zone: str, from_ns: int, to_ns: int) -> list[Period]: ...

    def seconds_in(self, key: Key, zone: str, from_ns: int, to_ns: int) -> float: ...

    def last_in(self, key: Key, zone: str, before_ns: int) -> int | None: ...

    def kept(self, key: Key) -> list[Line]:
        """The rows that are stored, as lines that may overlap."""

    def claims(self, key: Key, times: Ints) -> Claims: ...
