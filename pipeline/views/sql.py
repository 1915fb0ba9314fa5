"""Inserting a row by its columns' names."""

from sqlite3 import Connection, Cursor


def insert(db: Connection, table: str, conflict: str = "ABORT", /, **columns: object) -> Cursor:
    """`conflict` is what SQLite does if the row exists: ABORT, IGNORE or REPLACE."""
    names, slots = ", ".join(columns), ", ".join("?" * len(columns))
    sql = f"INSERT OR {conflict} INTO {table} ({names}) VALUES ({slots})"
    return db.execute(sql, tuple(columns.values()))
