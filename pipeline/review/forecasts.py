"""What a decision would do, worked out by the merger's own code on a part of the view."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.events.decisions import Decision, Result
from pipeline.events.errors import InputError
from pipeline.log.sqlite import Database
from pipeline.memory import rules
from pipeline.memory.ledger import Ledger
from pipeline.review.reviews import Evidence, evidence_of
from pipeline.views.memory import inbox
from pipeline.views.memory.notes import RobotView, signed_by


@dataclass(frozen=True, slots=True)
class FileChange:
    """A file that would be written, and its evidence if it is a note that has any.

    `new` means that nothing is published there now, and `reworded` that other words are.
    """

    path: str
    new: bool
    reworded: bool
    before: Evidence | None
    after: Evidence | None


@dataclass(frozen=True, slots=True)
class Forecast:
    """`results` are those that the decision would get."""

    results: list[Result]
    changes: list[FileChange]


def forecast(database: Database, decision: Decision) -> Forecast:
    """Raises the error with which the merger would refuse the decision."""
    ledger = _ledger_for(database, decision)
    outcome = ledger.attempt(decision)
    changes = [
        _file_change(each.path, ledger.contents.get((decision.robot, each.path)), each.content)
        for each in outcome["changes"]
    ]
    return Forecast(outcome["results"], changes)


def refuse_overwrites(results: Sequence[Result]) -> None:
    """A draft that replaces a note would wipe out what an earlier draft had just done to it."""
    written: dict[str, Result] = {}
    for result in results:
        if result.effect == "replaced" and (first := written.get(result.path)):
            raise InputError(
                f"The drafts from {first.cell} and {result.cell} both change {result.path}, and "
                "only the last would be kept. Choose the one that replaces it, and decide that "
                "one first."
            )
        if result.effect not in ("held", "rejected", "unchanged"):
            written[result.path] = result


def _ledger_for(database: Database, decision: Decision) -> Ledger:
    """All that the merger's ledger holds about the decision's drafts and files."""
    robot, ledger = decision.robot, Ledger(decision.namespace)
    view = RobotView(database, robot)
    for item in decision.items:
        draft = item.draft
        if draft.note is None and (solved := view.solved(draft.cell, draft.id)) is not None:
            ledger.solved_runs[robot, draft.cell, draft.id] = solved
        if number := inbox.last_decision(database, draft.id):
            state = inbox.find(database, draft.id, robot).state
            ledger.decided[draft.id] = f"{state} by {signed_by(database, number).actor}"
    for key in decision.seen:
        ledger.contents[robot, key] = view.content(key)
        ledger.retractions[robot, key] = view.retracted(key)
        # Read last: if a decision lands meanwhile, this one is found stale.
        ledger.revisions[robot, key] = view.revision(key)
    return ledger


def _file_change(path: str, old: bytes | None, new: bytes) -> FileChange:
    before, after = (rules.mergeable(content or b"") for content in (old, new))
    same = rules.same_words(before, after) if before and after else old == new
    reworded = old is not None and not same
    return FileChange(path, old is None, reworded, evidence_of(before), evidence_of(after))
