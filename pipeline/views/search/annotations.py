"""The `annotations` topic in the view: zones, labels and outside captions."""

import json
from collections.abc import Iterable, Iterator
from sqlite3 import Connection

from pipeline.events import annotations
from pipeline.events.annotations import Annotation, Caption, Label, Removal, Zone
from pipeline.events.errors import FormatError
from pipeline.events.topics import Topic
from pipeline.log.interface import Log, Record
from pipeline.log.sqlite import Database, insert
from pipeline.views.tracks.tiles import outdate_near, outdate_track

ANNOTATION = "annotation"


def annotations_read(database: Database) -> int:
    return int(database.query("SELECT offset FROM cursor")[0][0])


def follow_annotations(log: Log, database: Database, end: int) -> bool:
    """Take in the topic up to `end`. Return whether any of it removed something."""
    removed = False
    while annotations_read(database) < end:
        with database.transaction() as db:
            start = db.execute("SELECT offset FROM cursor").fetchone()[0]
            records = log.read(Topic.ANNOTATIONS, 0, start, end)
            for offset, annotation in readable(records):
                removed |= _apply(db, offset, annotation)
            cursor = records[-1].offset + 1 if records else max(start, end)
            db.execute("UPDATE cursor SET offset = ?", (cursor,))
    return removed


def readable(records: Iterable[Record]) -> Iterator[tuple[int, Annotation]]:
    for record in records:
        try:
            yield record.offset, annotations.decode_annotation(record.value)
        except FormatError:
            continue  # text is only an index, so a bad record must not stop a query


def stored_zones(
    database: Database, name: str | None = None, frame: str | None = None
) -> list[Zone]:
    rows = database.query(
        "SELECT name, frame, polygons FROM zones WHERE name = coalesce(?, name) "
        "AND frame = coalesce(?, frame) ORDER BY name, frame",
        (name, frame),
    )
    return [Zone(name=name, frame=frame, polygons=json.loads(text)) for name, frame, text in rows]


def has_room_for_caption(database: Database, track: str) -> bool:
    with database.connection() as db:
        return _caption_count(db, track) < annotations.CAPTIONS_PER_TRACK


def _caption_count(db: Connection, track: str) -> int:
    sql = "SELECT count(*) FROM periods INDEXED BY annotations_by_track WHERE track = ?"
    return int(db.execute(f"{sql} AND offset IS NOT NULL", (track,)).fetchone()[0])


def caption_id(db: Connection, track: str, kind: str, text: str, gist: str) -> int:
    row = track, kind, text, gist
    sql = "SELECT id FROM captions WHERE (track, kind, text, gist) = (?, ?, ?, ?)"
    if found := db.execute(sql, row).fetchone():
        return int(found[0])
    return db.execute("INSERT INTO captions VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0


def _apply(db: Connection, offset: int, item: Annotation) -> bool:
    match item:
        case Zone():
            sql = "DELETE FROM zones WHERE (name, frame) = (?, ?) RETURNING polygons"
            for (old,) in db.execute(sql, (item.name, item.frame)).fetchall():
                outdate_near(db, item.model_copy(update={"polygons": json.loads(old)}))
            count = db.execute("SELECT count(*) FROM zones").fetchone()[0]
            if item.polygons and count < annotations.ZONES:
                row = item.name, item.frame, json.dumps(item.polygons)
                db.execute("INSERT INTO zones VALUES (?, ?, ?)", row)
                outdate_near(db, item)
        case Label():
            db.execute("REPLACE INTO labels VALUES (?, ?, ?)", (item.track, item.label, offset))
            outdate_track(db, item.track)
        case Caption() if _caption_count(db, item.track) < annotations.CAPTIONS_PER_TRACK:
            caption = caption_id(db, item.track, ANNOTATION, item.text, item.text)
            period = item.model_dump(include={"track", "from_ns", "to_ns"})
            period |= {"kind": ANNOTATION, "zones": "[]", "embedding": item.embedding or None}
            insert(db, "periods", **period, caption=caption, offset=offset)
        case Removal():
            listed = "offset IN (SELECT value FROM json_each(?))"
            given = (json.dumps(item.offsets),)
            periods = db.execute(
                f"DELETE FROM periods WHERE offset IS NOT NULL AND {listed}", given
            )
            labels = db.execute(f"DELETE FROM labels WHERE {listed}", given)
            return bool(periods.rowcount or labels.rowcount)
    return False
