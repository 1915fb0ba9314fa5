"""What a planner may do: read its robot's published memory, and send drafts from its own cell."""

import posixpath
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from pipeline.events.drafts import FILE_BYTES, NOTE_BYTES, Citation, Draft, checked_tag
from pipeline.events.errors import (
    AccessError,
    InputError,
    LimitError,
    NotFoundError,
    StoreError,
    validated,
)
from pipeline.events.names import encodable
from pipeline.events.notices import warn_caller
from pipeline.events.times import Time, asked_ns
from pipeline.log.sqlite import Database
from pipeline.memory import index, notes, paths, rules
from pipeline.memory.checks import check, decoded, naming
from pipeline.memory.frontmatter import Page, body_of, parse, render, to_display
from pipeline.review.client import MemoryClient
from pipeline.review.runs import record_outcome, record_reads, with_runs
from pipeline.views.files import blames_views
from pipeline.views.memory import inbox
from pipeline.views.memory.notes import Note, RobotView, signed_by

SEARCH_CHARS = 2000
PENDING_PER_CELL = 500
# A lock on Kafka takes round trips and rights, so only a cell that nears its limit takes one.
_ROOM_WITHOUT_LOCK = 250

Cite = tuple[str, Time, Time]


@blames_views
class MemoryReader:
    """One robot's published memory. With a `task` (or one of its cells), only what applies to it.

    `at` gives the memory as it stood just after that decision. With a `cell`, each note whose text
    is given is recorded as read by that cell's run. Without `bodies`, a search gives no text.
    """

    _retracted = False
    _bodies = True
    _reading_cell: str | None = None

    def __init__(
        self,
        client: MemoryClient,
        robot: str,
        task: str | None = None,
        *,
        retracted: bool = False,
        cell: str | None = None,
        bodies: bool = True,
    ) -> None:
        self.robot = checked_tag(robot, "robot")
        self.task = None if task is None else checked_tag(task, "task")
        self._client, self._retracted = client, retracted
        self._reading_cell, self._bodies = cell, bodies

    def notes(
        self,
        layer: str | None = None,
        *,
        at: int | None = None,
        text: bool = False,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Note]:
        view = self._client.robot(self.robot, at)
        rows = view.notes(
            layer=checked_layer(layer),
            task=self.task,
            content=text,
            limit=limit,
            offset=offset,
            retracted=self._retracted,
        )
        return self._given(rows, view, at)

    def read(self, note: str, *, at: int | None = None) -> Note:
        """`note` is a path from the memory's root, or a note's id."""
        view = self._client.robot(self.robot, at)
        for path in candidates(note):
            if rows := view.notes(path=path, task=self.task, content=True):
                return self._given(rows, view, at)[0]
            if path == paths.INDEX and (text := self._index(view, None)):
                return Note(
                    path=path,
                    layer="root",
                    title="Memory index",
                    applies_when="",
                    kind="",
                    confidence="",
                    cells=0,
                    revision=0,
                    decision=0,
                    changed_ns=None,
                    text=text,
                    body=text,
                )
        raise NotFoundError(
            f"{self.robot} has no note {note[:200]!r}. See `trackseal memory list`."
        )

    def search(self, text: str, layer: str | None = None, *, limit: int = 10) -> list[Note]:
        """The notes that share the most, and the rarest, words with `text`, and then those in
        which each of its words is part of a longer one."""
        view = self._client.robot(self.robot)
        words = encodable(text[:SEARCH_CHARS])
        rows = view.search(words, checked_layer(layer), self.task, limit, self._retracted)
        return self._given(rows if self._bodies else [(note, None) for note, _ in rows], view)

    def _given(
        self, rows: list[tuple[Note, bytes | None]], view: RobotView, at: int | None = None
    ) -> list[Note]:
        found = [self._with_text(*row, view) for row in rows]
        if self._reading_cell is not None:
            read = [note for note in found if note.text is not None]
            try:
                record_reads(self._client, self.robot, self._reading_cell, read)
            except (LimitError, StoreError) as error:  # the planner still gets its notes
                warn_caller(f"This read is not recorded. {error}", stacklevel=4)
        return with_runs(view.database, self.robot, found, at)

    def _with_text(self, note: Note, content: bytes | None, view: RobotView) -> Note:
        if content is None:
            return note
        text = self._index(view, content) if note.path == paths.INDEX else to_display(content)
        return replace(note, text=text, body=body_of(text))

    def _index(self, view: RobotView, stored: bytes | None) -> str:
        entries = view.entries()
        if self.task is not None:
            shown = {note.path for note, _ in view.notes(task=self.task)}
            entries = [entry for entry in entries if entry[0] in shown]
        return to_display(index.refresh(stored, entries)[0] or b"")


def candidates(note: str) -> list[str]:
    """The paths that `note` may mean. Raises AccessError if none is in a published layer."""
    path = posixpath.normpath(note)
    found = [path]
    if "/" not in path:
        name = f"{path.removesuffix('.md')}.md"
        found += [*(f"{layer}/{name}" for layer in paths.LAYERS), name, f"task-specific/{path}"]
    if not (published := list(filter(paths.is_published, found))):
        raise AccessError(
            f"{note[:200]!r} is not in global/, task-family/ or task-specific/, nor Markdown at "
            "the root. The rest is closed."
        )
    return published


def checked_layer(layer: str | None) -> str | None:
    if layer not in (None, "root", *paths.FOLDERS):
        raise InputError(f"The layer must be one of {', '.join(paths.FOLDERS)} and root.")
    return layer


@dataclass(frozen=True, slots=True)
class Submission:
    """A draft and its outcome. `reason` is the router's if it was refused, else the operator's.
    A run that waits with an operator's verdict of failure has that verdict's reason.

    `state` is pending, superseded (by a later draft of the same name), refused, published,
    credited, unchanged, replaced, contradicted or rejected.
    """

    id: str
    robot: str
    cell: str
    name: str
    path: str | None
    state: str
    reason: str
    decided_by: str | None
    attempt: int | None
    model: str
    submitted_ns: int
    text: str | None


@dataclass(frozen=True, slots=True)
class Preview:
    """Where a valid draft would go, how it stands there, and the confidence if it is approved."""

    path: str
    standing: rules.Standing
    explanation: str
    confidence: str | None


@blames_views
class CellInbox:
    """Where a planner sends one cell's drafts. Nothing here can publish."""

    def __init__(self, client: MemoryClient, robot: str, cell: str) -> None:
        self.cell, self.robot = checked_tag(cell, "cell"), checked_tag(robot, "robot")
        self._client = client

    def check(self, text: str | bytes, name: str | None = None) -> Preview:
        """Raises InputError, with the router's reason, if the draft would be refused."""
        draft = self._note_draft(text, name)
        with naming(draft.name):
            checked = check(draft)
        view = self._client.robot(self.robot)
        standing = rules.standing_of(checked, view)
        approvable = "approve" in rules.actions_for(checked, standing)
        confidence = rules.confidence_after("approve", checked, view) if approvable else None
        return Preview(checked.path, standing, rules.EXPLANATIONS[standing], confidence)

    def submit(
        self,
        text: str | bytes,
        name: str | None = None,
        *,
        attempt: int | None = None,
        model: str = "",
        tracks: Sequence[Cite] = (),
    ) -> Submission:
        """Send a note for review. `tracks` cites (track, from, to). A refusal raises InputError."""
        provenance = {"attempt": attempt, "model": model, "tracks": _citations(tracks)}
        return self._send(self._note_draft(text, name, **provenance))

    def submit_note(
        self,
        kind: str,
        title: str,
        applies_when: str,
        body: str,
        *,
        id: str | None = None,
        family: Mapping[str, object] | None = None,
        attempt: int | None = None,
        model: str = "",
        tracks: Sequence[Cite] = (),
    ) -> Submission:
        """As `submit`, and it writes the front matter. The id defaults to the title's words.

        `family` has a task-family note's `suite`, `regime`, `task_id` and `task_language`.
        """
        fields: dict[str, object] = {
            "scope": "task-family" if family else "global",
            "kind": kind,
            "title": " ".join(title.split()),
            "applies_when": " ".join(applies_when.split()),
            "evidence": {"cells": [self.cell], "attempts": 1},
            "confidence": "single-shot",
        }
        if family:
            fields |= {name: family.get(name) for name in notes.REQUIRED["task-family"]}
        elif note_id := id or _slug(title):
            fields = {"id": note_id, **fields}
        else:
            raise InputError("The title has no word to name the note by. Give an id.")
        head = render(Page("", {}, ""), fields)
        text = f"{head}{body.strip()}\n"
        return self.submit(text, attempt=attempt, model=model, tracks=tracks)

    def report(self, *, solved: bool) -> None:
        """Say how the run ended. It is no verdict: it publishes nothing, and yields to one."""
        record_outcome(self._client, self.robot, self.cell, solved)

    def submit_run(
        self,
        audit: str | bytes,
        recipe: str | bytes,
        *,
        attempt: int | None = None,
        model: str = "",
        tracks: Sequence[Cite] = (),
    ) -> Submission:
        """Send the cell's audit (JSON) and recipe (JSON lines), to publish on a success verdict."""
        with naming(name := f"{self.cell}.json"):
            pair = {
                "audit": decoded(audit, FILE_BYTES, "the audit"),
                "recipe": decoded(recipe, FILE_BYTES, "the recipe"),
            }
        provenance = {"attempt": attempt, "model": model, "tracks": _citations(tracks)}
        return self._send(self._draft(name, **pair, **provenance))

    def drafts(self, state: str | None = None, *, limit: int = 100) -> list[Submission]:
        """This cell's drafts, newest first."""
        return submissions(self._client.settled(), self.robot, self.cell, state, limit)

    def _note_draft(self, text: str | bytes, name: str | None, **provenance: object) -> Draft:
        with naming(name or "The draft"):
            note = decoded(text, NOTE_BYTES, "the note")
        return self._draft(name or _default_name(note), note=note, **provenance)

    def _draft(self, name: str, **fields: object) -> Draft:
        return validated(Draft, "The draft", robot=self.robot, cell=self.cell, name=name, **fields)

    def _room(self) -> int:
        return PENDING_PER_CELL - inbox.count_pending(self._client.fresh(), self.robot, self.cell)

    def _send(self, draft: Draft) -> Submission:
        with ExitStack() as stack:
            if (room := self._room()) <= _ROOM_WITHOUT_LOCK:
                lock = self._client.backend.log.lock(f"drafts/{self.robot}/{self.cell}")
                stack.enter_context(lock)
                self._client.await_router()
                room = self._room()
            if room <= 0:
                raise LimitError(
                    f"{PENDING_PER_CELL} drafts of {self.cell} are waiting. "
                    "Have them decided first."
                )
            self._client.submit([draft])
        database = self._client.fresh()
        filed = inbox.find(database, draft.id, self.robot)
        if filed.refusal is not None:
            with naming(draft.name):
                check(draft)  # to raise the same kind of error as `check` does
                raise InputError(filed.refusal)
        return _submission(database, filed)


class Exploration(CellInbox, MemoryReader):
    """A cell's inbox, with the notes that apply to its task."""

    def __init__(self, client: MemoryClient, robot: str, cell: str) -> None:
        super().__init__(client, robot, cell)
        self.task = self._reading_cell = cell


def submissions(
    database: Database, robot: str, cell: str | None, state: str | None, limit: int
) -> list[Submission]:
    found = inbox.recent(database, robot, cell, state, limit)
    return [_submission(database, filed) for filed in found]


def _submission(database: Database, filed: inbox.Filed) -> Submission:
    draft, actor, reason = filed.draft, None, filed.refusal or ""
    if number := inbox.last_decision(database, filed.id) or _judged_unsolved(database, filed):
        signing = signed_by(database, number)
        actor, reason = signing.actor, signing.reason
    return Submission(
        id=filed.id,
        robot=draft.robot,
        cell=draft.cell,
        name=draft.name,
        path=filed.path or None,
        state=filed.state,
        reason=reason,
        decided_by=actor,
        attempt=draft.attempt,
        model=draft.model,
        submitted_ns=filed.submitted_ms * 1_000_000,
        text=(draft.note or draft.audit or "")[:NOTE_BYTES] or None,
    )


def _judged_unsolved(database: Database, filed: inbox.Filed) -> int | None:
    """The decision in which an operator found that this run failed, if that verdict counts."""
    if filed.draft.note is not None:
        return None
    given = RobotView(database, filed.draft.robot).verdicts(filed.draft.cell)
    for number, verdict in reversed(given):
        if verdict.draft == filed.id and verdict.source != "claim":
            return number if verdict.source == "operator" and not verdict.solved else None
    return None


def _citations(tracks: Sequence[Cite]) -> list[Citation]:
    now_ns = time.time_ns()
    return [
        validated(
            Citation,
            "A cited track",
            track=track,
            from_ns=asked_ns(start, now_ns),
            to_ns=asked_ns(end, now_ns),
        )
        for track, start, end in tracks
    ]


def _default_name(text: str) -> str:
    """A global note with no id takes its file's name, so make one from its title."""
    label = ""
    with suppress(InputError):
        fields = parse(text).fields
        label = notes.words(fields.get("id")) or notes.words(fields.get("title"))
    return f"{_slug(label) or 'draft'}.md"


def _slug(label: str) -> str:
    return "-".join(re.findall(r"\w+", label.lower())).encode()[:100].decode(errors="ignore")
