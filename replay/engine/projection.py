"""Longitude and latitude to UTM metres, rounded to the millimetre."""

from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from pipeline.events.rows import Floats, Mask, Rows, used_codes
from replay.readers.interface import DEGREES

if TYPE_CHECKING:
    from pyproj import Transformer

# Twice a zone's own half-width. Out there, lengths are stretched by 0.5% at most.
REACH_DEGREES = 6.0
_POLAR = 61


@dataclass(frozen=True)
class _Zone:
    number: int
    north: bool

    @classmethod
    def around(cls, lon: float, lat: float) -> "_Zone":
        number = int((lon + 180) // 6) % 60 + 1 if -80 <= lat <= 84 else _POLAR
        return cls(number, lat >= 0)

    @property
    def frame(self) -> str:
        return f"EPSG:{(32600 if self.north else 32700) + self.number}"

    def reaches(self, lon: Floats, lat: Floats) -> Mask:
        poleward = lat if self.north else -lat
        if self.number == _POLAR:
            return poleward >= 79
        off_centre = (lon - (6 * self.number - 183) + 180) % 360 - 180
        return (np.abs(off_centre) <= REACH_DEGREES) & (poleward >= -10) & (poleward <= 85)


class Projection:
    """Projects one capture. Its first fix picks the zone, which then serves as far as it soundly
    can, so that a track keeps its frame across a zone's border or the equator.
    """

    def __init__(self) -> None:
        self._zones: list[_Zone] = []

    def project(self, rows: Rows) -> Rows:
        """`rows` with those in the frame DEGREES moved to UTM. None may be `off_globe`."""
        left = np.flatnonzero(in_degrees(rows))
        if not len(left):
            return rows
        xyz, frame = rows.xyz.copy(), rows.frame.copy()
        index = 0
        while len(left):
            lon, lat = rows.xyz[left, 0], rows.xyz[left, 1]
            if index == len(self._zones):
                self._zones.append(_Zone.around(float(lon[0]), float(lat[0])))
            near = self._zones[index].reaches(lon, lat)
            metres = _transformer(self._zones[index].frame).transform(lon[near], lat[near])
            xyz[left[near], :2] = np.rint(np.column_stack(metres) * 1000) / 1000 + 0.0
            frame[left[near]] = len(rows.frames) + index
            left, index = left[~near], index + 1
        frame, frames = used_codes(frame, (*rows.frames, *(zone.frame for zone in self._zones)))
        return replace(rows, xyz=xyz, frame=frame, frames=frames)


def in_degrees(rows: Rows) -> Mask:
    mask: Mask = np.isin(rows.frame, [i for i, name in enumerate(rows.frames) if name == DEGREES])
    return mask


def off_globe(rows: Rows) -> Mask:
    """Rows in degrees that name no place. Receivers with no fix send exactly (0, 0)."""
    lon, lat = rows.xyz[:, 0], rows.xyz[:, 1]
    placed = (np.abs(lat) <= 90) & (lon >= -180) & (lon <= 360) & ((lon != 0) | (lat != 0))
    mask: Mask = in_degrees(rows) & ~placed
    return mask


@cache
def _transformer(frame: str) -> "Transformer":
    from pyproj import Transformer

    return Transformer.from_crs(DEGREES, frame, always_xy=True)
