"""Frames that are the EPSG code of a projection: their degrees, and conversion between them.

pyproj is slow to import and most frames are local, so each function that needs it imports it.
"""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pipeline.kernels.interpolate import Floats
from pipeline.late_imports import IMPORT_LOCK

if TYPE_CHECKING:
    from pyproj import Transformer

WGS84 = "EPSG:4326"
LOCAL = "local"
_NAME_CHARS = 4096
# A side this long bends by under a millimetre between neighbouring UTM zones.
_STRAIGHT_M = 500.0
_MOST_PARTS = 64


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
    with IMPORT_LOCK:
        import pyproj

    try:
        crs = pyproj.CRS(frame)
        if crs.is_projected and crs.axis_info[0].unit_name == "metre":
            return pyproj.Transformer.from_crs(crs, WGS84, always_xy=True)
    except pyproj.exceptions.ProjError:
        pass
    return None


@cache
def projection(frame: str, crs: str = WGS84) -> "Transformer":
    """From the east and north of `crs` to those of an EPSG frame."""
    with IMPORT_LOCK:
        import pyproj

    return pyproj.Transformer.from_crs(crs, frame, always_xy=True)


@lru_cache(maxsize=256)
def crs_named(name: str) -> str | None:
    """`EPSG:CODE` for the system that a file names, LOCAL for one with no place on Earth."""
    with IMPORT_LOCK:
        import pyproj

    # A PROJ string could name files to open.
    if len(name) > _NAME_CHARS or "=" in name:
        return None
    try:
        crs = pyproj.CRS(name).to_2d()
    except (pyproj.exceptions.ProjError, ValueError):
        return None
    if crs.is_engineering:
        return LOCAL
    if crs.equals(WGS84, ignore_axis_order=True):
        return WGS84
    code = crs.to_authority() if crs.is_projected or crs.is_geographic else None
    return ":".join(code) if code else None


def counts_degrees(crs: str) -> bool:
    with IMPORT_LOCK:
        import pyproj

    return pyproj.CRS(crs).is_geographic


def convert_sides(a: Floats, b: Floats, frame: str, into: str) -> tuple[Floats, Floats] | None:
    """The sides from `a` to `b` in another geographic frame, or None if it doesn't reach them.

    A straight side is curved there, so a long one comes back as several.
    """
    counts = np.ceil(np.hypot(*(b - a).T) / _STRAIGHT_M).clip(1, _MOST_PARTS).astype(np.int64)
    side = np.repeat(np.arange(len(a)), counts)
    part = np.arange(len(side)) - (counts.cumsum() - counts)[side]
    shares = np.concatenate([part, part + 1])[:, None] / np.tile(counts[side], 2)[:, None]
    # This form gives a side's own ends exactly, so the outline stays closed.
    xy = np.tile(a[side], (2, 1)) * (1 - shares) + np.tile(b[side], (2, 1)) * shares
    if np.isnan(converted := convert_points(xy, frame, into)).any():
        return None
    return converted[: len(side)], converted[len(side) :]


def convert_points(xy: Floats, frame: str, into: str) -> Floats:
    """The points in another geographic frame, with NaN for those that it doesn't reach."""
    converted = _convert(xy, frame, into)
    # Far from its own area, a projection gives infinity or nonsense.
    reached = (np.abs(_convert(converted, into, frame) - xy) < 1).all(axis=1)
    converted[~reached] = np.nan
    return converted


def convert_ring(corners: Floats, frame: str, into: str) -> Floats | None:
    """The same for a closed outline, and None also if either frame is a local one."""
    if not (is_geographic(into) and is_geographic(frame)):
        return None
    sides = convert_sides(corners, np.roll(corners, -1, axis=0), frame, into)
    return sides[0] if sides else None


def _convert(xy: Floats, frame: str, into: str) -> Floats:
    latitude, longitude = to_degrees(frame, xy[:, 0], xy[:, 1])
    return np.column_stack(projection(into).transform(longitude.tolist(), latitude.tolist()))
