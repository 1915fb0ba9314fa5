"""`trackseal memory`: commands for planners and runners, and for operators."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.api.results import Note
from pipeline.cli import memory_folders
from pipeline.cli.memory_options import (
    ActorOption,
    AtOption,
    CellOption,
    Chosen,
    LimitOption,
    ReasonOption,
    RobotOption,
    emit_decided,
    memory_of,
    open_memory,
    summary_lines,
    verdict_given,
)
from pipeline.cli.shell import (
    Group,
    emit,
    emit_table,
    open_store,
    wants_json,
    warn,
    whole_second,
)
from pipeline.events.errors import InputError
from pipeline.review.planners import Cite
from pipeline.review.reviews import Revision
from pipeline.review.runs import NoteStats
from pipeline.rpent.memory import read_file

app = Group(no_args_is_help=True)
app.registered_commands += memory_folders.app.registered_commands

_PLANNERS, _OPERATORS = "Planners and runners", "Operators"
_NO_CAUSE = """The rates show no cause: planners choose what they read, and tasks differ.
A run whose reads were not recorded counts as without."""

NoteArgument = Annotated[str, typer.Argument(help="A note's id, or a path such as global/ID.md.")]
TaskOption = Annotated[
    str | None, typer.Option("--task", help="Only what applies to this task, or this cell's.")
]
LayerOption = Annotated[
    str | None, typer.Option("--layer", help="global, task-family, task-specific or root.")
]
ReaderOption = Annotated[
    str | None, typer.Option("--cell", help="Read as this cell's planner, and record it.")
]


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
    note: NoteArgument,
    robot: RobotOption = None,
    task: TaskOption = None,
    at: AtOption = None,
    cell: ReaderOption = None,
) -> None:
    """Print a published note."""
    if cell and task:
        raise InputError("Give --cell or --task: a cell reads what applies to its own task.")
    memory = memory_of(robot)
    found = (memory.reader(task) if cell is None else memory.exploration(cell)).read(note, at=at)
    emit(found, (found.text or "").rstrip("\n"))
    if found.cells and not wants_json():  # standard output stays the file, for those who save it
        warn(f"{found.confidence}; runs that sent it: {_sent_by(found)}.")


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
    read: Annotated[
        list[str] | None,
        typer.Option(metavar="NOTE", help="A note that the run read unrecorded. May be repeated."),
    ] = None,
    robot: RobotOption = None,
    actor: ActorOption = None,
) -> None:
    """End a cell's run: record its verdict, then merge its drafts or hold them."""
    solved, memory = verdict_given(solved), memory_of(robot, create=True)
    emit_decided(
        memory.end_cell(cell, solved=solved, auto_merge=auto_merge, actor=actor, read=read or ())
    )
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
def stats(robot: RobotOption = None, layer: LayerOption = None) -> None:
    """Show each note's reads, how runs ended with and without it, and notes to tidy away."""
    found = memory_of(robot).stats(layer)
    emit_table(
        found,
        "path",
        "confidence",
        ("sent by runs", _sent_by),
        "reads",
        ("solved with it", lambda each: _share(each.solved_with, each.runs_with)),
        ("without it", lambda each: _share(each.solved_without, each.runs_without)),
        ("self-reported", lambda each: str(each.self_reported)),
        empty="No notes.",
    )
    if found and not wants_json():
        lines = ["", _NO_CAUSE]
        if unread := [f"  {each.path}" for each in found if each.never_read]:
            lines += ["", "Never read:", *unread]
        if alike := [f"  {e.path} and {e.duplicate_of}" for e in found if e.duplicate_of]:
            lines += [
                "",
                "Duplicates, by their words (opposites look alike, so read both):",
                *alike,
            ]
        emit(None, "\n".join(lines))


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
        ("sent by runs", lambda each: _sent_by(each) if each.confidence else ""),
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
        ("outcome", lambda each: "; ".join(summary_lines(each)[:3])),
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
    runs = "sent by runs", lambda note: _sent_by(note) if note.cells else ""
    emit_table(notes, "path", "confidence", runs, "revision", "title", empty="No notes.")


def _sent_by(note: Note | NoteStats | Revision) -> str:
    return f"{note.solved_runs} solved, {note.failed_runs} failed"


def _share(solved: int, runs: int) -> str:
    return f"{solved} of {runs} ({solved / runs:.0%})" if runs else "no run"


def _cite(given: str) -> Cite:
    if given.count(",") < 2:
        raise InputError(f"--cite takes TRACK,FROM,TO, and got {given[:100]!r}.")
    track, start, end = given.rsplit(",", 2)
    return track, start, end
