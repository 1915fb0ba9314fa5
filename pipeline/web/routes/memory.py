"""Published memory: what planners read, and its history."""

from typing import Annotated, Literal

from fastapi import Path, Query
from pydantic import Field

from pipeline.api.memory.desk import Decided
from pipeline.api.memory.history import Revision
from pipeline.api.memory.operating import Memory, RobotSummary, robots
from pipeline.api.memory.reading import SEARCH_CHARS, MemoryReader, Note
from pipeline.api.store import context_of
from pipeline.api.tokens import Role
from pipeline.events.decisions import REASON_CHARS
from pipeline.events.errors import AccessError
from pipeline.web.access import Caller, Operator, ReaderOrExplorer
from pipeline.web.parameters import Body
from pipeline.web.routing import new_router

router = new_router("memory")

Layer = Literal["global", "task-family", "task-specific", "root"]
Task = Annotated[
    str | None, Query(description="A task, or one of its cells: give only what applies to it.")
]
At = Annotated[int | None, Query(ge=0, lt=2**63, description="As it stood after this decision.")]
NotePath = Annotated[str, Path(max_length=2000, description="A path such as global/ID.md, or ID.")]


class Retraction(Body):
    note: str = Field(max_length=2000)
    revision: int = Field(ge=0, lt=2**63, description="The note's revision as it was seen.")
    reason: str = Field(max_length=REASON_CHARS)


def memory_for(caller: Caller, robot: str) -> Memory:
    caller.require_robot(robot)
    return caller.store.memory(robot)


def _reader(caller: Caller, robot: str, task: str | None) -> MemoryReader:
    return memory_for(caller, robot).reader(task or caller.token.cell)


@router.get("/robots")
def list_robots(caller: ReaderOrExplorer) -> list[RobotSummary]:
    """The robots that have memory or drafts."""
    return [
        each for each in robots(context_of(caller.store)) if caller.token.sees_robot(each.robot)
    ]


@router.get("/robots/{robot}/notes")
def list_notes(
    caller: ReaderOrExplorer,
    robot: str,
    layer: Layer | None = None,
    task: Task = None,
    at: At = None,
    text: Annotated[bool, Query(description="Include each note's text and body.")] = False,
    limit: Annotated[int, Query(ge=1, le=20_000)] = 1000,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> list[Note]:
    """Published notes, by path. An exploring token's task defaults to its cell's."""
    reader = _reader(caller, robot, task)
    return reader.notes(layer, at=_past(caller, at), text=text, limit=limit, offset=offset)


@router.get("/robots/{robot}/notes/{note:path}")
def read_note(
    caller: ReaderOrExplorer, robot: str, note: NotePath, task: Task = None, at: At = None
) -> Note:
    """One note. Only operators may look back with `at`, which would show retracted notes."""
    return _reader(caller, robot, task).read(note, at=_past(caller, at))


@router.get("/robots/{robot}/search")
def search_notes(
    caller: ReaderOrExplorer,
    robot: str,
    text: Annotated[str, Query(max_length=SEARCH_CHARS)],
    layer: Layer | None = None,
    task: Task = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 10,
) -> list[Note]:
    """The notes that best match the words, with their text."""
    return _reader(caller, robot, task).search(text, layer, limit=limit)


@router.get("/robots/{robot}/evaluation")
def start_evaluation(caller: ReaderOrExplorer, robot: str, task: Task = None) -> list[Note]:
    """The notes for a task, or 404 if the robot's profile needs more than its memory holds."""
    return memory_for(caller, robot).evaluation(task or caller.token.cell).notes()


@router.get("/robots/{robot}/history/{note:path}")
def note_history(caller: Operator, robot: str, note: NotePath) -> list[Revision]:
    """Every decision about a note, newest first: who, when and why."""
    return memory_for(caller, robot).history(note)


@router.get("/robots/{robot}/decisions")
def list_decisions(
    caller: Operator,
    robot: str,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> list[Decided]:
    """The robot's decisions, newest first. Give one's `number` as `at` to see memory then."""
    return memory_for(caller, robot).decisions(before=before, limit=limit)


@router.post("/robots/{robot}/retractions")
def retract_note(caller: Operator, robot: str, body: Retraction) -> Decided:
    """Take a note out of memory. 409 if it has changed since `revision`."""
    memory = memory_for(caller, robot)
    return memory.retract(body.note, reason=body.reason, revision=body.revision, actor=caller.actor)


def _past(caller: Caller, at: int | None) -> int | None:
    if at is not None and not caller.token.has(Role.OPERATE):
        raise AccessError("Looking back with `at` needs a token with the role operate.")
    return at
