"""`store.memory(robot)` with its folder methods, and the commands that start from a folder."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pipeline.events.drafts import FILE_BYTES, checked_tag
from pipeline.events.errors import InputError, NotFoundError, validated
from pipeline.keys.pem import File
from pipeline.memory import index, paths, validation
from pipeline.memory.checks import decoded, naming
from pipeline.review.client import MemoryClient
from pipeline.review.operators import OperatorMemory
from pipeline.rpent.contribution import Bundled, write_contribution
from pipeline.rpent.folder import Folder, Listing, UnmigratedError, explained
from pipeline.rpent.hub import Fetched, Wanted, fetch
from pipeline.rpent.merge import merge_cell
from pipeline.rpent.migration import read_migrated
from pipeline.rpent.mirror import Bindings, Exchanged, Mirror, export_past, name_of
from pipeline.views.memory.notes import last_number, robot_counts

_POLL_S = 0.25
_RESCAN_S = 10.0


class Memory(OperatorMemory):
    """One robot's memory for the store's owner, who may also exchange it with local files."""

    def import_folder(self, folder: File, *, actor: str | None = None) -> Exchanged:
        """Publish a corpus in RPent's layout, as it is. The folder is only read."""
        return RobotFolder(self._client, Folder(folder), self.robot).import_(actor)

    def export_folder(
        self, folder: File, *, at: int | None = None, actor: str | None = None
    ) -> Exchanged:
        """Bring a folder up to date, after importing what a person changed in it."""
        return RobotFolder(self._client, Folder(folder), self.robot).export(actor, at)

    def bundle(
        self, file: File, *, cells: Sequence[str] = (), versions: dict[str, str] | None = None
    ) -> Bundled:
        """Pack what these cells, or all, contributed, with its provenance and verdicts."""
        return write_contribution(self._client, self.robot, file, cells, versions or {})


class RobotFolder:
    """A folder that the user named, in a store. `robot` is None if they named no robot."""

    def __init__(self, client: MemoryClient, folder: Folder, robot: str | None) -> None:
        self._client, self._folder, self._robot = client, folder, robot
        self._bindings = client.backend.part(Bindings)

    def robot(self) -> str:
        return self._robot or self._bindings.known(self._folder) or name_of(self._folder)

    def claim(self) -> str:
        """Bind the folder to its robot, and return the robot's name."""
        self._folder.check_layout()
        return self._bindings.bind(self._folder, self._robot)

    def require_memory(self) -> None:
        """A mistyped robot should not export as an empty folder."""
        robot, known = self.robot(), robot_counts(self._client.settled())
        if robot not in known and not self._folder.scan().files:
            raise NotFoundError(
                f"The store has no memory for a robot {robot}. Give --robot: "
                f"{', '.join(list(known)[:10]) or 'there is none yet'}."
            )

    def merge(
        self, cell: str, output_dir: Path, solved: bool, actor: str | None = None
    ) -> tuple[dict[str, Any], Exchanged]:
        """RPent's report, and what passed between the folder and the log."""
        cell, run = checked_tag(cell, "cell"), Path(os.path.realpath(output_dir.expanduser()))
        with self._locked():
            return merge_cell(self._client, self._folder, self.claim(), cell, run, solved, actor)

    def import_(self, actor: str | None = None) -> Exchanged:
        folder = self._folder
        folder.require()
        with self._locked():
            listing = self._listing_to_import()
            robot = self._bindings.bind(folder, self._robot)
            mirror = Mirror(self._client, robot, str(folder.root), listing)
            mirror.pull(actor, f"imported from the folder {folder.root.name}", restoring=True)
        return mirror.report

    def export(self, actor: str | None = None, at: int | None = None) -> Exchanged:
        folder = self._folder
        folder.check_layout()
        if at is not None:
            return export_past(self._client.robot(self.robot(), at), folder)
        with self._locked():
            robot = self._bindings.bind(folder, self._robot, is_copy=not folder.scan().files)
            with folder.locked():
                mirror = Mirror.of(self._client, folder, robot, actor)
                mirror.push(folder)
        return mirror.report

    def follow(self, actor: str | None = None) -> Iterator[Exchanged]:
        """Export now, after each decision, and now and then for a person's edits."""
        while True:
            number, deadline = last_number(self._client.settled()), time.monotonic() + _RESCAN_S
            yield self.export(actor)
            while last_number(self._client.fresh()) == number and time.monotonic() < deadline:
                time.sleep(_POLL_S)

    def _listing_to_import(self) -> Listing:
        folder = self._folder
        if folder.has_earliest_layout():
            listing, _ = read_migrated(folder)
            for path in [path for path in listing.files if not paths.is_published(path)]:
                listing.pass_over(path, paths.NOT_MEMORY)
        else:
            folder.check_layout()
            listing = folder.scan()
            listing.unread |= dict.fromkeys(folder.strays(), paths.NOT_MEMORY)
        return listing

    def _locked(self) -> AbstractContextManager[None]:
        return self._bindings.locked(str(self._folder.root))


def validate_folder(folder: Folder) -> validation.Validation:
    try:
        folder.check_layout()
    except UnmigratedError as error:
        return validation.Validation([str(error)], [])
    listing = folder.scan()
    found = validation.validate(listing.files, folder.holds)
    found.warnings.extend(f"{path}: not checked, as {why}" for path, why in listing.unread.items())
    if not folder.root.exists():
        found.warnings.append(f"there is no folder {folder.given}")
    return found


def build_index(folder: Folder) -> Path | None:
    """The index, or None if there is nothing to list. Needs no store."""
    folder.check_layout()
    if not folder.root.exists():
        return None
    with folder.locked():
        listing = folder.scan()
        if why := listing.unread.get(paths.INDEX):
            raise InputError(f"{folder.given / paths.INDEX} is left alone, as {why}.")
        leaves = {path: each for path, each in listing.files.items() if paths.is_leaf(path)}
        entries = [(path, index.summarise(path, each).entry) for path, each in leaves.items()]
        entries = [each for each in entries if each[1]]
        new, loses = index.refresh(old := listing.files.get(paths.INDEX), entries)
        if old is not None and loses:
            folder.set_aside(paths.INDEX, old)
        if new != old:
            folder.replace({paths.INDEX: new}, listing.files)
    return folder.root / paths.INDEX if entries else None


def read_file(file: Path) -> str:
    """A file that the user named, which may be a pipe."""
    with explained(file), file.open("rb") as stream:
        content = stream.read(FILE_BYTES + 1)
    with naming(str(file)):
        return decoded(content, FILE_BYTES, "the file")


def sync_from_hub(
    client: MemoryClient, robot: str, actor: str | None = None, **wanted: Any
) -> tuple[Fetched, Exchanged]:
    """Import the robot's corpus from the hub. Notes that have changed here stay as they are."""
    given = {name: value for name, value in wanted.items() if value is not None}
    named = {"folder": checked_tag(robot, "robot").partition("@")[0]}
    with client.backend.part(Bindings).locked(f"hub:{robot}"):
        fetched, listing = fetch(validated(Wanted, "The request", **named, **given))
        source = Mirror(client, robot, "hub:", listing)
        reason = f"synced from {fetched.repo}, {fetched.folder} at commit {fetched.commit}"
        source.pull(actor, reason, yielding=True)
    source.report.source = fetched.repo
    return fetched, source.report
