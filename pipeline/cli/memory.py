"""`trackseal memory`: the group, and the commands for planners, runners and a note's history."""

from pathlib import Path
from typing import Annotated

import typer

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
from pipeline.cli.shell import command, emit, emit_table, open_store, short_time, warn
from pipeline.events.errors import InputError
from pipeline.review.planners import Cite, Note, Submission
from pipeline.rpent.memory import read_file

app = typer.Typer(no_args_is_help=True)

_PLANNERS, _OPERATORS = "Planners and runners", "Operators"
NoteArgument = Annotated[str, typer.Argument(help="A note's id, or a path such as global/ID.md.")]
TaskOption = Annotated[
    str | None, typer.Option("--task", help="Only what applies to this task, or this cell's.")
]
LayerOption = Annotated[
    str | None, typer.Option("--layer", help="global, task-family, task-specific or root.")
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


for _name, _function in memory_folders.COMMANDS.items():
    app.command(_name, rich_help_panel="Folders")(command(_function))


@app.command("list", rich_help_panel=_PLANNERS)
@command
def list_notes(
    ctx: typer.Context,
    robot: RobotOption = None,
    task: TaskOption = None,
    layer: LayerOption = None,
    at: AtOption = None,
    evaluation: Annotated[
        bool, typer.Option("--evaluation", help="Fail if the robot's profile needs more memory.")
    ] = False,
) -> None:
    """List published notes."""
    held = memory_of(ctx, robot)
    _emit_notes((held.evaluation if evaluation else held.reader)(task).notes(layer, at=at))


@app.command(rich_help_panel=_PLANNERS)
@command
def read(
    ctx: typer.Context,
    note: NoteArgument,
    robot: RobotOption = None,
    task: TaskOption = None,
    at: AtOption = None,
) -> None:
    """Print a published note."""
    found = memory_of(ctx, robot).reader(task).read(note, at=at)
    emit(found, (found.text or "").rstrip("\n"))


@app.command(rich_help_panel=_PLANNERS)
@command
def search(
    ctx: typer.Context,
    text: str,
    robot: RobotOption = None,
    task: TaskOption = None,
    layer: LayerOption = None,
    limit: LimitOption = 10,
) -> None:
    """Find notes by their words, best first."""
    _emit_notes(memory_of(ctx, robot).reader(task).search(text, layer, limit=limit))


@app.command(rich_help_panel=_PLANNERS)
@command
def check(ctx: typer.Context, file: Path, cell: CellOption, robot: RobotOption = None) -> None:
    """Say where a draft would go, or why it would be refused. Nothing is submitted."""
    text = read_file(file)
    exploration = memory_of(ctx, robot, create=True).exploration(cell)
    try:
        preview = exploration.check(text, file.name)
    except InputError as error:
        error.exit_code = 1
        raise
    earned = f" Approved, it is {preview.confidence}." if preview.confidence else ""
    emit(preview, f"{file.name} is valid for {preview.path}: {preview.explanation}.{earned}")


@app.command(rich_help_panel=_PLANNERS)
@command
def submit(
    ctx: typer.Context,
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
    exploration = memory_of(ctx, robot, create=True).exploration(cell)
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
@command
def drafts(
    ctx: typer.Context,
    robot: RobotOption = None,
    cell: Annotated[str | None, typer.Option(help="Only this cell's.")] = None,
    state: Annotated[str | None, typer.Option(help="Such as pending, refused, rejected.")] = None,
    limit: LimitOption = 100,
) -> None:
    """List drafts, newest first, with what became of each and why."""
    found: list[Submission] = memory_of(ctx, robot).drafts(state, cell=cell, limit=limit)
    emit_table(
        found,
        {
            "draft": lambda each: each.id[:12],
            "cell": lambda each: each.cell,
            "name": lambda each: each.name,
            "state": lambda each: each.state,
            "reason": lambda each: each.reason,
        },
        "No drafts. Planners send them with `trackseal memory submit`.",
    )


@app.command("end-cell", rich_help_panel=_PLANNERS)
@command
def end_cell(
    ctx: typer.Context,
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
    solved, held = verdict_given(solved), memory_of(ctx, robot, create=True)
    emit_decided(held.end_cell(cell, solved=solved, auto_merge=auto_merge, actor=actor))
    if waiting := sum(len(group.drafts) for group in held.inbox(cell)):
        warn(f"Drafts that wait for review: {waiting}. See `trackseal inbox list`.")


@app.command(rich_help_panel=_OPERATORS)
@command
def robots() -> None:
    """List the robots that have memory or drafts."""
    emit_table(
        open_store().robots(),
        {
            "robot": lambda each: each.robot,
            "files": lambda each: str(sum(each.notes.values())),
            "pending": lambda each: str(each.pending),
            "merging": lambda each: "automatic" if each.auto_merge else "by an operator",
        },
        "No robot has memory yet. See `trackseal memory submit` and `trackseal memory import`.",
    )


@app.command(rich_help_panel=_OPERATORS)
@command
def history(ctx: typer.Context, note: NoteArgument, robot: RobotOption = None) -> None:
    """Show who decided what about a note, when and why."""
    emit_table(
        memory_of(ctx, robot).history(note),
        {
            "decision": lambda each: str(each.decision),
            "time": lambda each: _second(each.t_ns),
            "actor": lambda each: each.actor,
            "action": lambda each: each.action,
            "revision": lambda each: str(each.revision),
            "confidence": lambda each: each.confidence,
            "cells": lambda each: ", ".join(result.cell for result in each.drafts),
            "reason": lambda each: each.reason,
        },
    )


@app.command(rich_help_panel=_OPERATORS)
@command
def decisions(ctx: typer.Context, robot: RobotOption = None, limit: LimitOption = 50) -> None:
    """List decisions, newest first. Give one's number to --at to see memory as it stood then."""
    emit_table(
        memory_of(ctx, robot).decisions(limit=limit),
        {
            "decision": lambda each: str(each.number),
            "time": lambda each: _second(each.t_ns),
            "actor": lambda each: each.actor,
            "outcome": lambda each: "; ".join(summary_lines(each)[:3]),
            "reason": lambda each: each.reason,
        },
        "No decisions yet.",
    )


@app.command(rich_help_panel=_OPERATORS)
@command
def retract(
    ctx: typer.Context,
    note: NoteArgument,
    reason: ReasonOption,
    revision: Annotated[
        int | None, typer.Option(min=0, help="Refuse if the note has changed since this revision.")
    ] = None,
    robot: RobotOption = None,
    actor: ActorOption = None,
) -> None:
    """Take a note out of memory. Its history stays."""
    emit_decided(memory_of(ctx, robot).retract(note, reason=reason, revision=revision, actor=actor))


@app.command(rich_help_panel=_OPERATORS)
@command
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
    emit_table(
        notes,
        {
            "path": lambda each: each.path,
            "confidence": lambda each: each.confidence,
            "revision": lambda each: str(each.revision),
            "title": lambda each: each.title,
        },
        "No notes.",
    )


def _cite(given: str) -> Cite:
    if given.count(",") < 2:
        raise InputError(f"--cite takes TRACK,FROM,TO, and got {given[:100]!r}.")
    track, start, end = given.rsplit(",", 2)
    return track, start, end


def _second(t_ns: int | None) -> str:
    return "" if t_ns is None else short_time(t_ns - t_ns % 10**9)
