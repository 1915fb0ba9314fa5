"""An index of the `alerts` topic. Places and values stay in the log, and are read from there."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from pipeline.events import limits
from pipeline.events.alerts import AlertRecord, End, Start, Withdrawal, decode, decode_alert
from pipeline.events.errors import FormatError
from pipeline.events.topics import Topic
from pipeline.log.interface import Log, Record
from pipeline.log.sqlite import insert
from pipeline.views.checksums import make_anew
from pipeline.views.files import count_unsound, delete_files, open_view

_VERSION = 2
_OPEN_NS = limits.TIME_NS + 1
_NAMES = "CREATE TABLE names (track INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)"
_SCHEMA = (
    """CREATE TABLE alerts (
        offset INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, rule TEXT NOT NULL,
        track INTEGER NOT NULL, t_ns INTEGER NOT NULL, ended_ns INTEGER NOT NULL,
        end_offset INTEGER)""",
    "CREATE INDEX alerts_by_time ON alerts (t_ns)",
    "CREATE INDEX alerts_by_track ON alerts (track, ended_ns)",
    "CREATE INDEX alerts_by_end ON alerts (end_offset) WHERE end_offset IS NOT NULL",
    # Workers that crash or overlap write a start twice, and `forget` must find both.
    "CREATE TABLE repeats (offset INTEGER PRIMARY KEY, id BLOB NOT NULL)",
    _NAMES,
    "CREATE TABLE cursor (start INTEGER NOT NULL, next INTEGER NOT NULL)",
    "INSERT INTO cursor VALUES (0, 0)",
)
_COLUMNS = f"offset, id, nullif(ended_ns, {_OPEN_NS}), end_offset"
_CHOSEN = """(:rules IS NULL OR rule IN (SELECT value FROM json_each(:rules)))
    AND (:tracks IS NULL OR track IN (SELECT value FROM json_each(:tracks)))"""
_NEAR_RECORDS = 512


class Indexed(NamedTuple):
    """An alert whose start is at `offset`, and whose end, if any, at `end_offset`."""

    offset: int
    id: bytes
    ended_ns: int | None
    end_offset: int | None


class Found(NamedTuple):
    row: Indexed
    start: Start
    raised_ns: int


class Choice(NamedTuple):
    """The names of rules, and a test of a track's name. None stands for all."""

    rules: Sequence[str] | None = None
    track: Callable[[str], bool] | None = None


class AlertView:
    def __init__(self, log: Log, stem: Path) -> None:
        self.log, self._stem = log, stem
        self._open()

    def sync(self) -> int:
        """Take in what the log has gained, and drop what it has lost. Return the next offset."""
        path = self._database.path
        if not path.exists() or path.stat().st_ino != self._inode:
            self._open()
        while (bounds := self.log.bounds(Topic.ALERTS)[0]) != self._cursor():
            with self._database.transaction() as db:
                start, end = bounds = self.log.bounds(Topic.ALERTS)[0]
                known_start, at = db.execute("SELECT start, next FROM cursor").fetchone()
                if at > end or known_start > start:  # the log was replaced, or the view emptied
                    dropped, at = _drop(db, "1"), 0
                else:
                    dropped = start > known_start and _drop(db, "offset < ?", start)
                records = self.log.read(Topic.ALERTS, 0, max(at, start), end, 2**20)
                for offset, _, value in records:
                    with suppress(FormatError):
                        dropped |= _take(db, offset, decode_alert(value))
                at = records[-1].offset + 1 if records else end
                db.execute("UPDATE cursor SET start = ?, next = ?", (start, at))
                if dropped:
                    _drop_unused_names(db)
            if dropped:
                self._database.empty_wal()
            if at == end:
                break
        return bounds.end

    def has_rule(self, rule: str) -> bool:
        return bool(self._database.query("SELECT 1 FROM alerts WHERE rule = ? LIMIT 1", (rule,)))

    def during(self, choice: Choice, from_ns: int, to_ns: int, limit: int = -1) -> list[Indexed]:
        """The latest that were open at some time in the period, by their start."""
        rows = self._select(
            f"SELECT {_COLUMNS} FROM alerts WHERE t_ns <= :high AND ended_ns >= :low AND "
            f"{_CHOSEN} ORDER BY t_ns DESC, offset DESC LIMIT :limit",
            choice,
            {"low": from_ns, "high": to_ns, "limit": limit},
        )
        return rows[::-1]

    def changed(self, choice: Choice, start: int, stop: int) -> list[Indexed]:
        """Those that started or ended at these offsets."""
        return self._select(
            f"SELECT {_COLUMNS} FROM alerts WHERE {_CHOSEN} AND (offset >= :low AND offset < :high "
            "OR end_offset >= :low AND end_offset < :high) ORDER BY offset",
            choice,
            {"low": start, "high": stop},
        )

    def of_track(self, track: str, from_ns: int, to_ns: int) -> list[Indexed]:
        sql = f"SELECT {_COLUMNS} FROM alerts JOIN names USING (track) "
        sql += "WHERE name = ? AND ended_ns >= ? AND t_ns <= ?"
        return list(map(Indexed._make, self._database.query(sql, (track, from_ns, to_ns))))

    def repeats(self, rows: Sequence[Indexed]) -> list[int]:
        ids = {row.id for row in rows}
        return [at for at, id_ in self._database.query("SELECT * FROM repeats") if id_ in ids]

    def read(self, rows: Sequence[Indexed]) -> Iterator[Found]:
        """The rows with their starts, in order. One that was just erased or is damaged has none."""
        records: dict[int, Record] = {}
        wanted = {row.offset for row in rows}
        for _, near in groupby(sorted(wanted), lambda offset: offset // _NEAR_RECORDS):
            offsets = list(near)
            found = self.log.scan(Topic.ALERTS, 0, offsets[0], offsets[-1] + 1)
            records |= {record.offset: record for record in found if record.offset in wanted}
        for row in rows:
            with suppress(KeyError, FormatError):
                record = records[row.offset]
                yield Found(row, decode(record.value, Start), record.appended_ms * 10**6)

    def close(self) -> None:
        self._database.close()

    def _open(self) -> None:
        self._database = open_view(self._stem, _path(self._stem), _SCHEMA, _VERSION)
        self._inode = self._database.path.stat().st_ino

    def _cursor(self) -> tuple[int, int]:
        start, at = self._database.query("SELECT start, next FROM cursor")[0]
        return start, at

    def _select(self, sql: str, choice: Choice, values: dict[str, int]) -> list[Indexed]:
        with self._database.connection() as db:
            db.execute("BEGIN")
            tracks = None
            if wanted := choice.track:
                names = db.execute("SELECT track, name FROM names")
                tracks = json.dumps([track for track, name in names if wanted(name)])
            rules = None if choice.rules is None else json.dumps(list(choice.rules))
            rows = db.execute(sql, {"rules": rules, "tracks": tracks, **values})
            return list(map(Indexed._make, rows))


def empty_view(stem: Path) -> None:
    """Have the view built again, in its own file if that is sound, since others may hold it."""
    if count_unsound(stem):
        delete_files(stem)
    elif _path(stem).exists():
        database = open_view(stem, _path(stem), _SCHEMA, _VERSION)
        with closing(database), database.transaction() as db:
            db.execute("UPDATE cursor SET next = ?", (2**63 - 1,))


def _path(stem: Path) -> Path:
    return stem.with_stem(f"{stem.stem}-v{_VERSION}")


def _take(db: Connection, offset: int, record: AlertRecord) -> bool:
    """Return whether it removed anything."""
    if isinstance(record, Withdrawal):
        return any([_drop(db, "id = ?", bytes.fromhex(id_)) for id_ in record.ids])  # noqa: C419
    id_ = bytes.fromhex(record.id)
    if isinstance(record, End):
        sql = "UPDATE alerts SET ended_ns = ?, end_offset = ? WHERE id = ? AND end_offset IS NULL"
        db.execute(sql, (record.t_ns, offset, id_))
        return False
    insert(db, "names", "IGNORE", name=record.track)
    (track,) = db.execute("SELECT track FROM names WHERE name = ?", (record.track,)).fetchone()
    columns = {"rule": record.rule, "track": track, "t_ns": record.t_ns, "ended_ns": _OPEN_NS}
    if not insert(db, "alerts", "IGNORE", offset=offset, id=id_, **columns).rowcount:
        insert(db, "repeats", offset=offset, id=id_)
    return False


def _drop(db: Connection, where: str, *values: object) -> bool:
    db.execute(f"DELETE FROM repeats WHERE {where}", values)
    return db.execute(f"DELETE FROM alerts WHERE {where}", values).rowcount > 0


def _drop_unused_names(db: Connection) -> None:
    """The table is made anew, since SQLite leaves copies of rows in pages that stay."""
    sql = "SELECT * FROM names AS n WHERE EXISTS (SELECT 1 FROM alerts WHERE track = n.track)"
    used = db.execute(sql).fetchall()
    make_anew(db, "names", _NAMES)
    db.executemany("INSERT INTO names VALUES (?, ?)", used)
