"""Keeps a derived index up to date, an hour of a track at a time.

An hour's rows depend only on the data in it and a margin around it. So rebuilding the hours that
new segments touch gives what a rebuild from the start would.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from sqlite3 import Connection

import numpy as np

from pipeline.events.times import SECOND_NS
from pipeline.tracks.timeline import Timeline
from pipeline.tracks.visits import merge_periods
from pipeline.views.reading import Reading

TILE_NS = 3600 * SECOND_NS
MARGIN_NS = 60 * SECOND_NS

_TILES_AT_ONCE = 24
_DIRTY_AT_ONCE = 256

# Replaces a track's rows that start in [from_ns, to_ns), given its timeline in each frame.
Build = Callable[[Connection, str, list[Timeline], int, int], None]


def refresh(reading: Reading, stage: str, tracks: Sequence[str], build: Build) -> None:
    waiting = "SELECT DISTINCT track FROM dirty WHERE stage = ?"
    mine = f"{waiting} AND track IN (SELECT value FROM json_each(?))"
    for (track,) in reading.database.query(mine, (stage, json.dumps(list(tracks)))):
        while _refresh_some(reading, stage, track, build):
            pass


def _refresh_some(reading: Reading, stage: str, track: str, build: Build) -> bool:
    with reading.database.transaction() as db:
        # No one can add a segment while we hold the write lock.
        whole = reading.whole()
        rows = db.execute(
            "SELECT rowid, from_ns, to_ns FROM dirty WHERE stage = ? AND track = ? "
            "ORDER BY from_ns LIMIT ?",
            (stage, track, _DIRTY_AT_ONCE),
        ).fetchall()
        changed = _joined([(low, high + TILE_NS) for _, low, high in rows])
        periods = [(low, high - TILE_NS) for low, high in changed]
        periods += [(t, t) for period in periods for t in _neighbours(whole, track, *period)]
        tiles = [
            (_tile(low - MARGIN_NS), _tile(high + MARGIN_NS) + TILE_NS) for low, high in periods
        ]
        for from_ns, to_ns in _joined(tiles):
            _rebuild(db, whole, track, from_ns, to_ns, build)
        db.executemany("DELETE FROM dirty WHERE rowid = ?", [row[:1] for row in rows])
    return len(rows) == _DIRTY_AT_ONCE


def _joined(periods: list[tuple[int, int]]) -> list[tuple[int, int]]:
    _, lows, highs = merge_periods(*np.array(sorted(periods), np.int64).reshape(-1, 2).T)
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


def _neighbours(reading: Reading, track: str, from_ns: int, to_ns: int) -> Iterator[int]:
    """The observations on either side of a period, from which an edge or a gap leads to it."""
    for frame in reading.frames(track):
        ends = reading.timeline(track, frame, from_ns, from_ns).last_ns
        yield from np.sort(ends[ends < from_ns])[-1:].tolist()
        starts = reading.timeline(track, frame, to_ns, to_ns).first_ns
        yield from np.sort(starts[starts > to_ns])[:1].tolist()


def _rebuild(
    db: Connection, reading: Reading, track: str, from_ns: int, to_ns: int, build: Build
) -> None:
    frames = reading.frames(track)
    while from_ns < to_ns:
        stop_ns = min(from_ns + _TILES_AT_ONCE * TILE_NS, to_ns)
        period = from_ns - MARGIN_NS, stop_ns + MARGIN_NS
        lines = [line for frame in frames if (line := reading.timeline(track, frame, *period))]
        build(db, track, lines, from_ns, stop_ns)
        # Leap over empty years, such as a clock reset leaves.
        later = [line.t_ns[line.t_ns >= stop_ns].min(initial=to_ns) for line in lines]
        from_ns = max(stop_ns, _tile(int(min(later, default=to_ns))) - TILE_NS)


def _tile(t_ns: int) -> int:
    return t_ns - t_ns % TILE_NS
