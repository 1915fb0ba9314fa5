"""The periods that captions describe: phases and annotations."""

import heapq
import json
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from pipeline.tracks.phases import ZONES_NAMED
from pipeline.views.search.captions import Caption, Subject
from pipeline.views.search.phase_rows import (
    DAY_TILES,
    PhaseRow,
    first_tile,
    rows_of_tile,
    rows_reaching,
)
from pipeline.views.search.phases import require_phases
from pipeline.views.search.tables import ANNOTATION, Wording
from pipeline.views.tiling import TILE_NS
from pipeline.views.tracks.reader import TrackReader

_ANNOTATIONS = f"""
    SELECT track, NULL, from_ns, to_ns, '{ANNOTATION}', wording, text, embedding
    FROM annotations JOIN texts ON id = wording WHERE to_ns >= ?1 AND from_ns <= ?2"""


class Captioned(NamedTuple):
    track: str
    frame: str | None
    from_ns: int
    to_ns: int
    kind: str
    wording: int
    text: str


@dataclass(frozen=True)
class Filters:
    """`zones`, if any, narrow only phases here: an annotation doesn't record its zones."""

    from_ns: int
    to_ns: int
    zones: frozenset[str] = frozenset()

    def admits(self, zones: Iterable[str]) -> bool:
        return not (self.zones and self.zones.isdisjoint(zones))


def by_caption(
    reader: TrackReader, ranked: Iterable[tuple[float, list[Caption]]], filters: Filters
) -> Generator[tuple[float, Captioned], None, None]:
    """The periods of the ranked captions, the latest first among equals."""
    with reader.database.connection() as db:
        for score, captions in ranked:
            with closing(_annotations(db, captions, filters)) as annotations:
                merged = heapq.merge(_phases(db, captions, filters), annotations, key=_latest_first)
                yield from ((score, period) for period in merged)


def _latest_first(period: Captioned) -> tuple[int, str, str]:
    return -period.from_ns, period.track, period.text


def _annotations(
    db: Connection, captions: list[Caption], filters: Filters
) -> Generator[Captioned, None, None]:
    wanted = {(who.track, what.id) for who, what in captions if what.kind == ANNOTATION}
    if wanted:
        sql = f"{_ANNOTATIONS} AND wording IN (SELECT value FROM json_each(?3)) "
        sql += "ORDER BY from_ns DESC, track, text, offset"
        given = filters.from_ns, filters.to_ns, json.dumps([id_ for _, id_ in wanted])
        with closing(db.execute(sql, given)) as rows:
            periods = (Captioned._make(fields) for *fields, _embedding in rows)
            yield from (period for period in periods if (period.track, period.wording) in wanted)


def _phases(db: Connection, captions: list[Caption], filters: Filters) -> Iterator[Captioned]:
    """The latest first. A tile is unpacked only if a caption occurs in it, and its turn comes."""
    wanted: dict[Subject, dict[int, Wording]] = defaultdict(dict)
    for who, what in captions:
        if what.kind == ANNOTATION:
            continue
        if filters.admits(what.zones) or len(what.zones) == ZONES_NAMED:
            wanted[who][what.id] = what
    for tile_ns, subjects in _tiles(db, wanted, filters):
        rows = rows_reaching(db, [who.track for who in subjects], tile_ns, filters.from_ns)
        found = (
            _in_row(row, who, wanted[who], filters) for who in subjects for row in rows[who.track]
        )
        yield from heapq.merge(*found, key=_latest_first)


def _tiles(
    db: Connection, wanted: dict[Subject, dict[int, Wording]], filters: Filters
) -> Iterator[tuple[int, list[Subject]]]:
    """The tiles in which wanted phases start, the latest first, each with their tracks."""
    asked = []
    for who, mine in wanted.items():
        for what in mine.values():
            # Only a gap outlasts its tile.
            gap = what.kind == "unobserved"
            first_ns = first_tile(db, who.track, filters.from_ns) if gap else filters.from_ns - 1
            asked.append((what.id, who.name_id, first_ns // TILE_NS // DAY_TILES))
    last = filters.to_ns // TILE_NS
    days: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for day, name_id, hours in db.execute(
        "SELECT day, name, hours FROM json_each(?) CROSS JOIN captions "
        "ON wording = json_extract(value, '$[0]') AND name = json_extract(value, '$[1]') "
        "AND day BETWEEN json_extract(value, '$[2]') AND ?",
        (json.dumps(asked), last // DAY_TILES),
    ):
        days[day][name_id] |= hours
    subjects = {who.name_id: who for who in wanted}
    for day in sorted(days, reverse=True):
        for hour in reversed(range(min(DAY_TILES, last + 1 - day * DAY_TILES))):
            if there := [subjects[id_] for id_, hours in days[day].items() if hours >> hour & 1]:
                yield (day * DAY_TILES + hour) * TILE_NS, there


def _in_row(
    row: PhaseRow, who: Subject, wanted: dict[int, Wording], filters: Filters
) -> Iterator[Captioned]:
    for i in reversed(row.overlapping(filters.from_ns, filters.to_ns)):
        what = wanted.get(row.wording[i])
        if what and filters.admits((*what.zones, *row.more_zones.get(i, ()))):
            period = row.frame, row.from_ns[i], row.to_ns[i]
            yield Captioned(
                who.track, *period, what.kind, what.id, what.caption(who.track, who.label)
            )


def by_embedding(
    reader: TrackReader, vector: bytes, tracks: Sequence[str], filters: Filters
) -> list[tuple[float, Captioned]]:
    """The annotations that came with an embedding of this length, by cosine."""
    rows = reader.database.query(
        f"{_ANNOTATIONS} AND length(embedding) = ?3 "
        "AND track IN (SELECT value FROM json_each(?4)) ORDER BY track, offset",
        (filters.from_ns, filters.to_ns, len(vector), json.dumps(list(tracks))),
    )
    query = np.frombuffer(vector, "<f4")
    scored = [
        (float(np.frombuffer(embedding, "<f4") @ query), Captioned._make(fields))
        for *fields, embedding in rows
    ]
    scored.sort(key=lambda item: (-item[0], -item[1].from_ns))
    return [(round(min(score, 1.0), 4), period) for score, period in scored if score > 0]


def whole_phase(reader: TrackReader, period: Captioned) -> Captioned:
    """The index cuts phases at each full hour. Join the parts."""
    if period.kind == "unobserved":
        return period

    def parts(border_ns: int, tile_ns: int) -> list[tuple[int, int]]:
        """The phases with the same caption in a tile on one side of the border."""
        require_phases(reader, [period.track], (border_ns - 1, border_ns))
        with reader.database.connection() as db:
            rows = rows_of_tile(db, period.track, tile_ns)
        return [
            (from_ns, to_ns)
            for row in rows
            for from_ns, to_ns, id_ in zip(row.from_ns, row.to_ns, row.wording, strict=True)
            if (row.frame, id_) == (period.frame, period.wording)
        ]

    from_ns, to_ns = period.from_ns, period.to_ns
    while from_ns % TILE_NS == 0:
        earlier = parts(from_ns, from_ns - TILE_NS)
        if not earlier or earlier[-1][1] != from_ns:
            break
        from_ns = earlier[-1][0]
    while to_ns % TILE_NS == 0:
        later = parts(to_ns, to_ns)
        if not later or later[0][0] != to_ns:
            break
        to_ns = later[0][1]
    return period._replace(from_ns=from_ns, to_ns=to_ns)
