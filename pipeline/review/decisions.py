"""Turning an operator's choices, or the end of a cell, into a decision."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.events.decisions import DECISION_ITEMS, Action, Item, Verdict
from pipeline.events.drafts import NOTE_BYTES
from pipeline.events.errors import InputError, StaleError, validated
from pipeline.log.sqlite import Database
from pipeline.memory import paths
from pipeline.memory.checks import check, decoded, naming
from pipeline.review.client import MemoryClient
from pipeline.views.memory import inbox
from pipeline.views.memory.notes import Decided, RobotView

_REF = re.compile(r"(.*?)(?:@(\d{1,15}))?", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Choice:
    """What to do with a draft, named by its id (or the start of it) or by a review's `ref`.

    `revision` is that of the note as the operator saw it. A `ref` holds one; with neither, the
    choice is about the note as it is now. `text` rewords the draft.
    """

    draft: str
    action: Action
    revision: int | None = None
    text: str | None = None


@dataclass(frozen=True, slots=True)
class VerdictChoice:
    """`revision` is the `verdict_revision` of the review that the operator saw."""

    cell: str
    solved: bool
    revision: int | None = None


def split_ref(ref: str) -> tuple[str, int | None]:
    found = _REF.fullmatch(ref.strip().lower())
    assert found is not None
    return found[1], int(found[2]) if found[2] else None


def decide(
    client: MemoryClient,
    robot: str,
    choices: Sequence[Choice],
    verdicts: Sequence[VerdictChoice],
    reason: str,
    actor: str | None,
) -> Decided:
    if not choices and not verdicts:
        raise InputError("There is nothing to decide: name a draft or give a verdict.")
    if not reason.strip() and any(choice.action == "reject" for choice in choices):
        raise InputError("Give a reason for rejecting: the planner will read it.")
    database = client.settled()
    seen = _Seen(RobotView(database, robot))
    items = [_item(database, choice, seen) for choice in dict.fromkeys(choices)]
    given = [
        validated(Verdict, "The verdict", cell=each.cell, solved=each.solved, source="operator")
        for each in verdicts
    ]
    for each in verdicts:
        seen.add(paths.verdict_key(each.cell), each.revision)
    fields = {"items": items, "verdicts": given, "seen": seen.revisions}
    return client.decide(robot, actor, reason=reason, **fields)


def end_cell(
    client: MemoryClient, robot: str, cell: str, solved: bool, auto_merge: bool, actor: str | None
) -> Decided:
    profile = client.profile(robot)
    counts = profile.verdict == "environment"
    source = "environment" if counts else "claim"
    verdict = validated(Verdict, "The verdict", cell=cell, solved=solved, source=source)
    merging = auto_merge and profile.auto_merge
    reason = f"{cell} ended {'solved' if solved else 'unsolved'}"
    client.await_router()

    def attempt() -> Decided:
        database = client.settled()
        waiting = inbox.pending(database, robot, cell, DECISION_ITEMS) if merging else []
        # A failed run's audit must not wait for some later run's success.
        failed = [counts and not solved and each.draft.note is None for each in waiting]
        items = [
            Item(action="reject" if drop else "approve", draft=each.draft)
            for each, drop in zip(waiting, failed, strict=True)
        ]
        keys = [paths.verdict_key(cell), *(each.path for each in waiting)]
        fields: dict[str, Any] = {"items": items, "verdicts": [verdict], "via": "auto-merge"}
        fields["seen"] = current_revisions(RobotView(database, robot), keys)
        fields["credit_conflicts"] = profile.conflicts == "credit"
        held = "" if merging else "; its drafts are held for review"
        return client.decide(robot, actor, reason=reason + held, **fields)

    return client.retrying(attempt)


def current_revisions(view: RobotView, keys: Iterable[str]) -> dict[str, int]:
    """The present revision of each key, and of the other half of any pair."""
    return {path: view.revision(path) for key in keys for path in paths.together(key)}


class _Seen:
    def __init__(self, view: RobotView) -> None:
        self.view = view
        self.revisions: dict[str, int] = {}

    def add(self, key: str, revision: int | None) -> None:
        """Of several views of one note, a stale one prevails."""
        now = current_revisions(self.view, [key])
        self.revisions = now | self.revisions
        if revision is not None and revision != now[key]:
            self.revisions[key] = revision


def _item(database: Database, choice: Choice, seen: _Seen) -> Item:
    prefix, in_ref = split_ref(choice.draft)
    revision = in_ref if choice.revision is None else choice.revision
    filed = inbox.find(database, prefix, seen.view.robot)
    name, text, path = filed.draft.name, None, filed.path
    if filed.refusal is not None:
        raise InputError(f"Draft {filed.id[:12]} ({name}) was refused: {filed.refusal}.")
    if filed.state == "superseded":
        raise StaleError(f"Its cell has sent a newer {name}. Nothing was decided: look again.")
    takes_text = choice.action in ("edit", "agrees", "replaces")
    if choice.text is None and choice.action == "edit":
        raise InputError("`edit` needs the edited text.")
    if choice.text is not None and not takes_text:
        raise InputError("An edited text goes with `edit`, `agrees` or `replaces`.")
    if choice.text is not None:
        with naming(f"The edit of {name}"):
            text = decoded(choice.text, NOTE_BYTES, "the note")
            path = check(filed.draft, text).path
    if path != filed.path:
        if choice.action == "edit" and seen.view.content(path) is not None:
            raise InputError(
                f"The edit moves the draft to {path}, which is published. Say whether it "
                "`agrees` with that note or `replaces` it."
            )
        revision = None
    seen.add(path, revision)
    return validated(Item, "The choice", action=choice.action, draft=filed.draft, text=text)
