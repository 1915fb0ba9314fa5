"""Phases as the view stores them: one packed row for each track, tile and frame."""

import json
import struct
import zlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from pipeline.log.sqlite import insert
from pipeline.views.search.tables import TRACK, drop_unused, text_id, wordings
from pipeline.views.tiling import OUTDATED, TILE_NS, tile_of

DAY_TILES = 24
_CACHED_ROWS = 2048
_COUNT = struct.Struct("<I")
_OF_TRACKS = (
    "SELECT track, frame, tile_ns, packed FROM json_each(?1) CROSS JOIN phases ON track = value"
)


class PhaseRow(NamedTuple):
    """The phases of one frame that start in a tile, in time order.

    `more_zones` has, by a phase's index, its zones beyond those that its wording names.
    """

    frame: str
    from_ns: Sequence[int]
    to_ns: Sequence[int]
    wording: Sequence[int]
    more_zones: Mapping[int, Sequence[str]]

    def overlapping(self, from_ns: int, to_ns: int) -> range:
        """The indexes of the phases that touch the period. Phases don't overlap each other."""
        return range(bisect_left(self.to_ns, from_ns), bisect_right(self.from_ns, to_ns))


def _pack(row: PhaseRow, tile_ns: int) -> bytes:
    """Most phases start where the one before ends, so each is a pause, a length and a wording."""
    from_ns, to_ns = np.array(row.from_ns), np.array(row.to_ns)
    columns = [from_ns - np.append(tile_ns, to_ns[:-1]), to_ns - from_ns, row.wording]
    more = json.dumps(list(row.more_zones.items())).encode() if row.more_zones else b""
    return zlib.compress(_COUNT.pack(len(from_ns)) + np.array(columns, "<i8").tobytes() + more)


@lru_cache(_CACHED_ROWS)
def _unpack(frame: str, tile_ns: int, packed: bytes) -> PhaseRow:
    data = zlib.decompress(packed)
    (count,) = _COUNT.unpack_from(data)
    columns = np.frombuffer(data, "<i8", 3 * count, _COUNT.size)
    pause, length, wording = columns.reshape(3, count)
    to_ns = tile_ns + (pause + length).cumsum()
    more = data[_COUNT.size + columns.nbytes :]
    more_zones = dict(json.loads(more)) if more else {}
    # A memoryview gives plain ints quickly, and takes a fifth of a list's memory.
    return PhaseRow(
        frame, (to_ns - length).data, to_ns.data, wording.astype(np.int64).data, more_zones
    )


def rows_of_tile(db: Connection, track: str, tile_ns: int) -> list[PhaseRow]:
    sql = "SELECT frame, tile_ns, packed FROM phases WHERE track = ? AND tile_ns = ? ORDER BY frame"
    return [_unpack(*row) for row in db.execute(sql, (track, tile_ns))]


def rows_reaching(
    db: Connection, tracks: Sequence[str], tile_ns: int, from_ns: int
) -> dict[str, list[PhaseRow]]:
    """Each track's rows in a tile, but for those that end before `from_ns`."""
    found = defaultdict(list)
    for track, *row in db.execute(
        f"{_OF_TRACKS} WHERE tile_ns = ?2 AND {_reaches('?3')}",
        (json.dumps(list(tracks)), tile_ns, from_ns),
    ):
        found[track].append(_unpack(*row))
    return found


def rows_of_period(
    db: Connection, tracks: Sequence[str], from_ns: int, to_ns: int
) -> Iterator[tuple[str, PhaseRow]]:
    """The rows that may have a phase in the period, each with its track."""
    rows = db.execute(
        f"{_OF_TRACKS} WHERE tile_ns BETWEEN {_first_tile('value')} AND ?3 AND {_reaches('?4')}",
        (json.dumps(list(tracks)), tile_of(from_ns), to_ns, from_ns),
    )
    return ((track, _unpack(*row)) for track, *row in rows)


def _reaches(t_ns: str) -> str:
    return f"(tile_ns + {TILE_NS} >= {t_ns} OR unobserved_ns >= {t_ns})"


def _first_tile(track: str) -> str:
    """SQL for the first tile whose phases can reach the tile ?2.

    Only a gap outlasts its tile, and no phase starts within a gap.
    """
    return f"coalesce((SELECT max(tile_ns) FROM phases WHERE track = {track} AND tile_ns < ?2), ?2)"


def first_tile(db: Connection, track: str, from_ns: int) -> int:
    """No phase of an earlier tile reaches `from_ns`."""
    return int(db.execute(f"SELECT {_first_tile('?1')}", (track, tile_of(from_ns))).fetchone()[0])


def replace_tile(db: Connection, track: str, tile_ns: int, rows: Sequence[PhaseRow]) -> set[int]:
    """Store a tile's phases. Return the wordings that it has ceased to use, for `drop_unused`."""
    before = {id_ for row in rows_of_tile(db, track, tile_ns) for id_ in row.wording}
    after = {id_ for row in rows for id_ in row.wording}
    if not (before or after):
        return set()
    db.execute("DELETE FROM phases WHERE track = ? AND tile_ns = ?", (track, tile_ns))
    gaps = _gap_wordings(db, after)
    for row in rows:
        ends = [to_ns for to_ns, id_ in zip(row.to_ns, row.wording, strict=True) if id_ in gaps]
        key = {"track": track, "tile_ns": tile_ns, "frame": row.frame}
        insert(
            db, "phases", **key, unobserved_ns=max(ends, default=None), packed=_pack(row, tile_ns)
        )
    day, hour = divmod(tile_ns // TILE_NS, DAY_TILES)
    name = text_id(db, TRACK, track)
    added = [(id_, name, day, 1 << hour) for id_ in after - before]
    removed = [(id_, name, day, 1 << hour) for id_ in before - after]
    db.executemany(
        "INSERT INTO captions (wording, name, day, hours) VALUES (?1, ?2, ?3, ?4) "
        "ON CONFLICT (wording, name, day) DO UPDATE SET hours = hours | ?4",
        added,
    )
    caption = "(wording, name, day) = (?1, ?2, ?3)"
    db.executemany(f"DELETE FROM captions WHERE {caption} AND hours = ?4", removed)
    db.executemany(f"UPDATE captions SET hours = hours & ~?4 WHERE {caption}", removed)
    return before - after


def drop_gaps(db: Connection, track: str, from_ns: int, to_ns: int) -> None:
    """Drop the gaps that new data falls in, and outdate their tiles.

    A gap is kept in the tile where it starts, which a question about its end may not build again.
    """
    tiles = db.execute(
        f"SELECT DISTINCT tile_ns FROM phases WHERE track = ?1 AND tile_ns "
        f"BETWEEN {_first_tile('?1')} AND ?3 AND unobserved_ns > ?4",
        (track, tile_of(from_ns), to_ns, from_ns),
    )
    for (tile_ns,) in tiles.fetchall():
        rows = rows_of_tile(db, track, tile_ns)
        gaps = _gap_wordings(db, {id_ for row in rows for id_ in row.wording})
        kept = [_without(row, gaps, from_ns, to_ns) for row in rows]
        unused = replace_tile(db, track, tile_ns, [row for row in kept if row.wording])
        drop_unused(db, track, unused)
        db.executemany(
            f"UPDATE tiles SET phases = {OUTDATED} WHERE (track, frame, tile_ns) = (?, ?, ?)",
            [(track, row.frame, tile_ns) for row in rows],
        )


def _gap_wordings(db: Connection, ids: set[int]) -> set[int]:
    return {id_ for id_, wording in wordings(db, ids).items() if wording.kind == "unobserved"}


def _without(row: PhaseRow, gaps: set[int], from_ns: int, to_ns: int) -> PhaseRow:
    keep = [
        i
        for i, id_ in enumerate(row.wording)
        if not (id_ in gaps and row.to_ns[i] > from_ns and row.from_ns[i] < to_ns)
    ]
    return PhaseRow(
        row.frame,
        [row.from_ns[i] for i in keep],
        [row.to_ns[i] for i in keep],
        [row.wording[i] for i in keep],
        {new: row.more_zones[old] for new, old in enumerate(keep) if old in row.more_zones},
    )
