"""The damage that the view knows of: what it met in the log, and what checks have reported."""

import time
from collections.abc import Callable, Collection, Iterable
from sqlite3 import Connection
from typing import NamedTuple

from pipeline.events import limits
from pipeline.log.sqlite import Database, insert
from pipeline.tracks.checkpoints import Kind, Repair
from pipeline.tracks.damage import Fault, Suspect

SCHEMA = (
    # A `track` of '' is unknown. `stops` says that the view lacks the rows, so that answers from
    # `from_ns` to `to_ns` must be refused. `checked_ns` is when a check last reported the fault,
    # and NULL if the view met it itself.
    """CREATE TABLE damage (
        key BLOB, track TEXT, kind INTEGER, partition INTEGER, start INTEGER, end INTEGER,
        from_ns INTEGER, to_ns INTEGER, stops INTEGER, examined INTEGER DEFAULT 0,
        checked_ns INTEGER, reason TEXT, PRIMARY KEY (key, track)) WITHOUT ROWID""",
)
REMEDY = "`trackseal verify` tells more, and `trackseal repair` mends it."


class Hole(NamedTuple):
    """Rows that no answer can see."""

    partition: int
    suspect: Suspect
    reason: str

    @property
    def is_everywhere(self) -> bool:
        return self.suspect == Suspect()

    @property
    def message(self) -> str:
        whose = "its tracks give" if self.suspect.track is None else "the track gives"
        when = "" if self.suspect.from_ns == -limits.TIME_NS else " for that time"
        return (
            f"Partition {self.partition} holds a record that fails, so {whose} no position{when}. "
            f"{self.reason} {REMEDY}"
        )


def add_fault(
    db: Connection, fault: Fault, suspect: Suspect | None = None, checked_ns: int | None = None
) -> None:
    """With a `suspect`, the fault stops the answers about it."""
    track, from_ns, to_ns = suspect or Suspect(fault.track)
    place = {"partition": fault.partition, "start": fault.epoch.start, "end": fault.epoch.stop}
    whose = {"track": track or "", "from_ns": from_ns, "to_ns": to_ns, "stops": bool(suspect)}
    what = {"key": fault.key, "kind": fault.kind, "reason": fault.reason, "checked_ns": checked_ns}
    insert(db, "damage", "IGNORE" if checked_ns else "REPLACE", **place, **whose, **what)


def note_faults(database: Database, faults: Collection[Fault]) -> None:
    """Keep what a check has found, with the track of each segment that the view knows."""
    if not faults:
        return
    with database.transaction() as db:
        for fault in faults:
            db.execute("DELETE FROM damage WHERE key = ? AND checked_ns", (fault.key,))
            sql = "SELECT 1 FROM damage WHERE key = ?1 UNION SELECT 1 FROM erased WHERE id = ?1"
            if not db.execute(sql, (fault.key,)).fetchone():
                sql = "SELECT track FROM segments WHERE id = ?"
                (track,) = db.execute(sql, (fault.key,)).fetchone() or [fault.track]
                add_fault(db, fault._replace(track=track), checked_ns=time.time_ns())


def note_segment(database: Database, id_: bytes, kind: Kind) -> None:
    """Keep what a query has found of a segment or its source, as if a check had."""
    rows = database.query(
        "SELECT partition, start, end FROM segments JOIN checkpoints USING (partition) "
        "WHERE segments.id = ?1 AND start = epoch AND ?1 NOT IN (SELECT key FROM damage)",
        (id_,),
    )
    why = f"{'The source of segment' if kind is Kind.SOURCE else 'Segment'} {id_.hex()[:12]}"
    faults = [Fault(kind, id_, at, f"{why} is damaged.", range(a, b)) for at, a, b in rows]
    note_faults(database, faults)


def drop_faults_before(database: Database, checked_ns: int) -> None:
    """A check of everything began then, and did not report these again."""
    if database.query("SELECT 1 FROM damage WHERE checked_ns < ? LIMIT 1", (checked_ns,)):
        with database.transaction() as db:
            db.execute("DELETE FROM damage WHERE checked_ns < ?", (checked_ns,))


def drop_checked(db: Connection, repair: Repair) -> None:
    """What checks reported before a repair may be mended. If not, the next reports it again."""
    sql = "DELETE FROM damage WHERE partition = ? AND checked_ns < ?"
    db.execute(sql, (repair.partition, repair.t_ns))


def drop_source_faults(database: Database, partition: int, before: int) -> None:
    """The source below that offset is pruned, so nothing depends on it any more."""
    mine = f"FROM damage WHERE kind = {Kind.SOURCE} AND partition = ? AND end <= ?"
    if database.query(f"SELECT 1 {mine}", (partition, before)):
        with database.transaction() as db:
            db.execute(f"DELETE {mine}", (partition, before))


def known_faults(database: Database, partition: int | None = None) -> list[Fault]:
    """In the order of the log. A damaged raw record comes once for each track that it may hold."""
    rows = database.query(
        "SELECT kind, key, partition, reason, start, end, track FROM damage "
        "WHERE partition = coalesce(?, partition) ORDER BY partition, start",
        (partition,),
    )
    return [
        Fault(Kind(kind), key, at, reason, range(start, end), track or None)
        for kind, key, at, reason, start, end, track in rows
    ]


def failed_segments(database: Database, counts: Callable[[str], bool]) -> tuple[int, int]:
    """How many failed segments the view holds, and how many it lacks. A track of '' is unknown."""
    rows = database.query(
        "SELECT key, damage.track, id NOT NULL FROM damage LEFT JOIN segments ON id = key "
        f"WHERE kind != {Kind.RECORD}"
    )
    held = {key: known for key, track, known in rows if counts(track)}
    return sum(held.values()), len(held) - sum(held.values())


def note_unread(database: Database, key: bytes, reason: str) -> None:
    """A damaged annotation, which may have added, moved or removed any zone."""
    with database.transaction() as db:
        if not db.execute("SELECT 1 FROM erased WHERE id = ?", (key,)).fetchone():
            add_fault(db, Fault(Kind.RECORD, key, 0, reason))


def why_zones_are_in_doubt(database: Database) -> str | None:
    sql = f"SELECT reason FROM damage WHERE kind = {Kind.RECORD} AND checked_ns IS NULL"
    return next((reason for (reason,) in database.query(sql)), None)


def holes(database: Database, partitions: Iterable[int]) -> list[Hole]:
    wanted = set(partitions)
    rows = database.query("SELECT partition, track, from_ns, to_ns, reason FROM damage WHERE stops")
    return [
        Hole(partition, Suspect(track or None, from_ns, to_ns), reason)
        for partition, track, from_ns, to_ns, reason in rows
        if partition in wanted
    ]


def lacks_checkpoints(database: Database, partition: int) -> bool:
    sql = f"SELECT 1 FROM damage WHERE partition = ? AND stops AND kind = {Kind.CHECKPOINT}"
    return bool(database.query(sql, (partition,)))


def periods_of_failed(database: Database) -> dict[bytes, Suspect]:
    """The track and period of each failed segment, where the view knows them."""
    rows = database.query(
        "SELECT id, s.track, s.from_ns, s.to_ns FROM damage CROSS JOIN segments AS s ON id = key "
        "UNION ALL SELECT key, track, from_ns, to_ns FROM damage WHERE stops AND track != ''"
    )
    return {key: Suspect(*whose) for key, *whose in rows}


def unexamined(database: Database, partition: int) -> dict[range, list[bytes]]:
    """The ids that checkpoints list and the log lacks, by epoch, whose tracks are not known yet."""
    found: dict[range, list[bytes]] = {}
    for key, start, end in database.query(
        "SELECT key, start, end FROM damage WHERE partition = ? AND stops AND NOT examined "
        f"AND kind = {Kind.SEGMENT}",
        (partition,),
    ):
        found.setdefault(range(start, end), []).append(key)
    return found


def narrow(db: Connection, key: bytes, whose: Iterable[Suspect], *, stops: bool) -> bool:
    """Say whose rows a missing id stands for. False if it is no longer missing."""
    sql = (
        "DELETE FROM damage WHERE key = ? AND NOT examined RETURNING partition, reason, start, end"
    )
    for partition, reason, start, end in (rows := db.execute(sql, (key,)).fetchall()):
        for suspect in whose:
            fault = Fault(Kind.SEGMENT, key, partition, reason, range(start, end), suspect.track)
            add_fault(db, fault, suspect if stops else None)
    db.execute("UPDATE damage SET examined = 1 WHERE key = ?", (key,))
    return bool(rows)


def only_of(database: Database, track: str, from_ns: int, to_ns: int) -> list[bytes]:
    """The keys of damaged raw records that can have held nothing but that period of the track."""
    sql = "SELECT key FROM damage WHERE stops GROUP BY key "
    sql += "HAVING min(track = ? AND from_ns >= ? AND to_ns <= ?)"
    return [key for (key,) in database.query(sql, (track, from_ns, to_ns))]


def is_known(database: Database) -> Callable[[str], bool]:
    sql = "SELECT 1 FROM frames WHERE track = ? LIMIT 1"
    return lambda track: bool(database.query(sql, (track,)))
