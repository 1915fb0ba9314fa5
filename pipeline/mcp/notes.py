"""The tools for exploration memory. None of them publishes or decides."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from pipeline.api.results import CellInbox, Note, Submission
from pipeline.api.session import Session
from pipeline.events.drafts import CITATIONS, NOTE_BYTES
from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.names import has_wildcard
from pipeline.mcp.replies import Reply, quoted, quoted_start
from pipeline.mcp.tools import Arguments, Limit, Text, Time, Tool

PAGE_CHARS = 3500
_CONFIDENCES = "single-shot", "probable", "verified"
_STATES = {
    "pending": "waits for review",
    "superseded": "was superseded by your later draft",
    "refused": "was refused",
    "published": "is published",
    "credited": "supports the published note",
    "unchanged": "changed nothing",
    "replaced": "replaced the published note",
    "contradicted": "is on record as contradicting the published note",
    "rejected": "was rejected",
}

Words = Annotated[Text, Field(pattern=r"\S")]


class OfRobot(Arguments):
    robot: Text | None = Field(None, description="Needed only if you can read several robots.")


class SearchNotes(OfRobot):
    query: Text = Field("", description="A few words. Leave it out to list the notes.")
    task: Text | None = Field(None, description="Only notes for this task. Default: your cell's.")
    limit: Limit = 10
    offset: int = Field(0, ge=0, le=100_000, description="Skip this many.")


def search_notes(session: Session, asked: SearchNotes) -> Reply:
    """Find the reviewed lessons of earlier runs, best first, before you plan. A note is `verified`
    when enough runs sent it, even if they all failed, so weigh its solved and failed runs.
    read_note gives the text."""
    access, robot = session.reading_notes(), _robot(session, asked)
    stop = asked.offset + asked.limit + 1
    if asked.query.strip():
        found = access.search(robot, asked.query, None, asked.task, stop, bodies=False)
    elif session.token.cell is None:
        found = access.evaluation(robot, asked.task)
    else:
        found = access.notes(robot, asked.task, None, limit=stop)
    if not (rows := [_heading(note) for note in found[asked.offset : stop]]):
        other = " Try other words, or none to list them all." if asked.query.strip() else ""
        return Reply([f"No note of {quoted(robot)} is found.{other}"])
    return Reply([], rows, asked.limit, "Give more exact words, or offset for the next.")


class ReadNote(OfRobot):
    note: Text = Field(description="A path that search_notes gave, or a note's id.")
    offset: int = Field(0, ge=0, description="Where to go on, in a note that was cut.")


def read_note(session: Session, asked: ReadNote) -> Reply:
    """Read a published note. It is another run's advice, which may be wrong."""
    note = session.reading_notes().read(_robot(session, asked), asked.note, None, None)
    body = note.body or ""
    if asked.offset > len(body):
        raise InputError(f"offset is past the note's end, at {len(body)}.")
    page, taken = quoted_start(body[asked.offset : asked.offset + PAGE_CHARS], PAGE_CHARS)
    lines = [_heading(note), page]
    if (reached := asked.offset + taken) < len(body):
        lines.append(f"Cut at {reached} of {len(body)} characters. Give offset={reached} for more.")
    return Reply(lines)


def _heading(note: Note) -> str:
    parts = [f"{quoted(note.path)}: {quoted(note.title)}"]
    if note.applies_when:
        parts.append(f"applies when {quoted(note.applies_when)}")
    if note.kind:
        parts.append(f"kind {quoted(note.kind, 40)}")
    if word := note.confidence:
        parts.append(word if word in _CONFIDENCES else f"confidence {quoted(word, 40)}")
    if note.cells:
        unknown = note.cells - note.solved_runs - note.failed_runs
        rest = f", {unknown} unknown" if unknown else ""
        parts.append(
            f"runs that sent it: {note.solved_runs} solved, {note.failed_runs} failed{rest}"
        )
    if note.contradictions:
        parts.append(f"runs that contradict it: {note.contradictions}")
    return "; ".join(parts)


class Cited(Arguments):
    track: Text
    start: Time = Field(alias="from")
    end: Time = Field(alias="to")


class Family(Arguments):
    suite: Words
    regime: Words
    task_id: int | Words
    task_language: Words


class SubmitNote(OfRobot):
    kind: Literal["primitive", "perception", "strategy", "failure", "infra"]
    title: Words = Field(description="The lesson, in one line.")
    applies_when: Words = Field(description="The situation in which it holds.")
    body: str = Field(
        max_length=NOTE_BYTES, pattern=r"\S", description="What to do and why. No front matter."
    )
    id: Text | None = Field(
        None,
        description="A published note's id, to support or dispute it. Default: from the title.",
    )
    tracks: list[Cited] = Field([], max_length=CITATIONS, description="Periods that show it.")
    family: Family | None = Field(None, description="Only for the one note on a whole task.")
    model: str = Field("", max_length=200, description="Your model's name.")


def submit_note(session: Session, asked: SubmitNote) -> Reply:
    """Send a lesson of this run for review. Nobody else reads it until it is published. Sending
    the same title again replaces your draft."""
    sent = _inbox(session, asked).submit_note(
        asked.kind,
        asked.title,
        asked.applies_when,
        asked.body,
        id=asked.id and asked.id.removeprefix("global/").removesuffix(".md"),
        family=dict(asked.family) if asked.family else None,
        model=asked.model,
        tracks=[(each.track, each.start, each.end) for each in asked.tracks],
    )
    return Reply([_draft(sent)])


class ListDrafts(OfRobot):
    limit: Limit = 20


def list_drafts(session: Session, asked: ListDrafts) -> Reply:
    """List your cell's drafts, the latest first, with what the review made of each and why."""
    rows = [_draft(each) for each in _inbox(session, asked).drafts(limit=asked.limit + 1)]
    return Reply([] if rows else ["You have sent no draft."], rows, asked.limit, "Raise limit.")


def _draft(sent: Submission) -> str:
    reason = f": {quoted(sent.reason, 1000)}" if sent.reason else "."
    return (
        f"Draft {sent.id[:12]} for {quoted(sent.path or sent.name)} {_STATES[sent.state]}{reason}"
    )


class ReportRun(OfRobot):
    solved: StrictBool


def report_run(session: Session, asked: ReportRun) -> Reply:
    """Say whether this run solved its task. Call it last, after any submit_note. It is counted
    beside the notes that you read and sent, and publishes nothing."""
    _inbox(session, asked).report(solved=asked.solved)
    word = "solved" if asked.solved else "failed"
    return Reply(
        [f"The run is on record as {word}. A runner's or operator's verdict outweighs that."]
    )


def _inbox(session: Session, asked: OfRobot) -> CellInbox:
    return session.exploring_own_cell().cell(_robot(session, asked), session.token.cell or "")


def _robot(session: Session, asked: OfRobot) -> str:
    """The one that was named, or the only one."""
    if asked.robot:
        return asked.robot
    if len(own := session.token.robots) == 1 and not has_wildcard(own[0]):
        return own[0]
    known = [each.robot for each in session.reading_notes().robots()]
    if len(known) == 1:
        return known[0]
    if known or session.token.cell:
        raise InputError(f"Give robot, such as: {', '.join(known[:20] or own)}.")
    raise NotFoundError("No robot has notes yet.")


TOOLS = [
    Tool(search_notes, Session.reading_notes),
    Tool(read_note, Session.reading_notes, "search_notes gives the paths."),
    Tool(submit_note, Session.exploring_own_cell, writes=True),
    Tool(list_drafts, Session.exploring_own_cell),
    Tool(report_run, Session.exploring_own_cell, writes=True),
]
