"""A view's files, and telling whether they are damaged.

Their names start with a stem that is the view's own, and only one is kept.
"""

import inspect
import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from pipeline.events.errors import FormatError, StoreError, TracksealError
from pipeline.log.sqlite import Database
from pipeline.views import checksums

_Class = TypeVar("_Class", bound=type)
# These tell of the machine, not of the file.
_NO_DAMAGE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PROTOCOL,
}
_in_use: WeakSet["_ViewDatabase"] = WeakSet()
_in_use_lock = threading.Lock()


class _ViewDatabase(Database):
    """Each transaction keeps the checksums up."""

    def __init__(self, path: Path, schema: Sequence[str], version: int) -> None:
        self.path = path
        self._changes: dict[sqlite3.Connection, Counter[str]] = {}
        with _in_use_lock:
            _in_use.add(self)
        try:
            super().__init__(path, schema, version, durable=False)
        except FormatError:  # its version is in its name too, so no other release wrote it
            raise _damaged(path) from None

    def close(self) -> None:
        super().close()
        self._changes = {}
        with _in_use_lock:
            _in_use.discard(self)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._writing, self.connection() as db:
            if (changes := self._changes.get(db)) is None:
                changes = self._changes[db] = checksums.watch(db)
            changes.clear()
            db.execute("BEGIN IMMEDIATE")
            yield db
            checksums.save(db, changes)
            db.commit()

    def _change(self, old: int, statements: Sequence[str], new: int) -> None:
        with super().transaction() as db:
            if db.execute("PRAGMA user_version").fetchone()[0] == old:
                for statement in (*statements, f"PRAGMA user_version = {new}"):
                    db.execute(statement)
                checksums.start(db)


def open_view(stem: Path, path: Path, schema: Sequence[str], version: int) -> Database:
    if not path.exists():
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        delete_other_files(stem, path)
    return _ViewDatabase(path, schema, version)


def delete_other_files(stem: Path, path: Path) -> None:
    for other in stem.parent.glob(f"{stem.stem}*"):
        if not other.name.startswith(path.name):
            other.unlink(missing_ok=True)


def delete_files(stem: Path) -> None:
    delete_other_files(stem, stem.with_suffix(".none"))


def count_unsound(*stems: Path) -> int:
    """How many of these views' files are damaged."""
    return sum(
        not is_sound(path) for stem in stems for path in stem.parent.glob(f"{stem.stem}*.db")
    )


def is_sound(path: Path) -> bool:
    return all(soundness(path))


def soundness(path: Path) -> Iterator[bool]:
    """Whether each part of a view's file is sound, so that a caller can pause between them."""
    try:
        uri = f"{path.absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db:
            yield from checksums.checks(db)
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
        yield code in _NO_DAMAGE or (code == sqlite3.SQLITE_READONLY and not writable)
    except (ValueError, TypeError, AttributeError, MemoryError):  # its schema is no longer text
        yield False


def _damaged_view(error: Exception) -> StoreError | None:
    """What to report instead of an error that nothing expects, if a view in use is damaged.

    Any value of a view may be damaged, so its readers can fail in any way.
    """
    if isinstance(error, TracksealError | OSError | Warning):
        return None
    with _in_use_lock:
        paths = {database.path for database in _in_use}
    return next((_damaged(path) for path in paths if not is_sound(path)), None)


def blames_views(cls: _Class) -> _Class:
    """Have the public methods say so when a damaged view makes them fail."""

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*arguments: object, **options: object) -> object:
            try:
                return method(*arguments, **options)
            except Exception as error:
                entered = error.__traceback__ and error.__traceback__.tb_next  # or wrongly called
                if entered and (damaged := _damaged_view(error)):
                    raise damaged from error
                raise

        return call

    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("_"):
            setattr(cls, name, guarded(method))
    return cls


def _damaged(path: Path) -> StoreError:
    return StoreError(f"Can't use {path}: it is damaged. `trackseal repair` rebuilds it.")
