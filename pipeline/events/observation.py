"""One observation as a model, for callers that have one at a time."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from pipeline.events import limits
from pipeline.events.names import Name
from pipeline.events.rows import COVARIANCE, DEFAULT_FRAME, EXTRAS, LOST, QUATERNION, Batch, Rows


class Observation(BaseModel):
    """Where a track was at one time, in metres with z up; or, with `lost`, that it was nowhere.

    `covariance` is xx, xy, xz, yy, yz, zz in square metres. `quaternion` is x, y, z, w.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    track: Name
    t_ns: int = Field(ge=-limits.TIME_NS, le=limits.TIME_NS)
    x: float | None = None
    y: float | None = None
    z: float = 0.0
    frame: Name = DEFAULT_FRAME
    lost: bool = False
    confidence: float | None = None
    covariance: tuple[float, float, float, float, float, float] | None = None
    yaw: float | None = None
    quaternion: tuple[float, float, float, float] | None = None

    @model_validator(mode="after")
    def _has_position(self) -> Self:
        if not self.lost and (self.x is None or self.y is None):
            raise ValueError("give x and y, or set lost")
        return self


def to_batch(observations: Sequence[Observation]) -> Batch:
    tracks: dict[str, int] = {}
    frames: dict[str, int] = {}
    track = [tracks.setdefault(o.track, len(tracks)) for o in observations]
    frame = [LOST if o.lost else frames.setdefault(o.frame, len(frames)) for o in observations]
    extras: dict[str, np.ndarray] = {}
    for field, names in (("covariance", COVARIANCE), ("quaternion", QUATERNION)):
        if any(values := [getattr(o, field) for o in observations]):
            absent = (None,) * len(names)
            table = np.array([value or absent for value in values], np.float64)
            extras.update(zip(names, np.ascontiguousarray(table.T), strict=True))
    for field in ("confidence", "yaw"):
        values = [getattr(o, field) for o in observations]
        if any(value is not None for value in values):
            extras[field] = np.array(values, np.float64)
    rows = Rows(
        np.array([o.t_ns for o in observations], np.int64),
        np.array([(o.x, o.y, o.z) for o in observations], np.float64).reshape(-1, 3),
        np.array(frame, np.int32),
        tuple(frames),
        {name: extras[name] for name in EXTRAS if name in extras},
    )
    return Batch(rows, np.array(track, np.int32), tuple(tracks))
