"""Ranking captions by their words and meaning."""

import json
import math
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from sqlite3 import Connection
from typing import NamedTuple, Protocol

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from pipeline.events import limits
from pipeline.events.rows import Floats, Mask
from pipeline.log.sqlite import Database
from pipeline.views.search.phase_rows import rows_of_period
from pipeline.views.search.tables import ANNOTATION, TRACK, Wording, wordings

Vector = NDArray[np.float32]

_TERMS = 32
_LEAST_COSINE = 0.2
# A query that names only a place is more often about a stop there than about passing by.
_PASSING = 0.9
_VECTORS_AT_ONCE = 256
_CACHED_VECTORS = 2**15
# Words joined by a hyphen or the like, as in rack-a1, stay one phrase.
_TERM = re.compile(r"[^\W_]+(?:[-_/.][^\W_]+)*")
_FILLERS = re.compile(
    "a|an|and|are|at|by|did|do|does|for|from|has|have|how|in|is|it|its|of|on|or|that|the|"
    "there|this|to|was|were|what|when|where|which|who|with"
)


class Embedder(Protocol):
    name: str

    def embed(self, text: str) -> Vector:
        """A unit vector."""


class Subject(NamedTuple):
    """A track as captions name it. The ids are those of its name and label in `texts`, or 0."""

    track: str
    label: str | None
    name_id: int
    label_id: int


Caption = tuple[Subject, Wording]


class _Captions:
    """Some captions, with an array of each thing that their scores depend on."""

    def __init__(self, db: Connection, used: dict[str, set[int]]) -> None:
        """`used` has the ids of each track's wordings."""
        rows = db.execute(
            "SELECT value, label, texts.id, coalesce(labels.text, 0) FROM json_each(?) CROSS JOIN "
            f"texts ON kind = '{TRACK}' AND texts.text = value LEFT JOIN labels ON track = value",
            (json.dumps(list(used)),),
        )
        subjects = list(map(Subject._make, rows))
        known = wordings(db, set().union(*used.values()))
        self.listed = [(who, known[id_]) for who in subjects for id_ in used[who.track]]
        self.tracks = {who.track: who.name_id for who in subjects}
        gists: dict[str, int] = {}

        @cache
        def features(label: str | None, id_: int) -> tuple[int, int, bool, bool]:
            gist, kind = known[id_].gist(label), known[id_].kind
            place = gists.setdefault(gist, len(gists))
            return place, gist.count(" ") + 1, kind == ANNOTATION, kind == "stationary"

        columns = [
            (who.name_id, who.label_id, wording.id, *features(who.label, wording.id))
            for who, wording in self.listed
        ]
        self.name, label, wording, self.gist, self.words, annotation, stop = (
            np.array(columns, np.int64).reshape(-1, 7).T
        )
        # The texts whose words a caption holds. An annotation's don't include its track's label.
        self.texts = np.stack([self.name, np.where(annotation, 0, label), wording])
        self.prior = np.where(annotation | stop, 1.0, _PASSING)
        self.gists = list(gists)
        self.vectors: Vector | None = None
        self.embedded = np.zeros(len(gists), np.bool_)


class Ranking:
    """Keeps the captions of all time in memory between searches, and reloads when they change."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._lock = threading.Lock()
        self._all: tuple[int, _Captions] | None = None
        self._vectors: LRUCache[str, Vector] = LRUCache(_CACHED_VECTORS)

    def ranked(
        self, text: str, tracks: Sequence[str], period: tuple[int, int], embedder: Embedder | None
    ) -> Iterable[tuple[float, list[Caption]]]:
        """The matching captions of the tracks and period, best first, grouped by score."""
        with self._lock:
            with self.database.connection() as db:
                db.execute("BEGIN")  # so that the texts are those of these captions
                if period == (-limits.TIME_NS, limits.TIME_NS):
                    captions = self._of_all_time(db)
                else:
                    captions = _Captions(db, _used(db, tracks, *period))
                mine = np.isin(captions.name, [captions.tracks.get(track, 0) for track in tracks])
                if not mine.any():
                    return []
                scores = _by_words(db, text, captions, mine)
            if embedder:
                cosine = self._by_meaning(text, embedder, captions, mine)
                found = (scores > 0) | (cosine >= _LEAST_COSINE)
                scores = np.where(found, (scores + cosine.clip(0, 1)) / 2, 0)
        return _grouped(captions, (scores * captions.prior).round(4), mine & (scores > 0))

    def _of_all_time(self, db: Connection) -> _Captions:
        (changes,) = db.execute("SELECT changes FROM cursor").fetchone()
        if self._all is None or self._all[0] != changes:
            used: dict[str, set[int]] = {}
            for track, wording in db.execute(
                "SELECT text, wording FROM (SELECT DISTINCT wording, name FROM captions) "
                "CROSS JOIN texts ON id = name UNION ALL SELECT track, wording FROM annotations"
            ):
                used.setdefault(track, set()).add(wording)
            self._all = changes, _Captions(db, used)
        return self._all[1]

    def _by_meaning(self, text: str, embedder: Embedder, captions: _Captions, mine: Mask) -> Floats:
        query = embedder.embed(text)
        if captions.vectors is None:
            captions.vectors = np.zeros((len(captions.gists), len(query)), np.float32)
        lacking = np.unique(captions.gist[mine & ~captions.embedded[captions.gist]]).tolist()
        for start in range(0, len(lacking), _VECTORS_AT_ONCE):
            some = lacking[start : start + _VECTORS_AT_ONCE]
            captions.vectors[some] = self._fetch([captions.gists[i] for i in some], embedder)
            captions.embedded[some] = True
        cosine: Floats = (captions.vectors @ query).astype(np.float64)[captions.gist]
        return cosine

    def _fetch(self, gists: list[str], embedder: Embedder) -> list[Vector]:
        vectors, made = [], []
        for gist in gists:
            if gist not in self._vectors:
                sql = "SELECT vector FROM vectors WHERE gist = ? AND model = ?"
                if rows := self.database.query(sql, (gist, embedder.name)):
                    self._vectors[gist] = np.frombuffer(rows[0][0], np.float32)
                else:
                    self._vectors[gist] = embedder.embed(gist)
                    made.append((gist, embedder.name, self._vectors[gist].tobytes()))
            vectors.append(self._vectors[gist])
        if made:
            with self.database.transaction() as db:
                db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", made)
        return vectors


def _used(db: Connection, tracks: Sequence[str], from_ns: int, to_ns: int) -> dict[str, set[int]]:
    """Each track's wordings in a period. Those of others depend on what happens to be indexed."""
    used: dict[str, set[int]] = {track: set() for track in tracks}
    for track, row in rows_of_period(db, tracks, from_ns, to_ns):
        within = row.overlapping(from_ns, to_ns)
        used[track].update(row.wording[within.start : within.stop])
    for track, wording in db.execute(
        "SELECT track, wording FROM json_each(?) CROSS JOIN annotations ON track = value "
        "WHERE to_ns >= ? AND from_ns <= ?",
        (json.dumps(list(tracks)), from_ns, to_ns),
    ):
        used[track].add(wording)
    return used


def _by_words(db: Connection, text: str, captions: _Captions, mine: Mask) -> Floats:
    """The share of the query that a caption holds, rare words counting most.

    Rarity is counted among the caller's tracks and period, where FTS5's own bm25 would let a
    score reveal the captions of others.
    """
    terms = list(dict.fromkeys(_TERM.findall(text.lower())))
    terms = [term for term in terms if not _FILLERS.fullmatch(term)] or terms
    scores, total = np.zeros(len(mine)), 1e-9
    for term in terms[:_TERMS]:
        # Quoted, so that the query is only ever words and never FTS syntax.
        rows = db.execute("SELECT rowid FROM words(?)", (f'"{term}"',)).fetchall()
        holds = np.isin(captions.texts, np.array(rows, np.int64)).any(axis=0) & mine
        weight = math.log(1 + mine.sum() / max(holds.sum(), 1))
        scores += holds * weight
        total += weight
    # Of two captions that hold the same words, the shorter is more about them.
    result: Floats = scores / total * (0.95 + 0.05 / captions.words)
    return result


def _grouped(
    captions: _Captions, scores: Floats, found: Mask
) -> Iterator[tuple[float, list[Caption]]]:
    order = np.flatnonzero(found)
    order = order[np.argsort(-scores[order], kind="stable")]
    cuts = [*np.flatnonzero(np.diff(scores[order], prepend=2)).tolist(), len(order)]
    for start, stop in pairwise(cuts):
        yield float(scores[order[start]]), [captions.listed[i] for i in order[start:stop].tolist()]
