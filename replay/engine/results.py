"""What a replay, a dry run and an undo report."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.events.rejects import Reject


@dataclass(frozen=True, slots=True)
class Inspection:
    """How one capture was read.

    `read` is `accepted` plus `rejected`; `lost` markers are counted apart. `details` has the
    columns, units and the like. `extent` is each frame's lowest and highest x, y and z, and
    `max_gap_s` the smallest and largest gap limit of the tracks. `rounding_saves` estimates the
    share of the stored source that a resolution of 1 mm would save, and is 0 if one is set.
    """

    source: str
    capture: str
    format: str
    details: Mapping[str, str]
    read: int
    accepted: int
    rejected: int
    lost: int
    tracks: int
    track_names: tuple[str, ...]
    first_ns: int
    last_ns: int
    extent: Mapping[str, tuple[tuple[float, ...], tuple[float, ...]]]
    max_gap_s: tuple[float, float]
    first_reject: Reject | None
    warnings: tuple[str, ...]
    rounding_saves: float = 0.0


@dataclass(frozen=True, slots=True)
class Replayed:
    """The captures as the store now holds them. `added` is the observations that were new to it."""

    read: int
    accepted: int
    rejected: int
    lost: int
    added: int
    tracks: int
    segments: int
    anchors: int
    dense_bytes: int
    compact_bytes: int
    captures: tuple[Inspection, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Undone:
    """What was erased. `rows` counts observations and `lost` markers."""

    rows: int
    tracks: int
    segments: int
