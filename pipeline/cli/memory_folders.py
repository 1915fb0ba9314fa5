"""The `trackseal memory` commands for RPent's folders and the hub.

`merge`, `validate` and `build-index` stand in for those of `rpent-memory`.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from pipeline.api.admin import open_admin
from pipeline.api.memory import MemoryAdmin
from pipeline.api.settings import DEFAULT_STORE, Settings
from pipeline.cli.memory_options import (
    ActorOption,
    AtOption,
    CellOption,
    RobotOption,
    chosen_by,
    folder_of,
    memory_of,
    open_memory,
    robot_in,
)
from pipeline.cli.shell import (
    Group,
    current_settings,
    emit,
    wants_json,
    warn,
)
from pipeline.events.errors import InputError
from pipeline.rpent import migration
from pipeline.rpent.folder import Folder
from pipeline.rpent.memory import build_index, validate_folder
from pipeline.rpent.mirror import Exchanged, name_of

app = Group()

_FOLDERS = "Folders"

FolderArgument = Annotated[
    Path | None, typer.Argument(help="Default: --memory-dir, else memory/ROBOT.")
]


@app.command(rich_help_panel=_FOLDERS)
def merge(
    cell: CellOption,
    output_dir: Annotated[Path, typer.Option(help="Where the run left its audit and recipe.")],
    solved: Annotated[
        bool, typer.Option("--solved", help="The cell was solved: publish its audit and recipe.")
    ] = False,
    robot: RobotOption = None,
    actor: ActorOption = None,
) -> None:
    """Approve one cell's inbox and write the result to the folder."""
    (folder := folder_of(chosen := chosen_by(robot))).check_layout()
    with open_admin(_settings_for_merging()) as store:
        target = MemoryAdmin(store).folder(folder, chosen.robot)
        report, exchanged = target.merge(cell, output_dir, solved, actor)
    _warn_about(exchanged, None if chosen.robot else folder)
    emit(report, json.dumps(report, indent=2))
    if report["conflicts"] > report["evidence"]:
        warn(f"Settle conflicts with `trackseal inbox list --robot {exchanged.robot}`.")


@app.command(rich_help_panel=_FOLDERS)
def validate(
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Check the folder's notes. Wrong folders, half pairs and dead links are warnings."""
    found = validate_folder(folder_of(chosen_by()))
    failures = found.problems + (found.warnings if strict else [])
    if not strict and not wants_json():
        for warning in found.warnings:
            warn(f"warning: {warning}")
    result = {"valid": not failures, "problems": found.problems, "warnings": found.warnings}
    emit(result, "\n".join(failures) or "local memory is valid")
    if failures:
        raise typer.Exit(1)


@app.command("build-index", rich_help_panel=_FOLDERS)
def rebuild_index() -> None:
    """Rebuild MEMORY.md, keeping what a person wrote there."""
    index = build_index(folder_of(chosen_by()))
    emit({"index": index}, str(index or "no indexable memory leaves; MEMORY.md not regenerated"))


@app.command("import", rich_help_panel=_FOLDERS)
def import_(
    folder: FolderArgument = None, robot: RobotOption = None, actor: ActorOption = None
) -> None:
    """Publish a folder's corpus as it is. The folder is only read."""
    source = folder_of(chosen := chosen_by(robot, folder))
    exchanged = open_memory(create=True).folder(source, chosen.robot).import_(actor)
    _emit_exchanged(exchanged, None if chosen.robot else source)


@app.command(rich_help_panel=_FOLDERS)
def export(
    folder: FolderArgument = None,
    robot: RobotOption = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep it up to date.")] = False,
    at: AtOption = None,
    actor: ActorOption = None,
) -> None:
    """Write a robot's memory to a folder, after importing what a person changed there."""
    if follow and at is not None:
        raise InputError("--at is a moment in the past, so there is nothing to --follow.")
    named = folder_of(chosen := chosen_by(robot, folder))
    target = open_memory().folder(named, chosen.robot)
    if not follow:
        target.require_memory()
        _emit_exchanged(target.export(actor, at))
        return
    with suppress(KeyboardInterrupt):
        for turn, each in enumerate(target.follow(actor)):
            if not turn or each.written or each.removed or each.imported or each.retracted:
                _emit_exchanged(each)


@app.command(rich_help_panel=_FOLDERS)
def migrate(
    folders: Annotated[
        list[Path], typer.Argument(metavar="[OLD] NEW", help="OLD defaults to --memory-dir.")
    ],
) -> None:
    """Copy a corpus from one of RPent's older layouts into a new folder, in today's."""
    named = chosen_by().folder
    given = [named, *folders] if named and len(folders) == 1 else folders
    if len(given) != 2:
        raise InputError("Give the old folder and a new one: trackseal memory migrate OLD NEW.")
    done = migration.migrate(*map(Folder, given))
    for skipped in done.skipped:
        warn(f"Not copied: {skipped}.")
    emit(done, f"Wrote {done.files} files to {done.folder}, {len(done.renamed)} under new names.")


@app.command(rich_help_panel=_FOLDERS)
def sync(
    robot: RobotOption = None,
    repo: Annotated[
        str | None,
        typer.Option(help="The data set. Default: $RPENT_MEMORY_HF_REPO, or RLinf/RPent-memory."),
    ] = None,
    revision: Annotated[str, typer.Option(help="A branch, tag or commit.")] = "main",
    model_version: Annotated[
        str | None,
        typer.Option(
            "--model-version",
            "--memory-version",
            help="For a robot whose memory is per model, as LIBERO's is.",
        ),
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Use the cache alone.")] = False,
    actor: ActorOption = None,
) -> None:
    """Import a robot's memory from Hugging Face, and export it to --memory-dir if one is given."""
    store, chosen = open_memory(create=True), chosen_by(robot)
    folder = store.folder(folder_of(chosen), chosen.robot) if chosen.folder else None
    name = folder.claim() if folder else robot_in(store, chosen)
    wanted = {"repo": repo, "revision": revision, "model_version": model_version}
    fetched, exchanged = store.sync(name, actor, offline=offline, **wanted)
    if fetched.cached and not offline:
        warn("The hub gave no answer, so the cached copy was used.")
    if folder:
        exported = folder.export(actor)
        exchanged.written, exchanged.removed = exported.written, exported.removed
        exchanged.skipped += exported.skipped
    _warn_about(exchanged)
    where = {"commit": fetched.commit, "folder": fetched.folder, "cached": fetched.cached}
    emit(vars(exchanged) | where, f"{_counts(exchanged)} ({fetched.folder} at {fetched.commit})")


@app.command(rich_help_panel=_FOLDERS)
def bundle(
    output: Annotated[Path, typer.Option("--output", "-o", help="The zip file to write.")],
    cells: Annotated[
        list[str] | None, typer.Option("--cell", help="Only this cell's. May be repeated.")
    ] = None,
    versions: Annotated[
        list[str] | None,
        typer.Option("--version", metavar="NAME=VALUE", help="Such as rpent=0.3 or model=pi05."),
    ] = None,
    robot: RobotOption = None,
) -> None:
    """Pack what cells have contributed, with versions and success evidence. Nothing is uploaded."""
    if any("=" not in each for each in versions or ()):
        raise InputError("--version takes NAME=VALUE, such as rpent=0.3.")
    named = dict(each.split("=", 1) for each in versions or ())
    done = memory_of(robot).bundle(output, cells=cells or (), versions=named)
    if done.unsolved:
        warn(f"These cells have no success verdict: {', '.join(done.unsolved)}.")
    emit(done, f"Wrote {done.path} (files: {len(done.files)}, cells: {len(done.cells)}).")


def _settings_for_merging() -> Settings:
    """RPent's merge works from a read-only folder, so ours then keeps its store elsewhere."""
    settings = current_settings()
    is_default = settings.store.resolve() == DEFAULT_STORE.resolve()
    if not is_default or settings.store.exists() or os.access(".", os.W_OK):
        return settings
    store = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "trackseal"
    warn(f"The working folder is read-only, so the store is {store}.")
    return settings.model_copy(update={"store": store})


def _emit_exchanged(exchanged: Exchanged, named_after: Folder | None = None) -> None:
    _warn_about(exchanged, named_after)
    emit(exchanged, _counts(exchanged))


def _counts(exchanged: Exchanged) -> str:
    kinds = "imported", "retracted", "written", "removed", "skipped"
    counts = [f"{count} {kind}" for kind in kinds if (count := len(getattr(exchanged, kind)))]
    return f"{exchanged.robot} and {exchanged.source}: {', '.join(counts) or 'already in step'}."


def _warn_about(exchanged: Exchanged, named_after: Folder | None = None) -> None:
    if named_after and exchanged.robot != (name := name_of(named_after)):
        warn(
            f"The robot {name} belongs to another folder, so this one is kept apart "
            f"as {exchanged.robot}. To join them, give --robot {name}."
        )
    for skipped in exchanged.skipped:
        warn(f"Left alone: {skipped}.")
