"""Which robot each folder belongs to, and what it held when it was last in step with the log.

This lies in the store and not in the folder, which stays exactly as RPent would leave it.
"""

import hashlib
import itertools
import os
import re
import sqlite3
from collections.abc import Mapping

from pipeline.log.sqlite import Database
from pipeline.rpent.folder import Folder
from pipeline.upkeep.backend import Backend

_SCHEMA = (
    "CREATE TABLE folders (log TEXT, source BLOB, robot TEXT, own INTEGER)",
    """CREATE TABLE bases (
        log TEXT, source BLOB, robot TEXT, path TEXT, digest BLOB,
        PRIMARY KEY (log, source, robot, path)) WITHOUT ROWID""",
)
_BASE = "log = ? AND source = ? AND robot = ?"


class Bindings:
    """A `source` is a folder's real path, or a data set on the hub."""

    def __init__(self, backend: Backend) -> None:
        self._database = Database(backend.folder / "folders.db", _SCHEMA, 1, durable=True)
        self._log = f"{backend.broker or ''}/{backend.log.namespace}"

    def close(self) -> None:
        self._database.close()

    def base(self, source: str, robot: str) -> dict[str, bytes]:
        sql = f"SELECT path, digest FROM bases WHERE {_BASE}"
        return dict(self._database.query(sql, (self._log, os.fsencode(source), robot)))

    def save(self, source: str, robot: str, digests: Mapping[str, bytes | None]) -> None:
        """Change the base at these paths. None removes one."""
        key = self._log, os.fsencode(source), robot
        if digests:
            with self._database.transaction() as connection:
                rows = [(*key, path, digest) for path, digest in digests.items()]
                connection.executemany("REPLACE INTO bases VALUES (?, ?, ?, ?, ?)", rows)
                connection.execute(f"DELETE FROM bases WHERE {_BASE} AND digest IS NULL", key)

    def known(self, folder: Folder) -> str | None:
        sql = "SELECT robot FROM folders WHERE log = ? AND source = ? ORDER BY rowid DESC"
        rows = self._database.query(sql, (self._log, os.fsencode(folder.root)))
        return rows[0][0] if rows else None

    def bind(self, folder: Folder, robot: str | None, *, is_copy: bool = False) -> str:
        """The folder's robot: the one given, else the one it had, else its own name.

        A name goes to the first folder that asks, and others become `NAME@1a2b3c`. So does a new
        folder in the place of an old one. An export into a new folder, `is_copy`, shares the name.
        """
        source, known = os.fsencode(folder.root), self.known(folder)
        for earlier in filter(None, {known, robot}):
            base = self.base(str(folder.root), earlier)
            if base and not any(map(folder.holds, ["_internal/merge.lock", *base])):
                self.save(str(folder.root), earlier, dict.fromkeys(base))
                known = None if earlier == known and not is_copy else known
        with self._database.transaction() as connection:
            chosen = robot or known or (name_of(folder) if is_copy else None)
            chosen = chosen or self._unclaimed(connection, name_of(folder), source)
            if chosen != self.known(folder):
                row = self._log, source, chosen, not is_copy
                connection.execute("INSERT INTO folders VALUES (?, ?, ?, ?)", row)
        return chosen

    def _unclaimed(self, connection: sqlite3.Connection, name: str, source: bytes) -> str:
        rows = connection.execute("SELECT robot FROM folders WHERE log = ? AND own", (self._log,))
        claimed = {robot for (robot,) in rows}
        marks = (hashlib.sha256(b"%d%s" % (n, source)).hexdigest() for n in itertools.count())
        names = itertools.chain([name], (f"{name}@{mark[:6]}" for mark in marks))
        return next(each for each in names if each not in claimed)


def name_of(folder: Folder) -> str:
    """The folder's name, as a robot may be called."""
    name = folder.given.name if folder.given.name not in ("", "..") else folder.root.name
    words = "-".join(re.findall(r"\w[\w.+-]*", name))
    return words.encode()[:90].decode(errors="ignore") or "memory"
