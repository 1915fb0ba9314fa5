"""What a planner may do while it explores: write to its own cell's inbox, and read it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pipeline.api.context import Context
from pipeline.api.memory.desk import build
from pipeline.api.memory.reading import MemoryReader
from pipeline.events.drafts import FILE_BYTES, NOTE_BYTES, Citation, Draft, checked_tag
from pipeline.events.errors import InputError, LimitError
from pipeline.events.times import Time, to_ns
from pipeline.log.sqlite import Database
from pipeline.memory import notes, rules
from pipeline.memory.checks import check, decoded, naming
from pipeline.memory.frontmatter import parse
from pipeline.views import inbox
from pipeline.views.memory import signed_by

PENDING_PER_CELL = 500

Cite = tuple[str, Time, Time]


@dataclass(frozen=True, slots=True)
class Submission:
    """A draft and its fate. `reason` is the router's if it was refused, else the operator's.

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


class Exploration(MemoryReader):
    """A planner's hold on memory during one cell. Nothing here can publish."""

    def __init__(self, context: Context, robot: str, cell: str) -> None:
        self.cell = checked_tag(cell, "cell")
        super().__init__(context, robot, cell)

    def check(self, text: str | bytes, name: str | None = None) -> Preview:
        """Raises InputError, with the router's reason, if the draft would be refused."""
        draft = self._note_draft(text, name)
        with naming(draft.name):
            checked = check(draft)
        view = self._desk.robot(self.robot)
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
        database = self._desk.settled()
        found = inbox.recent(database, self.robot, self.cell, state, limit)
        return [submission(database, filed) for filed in found]

    def _note_draft(self, text: str | bytes, name: str | None, **provenance: object) -> Draft:
        with naming(name or "The draft"):
            note = decoded(text, NOTE_BYTES, "the note")
        return self._draft(name or _default_name(note), note=note, **provenance)

    def _draft(self, name: str, **fields: object) -> Draft:
        return build(Draft, "The draft", robot=self.robot, cell=self.cell, name=name, **fields)

    def _send(self, draft: Draft) -> Submission:
        if inbox.count_pending(self._desk.fresh(), self.robot, self.cell) >= PENDING_PER_CELL:
            raise LimitError(
                f"{PENDING_PER_CELL} drafts of {self.cell} are waiting. Have them decided first."
            )
        self._desk.submit([draft])
        database = self._desk.fresh()
        filed = inbox.find(database, draft.id, self.robot)
        if filed.refusal is not None:
            with naming(draft.name):
                check(draft)  # to raise the same kind of error as `check` does
                raise InputError(filed.refusal)
        return submission(database, filed)


def submission(database: Database, filed: inbox.Filed) -> Submission:
    draft, actor, reason = filed.draft, None, filed.refusal or ""
    if number := inbox.last_decision(database, filed.id):
        actor, reason, *_ = signed_by(database, number)
    return Submission(
        *(filed.id, draft.robot, draft.cell, draft.name, filed.path or None, filed.state),
        reason=reason,
        decided_by=actor,
        attempt=draft.attempt,
        model=draft.model,
        submitted_ns=filed.submitted_ms * 1_000_000,
        text=(draft.note or draft.audit or "")[:NOTE_BYTES] or None,
    )


def _citations(tracks: Sequence[Cite]) -> list[Citation]:
    return [
        build(Citation, "A cited track", track=track, from_ns=to_ns(start), to_ns=to_ns(end))
        for track, start, end in tracks
    ]


def _default_name(text: str) -> str:
    """A global note with no id is named after its file, and so here after its title."""
    label = ""
    with suppress(InputError):
        fields = parse(text).fields
        label = notes.words(fields.get("id")) or notes.words(fields.get("title"))
    slug = "-".join(re.findall(r"\w+", label.lower())).encode()[:100].decode(errors="ignore")
    return f"{slug or 'draft'}.md"
