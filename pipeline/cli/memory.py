"""`trackseal memory`: commands for RPent's folders, for planners and runners, and for operators.

`merge`, `validate` and `build-index` stand in for those of `rpent-memory`.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from pipeline.api.admin import open_admin
from pipeline.api.memory import MemoryAdmin
from pipeline.api.results import Decided, Note
from pipeline.api.settings import DEFAULT_STORE, Settings
from pipeline.cli.shell import (
    Group,
    current_context,
    current_settings,
    emit,
    emit_table,
    open_store,
    wants_json,
    warn,
    whole_second,
)
from pipeline.events.drafts import checked_tag
from pipeline.events.errors import InputError
from pipeline.review.planners import Cite
from pipeline.rpent import migration
from pipeline.rpent.folder import Folder
from pipeline.rpent.memory import Memory, build_index, read_file, validate_folder
from pipeline.rpent.mirror import Exchanged, name_of

app = Group(no_args_is_help=True)

_FOLDERS, _PLANNERS, _OPERATORS = "Folders", "Planners and runners", "Operators"

RobotOption = Annotated[
    str | None, typer.Option("--robot", help="The robot. Default: the memory folder's name.")
]
ActorOption = Annotated[
    str | None, typer.Option("--actor", help="Who decides. Default: your login name.")
]
ReasonOption = Annotated[str, typer.Option("--reason", help="Why; it is kept with the decision.")]
CellOption = Annotated[str, typer.Option("--cell", help="A task at a seed: 10_task_t2_s0.")]
AtOption = Annotated[
    int | None,
    typer.Option("--at", min=0, max=2**62, help="As it stood after the decision with this number."),
]
LimitOption = Annotated[int, typer.Option("--limit", min=1, max=2**31, help="At most this many.")]
NoteArgument = Annotated[str, typer.Argument(help="A note's id, or a path such as global/ID.md.")]
TaskOption = Annotated[
    str | None, typer.Option("--task", help="Only what applies to this task, or this cell's.")
]
LayerOption = Annotated[
    str | None, typer.Option("--layer", help="global, task-family, task-specific or root.")
]
FolderArgument = Annotated[
    Path | None, typer.Argument(help="Default: --memory-dir, else memory/ROBOT.")
]


@dataclass(frozen=True)
class Chosen:
    """The folder and robot named, either before a `memory` command or among its flags."""

    folder: Path | None = None
    robot: str | None = None


@app.callback()
def memory(
    ctx: typer.Context,
    memory_dir: Annotated[
        Path | None, typer.Option("--memory-dir", help="One robot's folder, in RPent's layout.")
    ] = None,
    robot: RobotOption = None,
) -> None:
    """Read what robots have learned, submit drafts, and keep RPent's folders."""
    ctx.obj = Chosen(memory_dir, robot)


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
    (folder := _folder_of(chosen := _chosen_by(robot))).check_layout()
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
    found = validate_folder(_folder_of(_chosen_by()))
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
    index = build_index(_folder_of(_chosen_by()))
    emit({"index": index}, str(index or "no indexable memory leaves; MEMORY.md not regenerated"))


@app.command("import", rich_help_panel=_FOLDERS)
def import_(
    folder: FolderArgument = None, robot: RobotOption = None, actor: ActorOption = None
) -> None:
    """Publish a folder's corpus as it is. The folder is only read."""
    source = _folder_of(chosen := _chosen_by(robot, folder))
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
    named = _folder_of(chosen := _chosen_by(robot, folder))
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
    named = _chosen_by().folder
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
    store, chosen = open_memory(create=True), _chosen_by(robot)
    folder = store.folder(_folder_of(chosen), chosen.robot) if chosen.folder else None
    name = folder.claim() if folder else _robot_in(store, chosen)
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


@app.command("list", rich_help_panel=_PLANNERS)
def list_notes(
    robot: RobotOption = None,
    task: TaskOption = None,
    layer: LayerOption = None,
    at: AtOption = None,
    evaluation: Annotated[
        bool, typer.Option("--evaluation", help="Fail if the robot's profile needs more memory.")
    ] = False,
) -> None:
    """List published notes."""
    memory = memory_of(robot)
    _emit_notes((memory.evaluation if evaluation else memory.reader)(task).notes(layer, at=at))


@app.command(rich_help_panel=_PLANNERS)
def read(
    note: NoteArgument, robot: RobotOption = None, task: TaskOption = None, at: AtOption = None
) -> None:
    """Print a published note."""
    found = memory_of(robot).reader(task).read(note, at=at)
    emit(found, (found.text or "").rstrip("\n"))


@app.command(rich_help_panel=_PLANNERS)
def search(
    text: str,
    robot: RobotOption = None,
    task: TaskOption = None,
    layer: LayerOption = None,
    limit: LimitOption = 10,
) -> None:
    """Find notes by their words, best first."""
    _emit_notes(memory_of(robot).reader(task).search(text, layer, limit=limit))


@app.command(rich_help_panel=_PLANNERS)
def check(file: Path, cell: CellOption, robot: RobotOption = None) -> None:
    """Say where a draft would go, or why it would be refused. Nothing is submitted."""
    text = read_file(file)
    exploration = memory_of(robot, create=True).exploration(cell)
    try:
        preview = exploration.check(text, file.name)
    except InputError as error:
        error.exit_code = 1
        raise
    earned = f" Approved, it is {preview.confidence}." if preview.confidence else ""
    emit(preview, f"{file.name} is valid for {preview.path}: {preview.explanation}.{earned}")


@app.command(rich_help_panel=_PLANNERS)
def submit(
    cell: CellOption,
    files: Annotated[list[Path] | None, typer.Argument(help="Drafts in Markdown.")] = None,
    robot: RobotOption = None,
    audit: Annotated[Path | None, typer.Option(help="The cell's audit, CELL.json.")] = None,
    recipe: Annotated[Path | None, typer.Option(help="Its recipe, CELL_recipe.jsonl.")] = None,
    attempt: Annotated[int | None, typer.Option(help="Which attempt at the cell this is.")] = None,
    model: Annotated[str, typer.Option(help="The model that wrote the drafts.")] = "",
    cite: Annotated[
        list[str] | None, typer.Option(metavar="TRACK,FROM,TO", help="Cite a stretch of a track.")
    ] = None,
) -> None:
    """Send drafts, or a cell's audit and recipe, to the inbox."""
    if (audit is None) != (recipe is None) or not (files or audit):
        raise InputError("Give draft files, or both --audit and --recipe.")
    tracks = [_cite(each) for each in cite or ()]
    exploration = memory_of(robot, create=True).exploration(cell)
    refusals: list[InputError] = []
    for file in [*(files or ()), *([audit] if audit else [])]:
        try:
            if audit and recipe and file is audit:
                pair = read_file(audit), read_file(recipe)
                sent = exploration.submit_run(*pair, attempt=attempt, model=model, tracks=tracks)
            else:
                note = read_file(file), file.name
                sent = exploration.submit(*note, attempt=attempt, model=model, tracks=tracks)
            emit(sent, f"{sent.id[:12]}  {sent.state}  {sent.path}")
        except InputError as error:
            refusals.append(error)
    if refusals:
        raise type(refusals[0])("\n".join(map(str, refusals)))


@app.command(rich_help_panel=_PLANNERS)
def drafts(
    robot: RobotOption = None,
    cell: Annotated[str | None, typer.Option(help="Only this cell's.")] = None,
    state: Annotated[str | None, typer.Option(help="Such as pending, refused, rejected.")] = None,
    limit: LimitOption = 100,
) -> None:
    """List drafts, newest first, with what became of each and why."""
    found = memory_of(robot).drafts(state, cell=cell, limit=limit)
    emit_table(
        found,
        ("draft", lambda each: each.id[:12]),
        "cell",
        "name",
        "state",
        "reason",
        empty="No drafts. Planners send them with `trackseal memory submit`.",
    )


@app.command("end-cell", rich_help_panel=_PLANNERS)
def end_cell(
    cell: CellOption,
    solved: Annotated[
        bool | None, typer.Option("--solved/--failed", help="The environment's verdict.")
    ] = None,
    auto_merge: Annotated[
        bool,
        typer.Option(
            "--auto-merge-memory/--no-auto-merge-memory",
            help="Merge if the robot's profile says to, or always hold the drafts for review.",
        ),
    ] = True,
    robot: RobotOption = None,
    actor: ActorOption = None,
) -> None:
    """End a cell's run: record its verdict, then merge its drafts or hold them."""
    solved, memory = verdict_given(solved), memory_of(robot, create=True)
    emit_decided(memory.end_cell(cell, solved=solved, auto_merge=auto_merge, actor=actor))
    if waiting := sum(len(group.drafts) for group in memory.inbox(cell)):
        warn(f"Drafts that wait for review: {waiting}. See `trackseal inbox list`.")


@app.command(rich_help_panel=_OPERATORS)
def robots() -> None:
    """List the robots that have memory or drafts."""
    emit_table(
        open_store().robots(),
        "robot",
        ("files", lambda each: str(sum(each.notes.values()))),
        "pending",
        ("merging", lambda each: "automatic" if each.auto_merge else "by an operator"),
        empty="No robot has memory yet. "
        "See `trackseal memory submit` and `trackseal memory import`.",
    )


@app.command(rich_help_panel=_OPERATORS)
def history(note: NoteArgument, robot: RobotOption = None) -> None:
    """Show who decided what about a note, when and why."""
    emit_table(
        memory_of(robot).history(note),
        "decision",
        ("time", lambda each: whole_second(each.t_ns)),
        "actor",
        "action",
        "revision",
        "confidence",
        ("cells", lambda each: ", ".join(result.cell for result in each.drafts)),
        "reason",
    )


@app.command(rich_help_panel=_OPERATORS)
def decisions(robot: RobotOption = None, limit: LimitOption = 50) -> None:
    """List decisions, newest first. Give one's number to --at to see memory as it stood then."""
    emit_table(
        memory_of(robot).decisions(limit=limit),
        ("decision", lambda each: str(each.number)),
        ("time", lambda each: whole_second(each.t_ns)),
        "actor",
        ("outcome", lambda each: "; ".join(_summary_lines(each)[:3])),
        "reason",
        empty="No decisions yet.",
    )


@app.command(rich_help_panel=_OPERATORS)
def retract(
    note: NoteArgument,
    reason: ReasonOption,
    revision: Annotated[
        int | None, typer.Option(min=0, help="Refuse if the note has changed since this revision.")
    ] = None,
    robot: RobotOption = None,
    actor: ActorOption = None,
) -> None:
    """Take a note out of memory. Its history stays."""
    emit_decided(memory_of(robot).retract(note, reason=reason, revision=revision, actor=actor))


@app.command(rich_help_panel=_OPERATORS)
def verify() -> None:
    """Fold all decisions again from the start, and check that they give this memory."""
    found = open_memory().rebuild()
    if found.same:
        emit(
            found, f"A rebuild from the start gives the same memory (decisions: {found.decisions})."
        )
        return
    emit(found, f"Decision {found.differs_at} comes out differently under today's trusted keys.")
    raise typer.Exit(1)


def _emit_notes(notes: list[Note]) -> None:
    emit_table(notes, "path", "confidence", "revision", "title", empty="No notes.")


def _cite(given: str) -> Cite:
    if given.count(",") < 2:
        raise InputError(f"--cite takes TRACK,FROM,TO, and got {given[:100]!r}.")
    track, start, end = given.rsplit(",", 2)
    return track, start, end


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


def _chosen_by(robot: str | None = None, folder: Path | None = None) -> Chosen:
    group = current_context().find_object(Chosen) or Chosen()
    return Chosen(folder or group.folder, group.robot if robot is None else robot)


def open_memory(*, create: bool = False) -> MemoryAdmin:
    return MemoryAdmin(open_store(create=create))


def _folder_of(chosen: Chosen) -> Folder:
    if chosen.folder is None and chosen.robot is None:
        raise InputError("Name the folder first: trackseal memory --memory-dir memory/ROBOT ...")
    if chosen.robot is not None:
        checked_tag(chosen.robot, "robot")
    return Folder(chosen.folder or Path("memory", chosen.robot or ""))


def _robot_in(store: MemoryAdmin, chosen: Chosen) -> str:
    """The robot that was named, the folder's, or the only one that the store knows."""
    if chosen.robot is not None:
        return chosen.robot
    if chosen.folder is not None:
        return store.folder(_folder_of(chosen), None).robot()
    known = [each.robot for each in store.robots()]
    if len(known) != 1:
        hint = f" The store has {', '.join(known[:10])}." if known else ""
        raise InputError(f"Name the robot with --robot.{hint}")
    return known[0]


def memory_of(robot: str | None, *, create: bool = False) -> Memory:
    store = open_memory(create=create)
    return store.memory(_robot_in(store, _chosen_by(robot)))


def verdict_given(solved: bool | None) -> bool:
    if solved is None:
        raise InputError("Give the verdict: --solved or --failed.")
    return solved


def _summary_lines(decided: Decided) -> list[str]:
    lines = [
        f"{each.cell} {'solved' if each.solved else 'failed'} ({each.source})"
        for each in decided.verdicts
    ]
    for result in decided.results:
        why = f": {result.message}" if result.message else ""
        lines.append(f"{result.effect} {result.path} (draft {result.draft[:12]}){why}")
    if decided.undoes:
        lines.append(f"took back decision {decided.undoes}")
    elif not decided.results and decided.changed:
        verb = "imported" if decided.via == "import" else "retracted"
        many = len(decided.changed) > 2
        lines.append(
            f"{verb} {f'{len(decided.changed)} files' if many else ', '.join(decided.changed)}"
        )
    return [f"refused: {decided.message}"] if decided.refusal else lines


def emit_decided(decided: Decided) -> None:
    head = f"Decision {decided.number} for {decided.robot}, by {decided.actor}"
    reason = f": {decided.reason}" if decided.reason else ""
    emit(decided, "\n  ".join([head + reason, *_summary_lines(decided)]))
