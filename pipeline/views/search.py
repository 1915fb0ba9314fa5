"""From ranked captions to hits. The text chooses a period; the segments give all the rest."""

import json
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.tracks.answers import Answer, answers, preference
from pipeline.tracks.timeline import Receipt
from pipeline.views.annotations import ANNOTATION
from pipeline.views.reading import Reading
from pipeline.views.tiles import TILE_NS

_COLUMNS = "p.track, frame, from_ns, to_ns, p.kind, caption, text"
_PERIODS = "periods AS p JOIN captions ON captions.id = caption"
_FILTERS = """to_ns >= ?1 AND from_ns <= ?2 AND (?3 IS NULL OR offset IS NOT NULL
    OR EXISTS (SELECT 1 FROM json_each(zones) WHERE value = ?3))"""


@dataclass(frozen=True, slots=True)
class Hit:
    """A period whose caption matches. `kind` is a phase's kind, or `annotation`.

    `text` is untrusted. `position` is where the track was in the middle of the period.
    """

    track: str
    from_ns: int
    to_ns: int
    kind: str
    text: str
    score: float
    position: Answer
    receipts: tuple[Receipt, ...]


class Period(NamedTuple):
    track: str
    frame: str | None
    from_ns: int
    to_ns: int
    kind: str
    caption: int
    text: str


@dataclass(frozen=True)
class Filters:
    """A phase knows its zones. Whether an annotation's period touches `zone`, `visited` says."""

    from_ns: int
    to_ns: int
    zone: str | None
    visited: Callable[[str, int, int], bool]


def by_caption(
    reading: Reading, ranked: Iterable[tuple[float, list[int]]], filters: Filters
) -> Generator[tuple[float, Period], None, None]:
    """The periods of the ranked captions, the latest first among equals."""
    for score, ids in ranked:
        with reading.database.connection() as db:
            rows = db.execute(
                f"SELECT {_COLUMNS} FROM {_PERIODS} WHERE caption IN (SELECT value FROM "
                f"json_each(?4)) AND {_FILTERS} ORDER BY from_ns DESC, p.track, text",
                (filters.from_ns, filters.to_ns, filters.zone, json.dumps(ids)),
            )
            try:
                yield from ((score, Period(*row)) for row in rows)
            finally:
                rows.close()


def by_embedding(
    reading: Reading, vector: bytes, tracks: Sequence[str], filters: Filters
) -> list[tuple[float, Period]]:
    """The annotations that came with an embedding of this length, by cosine."""
    rows = reading.database.query(
        f"SELECT {_COLUMNS}, embedding FROM {_PERIODS} WHERE offset IS NOT NULL AND {_FILTERS} "
        "AND length(embedding) = ?4 AND p.track IN (SELECT value FROM json_each(?5))",
        (filters.from_ns, filters.to_ns, filters.zone, len(vector), json.dumps(list(tracks))),
    )
    query = np.frombuffer(vector, "<f4")
    scored = [(float(np.frombuffer(row[-1], "<f4") @ query), Period(*row[:-1])) for row in rows]
    scored.sort(key=lambda item: (-item[0], -item[1].from_ns))
    return [(round(min(score, 1.0), 4), period) for score, period in scored if score > 0]


def hits(
    reading: Reading, scored: Iterable[tuple[float, Period]], filters: Filters, limit: int
) -> list[Hit]:
    found: dict[Period, float] = {}
    for score, period in scored:
        if period.kind != ANNOTATION:
            found.setdefault(_whole(reading, period), score)
        elif filters.zone is None or filters.visited(period.track, period.from_ns, period.to_ns):
            found.setdefault(period, score)
        if len(found) == limit:
            break
    return [_hit(reading, period, score) for period, score in found.items()]


def _whole(reading: Reading, period: Period) -> Period:
    """The index cuts phases at each full hour. Join the parts."""
    if period.kind == "unobserved":
        return period
    query, same = reading.database.query, (period.caption, period.frame)
    mine = "FROM periods WHERE caption = ?1 AND frame = ?2"
    earlier = f"SELECT from_ns {mine} AND to_ns = ?3 AND from_ns BETWEEN ?3 - {TILE_NS} AND ?3"
    while period.from_ns % TILE_NS == 0 and (rows := query(earlier, (*same, period.from_ns))):
        period = period._replace(from_ns=rows[0][0])
    later = f"SELECT to_ns {mine} AND from_ns = ?3"
    while period.to_ns % TILE_NS == 0 and (rows := query(later, (*same, period.to_ns))):
        period = period._replace(to_ns=rows[0][0])
    return period


def _hit(reading: Reading, period: Period, score: float) -> Hit:
    track, frame, from_ns, to_ns, kind, _, text = period
    middle_ns = (from_ns + to_ns) // 2
    positions = [Answer(track, "unknown", middle_ns, middle_ns)]
    receipts: dict[str, Receipt] = {}
    for name in [frame] if frame else reading.frames(track):
        line = reading.timeline(track, name, from_ns, to_ns)
        positions += [a for a in answers(track, line, np.array([middle_ns])) if a.frame]
        receipts |= {receipt.id: receipt for receipt in line.citing_range(from_ns, to_ns)[0]}
    position = min(positions, key=preference)
    return Hit(track, from_ns, to_ns, kind, text, score, position, tuple(receipts.values()))
