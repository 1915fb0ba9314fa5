"""The index of phases, built from checkpointed segments and zones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from sqlite3 import Connection
from typing import NamedTuple, cast

import numpy as np

from pipeline.tracks.phases import ZONES_NAMED, Kind, Motion, Phase, caption, unobserved
from pipeline.tracks.runs import STRAY
from pipeline.tracks.timeline import Timeline
from pipeline.views.search.phase_rows import PhaseRow, replace_tile, rows_of_period
from pipeline.views.search.tables import drop_unused, label_of, phase_wording_id, subject, wordings
from pipeline.views.search.zones import NearbyZones
from pipeline.views.tiling import MARGIN_NS, TILE_NS, tile_of
from pipeline.views.tracks.indexes import DamagedTile, refresh
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.tables import STATE_FRAME


class _Found(NamedTuple):
    from_ns: int
    to_ns: int
    kind: Kind
    zones: tuple[str, ...]


def refresh_phases(
    reader: TrackReader, tracks: Sequence[str], period: tuple[int, int]
) -> list[DamagedTile]:
    return refresh(reader, "phases", tracks, period, partial(_build, NearbyZones()))


def require_phases(reader: TrackReader, tracks: Sequence[str], period: tuple[int, int]) -> None:
    """Build the phases of the period. Raise if damage may hide any of them."""
    for track, tile_ns, error in refresh_phases(reader, tracks, period):
        end_ns = tile_ns + TILE_NS
        if end_ns >= period[0] or _gap_may_last(reader, track, end_ns, period[0]):
            raise error


def _gap_may_last(reader: TrackReader, track: str, from_ns: int, to_ns: int) -> bool:
    """Whether no phase starts in the period, and an observation follows it."""
    with reader.database.connection() as db:
        rows = list(rows_of_period(db, [track], from_ns, to_ns))
        followed = db.execute(
            "SELECT 1 FROM frames CROSS JOIN spans INDEXED BY spans_by_last USING (track, frame) "
            "WHERE track = ? AND frame != ? AND last_ns >= ? LIMIT 1",
            (track, STATE_FRAME, to_ns),
        ).fetchall()
    return bool(followed) and not any(from_ns <= row.from_ns[0] < to_ns for _, row in rows)


def find_phases(reader: TrackReader, track: str, from_ns: int, to_ns: int) -> list[Phase]:
    """The phases that overlap the period, cut to it."""
    require_phases(reader, [track], (from_ns, to_ns))
    with reader.database.connection() as db:
        db.execute("BEGIN")  # so that the wordings are those of these rows
        rows = [row for _, row in rows_of_period(db, [track], from_ns, to_ns)]
        known = wordings(db, {id_ for row in rows for id_ in row.wording})
        who = subject(track, label_of(db, track))
    found: list[Phase] = []
    for row in sorted(rows, key=lambda row: (row.frame, row.from_ns[0])):
        for i in row.overlapping(from_ns, to_ns):
            wording = known[row.wording[i]]
            kind, zones = cast(Kind, wording.kind), (*wording.zones, *row.more_zones.get(i, ()))
            start_ns, stop_ns = max(row.from_ns[i], from_ns), min(row.to_ns[i], to_ns)
            phase = Phase(track, row.frame, kind, start_ns, stop_ns, zones, f"{who} {wording.text}")
            if found and _continues(found[-1], phase):
                zones = tuple(dict.fromkeys(found[-1].zones + zones))
                text = caption(who, kind, zones)
                found[-1] = replace(found[-1], to_ns=stop_ns, zones=zones, text=text)
            elif start_ns < stop_ns or from_ns == to_ns:
                found.append(phase)
    return sorted(found, key=lambda phase: phase.from_ns)


def _continues(before: Phase, phase: Phase) -> bool:
    """Whether only the end of an hour divides the two."""
    same = (before.frame, before.kind, before.to_ns) == (phase.frame, phase.kind, phase.from_ns)
    return same and phase.kind != "unobserved" and phase.from_ns % TILE_NS == 0


def _build(
    zones: NearbyZones, db: Connection, track: str, lines: list[Timeline], from_ns: int, to_ns: int
) -> None:
    motions = []
    for line in lines:
        order = np.argsort(line.t_ns, kind="stable")
        main = order[line.flags[line.anchor_run[order]] != STRAY]
        motions.append(Motion(line, zones.along(db, line.frame, line.xyz[main, :2])))
        _note_extents(db, track, line, from_ns, to_ns)
    tiles: dict[int, dict[str, list[_Found]]] = defaultdict(lambda: defaultdict(list))
    for frame, phase in _phases(motions, from_ns, to_ns):
        tiles[tile_of(phase.from_ns)][frame].append(phase)
    wording_id = cache(partial(phase_wording_id, db))

    def row(frame: str, phases: list[_Found]) -> PhaseRow:
        starts, stops, kinds, places = zip(*sorted(phases), strict=True)
        ids = [wording_id(k, p[:ZONES_NAMED]) for k, p in zip(kinds, places, strict=True)]
        more = {i: p[ZONES_NAMED:] for i, p in enumerate(places) if len(p) > ZONES_NAMED}
        return PhaseRow(frame, starts, stops, ids, more)

    unused: set[int] = set()
    for tile_ns in range(from_ns, to_ns, TILE_NS):
        unused |= replace_tile(db, track, tile_ns, [row(*item) for item in tiles[tile_ns].items()])
    drop_unused(db, track, unused)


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


def _phases(motions: list[Motion], from_ns: int, to_ns: int) -> Iterator[tuple[str, _Found]]:
    for motion in motions:
        for tile_ns in range(from_ns, to_ns, TILE_NS):
            for kind, start_ns, stop_ns, zones in motion.phases(
                tile_ns, tile_ns + TILE_NS, MARGIN_NS
            ):
                yield motion.frame, _Found(start_ns, stop_ns, kind, zones)
    for motion, start_ns, stop_ns in unobserved(motions):
        if from_ns <= start_ns < to_ns:
            yield motion.frame, _Found(start_ns, stop_ns, "unobserved", motion.zones_at(start_ns))
