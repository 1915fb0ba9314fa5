"""Ranking captions by their words and meaning, and finding the periods that they describe."""

import json
import math
import re
import threading
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pipeline.events import limits
from pipeline.events.rows import Floats
from pipeline.log.sqlite import Database
from pipeline.tracks.phases import SYNONYMS
from pipeline.views.search.annotations import ANNOTATION
from pipeline.views.search.phases import refresh_phases
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.tiles import TILE_NS

Vector = NDArray[np.float32]

_TERMS = 32
_LEAST_COSINE = 0.2
# A query that names only a place is more often about a stop there than about passing by.
_PASSING = 0.9
_VECTORS_AT_ONCE = 256
# Words joined by a hyphen or the like, as in rack-a1, stay one phrase.
_TERM = re.compile(r"[^\W_]+(?:[-_/.][^\W_]+)*")
_FILLERS = re.compile(
    "a|an|and|are|at|by|did|do|does|for|from|has|have|how|in|is|it|its|of|on|or|that|the|"
    "there|this|to|was|were|what|when|where|which|who|with"
)
_COLUMNS = "p.track, frame, from_ns, to_ns, p.kind, caption, text"
_PERIODS = "periods AS p JOIN captions ON captions.id = caption"
_FILTERS = """to_ns >= ?1 AND from_ns <= ?2 AND (?3 IS NULL OR offset IS NOT NULL
    OR EXISTS (SELECT 1 FROM json_each(zones) WHERE value = ?3))"""


class Embedder(Protocol):
    name: str

    def embed(self, text: str) -> Vector:
        """A unit vector."""


class Ranking:
    """Keeps the captions in memory between searches, and reloads when they change."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._lock = threading.Lock()
        self._state: object = None
        self._vectors: dict[str, Vector] = {}

    def ranked(
        self, text: str, tracks: Sequence[str], period: tuple[int, int], embedder: Embedder | None
    ) -> list[tuple[float, list[int]]]:
        """The matching captions of the tracks and period, best first, grouped by score."""
        with self._lock:
            self._load()
            mine = np.isin(self._track, [self._tracks.get(track, -1) for track in tracks])
            if period != (-limits.TIME_NS, limits.TIME_NS):
                mine &= np.isin(self._ids, self._used(tracks, *period))
            if not mine.any():
                return []
            scores = self._by_words(text, mine)
            if embedder:
                cosine = self._by_meaning(text, embedder, mine)
                found = (scores > 0) | (cosine >= _LEAST_COSINE)
                scores = np.where(found, (scores + cosine.clip(0, 1)) / 2, 0)
            found = mine & (scores > 0)
            ids, scores = self._ids[found], (scores * self._prior)[found].round(4)
        order = np.argsort(-scores, kind="stable")
        starts = np.flatnonzero(np.diff(scores[order], prepend=2))
        listed, cuts = ids[order].tolist(), [*starts.tolist(), len(order)]
        values = scores[order][starts].tolist()
        return [(score, listed[a:b]) for score, a, b in zip(values, cuts, cuts[1:], strict=False)]

    def _used(self, tracks: Sequence[str], from_ns: int, to_ns: int) -> list[int]:
        """The captions of a period. Those of others depend on what happens to be indexed."""
        earlier = (
            "SELECT from_ns FROM periods WHERE track = value AND offset IS NULL "
            f"AND from_ns < ?2 - {TILE_NS} ORDER BY from_ns DESC LIMIT 1"
        )
        each = "SELECT caption FROM json_each(?1) CROSS JOIN periods INDEXED BY"
        within = "ON track = value WHERE to_ns >= ?2 AND from_ns <= ?3"
        rows = self.database.query(
            f"{each} periods_by_track {within} "
            f"AND from_ns >= coalesce(({earlier}), ?2 - {TILE_NS}) "
            f"UNION {each} annotations_by_track {within} AND offset IS NOT NULL",
            (json.dumps(list(tracks)), from_ns, to_ns),
        )
        return [caption for (caption,) in rows]

    def _load(self) -> None:
        state = self.database.query("SELECT count(*), max(id) FROM captions")
        if state == self._state:
            return
        rows = self.database.query("SELECT id, track, gist, kind FROM captions ORDER BY id")
        self._tracks: dict[str, int] = {}
        self._gists: dict[str, int] = {}
        self._ids = np.array([row[0] for row in rows], np.int64)
        self._track = np.array([self._tracks.setdefault(r[1], len(self._tracks)) for r in rows])
        self._gist = np.array([self._gists.setdefault(r[2], len(self._gists)) for r in rows])
        self._words = np.array([row[2].count(" ") + 1 for row in rows])
        stops = SYNONYMS["stationary"], ANNOTATION
        self._prior = np.array([1.0 if row[3] in stops else _PASSING for row in rows])
        self._vectors = {gist: self._vectors[gist] for gist in self._gists.keys() & self._vectors}
        self._matrix: Vector | None = None
        self._state = state

    def _by_words(self, text: str, mine: NDArray[np.bool_]) -> Floats:
        """The share of the query that a caption holds, rare words counting most.

        Rarity is counted among the caller's tracks and period, where FTS5's own bm25 would let a
        score reveal the captions of others.
        """
        terms = list(dict.fromkeys(_TERM.findall(text.lower())))
        terms = [term for term in terms if not _FILLERS.fullmatch(term)] or terms
        scores, total = np.zeros(len(mine)), 1e-9
        for term in terms[:_TERMS]:
            # Quoted, so that the query is only ever words and never FTS syntax.
            rows = self.database.query("SELECT rowid FROM words(?)", (f'"{term}"',))
            holds = np.isin(self._ids, np.array(rows, np.int64)) & mine
            weight = math.log(1 + mine.sum() / max(holds.sum(), 1))
            scores += holds * weight
            total += weight
        # Of two captions that hold the same words, the shorter is more about them.
        result: Floats = scores / total * (0.95 + 0.05 / self._words)
        return result

    def _by_meaning(self, text: str, embedder: Embedder, mine: NDArray[np.bool_]) -> Floats:
        query = embedder.embed(text)
        if self._matrix is None:
            self._matrix = np.zeros((len(self._gists), len(query)), np.float32)
            self._filled = np.zeros(len(self._gists), np.bool_)
        lacking = np.unique(self._gist[mine & ~self._filled[self._gist]]).tolist()
        gists = list(self._gists) if lacking else []
        for start in range(0, len(lacking), _VECTORS_AT_ONCE):
            some = lacking[start : start + _VECTORS_AT_ONCE]
            self._fetch([gists[place] for place in some], embedder)
            self._matrix[some] = [self._vectors[gists[place]] for place in some]
            self._filled[some] = True
        cosine: Floats = (self._matrix @ query).astype(np.float64)[self._gist]
        return cosine

    def _fetch(self, gists: list[str], embedder: Embedder) -> None:
        made = []
        for gist in gists:
            if gist in self._vectors:
                continue
            sql = "SELECT vector FROM vectors WHERE gist = ? AND model = ?"
            if rows := self.database.query(sql, (gist, embedder.name)):
                self._vectors[gist] = np.frombuffer(rows[0][0], np.float32)
            else:
                self._vectors[gist] = embedder.embed(gist)
                made.append((gist, embedder.name, self._vectors[gist].tobytes()))
        if made:
            with self.database.transaction() as db:
                db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", made)


class Captioned(NamedTuple):
    track: str
    frame: str | None
    from_ns: int
    to_ns: int
    kind: str
    caption: int
    text: str


@dataclass(frozen=True)
class Filters:
    """`zone` narrows only phases here: an annotation doesn't record its zones."""

    from_ns: int
    to_ns: int
    zone: str | None


def by_caption(
    reader: TrackReader, ranked: Iterable[tuple[float, list[int]]], filters: Filters
) -> Generator[tuple[float, Captioned], None, None]:
    """The periods of the ranked captions, the latest first among equals."""
    for score, ids in ranked:
        with reader.database.connection() as db:
            rows = db.execute(
                f"SELECT {_COLUMNS} FROM {_PERIODS} WHERE caption IN (SELECT value FROM "
                f"json_each(?4)) AND {_FILTERS} ORDER BY from_ns DESC, p.track, text",
                (filters.from_ns, filters.to_ns, filters.zone, json.dumps(ids)),
            )
            try:
                yield from ((score, Captioned(*row)) for row in rows)
            finally:
                rows.close()


def by_embedding(
    reader: TrackReader, vector: bytes, tracks: Sequence[str], filters: Filters
) -> list[tuple[float, Captioned]]:
    """The annotations that came with an embedding of this length, by cosine."""
    rows = reader.database.query(
        f"SELECT {_COLUMNS}, embedding FROM {_PERIODS} WHERE offset IS NOT NULL AND {_FILTERS} "
        "AND length(embedding) = ?4 AND p.track IN (SELECT value FROM json_each(?5))",
        (filters.from_ns, filters.to_ns, filters.zone, len(vector), json.dumps(list(tracks))),
    )
    query = np.frombuffer(vector, "<f4")
    scored = [(float(np.frombuffer(row[-1], "<f4") @ query), Captioned(*row[:-1])) for row in rows]
    scored.sort(key=lambda item: (-item[0], -item[1].from_ns))
    return [(round(min(score, 1.0), 4), period) for score, period in scored if score > 0]


def whole_phase(reader: TrackReader, period: Captioned) -> Captioned:
    """The index cuts phases at each full hour. Join the parts."""
    if period.kind == "unobserved":
        return period

    def query(sql: str, t_ns: int) -> list[tuple[int]]:
        refresh_phases(reader, [period.track], (t_ns - 1, t_ns))
        return reader.database.query(sql, (period.caption, period.frame, t_ns))

    mine = "FROM periods WHERE caption = ?1 AND frame = ?2"
    earlier = f"SELECT from_ns {mine} AND to_ns = ?3 AND from_ns BETWEEN ?3 - {TILE_NS} AND ?3"
    while period.from_ns % TILE_NS == 0 and (rows := query(earlier, period.from_ns)):
        period = period._replace(from_ns=rows[0][0])
    later = f"SELECT to_ns {mine} AND from_ns = ?3"
    while period.to_ns % TILE_NS == 0 and (rows := query(later, period.to_ns)):
        period = period._replace(to_ns=rows[0][0])
    return period
