"""`visits`, through an R-tree of boxes in time and space, each round a few edges of a track."""

from collections.abc import Sequence
from functools import partial
from sqlite3 import Connection

import numpy as np

from pipeline.events import limits
from pipeline.events.rows import Ints
from pipeline.events.times import SECOND_NS
from pipeline.kernels.regions import Region
from pipeline.tracks.timeline import Timeline
from pipeline.tracks.visits import Near, Visit, merge_periods, near_edges, visits
from pipeline.views.reading import Reading, Span
from pipeline.views.tiles import TILE_NS, refresh

_EDGES_IN_A_BOX = 32
_ROOM_M = 1e-4
# Hits further apart than this are loaded apart, so the history between them isn't read.
_CLUSTER_NS = 48 * TILE_NS


def refresh_places(reading: Reading, tracks: Sequence[str]) -> None:
    refresh(reading, "places", tracks, _build)


def find_visits(
    reading: Reading,
    tracks: Sequence[str],
    frame: str,
    region: Region,
    from_ns: int,
    to_ns: int,
    exact: bool = False,
) -> list[Visit]:
    refresh_places(reading, tracks)
    (x0, y0), (x1, y1) = (corner.tolist() for corner in region.bounds)
    # Joined by SQLite, since a row for each box would cost more than all the geometry.
    hits = dict(
        reading.database.query(
            "SELECT track, group_concat(from_ns || ',' || to_ns) FROM places WHERE t1 >= ? "
            "AND t0 <= ? AND x1 >= ? AND x0 <= ? AND y1 >= ? AND y0 <= ? AND frame = ? "
            "AND track = coalesce(?, track) GROUP BY track",
            (
                *(from_ns / SECOND_NS - 1, to_ns / SECOND_NS + 1, x0, x1, y0, y1),
                *(frame, tracks[0] if len(tracks) == 1 else None),
            ),
        )
    )
    found = []
    for track in tracks:
        live = _provisional_periods(reading, track, frame)
        if not live and track not in hits:
            continue
        indexed = np.fromstring(hits.get(track, ""), np.int64, sep=",")
        low, high = np.append(indexed, np.array(live, np.int64)).reshape(-1, 2).T
        if len(asked := np.flatnonzero((high >= from_ns) & (low <= to_ns))):
            asked = asked[np.argsort(low[asked])]
            merged = np.column_stack(merge_periods(low[asked], high[asked])[1:])
            cuts = np.flatnonzero(np.diff(merged[:, 0] // _CLUSTER_NS)) + 1
            look = partial(_near, reading, track, frame, region, (from_ns, to_ns), exact)
            parts = [look(cluster) for cluster in np.split(merged, cuts)]
            found += visits(track, frame, parts, region, from_ns, to_ns)
    return found


def last_visit(
    reading: Reading, track: str, frame: str, region: Region, until_ns: int, exact: bool
) -> Visit | None:
    """The last likely visit, or else the last near miss.

    It looks back in growing steps, so a recent visit costs the same however long the past.
    """
    if not (line := reading.timeline(track, frame, until_ns, until_ns)):
        return None
    to_ns, reach_ns, near_miss = min(until_ns, int(line.last_ns.max())), TILE_NS, None
    while to_ns >= -limits.TIME_NS:
        from_ns = max(to_ns - reach_ns, -limits.TIME_NS)
        for visit in reversed(find_visits(reading, [track], frame, region, from_ns, to_ns, exact)):
            if visit.likely:
                return visit
            near_miss = near_miss or visit
        to_ns, reach_ns = from_ns - 1, reach_ns * 8
    return near_miss


def _near(
    reading: Reading,
    track: str,
    frame: str,
    region: Region,
    asked: tuple[int, int],
    exact: bool,
    periods: Ints,
) -> Near:
    def touching(spans: list[Span]) -> list[Span]:
        first_ns, last_ns = np.array([span[2:] for span in spans], np.int64).reshape(-1, 2).T
        place = np.searchsorted(periods[:, 0], last_ns, "right") - 1
        keep = (place >= 0) & (periods[place, 1] >= first_ns)
        return [span for span, wanted in zip(spans, keep.tolist(), strict=True) if wanted]

    whole = max(int(periods[0, 0]), asked[0]), min(int(periods[-1, 1]), asked[1])
    near = near_edges(reading.timeline(track, frame, *whole, needs=touching), region, periods)
    asked_for = (near.t_ns[:, 1] >= asked[0]) & (near.t_ns[:, 0] <= asked[1])
    if not exact or not near.error_m[asked_for].any():
        return near
    # Only the edges that may enter are read from the source.
    order = np.argsort(near.t_ns[asked_for, 0])
    periods = np.column_stack(merge_periods(*near.t_ns[asked_for][order].T)[1:])
    line = reading.timeline(track, frame, *whole, exact=True, needs=touching)
    return near_edges(line, region, periods)


def _provisional_periods(reading: Reading, track: str, frame: str) -> list[list[int]]:
    """The tail has no index: look at all of it, and at any bridge that leads to it."""
    periods = []
    for item in reading.tail(track).evidence(track):
        if trace := item.trace(frame):
            gap_ns = item.max_gap_ns
            low, high = int(trace.t_ns.min()) - gap_ns, int(trace.t_ns.max()) + gap_ns
            periods.append([max(low, -limits.TIME_NS), min(high, limits.TIME_NS)])
    return periods


def _build(db: Connection, track: str, lines: list[Timeline], from_ns: int, to_ns: int) -> None:
    old = "FROM place_keys WHERE track = ? AND from_ns >= ? AND from_ns < ?"
    db.execute(f"DELETE FROM places WHERE id IN (SELECT id {old})", (track, from_ns, to_ns))
    db.execute(f"DELETE {old}", (track, from_ns, to_ns))
    for line in lines:
        for first_ns, last_ns, *box in _boxes(line, from_ns, to_ns):
            key = db.execute("INSERT INTO place_keys VALUES (NULL, ?, ?)", (track, first_ns))
            seconds = first_ns / SECOND_NS, last_ns / SECOND_NS
            row = key.lastrowid, *seconds, *box, track, line.frame, first_ns, last_ns
            db.execute("INSERT INTO places VALUES (?,?,?,?,?,?,?,?,?,?,?)", row)


def _boxes(line: Timeline, from_ns: int, to_ns: int) -> list[tuple[float, ...]]:
    edges = line.edges()
    start_ns = line.t_ns[edges.start]
    mine = np.flatnonzero((start_ns >= from_ns) & (start_ns < to_ns))
    mine = mine[np.argsort(start_ns[mine], kind="stable")]
    if not len(mine):
        return []
    start_ns, end = start_ns[mine], edges.end[mine]
    opens = np.arange(len(mine)) % _EDGES_IN_A_BOX == 0
    opens[1:] |= np.diff(start_ns // TILE_NS) != 0
    groups = np.flatnonzero(opens)
    a, b = line.xyz[edges.start[mine], :2], line.xyz[end, :2]
    room = edges.error_m[mine, None] + _ROOM_M
    low = np.minimum.reduceat(np.minimum(a, b) - room, groups)
    high = np.maximum.reduceat(np.maximum(a, b) + room, groups)
    last_ns = np.maximum.reduceat(line.t_ns[end], groups)
    columns = start_ns[groups], last_ns, low[:, 0], high[:, 0], low[:, 1], high[:, 1]
    return list(zip(*(column.tolist() for column in columns), strict=True))
