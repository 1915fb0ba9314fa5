"""One observation as a model, and the batch that is built from single rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from pipeline.events import limits
from pipeline.events.names import Name
from pipeline.events.rows import (
    COVARIANCE,
    DEFAULT_FRAME,
    LOST,
    QUATERNION,
    Batch,
    Codes,
    Floats,
    Rows,
)
from pipeline.events.state import StateReport, as_state

_PARTS = {"covariance": COVARIANCE, "quaternion": QUATERNION}


class Observation(BaseModel):
    """Where a track was at one time, in metres with z up; or, with `lost`, that it was nowhere.

    `covariance` is xx, xy, xz, yy, yz, zz in square metres. `quaternion` is x, y, z, w.
    `state` sets some of the track's fields, such as `battery`; None unsets one. With it, the
    position may be left out.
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
    state: dict[str, Any] | None = None

    @field_validator("state")
    @classmethod
    def _usable_state(cls, state: dict[str, Any] | None) -> dict[str, Any] | None:
        values, fault = as_state(state or {})
        if fault:
            raise ValueError(fault.removesuffix("."))
        return values or None

    @model_validator(mode="after")
    def _has_position(self) -> Self:
        alone = self.state and self.x is None and self.y is None
        if not (self.lost or alone) and (self.x is None or self.y is None):
            raise ValueError("give x and y, or set lost")
        return self


def to_batch(observations: Sequence[Observation]) -> Batch:
    reports = [
        StateReport(o.track, o.t_ns, o.state, alone=o.x is None and not o.lost)
        for o in observations
        if o.state
    ]
    places = None
    if any(report.alone for report in reports):
        places = [i for i, o in enumerate(observations) if o.lost or o.x is not None]
        observations = [observations[place] for place in places]
    batch = build_batch(
        [o.track for o in observations],
        [o.t_ns for o in observations],
        [None if o.lost else o.frame for o in observations],
        [(o.x, o.y, o.z) for o in observations],
        covariance=[o.covariance for o in observations],
        confidence=[o.confidence for o in observations],
        yaw=[o.yaw for o in observations],
        quaternion=[o.quaternion for o in observations],
    )
    line = None if places is None else np.array(places, np.int64) + 1
    return replace(batch, line=line, reports=reports)


def build_batch(
    track: Sequence[str],
    t_ns: Sequence[int],
    frame: Sequence[str | None],
    xyz: Sequence[Sequence[float | None]],
    **optional: Sequence[Any],
) -> Batch:
    """A batch from each field's values. A frame of None is a `lost` marker.

    `optional` takes fields of `Observation`, with None for a row that has no value.
    """
    extras: dict[str, Floats] = {}
    for field, values in optional.items():
        if values.count(None) < len(values):
            if names := _PARTS.get(field):
                values = [value or (np.nan,) * len(names) for value in values]
            table = np.array(values, np.float64).reshape(len(values), -1)
            extras.update(zip(names or [field], np.ascontiguousarray(table.T), strict=True))
    positions = np.array(xyz, np.float64).reshape(-1, 3)
    rows = Rows(np.array(t_ns, np.int64), positions, *code_names(frame), extras)
    return Batch(rows, *code_names(track))


def code_names(column: Sequence[str | None]) -> tuple[Codes, tuple[str, ...]]:
    """Each row's index into the distinct names, in order of first use. None gets LOST."""
    names: dict[str, int] = {}
    codes = [LOST if name is None else names.setdefault(name, len(names)) for name in column]
    return np.array(codes, np.int32), tuple(names)
