"""A versioned SQLite file that threads and processes can share."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from pipeline.events.errors import FormatError, StoreError

_BUSY_S = 60.0


class _BusyError(StoreError):
    pass


def _is_busy(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", None)
    return code == sqlite3.SQLITE_BUSY or isinstance(error, _BusyError)


# For the two pragmas that fail at once when another process holds the file.
_retry_while_busy = retry(
    retry=retry_if_exception(_is_busy),
    stop=stop_after_delay(_BUSY_S),
    wait=wait_fixed(0.02),
    reraise=True,
)


class Database:
    """Opens `path`, and creates `schema` there if the file is new.

    A `durable` file is synced at each commit. Others stay consistent, but may lose their last
    commits in a power cut. `upgrades` holds the statements that take each older version to this.
    """

    def __init__(
        self,
        path: Path,
        schema: Sequence[str],
        version: int,
        *,
        durable: bool,
        upgrades: Mapping[int, Sequence[str]] | None = None,
    ) -> None:
        self.path = path
        self.page_bytes = 16_384 if durable else 4096
        self._durable = durable
        self._idle: list[sqlite3.Connection] = []
        # SQLite makes a second writer poll; between threads a lock hands over at once.
        self._writing = threading.Lock()
        if (found := self._version()) == 0:
            self._create(schema, version)
        elif upgrades and found in upgrades:
            self._change(found, upgrades[found], version)
        if (found := self._version()) != version:
            self.close()
            raise FormatError(
                f"{path} has format version {found}, and this release reads {version}. "
                "Upgrade Trackseal."
            )

    @property
    def is_writing(self) -> bool:
        """Whether any thread has a transaction open through this object."""
        return self._writing.locked()

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self.connection() as connection:
            return connection.execute(sql, parameters).fetchall()

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        connection = None
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            yield connection
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DatabaseError as error:
            raise self._store_error(error) from error
        finally:
            if connection is not None:
                connection.rollback()
                self._idle.append(connection)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._writing, self.connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def shrink(self, most_bytes: int) -> bool:
        """Give some free pages back to the disk. False if there were none."""
        with self._writing, self.connection() as connection:
            if free := connection.execute("PRAGMA freelist_count").fetchone()[0]:
                pages = max(1, most_bytes // self.page_bytes)
                connection.executescript(f"PRAGMA incremental_vacuum({pages})")
            return bool(free > connection.execute("PRAGMA freelist_count").fetchone()[0])

    def vacuum(self) -> None:
        """Write the whole file again, which clears the copies of rows that SQLite once moved."""
        with self._writing, self.connection() as connection:
            connection.executescript("VACUUM")
        self.empty_wal()

    @_retry_while_busy
    def empty_wal(self) -> None:
        """Until then, the write-ahead log still holds deleted bytes."""
        with self._writing, self.connection() as connection:
            busy = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if busy:
            raise _BusyError(f"Another process is holding {self.path}. Run this again.")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def _create(self, schema: Sequence[str], version: int) -> None:
        with self.connection() as connection:
            connection.execute(f"PRAGMA page_size = {self.page_bytes}")
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            _retry_while_busy(connection.execute)("PRAGMA journal_mode = WAL")
        self._change(0, schema, version)

    def _change(self, old: int, statements: Sequence[str], new: int) -> None:
        with self.transaction() as connection:
            if connection.execute("PRAGMA user_version").fetchone()[0] == old:
                for statement in statements:
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {new}")

    def _connect(self) -> sqlite3.Connection:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Private from the start. Not with open(): closing a file drops our locks on it.
            with suppress(OSError):
                os.mknod(self.path, 0o600)
        except OSError as error:
            raise StoreError(
                f"Can't make the folder {self.path.parent}: {error.strerror}. "
                "Name another with --store."
            ) from error
        connection = sqlite3.connect(
            self.path, timeout=_BUSY_S, isolation_level=None, check_same_thread=False
        )
        connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA journal_size_limit = 67108864")
        return connection

    def _store_error(self, error: sqlite3.DatabaseError) -> StoreError:
        remedy = {
            sqlite3.SQLITE_FULL: "Free some space, then try again: nothing acknowledged is lost.",
            sqlite3.SQLITE_IOERR: "Check the disk and its free space, then try again.",
            sqlite3.SQLITE_BUSY: "Another process has held it for a minute. Try again.",
            sqlite3.SQLITE_CANTOPEN: "Check the folder's permissions and the free space.",
            sqlite3.SQLITE_READONLY: "Check the folder's permissions.",
        }.get(
            getattr(error, "sqlite_errorcode", 0) & 0xFF,
            "Restore it from a backup." if self._durable else "`trackseal repair` rebuilds it.",
        )
        return StoreError(f"Can't use {self.path}: {error}. {remedy}")


def insert(
    db: sqlite3.Connection, table: str, conflict: str = "ABORT", /, **columns: object
) -> sqlite3.Cursor:
    """Insert a row by its columns' names. If it exists: ABORT, IGNORE or REPLACE."""
    names, slots = ", ".join(columns), ", ".join("?" * len(columns))
    sql = f"INSERT OR {conflict} INTO {table} ({names}) VALUES ({slots})"
    return db.execute(sql, tuple(columns.values()))
