"""Published memory: what planners read, and its history."""

from typing import Annotated, Literal

from fastapi import Path, Query
from pydantic import Field

from pipeline.api.results import SEARCH_CHARS, Decided, Note, Revision, RobotSummary
from pipeline.events.decisions import REASON_CHARS
from pipeline.web.access import NoteReader, Operator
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


@router.get("/robots")
def list_robots(caller: NoteReader) -> list[RobotSummary]:
    """The robots that have memory or drafts."""
    return caller.robots()


@router.get("/robots/{robot}/notes")
def list_notes(
    caller: NoteReader,
    robot: str,
    layer: Layer | None = None,
    task: Task = None,
    at: At = None,
    text: Annotated[bool, Query(description="Include each note's text and body.")] = False,
    limit: Annotated[int, Query(ge=1, le=20_000)] = 1000,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> list[Note]:
    """Published notes, by path. An exploring token's task defaults to its cell's."""
    return caller.notes(robot, task, at, layer=layer, text=text, limit=limit, offset=offset)


@router.get("/robots/{robot}/notes/{note:path}")
def read_note(
    caller: NoteReader, robot: str, note: NotePath, task: Task = None, at: At = None
) -> Note:
    """One note. Only operators may look back with `at`, which would show retracted notes."""
    return caller.read(robot, note, task, at)


@router.get("/robots/{robot}/search")
def search_notes(
    caller: NoteReader,
    robot: str,
    text: Annotated[str, Query(max_length=SEARCH_CHARS)],
    layer: Layer | None = None,
    task: Task = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 10,
) -> list[Note]:
    """The notes that best match the words, with their text."""
    return caller.search(robot, text, layer, task, limit)


@router.get("/robots/{robot}/evaluation")
def start_evaluation(caller: NoteReader, robot: str, task: Task = None) -> list[Note]:
    """The notes for a task, or 404 if the robot's profile needs more than its memory holds."""
    return caller.evaluation(robot, task)


@router.get("/robots/{robot}/history/{note:path}")
def note_history(caller: Operator, robot: str, note: NotePath) -> list[Revision]:
    """Every decision about a note, newest first: who, when and why."""
    return caller.memory(robot).history(note)


@router.get("/robots/{robot}/decisions")
def list_decisions(
    caller: Operator,
    robot: str,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> list[Decided]:
    """The robot's decisions, newest first. Give one's `number` as `at` to see memory then."""
    return caller.memory(robot).decisions(before=before, limit=limit)


@router.post("/robots/{robot}/retractions")
def retract_note(caller: Operator, robot: str, body: Retraction) -> Decided:
    """Take a note out of memory. 409 if it has changed since `revision`."""
    return caller.memory(robot).retract(body.note, reason=body.reason, revision=body.revision)
