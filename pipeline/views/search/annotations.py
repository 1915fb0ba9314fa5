"""The `annotations` topic in the view: zones, labels, outside captions, images and links."""

import json
from collections.abc import Iterable, Iterator
from sqlite3 import Connection

from pipeline.events import annotations
from pipeline.events.annotations import (
    Annotation,
    Caption,
    Image,
    Label,
    Member,
    OfTrack,
    Removal,
    Zone,
)
from pipeline.events.errors import FormatError
from pipeline.events.topics import Topic
from pipeline.log.interface import Log, Record
from pipeline.log.sqlite import Database, insert
from pipeline.views.search.tables import ANNOTATION, TRACK, drop_unused, text_id
from pipeline.views.search.zones import edit_zones


def annotations_read(database: Database) -> int:
    return int(database.query("SELECT offset FROM cursor")[0][0])


def follow_annotations(log: Log, database: Database, end: int) -> bool:
    """Take in the topic up to `end`. Return whether any of it removed something."""
    removed = False
    while annotations_read(database) < end:
        with database.transaction() as db:
            start = db.execute("SELECT offset FROM cursor").fetchone()[0]
            records = log.read(Topic.ANNOTATIONS, 0, start, end)
            items = list(readable(records))
            edit_zones(db, [item for _, item in items if isinstance(item, Zone)])
            for offset, item in items:
                removed |= _apply(db, offset, item)
            cursor = records[-1].offset + 1 if records else max(start, end)
            db.execute("UPDATE cursor SET offset = ?", (cursor,))
    return removed


def readable(records: Iterable[Record]) -> Iterator[tuple[int, Annotation]]:
    for record in records:
        try:
            yield record.offset, annotations.decode_annotation(record.value)
        except FormatError:
            continue  # text is only an index, so a bad record must not stop a query


def remembered(database: Database, offset: int) -> OfTrack | None:
    """Whose annotation the view read at that offset. A caption comes without its contents."""
    for track, label in database.query(
        "SELECT track, label FROM labels WHERE offset = ?", (offset,)
    ):
        return Label(track=track, label=label)
    sql = "SELECT track, from_ns, to_ns FROM annotations WHERE offset = ?"
    for track, from_ns, to_ns in database.query(sql, (offset,)):
        return Caption(track=track, from_ns=from_ns, to_ns=to_ns, text="?")
    for track, link in database.query("SELECT track, link FROM links WHERE offset = ?", (offset,)):
        return Member(track=track, link=link)
    return None


def has_room_for_caption(database: Database, track: str) -> bool:
    with database.connection() as db:
        return _caption_count(db, track) < annotations.CAPTIONS_PER_TRACK


def _caption_count(db: Connection, track: str) -> int:
    sql = "SELECT count(*) FROM annotations WHERE track = ?"
    return int(db.execute(sql, (track,)).fetchone()[0])


def _apply(db: Connection, offset: int, item: Annotation) -> bool:
    match item:
        case Label(track=track, label=label):
            _drop_labels(db, "track = ?", track)
            insert(db, "labels", track=track, label=label, offset=offset)
        case Caption() if _caption_count(db, item.track) < annotations.CAPTIONS_PER_TRACK:
            text_id(db, TRACK, item.track)
            period = item.model_dump(include={"track", "from_ns", "to_ns"})
            period |= {"wording": text_id(db, ANNOTATION, item.text), "offset": offset}
            insert(db, "annotations", **period, embedding=item.embedding or None)
            if isinstance(item, Image):
                place = {"track": item.track, "middle_ns": (item.from_ns + item.to_ns) // 2}
                insert(db, "images", offset=offset, id=item.id, **place)
        case Member(track=track, link=link):
            insert(db, "links", "REPLACE", track=track, link=link, offset=offset)
        case Removal():
            listed, offsets = "offset IN (SELECT value FROM json_each(?))", json.dumps(item.offsets)
            sql = f"DELETE FROM annotations WHERE {listed} RETURNING track, wording"
            captions = db.execute(sql, (offsets,)).fetchall()
            for track, wording in set(captions):
                drop_unused(db, track, [wording])
            db.execute(f"DELETE FROM images WHERE {listed}", (offsets,))
            members = db.execute(f"DELETE FROM links WHERE {listed}", (offsets,)).rowcount
            return _drop_labels(db, listed, offsets) or bool(captions or members)
    return False


def _drop_labels(db: Connection, where: str, value: str) -> bool:
    return db.execute(f"DELETE FROM labels WHERE {where}", (value,)).rowcount > 0
