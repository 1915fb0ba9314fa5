"""The index of phases, built from checkpointed segments, zones and labels."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from sqlite3 import Connection

import numpy as np

from pipeline.kernels.regions import Region
from pipeline.tracks.phases import SYNONYMS, Kind, Motion, Phase, caption, gist, unobserved
from pipeline.tracks.timeline import Timeline
from pipeline.views.search.annotations import caption_id, stored_zones
from pipeline.views.tracks.indexes import refresh
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.tiles import MARGIN_NS, TILE_NS


def refresh_phases(reader: TrackReader, tracks: Sequence[str], period: tuple[int, int]) -> None:
    refresh(reader, "phases", tracks, period, partial(_build, reader))


def find_phases(reader: TrackReader, track: str, from_ns: int, to_ns: int) -> list[Phase]:
    """The phases that overlap the period, cut to it."""
    refresh_phases(reader, [track], (from_ns, to_ns))
    mine = "FROM periods WHERE track = ?1 AND offset IS NULL"
    rows = reader.database.query(
        f"SELECT frame, kind, max(from_ns, ?2), min(to_ns, ?3), zones {mine} "
        "AND to_ns >= ?2 AND from_ns <= ?3 AND from_ns >= coalesce((SELECT from_ns "
        f"{mine} AND from_ns < ?2 - {TILE_NS} ORDER BY from_ns DESC LIMIT 1), ?2 - {TILE_NS}) "
        "ORDER BY frame, from_ns",
        (track, from_ns, to_ns),
    )
    found: list[Phase] = []
    for frame, kind, start_ns, stop_ns, places in rows:
        phase = Phase(track, frame, kind, start_ns, stop_ns, tuple(json.loads(places)), "")
        if found and _continues(found[-1], phase):
            both = tuple(dict.fromkeys(found[-1].zones + phase.zones))
            found[-1] = replace(found[-1], to_ns=stop_ns, zones=both)
        elif start_ns < stop_ns or from_ns == to_ns:
            found.append(phase)
    with reader.database.connection() as db:
        subject = _subject(track, _label(db, track))
    found.sort(key=lambda phase: phase.from_ns)
    return [replace(phase, text=caption(subject, phase.kind, phase.zones)) for phase in found]


def _continues(before: Phase, phase: Phase) -> bool:
    """Whether only the end of an hour divides the two."""
    same = (before.frame, before.kind, before.to_ns) == (phase.frame, phase.kind, phase.from_ns)
    return same and phase.kind != "unobserved" and phase.from_ns % TILE_NS == 0


def _label(db: Connection, track: str) -> str | None:
    row = db.execute("SELECT label FROM labels WHERE track = ?", (track,)).fetchone()
    return row[0] if row else None


def _subject(track: str, label: str | None) -> str:
    return f"{label} ({track})" if label else track


def _build(
    reader: TrackReader, db: Connection, track: str, lines: list[Timeline], from_ns: int, to_ns: int
) -> None:
    db.execute(
        "DELETE FROM periods WHERE track = ? AND offset IS NULL AND from_ns >= ? AND from_ns < ?",
        (track, from_ns, to_ns),
    )
    label = _label(db, track)

    @cache
    def wording(kind: Kind, places: tuple[str, ...]) -> tuple[str, int]:
        text = caption(_subject(track, label), kind, places)
        found = caption_id(db, track, SYNONYMS[kind], text, gist(label, kind, places))
        return json.dumps(places), found

    motions = []
    for line in lines:
        regions = {
            z.name: Region.of(z.rings) for z in stored_zones(reader.database, frame=line.frame)
        }
        motions.append(Motion(line, regions))
        _note_extents(db, track, line, from_ns, to_ns)
    rows = [
        (track, frame, start_ns, stop_ns, kind, *wording(kind, places))
        for frame, kind, start_ns, stop_ns, places in _periods(motions, from_ns, to_ns)
    ]
    columns = "track, frame, from_ns, to_ns, kind, zones, caption"
    db.executemany(f"INSERT INTO periods ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    db.execute(
        "DELETE FROM captions WHERE track = ? "
        "AND NOT EXISTS (SELECT 1 FROM periods WHERE caption = captions.id)",
        (track,),
    )


def _note_extents(db: Connection, track: str, line: Timeline, from_ns: int, to_ns: int) -> None:
    """Keep each tile's bounding box, so that a zone's edit outdates only the tiles near it."""
    order = np.argsort(line.t_ns, kind="stable")
    t_ns, xy = line.t_ns[order], line.xyz[order, :2]
    for tile_ns in range(from_ns, to_ns, TILE_NS):
        first, last = np.searchsorted(t_ns, [tile_ns - MARGIN_NS, tile_ns + TILE_NS + MARGIN_NS])
        near = xy[max(first - 1, 0) : last + 1]
        db.execute(
            "UPDATE tiles SET x0 = ?, y0 = ?, x1 = ?, y1 = ? "
            "WHERE (track, frame, tile_ns) = (?, ?, ?)",
            (*near.min(axis=0).tolist(), *near.max(axis=0).tolist(), track, line.frame, tile_ns),
        )


def _periods(
    motions: list[Motion], from_ns: int, to_ns: int
) -> Iterator[tuple[str, Kind, int, int, tuple[str, ...]]]:
    for motion in motions:
        for tile_ns in range(from_ns, to_ns, TILE_NS):
            for phase in motion.phases(tile_ns, tile_ns + TILE_NS, MARGIN_NS):
                yield motion.frame, *phase
    for motion, start_ns, stop_ns in unobserved(motions):
        if from_ns <= start_ns < to_ns:
            yield motion.frame, "unobserved", start_ns, stop_ns, motion.zones_at(start_ns)
