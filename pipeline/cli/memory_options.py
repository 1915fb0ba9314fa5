"""What the `memory` and `inbox` commands share: flags, the robot that is meant, and decisions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from pipeline.api.memory import MemoryAdmin
from pipeline.api.results import Decided
from pipeline.cli.shell import (
    current_context,
    emit,
    open_store,
)
from pipeline.events.drafts import checked_tag
from pipeline.events.errors import InputError
from pipeline.rpent.folder import Folder
from pipeline.rpent.memory import Memory

RobotOption = Annotated[
    str | None,
    typer.Option("--robot", help="Default: the memory folder's, or the store's only one."),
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


@dataclass(frozen=True)
class Chosen:
    """The folder and robot named, either before a `memory` command or among its flags."""

    folder: Path | None = None
    robot: str | None = None


def chosen_by(robot: str | None = None, folder: Path | None = None) -> Chosen:
    group = current_context().find_object(Chosen) or Chosen()
    return Chosen(folder or group.folder, group.robot if robot is None else robot)


def open_memory(*, create: bool = False) -> MemoryAdmin:
    return MemoryAdmin(open_store(create=create))


def folder_of(chosen: Chosen) -> Folder:
    if chosen.folder is None and chosen.robot is None:
        raise InputError("Name the folder first: trackseal memory --memory-dir memory/ROBOT ...")
    if chosen.robot is not None:
        checked_tag(chosen.robot, "robot")
    return Folder(chosen.folder or Path("memory", chosen.robot or ""))


def robot_in(store: MemoryAdmin, chosen: Chosen) -> str:
    """The robot that was named, the folder's, or the only one that the store knows."""
    if chosen.robot is not None:
        return chosen.robot
    if chosen.folder is not None:
        return store.folder(folder_of(chosen), None).robot()
    known = [each.robot for each in store.robots()]
    if len(known) != 1:
        hint = f" The store has {', '.join(known[:10])}." if known else ""
        raise InputError(f"Name the robot with --robot.{hint}")
    return known[0]


def memory_of(robot: str | None, *, create: bool = False) -> Memory:
    store = open_memory(create=create)
    return store.memory(robot_in(store, chosen_by(robot)))


def verdict_given(solved: bool | None) -> bool:
    if solved is None:
        raise InputError("Give the verdict: --solved or --failed.")
    return solved


def summary_lines(decided: Decided) -> list[str]:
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
    emit(decided, "\n  ".join([head + reason, *summary_lines(decided)]))
