"""Latitude and longitude for positions whose frame is the EPSG code of a projection."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pipeline.events.rows import Floats

if TYPE_CHECKING:
    from pyproj import Transformer


def is_geographic(frame: str) -> bool:
    """Whether the frame's metres have a known place on Earth."""
    return _inverse(frame) is not None


def to_degrees(frame: str, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """WGS 84 latitudes and longitudes. They are not finite where there is no such place."""
    if (inverse := _inverse(frame)) is None:
        return np.full(len(x), np.nan), np.full(len(x), np.nan)
    longitude, latitude = inverse.transform(x.tolist(), y.tolist())
    return np.array(latitude, np.float64), np.array(longitude, np.float64)


@lru_cache(maxsize=256)
def _inverse(frame: str) -> "Transformer | None":
    if not re.fullmatch(r"(?i)EPSG:[0-9]{4,6}", frame):
        return None
    from pyproj import CRS, Transformer
    from pyproj.exceptions import ProjError

    try:
        crs = CRS(frame)
        if crs.is_projected and crs.axis_info[0].unit_name == "metre":
            return Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    except ProjError:
        pass
    return None
