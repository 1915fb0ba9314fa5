"""`rpent-memory`'s three commands, and the other work that starts from a folder."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.api.context import Context
from pipeline.api.memory import mirror
from pipeline.api.memory.bindings import name_of
from pipeline.api.memory.desk import build, desk_of
from pipeline.api.memory.folder_merge import merge_cell
from pipeline.events.drafts import FILE_BYTES, checked_tag
from pipeline.events.errors import InputError, NotFoundError
from pipeline.memory import index, paths, validation
from pipeline.memory.checks import decoded, naming
from pipeline.rpent import hub, migration
from pipeline.rpent.folder import Folder, UnmigratedError, explained
from pipeline.views.memory import last_number, robot_counts

_POLL_S = 0.25
_RESCAN_S = 10.0


def read_file(file: Path) -> str:
    """A file that the user named, which may be a pipe."""
    with explained(file), file.open("rb") as stream:
        content = stream.read(FILE_BYTES + 1)
    with naming(str(file)):
        return decoded(content, FILE_BYTES, "the file")


def migrate(old: Path, new: Path) -> migration.Migrated:
    return migration.migrate(Folder(old), Folder(new))


class MemoryFolder:
    """A folder that the user named, and the robot if they named one."""

    def __init__(self, root: Path, robot: str | None = None) -> None:
        self._folder = Folder(root)
        self._robot = None if robot is None else checked_tag(robot, "robot")
        self.name = name_of(self._folder)

    def robot(self, context: Context) -> str:
        bindings = mirror.bindings_of(desk_of(context))
        return self._robot or bindings.known(self._folder) or self.name

    def claim(self, context: Context) -> str:
        """The robot that is this folder's from now on."""
        self._folder.check_layout()
        return mirror.bindings_of(desk_of(context)).bind(self._folder, self._robot)

    def require_memory(self, context: Context) -> None:
        """A mistyped robot should not export as an empty folder."""
        robot, known = self.robot(context), robot_counts(desk_of(context).settled())
        if robot not in known and not self._folder.scan().files:
            raise NotFoundError(
                f"The store has no memory for a robot {robot}. Give --robot: "
                f"{', '.join(list(known)[:10]) or 'there is none yet'}."
            )

    def check_layout(self) -> None:
        self._folder.check_layout()

    def validate(self) -> validation.Validation:
        folder = self._folder
        try:
            folder.check_layout()
        except UnmigratedError as error:
            return validation.Validation([str(error)], [])
        listing = folder.scan()
        found = validation.validate(listing.files, folder.holds)
        found.warnings.extend(
            f"{path}: not checked, as {why}" for path, why in listing.unread.items()
        )
        if not folder.root.exists():
            found.warnings.append(f"there is no folder {folder.given}")
        return found

    def build_index(self) -> Path | None:
        """The index, or None if there is nothing to list. Needs no store."""
        folder = self._folder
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

    def merge(
        self, context: Context, cell: str, output_dir: Path, solved: bool, actor: str | None = None
    ) -> tuple[dict[str, Any], mirror.Exchanged]:
        """RPent's report, and what passed between the folder and the log."""
        cell, desk, robot = checked_tag(cell, "cell"), desk_of(context), self.claim(context)
        run = Path(os.path.realpath(output_dir.expanduser()))
        return merge_cell(desk, self._folder, robot, cell, run, solved, actor)

    def import_(self, context: Context, actor: str | None = None) -> mirror.Exchanged:
        return mirror.import_folder(desk_of(context), self._folder, self._robot, actor)

    def export(
        self, context: Context, actor: str | None = None, at: int | None = None
    ) -> mirror.Exchanged:
        robot = self._robot if at is None else self.robot(context)
        return mirror.export_folder(desk_of(context), self._folder, robot, actor, at)

    def follow(self, context: Context, actor: str | None = None) -> Iterator[mirror.Exchanged]:
        """Export now, after each decision, and now and then for a person's edits."""
        desk = desk_of(context)
        while True:
            number, deadline = last_number(desk.settled()), time.monotonic() + _RESCAN_S
            yield self.export(context, actor)
            while last_number(desk.fresh()) == number and time.monotonic() < deadline:
                time.sleep(_POLL_S)


def sync(
    context: Context, robot: str, actor: str | None = None, **wanted: Any
) -> tuple[hub.Fetched, mirror.Exchanged]:
    """Import the robot's corpus from the hub. Notes that have changed here stay as they are."""
    desk = desk_of(context)
    given = {name: value for name, value in wanted.items() if value is not None}
    named = {"folder": checked_tag(robot, "robot").partition("@")[0]}
    fetched, listing = hub.fetch(build(hub.Wanted, "The request", **named, **given))
    source = mirror.Mirror(desk, robot, "hub:", listing)
    reason = f"synced from {fetched.repo}, {fetched.folder} at commit {fetched.commit}"
    source.pull(actor, reason, yielding=True)
    source.report.source = fetched.repo
    return fetched, source.report
