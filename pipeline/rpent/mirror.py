"""Keeping a folder in step with the log.

Each file is compared three ways: the folder's, the log's, and the base that both last agreed on.
What a person changed in the folder is imported first, and only then is anything written there.
"""

import hashlib
import itertools
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from pipeline.events.decisions import DECISION_BYTES, DECISION_ITEMS, Write
from pipeline.events.errors import InputError
from pipeline.log.locks import file_lock
from pipeline.log.sqlite import Database, insert
from pipeline.memory import index, paths
from pipeline.memory.checks import recorded_failure
from pipeline.review.client import MemoryClient
from pipeline.rpent.folder import Folder, Listing, digest
from pipeline.upkeep.backend import Backend
from pipeline.views.memory.notes import RobotView

_SCHEMA = (
    "CREATE TABLE folders (log TEXT, source BLOB, robot TEXT, own INTEGER)",
    """CREATE TABLE bases (
        log TEXT, source BLOB, robot TEXT, path TEXT, digest BLOB,
        PRIMARY KEY (log, source, robot, path)) WITHOUT ROWID""",
)
_BASE = "log = ? AND source = ? AND robot = ?"


class Bindings:
    """Which robot each folder belongs to, and its base. A `source` is a real path, or the hub.

    This is kept in the store, so that the folder stays exactly as RPent would leave it.
    """

    def __init__(self, backend: Backend) -> None:
        self._database = Database(backend.folder / "folders.db", _SCHEMA, 1, durable=True)
        self._folder = backend.folder
        self._log = f"{backend.broker or ''}/{backend.log.namespace}"

    def close(self) -> None:
        self._database.close()

    def locked(self, source: str) -> AbstractContextManager[None]:
        """Hold this from reading a source until its base is saved, or an old reading could pass
        for an edit. Other machines have bases of their own, and the log orders their decisions."""
        return file_lock(self._folder, f"base/{self._log}/{source!a}")

    def base(self, source: str, robot: str) -> dict[str, bytes]:
        sql = f"SELECT path, digest FROM bases WHERE {_BASE}"
        return dict(self._database.query(sql, (self._log, os.fsencode(source), robot)))

    def save(self, source: str, robot: str, digests: Mapping[str, bytes | None]) -> None:
        """Change the base at these paths. None removes one."""
        key = self._log, os.fsencode(source), robot
        if digests:
            with self._database.transaction() as connection:
                rows = [(*key, path, digest) for path, digest in digests.items()]
                sql = "REPLACE INTO bases (log, source, robot, path, digest) VALUES (?, ?, ?, ?, ?)"
                connection.executemany(sql, rows)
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
                insert(
                    connection,
                    "folders",
                    log=self._log,
                    source=source,
                    robot=chosen,
                    own=not is_copy,
                )
        return chosen

    def _unclaimed(self, connection: sqlite3.Connection, name: str, source: bytes) -> str:
        rows = connection.execute("SELECT robot FROM folders WHERE log = ? AND own", (self._log,))
        claimed = {robot for (robot,) in rows}
        marks = (hashlib.sha256(b"%d%s" % (n, source)).hexdigest() for n in itertools.count())
        names = itertools.chain([name], (f"{name}@{mark[:6]}" for mark in marks))
        return next(each for each in names if each not in claimed)


def name_of(folder: Folder) -> str:
    """The folder's name, reduced to what a robot's name may hold."""
    name = folder.given.name if folder.given.name not in ("", "..") else folder.root.name
    words = "-".join(re.findall(r"\w[\w.+-]*", name))
    return words.encode()[:90].decode(errors="ignore") or "memory"


@dataclass
class Exchanged:
    """Paths that went into the log, and into the folder. `skipped` says why others did not."""

    robot: str
    source: str
    imported: list[str] = field(default_factory=list)
    retracted: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


class Mirror:
    def __init__(self, client: MemoryClient, robot: str, source: str, listing: Listing) -> None:
        self._client, self._robot, self._source, self.listing = client, robot, source, listing
        self._bindings = client.backend.part(Bindings)
        self._base = self._bindings.base(source, robot)
        for path, content in list(listing.files.items()):
            if paths.is_audit(path) and (failure := recorded_failure(content)):
                listing.pass_over(path, failure)
        for path in list(listing.unread):
            for other in set(paths.together(path)) & set(listing.files):
                listing.pass_over(other, f"it goes with {path}")
        self._digests = {path: digest(content) for path, content in listing.files.items()}
        skipped = [f"{path}: {why}" for path, why in sorted(listing.unread.items())]
        self.report = Exchanged(robot, source, skipped=skipped)

    @classmethod
    def of(cls, client: MemoryClient, folder: Folder, robot: str, actor: str | None) -> "Mirror":
        """Scan a locked folder, and import what was edited there."""
        mirror = cls(client, robot, str(folder.root), folder.scan())
        mirror.pull(actor, f"found in the folder {folder.root.name}")
        return mirror

    def pull(
        self, actor: str | None, reason: str, *, restoring: bool = False, yielding: bool = False
    ) -> None:
        """Import what changed at the source.

        Where the log changed too, the source wins, with two exceptions. With `yielding`, the log
        wins. Without `restoring`, a file that only holds an earlier revision is not imported.
        """

        def attempt() -> None:
            view = self._client.robot(self._robot)
            logged = view.digests()
            changed = [
                path
                for path in sorted({*self._digests, *self._base} - set(self.listing.unread))
                if self._should_import(
                    view, path, logged.get(path, (None, 0))[0], restoring, yielding
                )
            ]
            for writes in _batches(changed, self.listing.files):
                seen = {write.path: logged.get(write.path, (None, 0))[1] for write in writes}
                fields = {"reason": reason, "via": "import", "writes": writes, "seen": seen}
                self._client.decide(self._robot, actor, **fields)
                for write in writes:
                    gone = write.content is None
                    (self.report.retracted if gone else self.report.imported).append(write.path)

        self._client.retrying(attempt)
        self._save_base({*self._digests, *self._base} - set(self.listing.unread))

    def push(self, folder: Folder, *, index_always: bool = False) -> None:
        """Write what the log holds and the folder doesn't, and then the index."""
        view = self._client.robot(self._robot).pinned()
        files, unread = self.listing.files, set(self.listing.unread)
        contents = {
            path: view.content(path)
            for path, (logged, _) in view.digests().items()
            if logged != self._digests.get(path)
            and unread.isdisjoint(paths.together(path))
            and (path != paths.INDEX or logged is None)
        }
        if paths.INDEX not in unread:
            stored = view.content(paths.INDEX)
            always = index_always or index.is_generated(files.get(paths.INDEX, b""))
            listed, loses = _index(view, stored, always)
            contents.pop(paths.INDEX, None)
            if listed != files.get(paths.INDEX):
                contents[paths.INDEX] = listed
                if loses and stored == files.get(paths.INDEX):
                    folder.set_aside(paths.INDEX, files[paths.INDEX])
        for path in (done := folder.replace(contents, files)):
            self._digests[path] = digest(content := contents[path])
            if content is None:
                del files[path]
            else:
                files[path] = content
            (self.report.removed if content is None else self.report.written).append(path)
        self._save_base(done)

    def _should_import(
        self, view: RobotView, path: str, logged: bytes | None, restoring: bool, yielding: bool
    ) -> bool:
        found, base = self._digests.get(path), self._base.get(path)
        if found == logged:
            return False
        if found == base and path == paths.INDEX and found is not None:
            return not view.revision(path) and index.has_own_text(self.listing.files[path])
        if found == base:  # import it only if the log never held it, as after a replaced log
            return found is not None and not yielding and not view.once_held(path, found)
        if logged == base and (base is not None or not view.revision(path)):
            return True
        if yielding:
            self.report.skipped.append(f"{path}: it has changed here too, and stays as it is here")
            return False
        return restoring or path == paths.INDEX or not view.once_held(path, found)

    def _save_base(self, agreed: Iterable[str]) -> None:
        news = {p: found for p in agreed if (found := self._digests.get(p)) != self._base.get(p)}
        self._bindings.save(self._source, self._robot, news)
        self._base = {p: found for p, found in (self._base | news).items() if found is not None}


def _index(view: RobotView, stored: bytes | None, always: bool) -> tuple[bytes | None, bool]:
    """A corpus that was only ever imported goes out as it came in, with or without an index."""
    if always or not view.is_as_imported() or index.is_generated(stored or b""):
        return index.refresh(stored, view.entries())
    return stored, False


def _batches(changed: list[str], files: Mapping[str, bytes]) -> Iterator[list[Write]]:
    """As few decisions as fit, with a pair's halves in the same one."""
    batch: list[Write] = []
    size, left = 0, set(changed)
    for path in changed:
        group = [Write(path=p, content=files.get(p)) for p in paths.together(path) if p in left]
        left.difference_update(write.path for write in group)
        added = sum(
            len(write.content or b"") + 2 * len(write.path.encode()) + 64 for write in group
        )
        if size + added > DECISION_BYTES - 2**16 or len(batch) + len(group) > DECISION_ITEMS:
            yield batch
            batch, size = [], 0
        batch += group
        size += added
    if batch:
        yield batch


def export_past(view: RobotView, folder: Folder) -> Exchanged:
    with folder.locked():
        if folder.scan().files:
            raise InputError(
                f"{folder.given} holds a memory. Export an earlier one to a new folder."
            )
        files = {note.path: content for note, content in view.notes(content=True)}
        if (listed := _index(view, files.get(paths.INDEX), always=False)[0]) is not None:
            files[paths.INDEX] = listed
        return Exchanged(view.robot, str(folder.root), written=folder.replace(files, {}))
