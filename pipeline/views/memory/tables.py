"""The SQLite projection of the inbox topics, `memory` and `runs`.

Of the signed records, only those that are trusted and chained get in.
"""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

from pipeline.events.decisions import Change, Merge, Undo
from pipeline.events.drafts import INBOXES, Routed
from pipeline.events.envelope import Place, Trust
from pipeline.events.errors import InputError, VerificationError
from pipeline.events.runs import Outcome, decode_run_record
from pipeline.events.topics import Topic
from pipeline.log.interface import Log, Record
from pipeline.log.sqlite import insert
from pipeline.memory import paths
from pipeline.memory.checks import check
from pipeline.memory.frontmatter import to_display
from pipeline.memory.index import summarise
from pipeline.memory.ledger import next_in_chain, open_routed
from pipeline.views.files import count_unsound, delete_files, open_view
from pipeline.views.memory.notes import stands
from pipeline.views.signers import SIGNERS, Signers, holds_under

_VERSION = 6
# A decision's number is its offset plus one. A version holds from `since` up to `until`. One that
# removes a file has no digest, and the summary and words of the version before it.
_SCHEMA = (
    SIGNERS,
    "CREATE TABLE marks (name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    """CREATE TABLE drafts (
        id TEXT PRIMARY KEY, offset INTEGER, robot TEXT, cell TEXT, name TEXT, path TEXT,
        state TEXT, submitted_ms INTEGER, refusal TEXT, record BLOB)""",
    "CREATE INDEX drafts_by_state ON drafts (state, robot, path, offset)",
    "CREATE INDEX drafts_by_cell ON drafts (robot, cell, offset)",
    """CREATE TABLE decisions (
        number INTEGER PRIMARY KEY, id BLOB, key_id BLOB, robot TEXT, actor TEXT, reason TEXT,
        t_ns INTEGER, via TEXT, refusal TEXT, message TEXT, undoes INTEGER)""",
    "CREATE INDEX decisions_by_undone ON decisions (undoes) WHERE undoes NOT NULL",
    "CREATE INDEX decisions_by_id ON decisions (id)",
    "CREATE INDEX decisions_by_robot ON decisions (robot)",
    """CREATE TABLE results (
        number INTEGER, robot TEXT, draft TEXT, cell TEXT, path TEXT, action TEXT, effect TEXT,
        differs INTEGER, message TEXT)""",
    "CREATE INDEX results_by_number ON results (number)",
    "CREATE INDEX results_by_draft ON results (draft)",
    "CREATE INDEX results_by_path ON results (robot, path)",
    """CREATE TABLE verdicts (
        number INTEGER, robot TEXT, cell TEXT, solved INTEGER, source TEXT, draft TEXT)""",
    "CREATE INDEX verdicts_by_cell ON verdicts (robot, cell)",
    "CREATE INDEX verdicts_by_number ON verdicts (number)",
    """CREATE TABLE versions (
        id INTEGER PRIMARY KEY, robot TEXT, path TEXT, revision INTEGER, since INTEGER,
        until INTEGER, t_ns INTEGER, action TEXT, digest BLOB, layer TEXT, title TEXT,
        applies_when TEXT, kind TEXT, confidence TEXT, cells INTEGER, contradictions INTEGER,
        tasks TEXT, entry TEXT, credited TEXT, lesson BLOB, UNIQUE (robot, path, revision))""",
    "CREATE INDEX versions_by_number ON versions (since)",
    "CREATE TABLE contents (id INTEGER PRIMARY KEY, content BLOB)",
    "CREATE VIRTUAL TABLE words USING fts5(title, text, tokenize = 'porter unicode61')",
    """CREATE TABLE run_records (
        offset INTEGER PRIMARY KEY, robot TEXT, cell TEXT, after INTEGER, t_ns INTEGER,
        source TEXT, solved INTEGER, number INTEGER)""",
    "CREATE INDEX run_records_by_cell ON run_records (robot, cell)",
    """CREATE TABLE reads (
        offset INTEGER, path TEXT, revision INTEGER, PRIMARY KEY (offset, path)) WITHOUT ROWID""",
)
_TABLES = (
    "signers",
    "marks",
    "drafts",
    "decisions",
    "results",
    "verdicts",
    "versions",
    "contents",
    "words",
    "run_records",
    "reads",
)
_TOPICS = (*INBOXES.values(), Topic.MEMORY, Topic.RUNS)


def empty_view(stem: Path, log: Log) -> None:
    """Have the view built again, in its own file if that is sound, since others may hold it."""
    if count_unsound(stem):
        delete_files(stem)
    with closing(MemoryTables(stem, log).database) as database, database.transaction() as db:
        for table in _TABLES:
            db.execute(f"DELETE FROM {table}")


class MemoryTables:
    """`distrust` is the latest reason for which a record's signature didn't count."""

    def __init__(self, stem: Path, log: Log) -> None:
        self._stem, self._path = stem, stem.with_stem(f"{stem.stem}-v{_VERSION}")
        self._open()
        self.distrust: str | None = None
        self._log = log

    def _open(self) -> None:
        self.database = open_view(self._stem, self._path, _SCHEMA, _VERSION)
        self._inode = self._path.stat().st_ino

    def refresh(self, trust: Trust) -> None:
        """Catch up with the log. It starts again if `trust` would have counted other records."""
        if not self._path.exists() or self._path.stat().st_ino != self._inode:
            self._open()
        marks = dict(self.database.query("SELECT name, value FROM marks"))
        ends = {topic: self._log.bounds(topic)[0].end for topic in _TOPICS}
        if holds_under(self.database, trust) and all(marks.get(t, 0) == ends[t] for t in _TOPICS):
            return
        replaced = any(marks.get(topic, 0) > end for topic, end in ends.items())
        with self.database.transaction() as connection:
            marks = dict(connection.execute("SELECT name, value FROM marks"))
            if replaced or not holds_under(self.database, trust):
                marks = {}
                for table in _TABLES:
                    connection.execute(f"DELETE FROM {table}")
            head = marks.get("head", b"")
            for topic, end in ends.items():
                signers = Signers(trust, topic, 0)
                for record in self._log.scan(topic, 0, marks.get(topic, 0), end):
                    if topic is Topic.RUNS:
                        _add_run_record(connection, record)
                    else:
                        signers.note(record)
                        head = self._take(connection, topic, record, head, trust)
                signers.save(connection)
                marks[topic] = max(end, marks.get(topic, 0))
            marks["head"] = head
            rows = [(str(name), value) for name, value in marks.items()]
            connection.executemany("REPLACE INTO marks VALUES (?, ?)", rows)

    def _take(
        self,
        connection: sqlite3.Connection,
        topic: Topic,
        record: Record,
        head: bytes,
        trust: Trust,
    ) -> bytes:
        namespace, (offset, appended_ms, value) = self._log.namespace, record
        try:
            if topic != Topic.MEMORY:
                if routed := open_routed(value, Place(topic, 0, offset), namespace, trust):
                    _add_draft(connection, routed, appended_ms)
            elif found := next_in_chain(value, offset, head, namespace, trust):
                _add_merge(connection, found[0])
                return found[1]
        except VerificationError as error:
            self.distrust = str(error)
        return head


def _add_draft(connection: sqlite3.Connection, routed: Routed, appended_ms: int) -> None:
    if (draft := routed.draft) is None:
        return  # nobody's draft: its reason is in `rejects`
    newest = connection.execute("SELECT offset FROM drafts WHERE id = ?", (routed.id,)).fetchone()
    if newest and newest[0] >= routed.offset:
        return
    path, state, refusal = "", "refused", routed.refusal
    try:
        if refusal is None:
            path, state = check(draft).path, "pending"
    except InputError as error:
        refusal = str(error)
    fate = connection.execute(
        f"SELECT effect FROM results WHERE draft = ? AND effect != 'held' AND {stands('results')} "
        "ORDER BY number DESC",
        (routed.id,),
    ).fetchone()
    names = draft.robot, draft.cell, draft.name, path
    connection.execute(
        "UPDATE drafts INDEXED BY drafts_by_state SET state = 'superseded' "
        "WHERE state = 'pending' AND robot = ? AND cell = ? AND name = ? AND path = ?",
        names,
    )
    row = draft.model_dump(include={"robot", "cell", "name"})
    row |= {"id": routed.id, "offset": routed.offset, "path": path, "refusal": refusal}
    row |= {"state": fate[0] if fate else state, "submitted_ms": appended_ms}
    insert(connection, "drafts", "REPLACE", **row, record=draft.encode())


def _add_run_record(connection: sqlite3.Connection, record: Record) -> None:
    if (found := decode_run_record(record.value)) is None:
        return
    row = found.model_dump(exclude={"notes"})
    row |= {"offset": record.offset, "t_ns": record.appended_ms * 1_000_000}
    insert(connection, "run_records", **row)
    if not isinstance(found, Outcome):
        reads = [(record.offset, *each) for each in found.notes.items()]
        connection.executemany("INSERT INTO reads (offset, path, revision) VALUES (?, ?, ?)", reads)


def _add_merge(connection: sqlite3.Connection, merge: Merge) -> None:
    number, robot = merge.offset + 1, merge.robot
    said = merge.model_dump(
        include={"key_id", "actor", "reason", "t_ns", "via", "refusal", "message"}
    )
    if merge.undo:
        said["undoes"] = merge.undo.number
        _reopen_drafts(connection, merge.undo)
    insert(connection, "decisions", number=number, id=merge.decision, robot=robot, **said)
    for result in merge.results:
        insert(connection, "results", number=number, robot=robot, **dict(result))
        if result.effect != "held":
            fate = result.effect, result.draft
            connection.execute("UPDATE drafts SET state = ? WHERE id = ?", fate)
    for verdict in merge.verdicts:
        insert(connection, "verdicts", number=number, robot=robot, **dict(verdict))
    for change in merge.changes:
        _add_version(connection, merge, change)


def _reopen_drafts(connection: sqlite3.Connection, undo: Undo) -> None:
    connection.executemany(
        """UPDATE drafts SET state = CASE WHEN EXISTS (
            SELECT 1 FROM drafts AS later INDEXED BY drafts_by_cell
            WHERE (robot, cell, name, path) = (drafts.robot, drafts.cell, drafts.name, drafts.path)
            AND offset > drafts.offset
        ) THEN 'superseded' ELSE 'pending' END WHERE id = ?""",
        [(draft,) for draft in undo.drafts],
    )


def _add_version(connection: sqlite3.Connection, merge: Merge, change: Change) -> None:
    path, content, number = change.path, change.content, merge.offset + 1
    before = connection.execute(
        "SELECT id FROM versions WHERE robot = ? AND path = ? AND revision = ?",
        (merge.robot, path, change.revision - 1),
    ).fetchone()
    described = content
    if before:
        connection.execute("UPDATE versions SET until = ? WHERE id = ?", (number, *before))
        connection.execute("DELETE FROM words WHERE rowid = ?", before)
        if content is None:
            last = connection.execute("SELECT content FROM contents WHERE id = ?", before)
            described = next(last, [None])[0]
    summary = summarise(path, described or b"")
    digest = None if content is None else hashlib.sha256(content).digest()
    row = summary._asdict() | {"tasks": "".join(f"\n{task}\n" for task in summary.tasks)}
    row |= {"robot": merge.robot, "path": path, "layer": paths.layer_of(path), "digest": digest}
    row["credited"] = json.dumps(summary.credited)
    row |= {"revision": change.revision, "action": change.action, "t_ns": merge.t_ns}
    added = insert(connection, "versions", **row, since=number).lastrowid
    if content is not None:
        connection.execute("INSERT INTO contents VALUES (?, ?)", (added, content))
    # In lower case for the search by part of a word, since SQLite only folds ASCII.
    text = "" if path == paths.INDEX else to_display(described or b"")
    connection.execute(
        "INSERT INTO words (rowid, title, text) VALUES (?, ?, ?)",
        (added, f"{summary.title} {paths.stem_of(path)}".lower(), text.lower()),
    )
