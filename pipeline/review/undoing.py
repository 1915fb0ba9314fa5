"""The decision that takes another back. The log keeps both."""

from typing import Any

from pipeline.events.decisions import RunVerdict, Undo, Write
from pipeline.events.errors import InputError, NotFoundError, StaleError
from pipeline.log.sqlite import Database
from pipeline.memory import paths
from pipeline.views.memory import inbox
from pipeline.views.memory.notes import CellVerdict, Decided, RobotView, decided, signed_by


def undo_fields(database: Database, robot: str, number: int) -> dict[str, Any]:
    """The fields of a decision that puts back what decision `number` changed."""
    view, earlier = RobotView(database, robot), RobotView(database, robot, number - 1)
    made = _undoable(database, view, number)
    # Revisions are read before the checks: if a decision lands meanwhile, this one is stale.
    cells = [each.cell for each in made.verdicts]
    keys = [*map(paths.verdict_key, cells), *made.changed]
    seen = {key: view.revision(key) for key in keys}
    drafts = [each.draft for each in made.results if each.effect != "held"]
    runs = [each.draft for each in made.verdicts if each.draft]
    later = [
        *(view.versions(path)[-1].decision for path, n in made.changed.items() if seen[path] != n),
        *(inbox.last_decision(database, draft) or 0 for draft in {*drafts, *runs}),
        *(n for cell in cells for n, each in view.verdicts(cell) if each.source != "claim"),
    ]
    if (last := max(later, default=0)) > number:
        raise StaleError(
            f"Decision {number} can't be taken back: decision {last}, by "
            f"{signed_by(database, last).actor}, rests on it. Decide afresh, or retract the note."
        )
    verdicts = tuple(_verdict_before(view, each, number) for each in made.verdicts)
    return {
        "undo": Undo(number=number, drafts=tuple(drafts), verdicts=verdicts),
        "writes": [Write(path=path, content=earlier.content(path)) for path in made.changed],
        "seen": seen,
    }


def _undoable(database: Database, view: RobotView, number: int) -> Decided:
    if not 0 < number < 2**62 or view.numbers(number + 1, 1) != [number]:
        raise NotFoundError(f"{view.robot} has no decision {number}.")
    made = decided(database, number)
    if made.undone_by:
        actor = signed_by(database, made.undone_by).actor
        raise StaleError(f"Decision {number} was already taken back, by {actor}.")
    faults = {
        "it was refused, and changed nothing": made.refusal,
        "it takes another back. Decide afresh": made.undoes,
        "it is an import or an automatic merge. Retract what should go": made.via != "review",
        "its verdict names no run. Give a new one": any(v.draft is None for v in made.verdicts),
    }
    if fault := next((text for text, found in faults.items() if found), None):
        raise InputError(f"Decision {number} can't be taken back: {fault}.")
    return made


def _verdict_before(view: RobotView, verdict: CellVerdict, number: int) -> RunVerdict:
    given = [
        each.solved
        for n, each in view.verdicts(verdict.cell)
        if n < number and each.draft == verdict.draft and each.source != "claim"
    ]
    solved = given[-1] if given else None
    return RunVerdict(cell=verdict.cell, draft=verdict.draft or "", solved=solved)
