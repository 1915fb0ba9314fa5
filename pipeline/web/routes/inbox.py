"""Drafts: planners send them, runners end their cells, and operators decide them."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field, StrictBool

from pipeline.api.results import (
    Choice,
    Decided,
    InboxGroup,
    Preview,
    Review,
    Submission,
    VerdictChoice,
)
from pipeline.events.decisions import DECISION_ITEMS, REASON_CHARS, Action
from pipeline.events.drafts import CITATIONS, State
from pipeline.web.access import Explorer, Operator
from pipeline.web.parameters import Body, BodyTime
from pipeline.web.routing import new_router

router = new_router("inbox")

Seen = Annotated[int, Field(ge=0, lt=2**63)]
Limit = Annotated[int, Query(ge=1, le=2000)]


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


class DraftDecision(Body):
    draft: str = Field(max_length=100)
    action: Action
    revision: Seen = Field(description="The review's `revision`.")
    text: str | None = Field(default=None, description="For edit; optional for agrees, replaces.")


class VerdictDecision(Body):
    cell: str
    solved: StrictBool
    revision: Seen = Field(description="The review's `verdict_revision`.")


class Decisions(Body):
    drafts: list[DraftDecision] = Field(default=[], max_length=DECISION_ITEMS)
    verdicts: list[VerdictDecision] = Field(default=[], max_length=DECISION_ITEMS)
    reason: str = Field(default="", max_length=REASON_CHARS)


@router.post("/robots/{robot}/cells/{cell}/check")
def check_draft(caller: Explorer, robot: str, cell: str, body: NoteText) -> Preview:
    """Where a draft would go, or the reason it would be refused. Nothing is stored."""
    return caller.cell(robot, cell).check(body.text, body.name)


@router.post("/robots/{robot}/cells/{cell}/drafts")
def submit_draft(caller: Explorer, robot: str, cell: str, body: NoteDraft) -> Submission:
    """Send a note to the inbox. Sending the same again changes nothing."""
    return caller.cell(robot, cell).submit(body.text, body.name, **body.given())


@router.post("/robots/{robot}/cells/{cell}/run")
def submit_run(caller: Explorer, robot: str, cell: str, body: RunDraft) -> Submission:
    """Send the cell's audit and recipe, which publish together on a success verdict."""
    return caller.cell(robot, cell).submit_run(body.audit, body.recipe, **body.given())


@router.get("/robots/{robot}/cells/{cell}/drafts")
def cell_drafts(
    caller: Explorer, robot: str, cell: str, state: State | None = None, limit: Limit = 100
) -> list[Submission]:
    """The cell's drafts, newest first, with what became of each and why."""
    return caller.cell(robot, cell).drafts(state, limit=limit)


@router.post("/robots/{robot}/cells/{cell}/end")
def end_cell(caller: Operator, robot: str, cell: str, body: CellEnd) -> Decided:
    """Give the environment's verdict. This may publish, so a planner's token can't."""
    return caller.memory(robot).end_cell(cell, solved=body.solved, auto_merge=body.auto_merge)


@router.get("/inbox")
def list_inbox(
    caller: Operator, robot: str | None = None, cell: str | None = None, limit: Limit = 200
) -> list[InboxGroup]:
    """Pending drafts, grouped by robot and note: at most `limit` for each robot."""
    return caller.inbox(robot, cell, limit)


@router.get("/robots/{robot}/drafts")
def robot_drafts(
    caller: Operator, robot: str, state: State | None = None, limit: Limit = 100
) -> list[Submission]:
    """The robot's drafts in any state, newest first."""
    return caller.memory(robot).drafts(state, limit=limit)


@router.get("/robots/{robot}/drafts/{draft}")
def show_draft(caller: Operator, robot: str, draft: str) -> Review:
    """One draft with its diff, and the verdicts on the receipts of the tracks that it cites."""
    return caller.memory(robot).review(draft)


@router.post("/robots/{robot}/decisions")
def decide(caller: Operator, robot: str, body: Decisions) -> Decided:
    """Decide drafts and give verdicts, all or none. 409 if any was seen at an older revision.

    An approved draft that conflicts, or lacks a verdict, has the effect `held` and stays pending.
    """
    choices = [Choice(**dict(each)) for each in body.drafts]
    verdicts = [VerdictChoice(**dict(each)) for each in body.verdicts]
    return caller.memory(robot).decide(choices, verdicts, reason=body.reason)
