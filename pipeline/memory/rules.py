"""The merge rules: where a draft stands against published memory, and what each action does.

Only the submitting cell is ever credited, and only once. Similarity is never measured: a text
that differs by more than white space is held until an operator says what it means.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pipeline.events.decisions import Action, Effect
from pipeline.events.drafts import CITATIONS
from pipeline.events.errors import InputError
from pipeline.events.times import format_time
from pipeline.memory import notes, paths
from pipeline.memory.checks import Checked
from pipeline.memory.frontmatter import Page, parse, render, to_display, to_text

Standing = Literal[
    "new",
    "supports",
    "repeat",
    "conflict",
    "revision",
    "handwritten",
    "retracted",
    "awaits_verdict",
    "unsolved",
    "half_pair",
]

# The merger signs these, so their wording is fixed.
EXPLANATIONS: dict[Standing, str] = {
    "new": "nothing is published there yet",
    "supports": "it says what the published note says, from another cell",
    "repeat": "this cell has already published the same",
    "conflict": "its text differs from the published note: say whether it agrees with, replaces "
    "or contradicts it",
    "revision": "it revises what this cell published: say whether it replaces that",
    "handwritten": "the published note was written by hand, and stays unless this replaces it",
    "retracted": "what was published there was retracted, so an operator must approve this",
    "awaits_verdict": "its cell has no success verdict yet",
    "unsolved": "its cell's verdict is failure",
    "half_pair": "half of this cell's pair is published: say whether this replaces it",
}

_NOTE_ACTIONS: dict[Standing, tuple[Action, ...]] = {
    "new": ("approve", "edit"),
    "retracted": ("approve", "edit"),
    "supports": ("approve", "edit", "agrees", "replaces", "contradicts"),
    "repeat": ("approve", "edit", "agrees", "replaces"),
    "conflict": ("agrees", "replaces", "contradicts", "edit"),
    "revision": ("replaces", "agrees", "contradicts", "edit"),
    "handwritten": ("replaces", "edit"),
}
_PAIR_ACTIONS: dict[Standing, tuple[Action, ...]] = {
    "new": ("approve",),
    "retracted": ("approve",),
    "repeat": ("approve",),
    "revision": ("replaces",),
    "half_pair": ("replaces",),
}


class Corpus(Protocol):
    """One robot's published memory."""

    def content(self, path: str) -> bytes | None: ...

    def retracted(self, path: str) -> bool:
        """Whether the file is gone and was retracted. Taking back its publication is not that."""

    def solved(self, cell: str, draft_id: str) -> bool | None:
        """The verdict that counts for the run whose audit and recipe are that draft."""


@dataclass(frozen=True)
class Step:
    effect: Effect
    files: dict[str, bytes] = field(default_factory=dict)
    message: str = ""


def standing_of(checked: Checked, corpus: Corpus) -> Standing:
    if checked.page is None:
        return _pair_standing(checked, corpus)
    if (content := corpus.content(checked.path)) is None:
        return "retracted" if corpus.retracted(checked.path) else "new"
    if (published := mergeable(content)) is None:
        return "handwritten"
    cells = notes.cells_of(published.fields)
    same = _lesson(published) == _lesson(checked.page)
    if checked.draft.cell not in cells:
        return "supports" if same else "conflict"
    # Other cells' headings are dropped on merging, so only a sole author can revise them.
    reworded = len(cells) == 1 and _heading(published) != _heading(checked.page)
    return "repeat" if same and not reworded else "revision"


def actions_for(checked: Checked, standing: Standing) -> tuple[Action, ...]:
    """What an operator can do with the draft, the likeliest first."""
    table = _PAIR_ACTIONS if checked.page is None else _NOTE_ACTIONS
    return (*table.get(standing, ()), "reject")


def take(action: Action, checked: Checked, corpus: Corpus, *, reworded: bool = False) -> Step:
    """What `action` does. With `reworded`, the text of a draft that agrees replaces the note's."""
    if action == "reject":
        return Step("rejected")
    standing = standing_of(checked, corpus)
    if action not in actions_for(checked, standing):
        if action == "approve":
            return Step("held", message=EXPLANATIONS[standing])
        raise InputError(f"`{action}` doesn't apply, as {EXPLANATIONS[standing]}")
    if standing in ("new", "retracted"):
        return Step("published", _fresh(checked))
    if action == "replaces" or (action == "edit" and standing not in ("supports", "repeat")):
        return Step("replaced", _fresh(checked))
    if checked.page is None:
        return Step("unchanged")
    return _weigh(action, checked, corpus, reworded or action == "edit")


def credit_regardless(checked: Checked, corpus: Corpus) -> Step:
    """RPent's rule for a conflict: the published text stays, and the cell counts for it."""
    return _weigh("approve", checked, corpus, reworded=False)


def confidence_after(action: Action, checked: Checked, corpus: Corpus) -> str | None:
    """The note's confidence if `action` were taken, without the cost of writing the note.

    An edit is taken to change the body, which starts the evidence again.
    """
    if checked.page is None:
        return None
    published = mergeable(corpus.content(checked.path) or b"")
    cell = checked.draft.cell
    if published is None:
        return None if action == "reject" else notes.confidence([cell])
    if action in ("replaces", "edit"):
        return notes.confidence([cell])
    changes = {} if action == "reject" else _changes(action, checked, published)
    return notes.words(changes.get("confidence", published.fields.get("confidence")))


def same_words(first: Page, second: Page) -> bool:
    """Whether two notes read the same, whatever their evidence."""
    return (_heading(first), _lesson(first)) == (_heading(second), _lesson(second))


def mergeable(content: bytes) -> Page | None:
    """The note, if it has front matter whose evidence can be added to."""
    try:
        page = parse(to_text(content))
    except InputError:
        return None
    return None if notes.evidence_fault(page.fields) or not notes.cells_of(page.fields) else page


def _pair_standing(checked: Checked, corpus: Corpus) -> Standing:
    offered = _fresh(checked)
    published = {path: corpus.content(path) for path in offered}
    present = {path: to_display(found) for path, found in published.items() if found is not None}
    if len(present) == 2 and all(
        present[p].strip() == offered[p].decode().strip() for p in present
    ):
        return "repeat"
    if not (solved := corpus.solved(checked.draft.cell, checked.draft.id)):
        return "awaits_verdict" if solved is None else "unsolved"
    if present:
        return "revision" if len(present) == 2 else "half_pair"
    return "retracted" if corpus.retracted(checked.path) else "new"


def _fresh(checked: Checked) -> dict[str, bytes]:
    """The draft as it is published when it stands alone."""
    draft = checked.draft
    if checked.page is None:
        texts = (to_text(text or "").encode() for text in (draft.audit, draft.recipe))
        return dict(zip(paths.pair_paths(draft.cell), texts, strict=True))
    evidence = {**checked.page.fields["evidence"], "cells": [draft.cell]}
    if checked.citations:
        evidence["tracks"] = _cited(checked)
    changes = {"evidence": evidence, "confidence": notes.confidence([draft.cell])}
    text = render(checked.page, {"id": paths.stem_of(checked.path), **changes})
    return {checked.path: text.encode()}


def _weigh(action: Action, checked: Checked, corpus: Corpus, reworded: bool) -> Step:
    published = mergeable(corpus.content(checked.path) or b"")
    assert published is not None and checked.page is not None
    changes = _changes(action, checked, published)
    effect: Effect = "contradicted" if action == "contradicts" else "credited"
    if reworded:
        kept = {key: published.fields.get(key) for key in ("evidence", "confidence")}
        text = render(checked.page, {"id": paths.stem_of(checked.path), **kept, **changes})
        return Step(effect if changes else "replaced", {checked.path: text.encode()})
    if not changes:
        return Step("unchanged")
    return Step(effect, {checked.path: render(published, changes).encode()})


def _changes(action: Action, checked: Checked, published: Page) -> dict[str, Any]:
    assert checked.page is not None
    cell, cells = checked.draft.cell, notes.cells_of(published.fields)
    evidence, offered = dict(published.fields["evidence"]), checked.page.fields["evidence"]
    if action == "contradicts":
        evidence["contradicted_by"] = _union(evidence.get("contradicted_by"), [cell])
        if cell not in cells or set(cells) == {cell}:
            return {"evidence": evidence}
        evidence["cells"] = [other for other in cells if other != cell]
        return {"evidence": evidence, "confidence": notes.confidence(evidence["cells"])}
    if cell in cells:
        return {}
    evidence["cells"] = _union(cells, [cell])
    evidence["attempts"] = (notes.attempts_of(evidence) or 0) + (notes.attempts_of(offered) or 0)
    lists = ["solved_seeds", "failed_seeds", *([] if action == "agrees" else ["contradicted_by"])]
    for name in lists:
        if name in evidence or name in offered:
            evidence[name] = _union(evidence.get(name), offered.get(name))
    if checked.citations:
        known = evidence.get("tracks") or []
        added = [cited for cited in _cited(checked) if cited not in known]
        evidence["tracks"] = [*known, *added[: max(0, CITATIONS - len(known))]]
    return {"evidence": evidence, "confidence": notes.confidence(evidence["cells"])}


def _union(first: Iterable[Any] | None, second: Iterable[Any] | None) -> list[Any]:
    return sorted({*(first or ()), *(second or ())}, key=lambda each: (type(each) is str, each))


def _cited(checked: Checked) -> list[dict[str, str]]:
    return [
        {"track": each.track, "from": format_time(each.from_ns), "to": format_time(each.to_ns)}
        for each in checked.citations
    ]


def _lesson(page: Page) -> list[str]:
    """The words of the body. With no body, the heading is all that a note says."""
    return page.body.split() or _heading(page)


def _heading(page: Page) -> list[str]:
    names = ("kind", "title", "applies_when", "symptom", "task_language")
    return [notes.words(page.fields.get(name)) for name in names]
