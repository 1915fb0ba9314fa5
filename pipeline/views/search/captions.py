"""The captions of some tracks in a period, and how well annotations fit words and meaning."""

import json
import math
import threading
from collections.abc import Sequence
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
# Phrases of which any one will do.
Term = tuple[str, ...]

_VECTORS_AT_ONCE = 256
_CACHED_VECTORS = 2**15


class Embedder(Protocol):
    name: str

    def embed(self, text: str) -> Vector:
        """A unit vector."""


class Subject(NamedTuple):
    """A track as captions name it. `name_id` is that of its name in `texts`."""

    track: str
    label: str | None
    name_id: int


Caption = tuple[Subject, Wording]


class Captions:
    """`stock` has the captions of phases. Each array has an entry for each of `annotations`."""

    def __init__(self, db: Connection, used: dict[str, set[int]]) -> None:
        """`used` has the ids of each track's wordings."""
        rows = db.execute(
            "SELECT value, label, texts.id FROM json_each(?) CROSS JOIN texts "
            f"ON kind = '{TRACK}' AND texts.text = value LEFT JOIN labels ON track = value",
            (json.dumps(list(used)),),
        )
        subjects = list(map(Subject._make, rows))
        known = wordings(db, set().union(*used.values()))
        listed = [(who, known[id_]) for who in subjects for id_ in used[who.track]]
        self.stock = [caption for caption in listed if caption[1].kind != ANNOTATION]
        self.annotations = [caption for caption in listed if caption[1].kind == ANNOTATION]
        self._name_ids = {who.track: who.name_id for who in subjects}
        texts: dict[str, int] = {}
        columns = [
            (who.name_id, what.id, texts.setdefault(what.text, len(texts)), what.text.count(" "))
            for who, what in self.annotations
        ]
        self.name, self.wording, self.text, spaces = np.array(columns, np.int64).reshape(-1, 4).T
        self.words = spaces + 1
        self.texts = list(texts)
        self.vectors: Vector | None = None
        self.embedded = np.zeros(len(texts), np.bool_)

    def of(self, tracks: Sequence[str]) -> Mask:
        return np.isin(self.name, [self._name_ids.get(track, 0) for track in tracks])


class Ranking:
    """Keeps the captions of all time in memory between searches, and reloads when they change."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._lock = threading.RLock()
        self._all: tuple[int, Captions] | None = None
        self._vectors: LRUCache[str, Vector] = LRUCache(_CACHED_VECTORS)

    def captions(self, tracks: Sequence[str], period: tuple[int, int]) -> Captions:
        """Those of the period. They may include other tracks' too."""
        with self._lock, self.database.connection() as db:
            db.execute("BEGIN")  # so that the texts are those of these captions
            if period == (-limits.TIME_NS, limits.TIME_NS):
                return self._of_all_time(db)
            return Captions(db, _used(db, tracks, *period))

    def holding(self, captions: Captions, term: Term) -> Mask:
        """The annotations that hold the term, or whose track's name does."""
        # Quoted, so that a term is only ever words and never FTS syntax.
        query = " OR ".join('"{}"'.format(phrase.replace('"', " ")) for phrase in term)
        ids = np.array(self.database.query("SELECT rowid FROM words(?)", (query,)), np.int64)
        return np.isin(captions.wording, ids) | np.isin(captions.name, ids)

    def cosines(self, captions: Captions, mine: Mask, text: str, embedder: Embedder) -> Floats:
        query = embedder.embed(text)
        with self._lock:
            if captions.vectors is None:
                captions.vectors = np.zeros((len(captions.texts), len(query)), np.float32)
            lacking = np.unique(captions.text[mine & ~captions.embedded[captions.text]]).tolist()
            if lacking:
                texts = [captions.texts[i] for i in lacking]
                captions.vectors[lacking] = self.vectors(texts, embedder)
                captions.embedded[lacking] = True
            cosine: Floats = (captions.vectors @ query).astype(np.float64)[captions.text]
        return cosine

    def vectors(self, texts: Sequence[str], embedder: Embedder) -> Vector:
        """A row for each text. They are kept in the view, so they must not be a caller's words."""
        found: list[Vector] = []
        with self._lock:
            for start in range(0, len(texts), _VECTORS_AT_ONCE):
                found += self._fetch(texts[start : start + _VECTORS_AT_ONCE], embedder)
        return np.array(found)

    def _of_all_time(self, db: Connection) -> Captions:
        (changes,) = db.execute("SELECT changes FROM cursor").fetchone()
        if self._all is None or self._all[0] != changes:
            used: dict[str, set[int]] = {}
            for track, wording in db.execute(
                "SELECT text, wording FROM (SELECT DISTINCT wording, name FROM captions) "
                "CROSS JOIN texts ON id = name UNION ALL SELECT track, wording FROM annotations"
            ):
                used.setdefault(track, set()).add(wording)
            self._all = changes, Captions(db, used)
        return self._all[1]

    def _fetch(self, gists: Sequence[str], embedder: Embedder) -> list[Vector]:
        vectors, made = [], []
        for gist in gists:
            if (vector := self._vectors.get(gist)) is None:
                sql = "SELECT vector FROM vectors WHERE gist = ? AND model = ?"
                if rows := self.database.query(sql, (gist, embedder.name)):
                    vector = np.frombuffer(rows[0][0], np.float32)
                else:
                    vector = embedder.embed(gist)
                    made.append((gist, embedder.name, vector.tobytes()))
                self._vectors[gist] = vector
            vectors.append(vector)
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


def share_held(holdings: Sequence[Mask], mine: Mask) -> Floats:
    """The share of some terms that each annotation holds, rare terms counting most.

    Rarity is counted among the caller's tracks and period, where FTS5's own bm25 would let a
    score reveal the captions of others.
    """
    if not holdings:
        return np.zeros(len(mine))
    weights = [math.log(2 + mine.sum() / max((holds & mine).sum(), 1)) for holds in holdings]
    share: Floats = np.average(holdings, axis=0, weights=weights)
    return share
