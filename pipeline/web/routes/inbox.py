"""Drafts: planners send them, runners end their cells, and operators decide them."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field, StrictBool

from pipeline.api.memory.deciding import Choice, VerdictChoice
from pipeline.api.memory.desk import Decided
from pipeline.api.memory.exploring import Exploration, Preview, Submission
from pipeline.api.memory.operating import robots
from pipeline.api.memory.reviews import InboxGroup, Review
from pipeline.api.store import context_of
from pipeline.events.decisions import DECISION_ITEMS, REASON_CHARS, Action
from pipeline.events.drafts import CITATIONS, State
from pipeline.web.access import Caller, Explorer, Operator
from pipeline.web.parameters import Body, BodyTime
from pipeline.web.routes.memory import memory_for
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


def _exploration(caller: Caller, robot: str, cell: str) -> Exploration:
    caller.require_cell(robot, cell)
    return caller.store.memory(robot).exploration(cell)


@router.post("/robots/{robot}/cells/{cell}/check")
def check_draft(caller: Explorer, robot: str, cell: str, body: NoteText) -> Preview:
    """Where a draft would go, or the reason it would be refused. Nothing is stored."""
    return _exploration(caller, robot, cell).check(body.text, body.name)


@router.post("/robots/{robot}/cells/{cell}/drafts")
def submit_draft(caller: Explorer, robot: str, cell: str, body: NoteDraft) -> Submission:
    """Send a note to the inbox. Sending the same again changes nothing."""
    return _exploration(caller, robot, cell).submit(body.text, body.name, **body.given())


@router.post("/robots/{robot}/cells/{cell}/run")
def submit_run(caller: Explorer, robot: str, cell: str, body: RunDraft) -> Submission:
    """Send the cell's audit and recipe, which publish together on a success verdict."""
    return _exploration(caller, robot, cell).submit_run(body.audit, body.recipe, **body.given())


@router.get("/robots/{robot}/cells/{cell}/drafts")
def cell_drafts(
    caller: Explorer, robot: str, cell: str, state: State | None = None, limit: Limit = 100
) -> list[Submission]:
    """The cell's drafts, newest first, with what became of each and why."""
    return _exploration(caller, robot, cell).drafts(state, limit=limit)


@router.post("/robots/{robot}/cells/{cell}/end")
def end_cell(caller: Operator, robot: str, cell: str, body: CellEnd) -> Decided:
    """Give the environment's verdict. This may publish, so a planner's token can't."""
    memory = memory_for(caller, robot)
    return memory.end_cell(cell, solved=body.solved, auto_merge=body.auto_merge, actor=caller.actor)


@router.get("/inbox")
def list_inbox(
    caller: Operator, robot: str | None = None, cell: str | None = None, limit: Limit = 200
) -> list[InboxGroup]:
    """Pending drafts, grouped by robot and note: at most `limit` for each robot."""
    waiting = (each.robot for each in robots(context_of(caller.store)) if each.pending)
    names = filter(caller.token.sees_robot, waiting) if robot is None else [robot]
    return [group for name in names for group in memory_for(caller, name).inbox(cell, limit=limit)]


@router.get("/robots/{robot}/drafts")
def robot_drafts(
    caller: Operator, robot: str, state: State | None = None, limit: Limit = 100
) -> list[Submission]:
    """The robot's drafts in any state, newest first."""
    return memory_for(caller, robot).drafts(state, limit=limit)


@router.get("/robots/{robot}/drafts/{draft}")
def show_draft(caller: Operator, robot: str, draft: str) -> Review:
    """One draft with its diff, and the verdicts on the receipts of the tracks that it cites."""
    return memory_for(caller, robot).review(draft)


@router.post("/robots/{robot}/decisions")
def decide(caller: Operator, robot: str, body: Decisions) -> Decided:
    """Decide drafts and give verdicts, all or none. 409 if any was seen at an older revision.

    An approved draft that conflicts, or lacks a verdict, has the effect `held` and stays pending.
    """
    choices = [Choice(**dict(each)) for each in body.drafts]
    verdicts = [VerdictChoice(**dict(each)) for each in body.verdicts]
    memory = memory_for(caller, robot)
    return memory.decide(choices, verdicts, reason=body.reason, actor=caller.actor)
