"""Exploration memory: drafts and the decisions on them, published notes and their history."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Path, Query, Request
from pydantic import BeforeValidator, Field, StrictBool

from pipeline.api.results import (
    SEARCH_CHARS,
    Choice,
    Decided,
    Forecast,
    InboxGroup,
    Note,
    NoteStats,
    Preview,
    Review,
    Revision,
    RobotSummary,
    Role,
    Submission,
    VerdictChoice,
)
from pipeline.events.decisions import DECISION_ITEMS, REASON_CHARS, Action
from pipeline.events.drafts import CITATIONS, State
from pipeline.events.runs import NOTES_PER_RECORD
from pipeline.events.times import to_seconds
from pipeline.web.parameters import Body, BodyTime, Explorer, NoteReader, Operator
from pipeline.web.routing import new_router

inbox = new_router("inbox")
memory = new_router("memory")

Seen = Annotated[int, Field(ge=0, lt=2**63)]
Limit = Annotated[int, Query(ge=1, le=2000)]

Layer = Literal["global", "task-family", "task-specific", "task_card", "flash", "root"]
Task = Annotated[
    str | None, Query(description="A task, or one of its cells: give only what applies to it.")
]
At = Annotated[int | None, Query(ge=0, lt=2**63, description="As it stood after this decision.")]
Retracted = Annotated[bool, Query(description="Also give retracted notes. For operators.")]
NotePath = Annotated[str, Path(max_length=2000, description="A path such as global/ID.md, or ID.")]


class Cited(Body):
    """Times are RFC 3339 or epoch seconds."""

    track: str
    start: BodyTime = Field(alias="from")
    end: BodyTime = Field(alias="to")


class NoteText(Body):
    text: str = Field(description="Markdown with YAML front matter.")
    name: str | None = Field(default=None, description="Its file name, if it has no `id`.")


class Provenance(Body):
    attempt: int | None = None
    model: str = ""
    tracks: list[Cited] = Field(default=[], max_length=CITATIONS)

    def given(self) -> dict[str, Any]:
        tracks = [(each.track, each.start, each.end) for each in self.tracks]
        return {"attempt": self.attempt, "model": self.model, "tracks": tracks}


class NoteDraft(NoteText, Provenance):
    pass


class RunDraft(Provenance):
    audit: str = Field(description="The text of <cell>.json.")
    recipe: str = Field(description="The text of <cell>_recipe.jsonl.")


class CellEnd(Body):
    solved: StrictBool
    auto_merge: StrictBool = Field(default=True, description="False always holds the drafts.")
    read: list[Annotated[str, Field(max_length=2000)]] = Field(
        default=[],
        max_length=NOTES_PER_RECORD,
        description="Notes that the run read unrecorded, as in an evaluation or from a folder.",
    )


class RunReport(Body):
    solved: StrictBool


class TokenRequest(Body):
    roles: list[Role] = Field(
        default=[Role.EXPLORE, Role.READ],
        description="explore, read or both. read alone evaluates.",
    )
    tracks: list[str] | None = Field(
        default=None, max_length=64, description="Default: the caller's."
    )
    expires: Annotated[float, BeforeValidator(to_seconds, json_schema_input_type=str | float)] = (
        Field(default=7200, gt=0, description="Seconds, or such as 45m. At most the caller's.")
    )


@dataclass(frozen=True, slots=True)
class CellToken:
    """`token` is the secret, which can't be had again."""

    token: str
    name: str
    roles: tuple[Role, ...]
    tracks: tuple[str, ...]
    robots: tuple[str, ...]
    cell: str | None
    expires_ns: int


class DraftDecision(Body):
    draft: str = Field(max_length=100)
    action: Action
    revision: Seen = Field(description="The review's `revision`.")
    text: str | None = Field(default=None, description="For edit; optional for agrees, replaces.")


class VerdictDecision(Body):
    cell: str
    solved: StrictBool
    revision: Seen = Field(description="The review's `verdict_revision`.")
    draft: str | None = Field(
        default=None, max_length=100, description="The run's draft. Default: the cell's latest."
    )


class Decisions(Body):
    drafts: list[DraftDecision] = Field(default=[], max_length=DECISION_ITEMS)
    verdicts: list[VerdictDecision] = Field(default=[], max_length=DECISION_ITEMS)
    reason: str = Field(default="", max_length=REASON_CHARS)

    def given(self) -> tuple[list[Choice], list[VerdictChoice]]:
        choices = [Choice(**dict(each)) for each in self.drafts]
        return choices, [VerdictChoice(**dict(each)) for each in self.verdicts]


class Undoing(Body):
    decision: Seen = Field(description="The `number` of the decision to take back.")
    reason: str = Field(default="", max_length=REASON_CHARS)


@inbox.post("/robots/{robot}/cells/{cell}/check")
def check_draft(caller: Explorer, robot: str, cell: str, body: NoteText) -> Preview:
    """Where a draft would go, or the reason it would be refused. Nothing is stored."""
    return caller.cell(robot, cell).check(body.text, body.name)


@inbox.post("/robots/{robot}/cells/{cell}/drafts")
def submit_draft(caller: Explorer, robot: str, cell: str, body: NoteDraft) -> Submission:
    """Send a note to the inbox. Sending the same again changes nothing."""
    return caller.cell(robot, cell).submit(body.text, body.name, **body.given())


@inbox.post("/robots/{robot}/cells/{cell}/run")
def submit_run(caller: Explorer, robot: str, cell: str, body: RunDraft) -> Submission:
    """Send the cell's audit and recipe, which publish together on a success verdict."""
    return caller.cell(robot, cell).submit_run(body.audit, body.recipe, **body.given())


@inbox.get("/robots/{robot}/cells/{cell}/drafts")
def cell_drafts(
    caller: Explorer, robot: str, cell: str, state: State | None = None, limit: Limit = 100
) -> list[Submission]:
    """The cell's drafts, newest first, with what became of each and why."""
    return caller.cell(robot, cell).drafts(state, limit=limit)


@inbox.post("/robots/{robot}/cells/{cell}/end")
def end_cell(caller: Operator, robot: str, cell: str, body: CellEnd) -> Decided:
    """Give the environment's verdict. This may publish, so a planner's token can't."""
    return caller.memory(robot).end_cell(cell, **dict(body))


@inbox.post("/robots/{robot}/cells/{cell}/report", status_code=204)
def report_run(caller: Explorer, robot: str, cell: str, body: RunReport) -> None:
    """The planner's own report of how its run ended. It publishes nothing."""
    caller.cell(robot, cell).report(solved=body.solved)


@inbox.post("/robots/{robot}/cells/{cell}/token")
def cell_token(
    caller: Operator, request: Request, robot: str, cell: str, body: TokenRequest | None = None
) -> CellToken:
    """A token for the cell's planner. It is never wider than the caller's, and ends with it."""
    asked, tokens = body or TokenRequest(), request.app.state.tokens
    made, secret = caller.cell_token(tokens, robot, cell, asked.roles, asked.tracks, asked.expires)
    shown = {"name", "roles", "tracks", "robots", "cell", "expires_ns"}
    return CellToken(secret, **made.model_dump(include=shown))


@inbox.get("/inbox")
def list_inbox(
    caller: Operator, robot: str | None = None, cell: str | None = None, limit: Limit = 200
) -> list[InboxGroup]:
    """Pending drafts, grouped by robot and note: at most `limit` for each robot."""
    return caller.inbox(robot, cell, limit)


@inbox.get("/robots/{robot}/drafts")
def robot_drafts(
    caller: Operator, robot: str, state: State | None = None, limit: Limit = 100
) -> list[Submission]:
    """The robot's drafts in any state, newest first."""
    return caller.memory(robot).drafts(state, limit=limit)


@inbox.get("/robots/{robot}/drafts/{draft}")
def show_draft(caller: Operator, robot: str, draft: str) -> Review:
    """One draft with its diff, and the verdicts on the receipts of the tracks that it cites."""
    return caller.memory(robot).review(draft)


@inbox.post("/robots/{robot}/decisions")
def decide(caller: Operator, robot: str, body: Decisions) -> Decided:
    """Decide drafts and give verdicts, all or none. 409 if any was seen at an older revision.

    An approved draft that conflicts, or lacks a verdict, has the effect `held` and stays pending.
    """
    return caller.memory(robot).decide(*body.given(), reason=body.reason)


@inbox.post("/robots/{robot}/decisions/preview")
def preview_decision(caller: Operator, robot: str, body: Decisions) -> Forecast:
    """What the same body would do as a decision, or why it would be refused. Nothing is stored."""
    return caller.memory(robot).preview(*body.given())


@inbox.post("/robots/{robot}/decisions/undo")
def undo_decision(caller: Operator, robot: str, body: Undoing) -> Decided:
    """Take back a decision or a retraction. 409 if a later decision rests on it."""
    return caller.memory(robot).undo(body.decision, reason=body.reason)


class Retraction(Body):
    note: str = Field(max_length=2000)
    revision: int = Field(ge=0, lt=2**63, description="The note's revision as it was seen.")
    reason: str = Field(max_length=REASON_CHARS)


@memory.get("/robots")
def list_robots(caller: NoteReader) -> list[RobotSummary]:
    """The robots that have memory or drafts."""
    return caller.robots()


@memory.get("/robots/{robot}/notes")
def list_notes(
    caller: NoteReader,
    robot: str,
    layer: Layer | None = None,
    task: Task = None,
    at: At = None,
    text: Annotated[bool, Query(description="Include each note's text and body.")] = False,
    limit: Annotated[int, Query(ge=1, le=20_000)] = 1000,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    retracted: Retracted = False,
) -> list[Note]:
    """Published notes, by path. An exploring token's task defaults to its cell's."""
    listing = {"layer": layer, "text": text, "limit": limit, "offset": offset}
    return caller.notes(robot, task, at, retracted, **listing)


@memory.get("/robots/{robot}/notes/{note:path}")
def read_note(
    caller: NoteReader, robot: str, note: NotePath, task: Task = None, at: At = None
) -> Note:
    """One note. Only operators may look back with `at`, which would show retracted notes."""
    return caller.read(robot, note, task, at)


@memory.get("/robots/{robot}/search")
def search_notes(
    caller: NoteReader,
    robot: str,
    text: Annotated[str, Query(max_length=SEARCH_CHARS)],
    layer: Layer | None = None,
    task: Task = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 10,
    retracted: Retracted = False,
) -> list[Note]:
    """The notes that best match the words, whole or as parts of words, with their text."""
    return caller.search(robot, text, layer, task, limit, retracted)


@memory.get("/robots/{robot}/evaluation")
def start_evaluation(caller: NoteReader, robot: str, task: Task = None) -> list[Note]:
    """The notes for a task, or 404 if the robot's profile needs more than its memory holds."""
    return caller.evaluation(robot, task)


@memory.get("/robots/{robot}/stats")
def note_stats(caller: Operator, robot: str, layer: Layer | None = None) -> list[NoteStats]:
    """Each note's reads, and how runs ended with and without it. The rates show no cause."""
    return caller.memory(robot).stats(layer)


@memory.get("/robots/{robot}/history/{note:path}")
def note_history(caller: Operator, robot: str, note: NotePath) -> list[Revision]:
    """Every decision about a note, newest first: who, when and why."""
    return caller.memory(robot).history(note)


@memory.get("/robots/{robot}/decisions")
def list_decisions(
    caller: Operator,
    robot: str,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> list[Decided]:
    """The robot's decisions, newest first. Give one's `number` as `at` to see memory then."""
    return caller.memory(robot).decisions(before=before, limit=limit)


@memory.post("/robots/{robot}/retractions")
def retract_note(caller: Operator, robot: str, body: Retraction) -> Decided:
    """Take a note out of memory. 409 if it has changed since `revision`."""
    return caller.memory(robot).retract(body.note, reason=body.reason, revision=body.revision)
