"""The tables of zones, labels, annotations and phases, and the texts that they share.

A caption is a track with a wording. Each text is stored once, however many captions hold it.
"""

import json
from collections.abc import Iterable
from sqlite3 import Connection
from typing import NamedTuple

from pipeline.log.sqlite import insert
from pipeline.tracks.phases import Kind, caption

# The kinds of text, besides the kinds of phase.
ANNOTATION, TRACK = "annotation", "track"

SCHEMA = (
    # The next offset of `annotations`, and a count that tells a search to load the captions again.
    "CREATE TABLE cursor AS SELECT 0 AS offset, 0 AS changes",
    """CREATE TABLE zones (
        name TEXT, frame TEXT, x0 REAL, y0 REAL, x1 REAL, y1 REAL, polygons TEXT,
        PRIMARY KEY (name, frame))""",
    """CREATE TABLE texts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT, text TEXT, zones TEXT,
        UNIQUE (kind, text, zones))""",
    """CREATE VIRTUAL TABLE words USING fts5(
        text, content='texts', content_rowid='id', columnsize=0,
        tokenize='porter unicode61 remove_diacritics 2')""",
    """CREATE TRIGGER text_added AFTER INSERT ON texts BEGIN
        INSERT INTO words (rowid, text) VALUES (new.id, new.text); END""",
    """CREATE TRIGGER text_removed AFTER DELETE ON texts BEGIN
        INSERT INTO words (words, rowid, text) VALUES ('delete', old.id, old.text); END""",
    # A gist is what gets embedded: an annotation's text, or words for a kind of zone.
    "CREATE TABLE vectors (gist TEXT, model TEXT, vector BLOB, PRIMARY KEY (gist, model))",
    "CREATE TABLE labels (track TEXT PRIMARY KEY, label TEXT, offset INTEGER) WITHOUT ROWID",
    # `name` and `wording` below are ids in `texts`.
    """CREATE TABLE annotations (
        offset INTEGER PRIMARY KEY, track TEXT, wording INTEGER, from_ns INTEGER, to_ns INTEGER,
        embedding BLOB)""",
    "CREATE INDEX annotations_by_track ON annotations (track)",
    "CREATE INDEX annotations_by_wording ON annotations (wording)",
    # The phases that start in a tile. `unobserved_ns` is where its last gap ends, if it has one.
    """CREATE TABLE phases (
        track TEXT, tile_ns INTEGER, frame TEXT, unobserved_ns INTEGER, packed BLOB,
        UNIQUE (track, tile_ns, frame))""",
    # `hours` has a bit for each tile of the day in which a phase with this caption starts.
    """CREATE TABLE captions (
        wording INTEGER, name INTEGER, day INTEGER, hours INTEGER,
        PRIMARY KEY (wording, name, day)) WITHOUT ROWID""",
    *(
        f"""CREATE TRIGGER {table}_{change} AFTER {change} ON {table} BEGIN
        UPDATE cursor SET changes = changes + 1; END"""
        for table in ("labels", "annotations", "captions")
        for change in ("insert", "delete")
    ),
)


class Wording(NamedTuple):
    """What a caption says of its track. `zones` are those that a phase's text names."""

    id: int
    kind: str
    text: str
    zones: tuple[str, ...]

    def caption(self, track: str, label: str | None) -> str:
        return self.text if self.kind == ANNOTATION else f"{subject(track, label)} {self.text}"


def subject(track: str, label: str | None) -> str:
    return f"{label} ({track})" if label else track


def label_of(db: Connection, track: str) -> str | None:
    row = db.execute("SELECT label FROM labels WHERE track = ?", (track,)).fetchone()
    return row[0] if row else None


def text_id(db: Connection, kind: str, text: str, zones: tuple[str, ...] = ()) -> int:
    """The id of a text, which is added if it is new."""
    key = {"kind": kind, "text": text, "zones": json.dumps(zones)}
    sql = "SELECT id FROM texts WHERE (kind, text, zones) = (:kind, :text, :zones)"
    if found := db.execute(sql, key).fetchone():
        return int(found[0])
    return insert(db, "texts", **key).lastrowid or 0


def phase_wording_id(db: Connection, kind: Kind, zones: tuple[str, ...]) -> int:
    return text_id(db, kind, caption("", kind, zones).removeprefix(" "), zones)


def wordings(db: Connection, ids: Iterable[int]) -> dict[int, Wording]:
    rows = db.execute(
        "SELECT id, kind, text, zones FROM texts WHERE id IN (SELECT value FROM json_each(?))",
        (json.dumps(list(ids)),),
    )
    return {
        id_: Wording(id_, kind, text, () if zones == "[]" else tuple(json.loads(zones)))
        for id_, kind, text, zones in rows
    }


def drop_unused(db: Connection, track: str, ids: Iterable[int]) -> None:
    """Delete what only a track's dropped periods used, given the ids of their wordings."""
    for wording in wordings(db, ids).values():
        mine = (
            "SELECT 1 FROM captions WHERE wording = ?1 "
            f"AND name IN (SELECT id FROM texts WHERE kind = '{TRACK}' AND text = ?2)"
        )
        if db.execute(mine, (wording.id, track)).fetchone():
            continue
        # If another track shares the vector, it is only made again.
        db.execute("DELETE FROM vectors WHERE gist = ?", (wording.text,))
        db.execute(
            "DELETE FROM texts WHERE id = ?1 "
            "AND NOT EXISTS (SELECT 1 FROM captions WHERE wording = ?1) "
            "AND NOT EXISTS (SELECT 1 FROM annotations WHERE wording = ?1)",
            (wording.id,),
        )
    db.execute(
        f"DELETE FROM texts WHERE kind = '{TRACK}' AND text = ?1 "
        "AND NOT EXISTS (SELECT 1 FROM phases WHERE track = ?1) "
        "AND NOT EXISTS (SELECT 1 FROM annotations WHERE track = ?1)",
        (track,),
    )
