"""Latitude and longitude for positions whose frame is the EPSG code of a projection."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pipeline.kernels.interpolate import Floats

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
    import pyproj  # slow to import, and most frames are local

    try:
        crs = pyproj.CRS(frame)
        if crs.is_projected and crs.axis_info[0].unit_name == "metre":
            return pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError:
        pass
    return None


@cache
def projection(frame: str) -> "Transformer":
    """From WGS 84 longitude and latitude to the metres of an EPSG frame."""
    import pyproj

    return pyproj.Transformer.from_crs("EPSG:4326", frame, always_xy=True)
