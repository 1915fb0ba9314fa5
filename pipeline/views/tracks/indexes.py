"""Bringing the indexes of places and of phases up to date.

Both are built in tiles, each an hour of a track, and only for the period that a question is about.
A tile's rows depend only on the data in and around it. So rebuilding the tiles that new segments
touch gives what a rebuild from the start would.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from sqlite3 import Connection
from typing import Literal, NamedTuple

from pipeline.events.errors import VerificationError
from pipeline.log.sqlite import Database
from pipeline.tracks.timeline import Timeline
from pipeline.views.tiling import BUILT, MARGIN_NS, TILE_NS, tile_of
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.tiles import tiles_before

_TILES_AT_ONCE = 24

Index = Literal["places", "phases"]
# Replaces a track's rows that start in [from_ns, to_ns), given its timeline in each frame.
Build = Callable[[Connection, str, list[Timeline], int, int], None]


class DamagedTile(NamedTuple):
    """A tile that can't be built, since a segment in or next to it fails."""

    track: str
    tile_ns: int
    error: VerificationError


def unindexed(database: Database, index: Index) -> list[str]:
    """The tracks of which an index lacks some period."""
    sql = f"SELECT DISTINCT track FROM tiles INDEXED BY lacking_{index} WHERE {index} != {BUILT}"
    return [track for (track,) in database.query(sql)]


def refresh(
    reader: TrackReader, index: Index, tracks: Sequence[str], period: tuple[int, int], build: Build
) -> list[DamagedTile]:
    """Bring up to date the tiles on which a question about the period depends, where possible."""
    stale = reader.database.query(
        f"SELECT DISTINCT f.track, tile_ns FROM frames AS f CROSS JOIN tiles AS t INDEXED BY "
        f"lacking_{index} USING (track, frame) WHERE f.track IN (SELECT value FROM json_each(?1)) "
        f"AND {index} != {BUILT} "
        f"AND tile_ns BETWEEN {tiles_before('f.track', 'f.frame', '?2')} AND ?3 ORDER BY 1, 2",
        (json.dumps(list(tracks)), tile_of(period[0]), period[1]),
    )
    damaged = []
    for track, rows in groupby(stale, lambda row: row[0]):
        tiles = [tile_ns for _, tile_ns in rows]
        start = 0
        for end, tile_ns in enumerate(tiles, 1):
            if tiles[end : end + 1] != [tile_ns + TILE_NS] or end - start == _TILES_AT_ONCE:
                damaged += _rebuild_sound(reader, index, track, tiles[start:end], build)
                start = end
    return damaged


def _rebuild_sound(
    reader: TrackReader, index: Index, track: str, tiles: list[int], build: Build
) -> list[DamagedTile]:
    """Build consecutive tiles together or, if that fails, each that can be built."""
    try:
        _rebuild(reader, index, track, tiles[0], tiles[-1] + TILE_NS, build)
    except VerificationError as error:
        reader.segments.note_failed()
        if len(tiles) == 1:
            return [DamagedTile(track, tiles[0], error)]
        return [bad for t in tiles for bad in _rebuild_sound(reader, index, track, [t], build)]
    return []


def _rebuild(
    reader: TrackReader, index: Index, track: str, from_ns: int, to_ns: int, build: Build
) -> None:
    tiles = "track = ? AND frame IN (SELECT frame FROM frames WHERE track = ?1) "
    tiles += "AND tile_ns >= ? AND tile_ns < ?"
    with reader.database.transaction() as db:
        sql = f"UPDATE tiles SET {index} = {BUILT} WHERE {tiles} AND {index} != {BUILT}"
        if not db.execute(sql, (track, from_ns, to_ns)).rowcount:
            return  # another caller has built them
        whole = reader.whole()  # no one can add a segment while we hold the write lock
        period = from_ns - MARGIN_NS, to_ns + MARGIN_NS
        # Places may hold more than the line, and so needn't follow its changes of frame.
        timeline = partial(whole.timeline, track, as_signed=index == "places")
        lines = {frame: timeline(frame, *period) for frame in whole.frames(track)}
        build(db, track, list(filter(None, lines.values())), from_ns, to_ns)
        sql = f"SELECT frame, tile_ns FROM tiles WHERE {tiles} AND unsure"
        for frame, tile_ns in db.execute(sql, (track, from_ns, to_ns)).fetchall():
            t_ns = lines[frame].t_ns
            anchored = (
                (t_ns >= tile_ns - MARGIN_NS) & (t_ns < tile_ns + TILE_NS + MARGIN_NS)
            ).any()
            change = "UPDATE tiles SET unsure = 0" if anchored else "DELETE FROM tiles"
            db.execute(
                f"{change} WHERE (track, frame, tile_ns) = (?, ?, ?)", (track, frame, tile_ns)
            )
