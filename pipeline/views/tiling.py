"""Tiles: the hours of a track in which its indexes are built, kept and dropped."""

from typing import TypeVar

from pipeline.events.rows import Ints
from pipeline.events.times import SECOND_NS

_Times = TypeVar("_Times", int, Ints)

TILE_NS = 3600 * SECOND_NS
# A tile's index rows depend on the data this far around it, and on the next observations beyond.
MARGIN_NS = 60 * SECOND_NS
# The states of an index in a tile. Outdated rows stay until they are replaced, since a query that
# has just brought them up to date may still be reading them.
OUTDATED, UNBUILT, BUILT = -1, 0, 1


def tile_of(t_ns: _Times) -> _Times:
    return t_ns - t_ns % TILE_NS
