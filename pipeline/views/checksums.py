"""A checksum for each table of a view, since SQLite has none of its own.

It is the sum of its rows' CRC-32, so a write only adds and takes away those of the rows that it
changes, and a read costs nothing. A row that was damaged and then changed still leaves it wrong.
"""

import marshal
import zlib
from collections import Counter
from collections.abc import Iterator
from sqlite3 import Connection

_SCHEMA_TABLE = "sqlite_schema"
_MODULUS = 2**32


def start(db: Connection) -> None:
    """Add the checksums to a view that has just been made."""
    db.execute("CREATE TABLE checksums (name TEXT PRIMARY KEY, value INTEGER) WITHOUT ROWID")
    sums = [(table, _sum(db, table)) for table in (_SCHEMA_TABLE, *_tables(db)[0])]
    db.executemany("INSERT INTO checksums VALUES (?, ?)", sums)


def watch(db: Connection) -> Counter[str]:
    """From now on, what this connection's writes add to each table's sum is counted there."""
    changes: Counter[str] = Counter()

    def count(table: str, sign: int, *row: object) -> None:
        changes[table] += sign * _crc(row)

    db.create_function("count_row", -1, count)
    db.execute("PRAGMA recursive_triggers = ON")  # else REPLACE deletes rows unseen
    for table in _tables(db)[0]:
        _add_triggers(db, table)
    return changes


def save(db: Connection, changes: Counter[str]) -> None:
    db.executemany(
        f"UPDATE checksums SET value = (value + ?) % {_MODULUS} WHERE name = ?",
        [(change % _MODULUS, table) for table, change in changes.items() if change],
    )


def make_anew(db: Connection, table: str, statement: str) -> None:
    """Drop a table and create it again, in a watched connection."""
    for sql in (f"DELETE FROM {table}", f"DROP TABLE {table}", statement):
        db.execute(sql)
    _add_triggers(db, table)


def checks(db: Connection) -> Iterator[bool]:
    """Whether each table is sound. No transaction stays open between them."""
    tables, of_words = _tables(db)
    # A file that is being made, or is an earlier release's, has no checksums.
    summed = db.execute("SELECT 1 FROM sqlite_schema WHERE tbl_name = 'checksums'").fetchall()
    for table in (_SCHEMA_TABLE, *tables):
        db.execute("BEGIN")
        sound = db.execute(f"PRAGMA integrity_check('{table}')").fetchall() == [("ok",)]
        if sound and summed:
            stored = db.execute("SELECT value FROM checksums WHERE name = ?", (table,)).fetchall()
            sound = stored == [(_sum(db, table),)]
        db.rollback()
        yield sound
    for table in of_words:
        # It compares the index of words with their texts, and raises if they differ.
        db.execute(f"INSERT INTO {table} ({table}, rank) VALUES ('integrity-check', 1)")
        yield True


def _add_triggers(db: Connection, table: str) -> None:
    columns = _columns(db, table)
    old, new = (
        f"count_row('{table}', {sign}, {', '.join(f'{row}.{c}' for c in columns)})"
        for sign, row in ((-1, "old"), (1, "new"))
    )
    for change, calls in (("INSERT", new), ("DELETE", old), ("UPDATE", f"{old}, {new}")):
        db.execute(
            f"CREATE TEMP TRIGGER IF NOT EXISTS count_{table}_{change} AFTER {change} "
            f"ON main.{table} BEGIN SELECT {calls}; END"
        )


def _tables(db: Connection) -> tuple[list[str], list[str]]:
    """The view's own tables, and its full-text ones, which keep their rows in further tables."""
    rows = db.execute("SELECT name, rootpage FROM sqlite_schema WHERE type = 'table'").fetchall()
    of_words = [name for name, page in rows if not page]
    inner = ("sqlite_", "checksums", *(f"{name}_" for name in of_words))
    return [name for name, page in rows if page and not name.startswith(inner)], of_words


def _columns(db: Connection, table: str) -> list[str]:
    if table == _SCHEMA_TABLE:
        return ["type", "name", "tbl_name", "sql", "(SELECT * FROM pragma_user_version)"]
    # SQLite stores -0.0 as 0, and a trigger would see it as it was given.
    columns = db.execute(f"PRAGMA table_info({table})")
    return [f'"{name}"' + " + 0.0" * (kind == "REAL") for _, name, kind, *_ in columns]


def _sum(db: Connection, table: str) -> int:
    rows = db.execute(f"SELECT {', '.join(_columns(db, table))} FROM {table}")
    return sum(map(_crc, rows)) % _MODULUS


def _crc(row: tuple[object, ...]) -> int:
    # Version 2 is the last whose bytes don't depend on which objects are shared.
    return zlib.crc32(marshal.dumps(row, 2))  # type: ignore[arg-type]
