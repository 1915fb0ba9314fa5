"""`trackseal inbox`: reviewing and deciding drafts."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pipeline.api.memory import MemoryAdmin
from pipeline.cli.memory_options import (
    ActorOption,
    CellOption,
    LimitOption,
    ReasonOption,
    emit_decided,
    memory_of,
    open_memory,
    verdict_given,
)
from pipeline.cli.shell import Group, emit, short_time, wants_json, warn
from pipeline.events.decisions import Action
from pipeline.events.errors import InputError, TracksealError
from pipeline.review.operators import Choice
from pipeline.review.reviews import CitedTrack, Evidence, InboxGroup, Review
from pipeline.rpent.memory import read_file

app = Group(no_args_is_help=True, help="Review the drafts that planners have submitted.")

_DRAFT_HELP = "As `inbox list` prints it. With its @revision, a stale decision is refused."
DraftArgument = Annotated[str, typer.Argument(help=_DRAFT_HELP)]
DraftsArgument = Annotated[list[str], typer.Argument(help=_DRAFT_HELP)]
OnlyRobot = Annotated[str | None, typer.Option("--robot", help="Only this robot's.")]
OnlyCell = Annotated[str | None, typer.Option("--cell", help="Only this cell's.")]


class Meaning(StrEnum):
    agrees = "agrees"
    replaces = "replaces"
    contradicts = "contradicts"


@app.command("list")
def list_drafts(robot: OnlyRobot = None, cell: OnlyCell = None, limit: LimitOption = 500) -> None:
    """List the drafts that wait, grouped by note."""
    groups = _groups(open_memory(), robot, cell, limit)
    for group in groups:
        lines = [f"{group.robot}  {group.path}  {group.title}"]
        lines += [
            f"  {r.ref}  {r.cell}  {r.standing}: {' | '.join(r.actions)}" for r in group.drafts
        ]
        emit(group, "\n".join(lines))
    if sum(len(group.drafts) for group in groups) >= limit:
        warn(f"At most {limit} drafts of a robot are shown. Raise --limit to see more.")
    if not groups and not wants_json():
        emit(None, "No draft is waiting. `trackseal memory drafts` shows earlier ones.")


@app.command()
def show(draft: DraftArgument) -> None:
    """Show a draft's diff, its evidence and cited tracks, and the confidence that would result."""
    review = open_memory().memory_with(draft).review(draft)
    emit(review, "\n".join(_described(review)))


@app.command()
def approve(
    drafts: Annotated[list[str] | None, typer.Argument(help=_DRAFT_HELP)] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Every draft that needs nothing but approval.")
    ] = False,
    robot: OnlyRobot = None,
    cell: OnlyCell = None,
    reason: ReasonOption = "",
    actor: ActorOption = None,
) -> None:
    """Publish drafts. One that conflicts, or lacks a verdict, is held, and the exit code is 1."""
    if every == bool(drafts):
        raise InputError("Name the drafts to approve, or give --all.")
    store = open_memory()
    if every:
        waiting = (r for group in _groups(store, robot, cell, 2000) for r in group.drafts)
        drafts = [r.ref for r in waiting if "approve" in r.actions and r.standing != "retracted"]
        if not drafts:
            warn("No draft can be approved as it stands. See `trackseal inbox list`.")
    _decide(store, "approve", drafts or [], reason, actor)


@app.command()
def edit(
    draft: DraftArgument,
    file: Annotated[
        Path | None, typer.Option(help="The edited draft. Default: open it in your editor.")
    ] = None,
    agrees: Annotated[
        bool, typer.Option("--agrees", help="Reword the published note, and keep its evidence.")
    ] = False,
    reason: ReasonOption = "",
    actor: ActorOption = None,
) -> None:
    """Edit a draft and approve it. If a differing note is published, this replaces it."""
    memory = open_memory().memory_with(draft)
    review = memory.review(draft)
    if "edit" not in review.actions:
        raise InputError(f"Only a pending note can be edited; {review.name} is not one.")
    ref = draft if "@" in draft else review.ref
    with nullcontext(file) if file else _edited(review.text) as edited:
        choice = Choice(ref, "agrees" if agrees else "edit", text=read_file(edited))
        emit_decided(memory.decide([choice], reason=reason, actor=actor))


@app.command()
def reject(drafts: DraftsArgument, reason: ReasonOption, actor: ActorOption = None) -> None:
    """Turn drafts down. Their planners can read the reason."""
    _decide(open_memory(), "reject", drafts, reason, actor)


@app.command()
def settle(
    meaning: Meaning, drafts: DraftsArgument, reason: ReasonOption = "", actor: ActorOption = None
) -> None:
    """Settle conflicts: the draft agrees with the published note, replaces it or contradicts it."""
    _decide(open_memory(), meaning.value, drafts, reason, actor)


@app.command()
def verdict(
    cell: CellOption,
    solved: Annotated[bool | None, typer.Option("--solved/--failed", help="The verdict.")] = None,
    robot: Annotated[str | None, typer.Option(help="The cell's robot.")] = None,
    revision: Annotated[
        int | None, typer.Option(min=0, help="Refuse if the verdict has changed since this one.")
    ] = None,
    draft: Annotated[
        str | None, typer.Option(help="The run's audit and recipe. Default: the cell's latest.")
    ] = None,
    reason: ReasonOption = "",
    actor: ActorOption = None,
) -> None:
    """Say whether a run of a cell was solved. Its audit and recipe still need approval."""
    solved, memory = verdict_given(solved), memory_of(robot)
    decided = memory.verdict(
        cell, solved=solved, revision=revision, draft=draft, reason=reason, actor=actor
    )
    emit_decided(decided)
    if not decided.verdicts[0].draft:
        warn(f"{cell} has sent no audit and recipe. Any that it sends later need a new verdict.")


@contextmanager
def _edited(text: str) -> Iterator[Path]:
    """A file that the operator has edited. It is kept if the block fails."""
    with tempfile.NamedTemporaryFile(prefix="draft-", suffix=".md", delete=False) as stream:
        stream.write(text.encode())
    file, editor = Path(stream.name), os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        subprocess.run([*shlex.split(editor), file], check=True)
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise InputError(f"{editor} failed. Set EDITOR, or edit {file} and give --file.") from None
    if file.read_bytes() == text.encode():
        file.unlink()
        raise InputError("The draft wasn't changed, so nothing was decided.")
    try:
        yield file
    except TracksealError:
        warn(f"What you typed is in {file}: give it to --file.")
        raise
    file.unlink()


def _groups(
    store: MemoryAdmin, robot: str | None, cell: str | None, limit: int
) -> list[InboxGroup]:
    names = [robot] if robot else [each.robot for each in store.robots() if each.pending]
    return [group for name in names for group in store.memory(name).inbox(cell, limit=limit)]


def _decide(
    store: MemoryAdmin, action: Action, drafts: Sequence[str], reason: str, actor: str | None
) -> None:
    """One decision for each robot."""
    by_robot: dict[str, list[Choice]] = {}
    for draft in drafts:
        by_robot.setdefault(store.memory_with(draft).robot, []).append(Choice(draft, action))
    held = False
    for robot, choices in by_robot.items():
        emit_decided(decided := store.memory(robot).decide(choices, reason=reason, actor=actor))
        held |= any(result.effect == "held" for result in decided.results)
    if held:
        warn("Held drafts need `trackseal inbox settle` or `trackseal inbox verdict`.")
        raise typer.Exit(1)


def _described(review: Review) -> Iterator[str]:
    attempt = "" if review.attempt is None else f", attempt {review.attempt}"
    verdicts = {True: "solved", False: "failed", None: "none yet"}
    claim = "" if review.claimed is None else f" (its environment says {verdicts[review.claimed]})"
    claim += "" if review.reported is None else f" (its planner says {verdicts[review.reported]})"
    yield f"Draft      {review.ref}  {review.name}  ({review.state})"
    yield f"Note       {review.robot}  {review.path}  {review.title}"
    yield f"From       {review.cell}{attempt}{f', by {review.model}' if review.model else ''}"
    yield f"Verdict    {verdicts[review.solved]}{claim}, revision {review.verdict_revision}"
    if review.state == "pending":
        yield f"Standing   {review.standing}: {review.explanation}"
    for label, evidence in (("Published", review.published), ("Declared", review.declared)):
        if evidence:
            yield f"{label:<10} {_evidence(evidence)}"
    if review.published:
        yield f"Sent by    {review.solved_runs} solved and {review.failed_runs} failed runs"
    for action, confidence in review.actions.items():
        yield f"You can    {action}{f' -> {confidence}' if confidence else ''}"
    for track in review.tracks:
        yield from _cited(track)
    yield f"\n{review.diff or 'The wording is the same as the published one.'}".rstrip("\n")


def _evidence(evidence: Evidence) -> str:
    names = "cells", "solved_seeds", "failed_seeds", "contradicted_by"
    lists = [f"{name} {', '.join(each)}" for name in names if (each := getattr(evidence, name))]
    return "; ".join([evidence.confidence, *lists, f"attempts {evidence.attempts}"])


def _cited(track: CitedTrack) -> Iterator[str]:
    yield f"Cites      {track.track} from {short_time(track.from_ns)} to {short_time(track.to_ns)}"
    for each in track.receipts or ():
        why = f": {each.reason}" if each.reason else ""
        yield f"             receipt {each.receipt.id[:16]} {each.verdict}{why}"
    if not track.receipts:
        yield "             no receipt: the store has nothing sealed for that stretch"
