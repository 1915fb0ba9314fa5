"""A view's files. Their names start with a stem that is the view's own, and only one is kept."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from pipeline.log.sqlite import Database


def open_view(stem: Path, path: Path, schema: Sequence[str], version: int) -> Database:
    if not path.exists():
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        delete_other_files(stem, path)
    return Database(path, schema, version, durable=False)


def delete_other_files(stem: Path, path: Path) -> None:
    for other in stem.parent.glob(f"{stem.stem}*"):
        if not other.name.startswith(path.name):
            other.unlink(missing_ok=True)


def count_unsound(*stems: Path) -> int:
    """How many of these views' files SQLite finds damaged."""
    return sum(
        not is_sound(path) for stem in stems for path in stem.parent.glob(f"{stem.stem}*.db")
    )


def is_sound(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path)) as db:
            return bool(db.execute("PRAGMA integrity_check(1)").fetchone()[0] == "ok")
    except sqlite3.DatabaseError:
        return False
