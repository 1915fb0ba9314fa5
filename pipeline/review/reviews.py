"""What an operator is shown: a draft before it is decided, and a note's history afterwards."""

import dataclasses
import difflib
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.events.decisions import Action, Result
from pipeline.events.drafts import NOTE_BYTES
from pipeline.log.sqlite import Database
from pipeline.memory import notes, paths, rules
from pipeline.memory.checks import check
from pipeline.memory.frontmatter import Page, body_of, to_display
from pipeline.memory.runs import run_that_sent
from pipeline.queries.scope import Scope
from pipeline.queries.verification import ReceiptVerdict, cited
from pipeline.views.memory.inbox import Filed
from pipeline.views.memory.notes import RobotView, signed_by, undone_by
from pipeline.views.memory.runs import RunView

_DIFF_LINES = 2000


@dataclass(frozen=True, slots=True)
class Evidence:
    cells: list[str]
    attempts: int
    solved_seeds: list[str]
    failed_seeds: list[str]
    contradicted_by: list[str]
    confidence: str


@dataclass(frozen=True, slots=True)
class CitedTrack:
    """`receipts` is empty if the store holds nothing there that the reviewer may see."""

    track: str
    from_ns: int
    to_ns: int
    receipts: list[ReceiptVerdict] | None


@dataclass(frozen=True, slots=True)
class Review:
    """A draft against the published note at `revision`. `ref` names both, for deciding.

    `actions` maps what can be done, likeliest first, to the confidence that would result: for
    `edit`, if the edit changes the body.
    `declared` is the draft's own claim, of which only its cell is ever credited. `solved` is the
    verdict that counts, and `claimed` the environment's where only an operator's does: for an
    audit, on its own run, and for a note, the cell's latest.
    An audit's `recipe`, the `diff` and cited tracks' `receipts` are left out of listings, as
    are `reported`, the planner's report of its run, and the published note's `solved_runs` and
    `failed_runs`.
    """

    id: str
    ref: str
    robot: str
    cell: str
    name: str
    layer: str
    path: str
    title: str
    state: str
    standing: rules.Standing
    explanation: str
    revision: int
    actions: dict[Action, str | None]
    attempt: int | None
    model: str
    submitted_ns: int
    text: str
    body: str
    published_text: str | None
    declared: Evidence | None
    published: Evidence | None
    tracks: list[CitedTrack]
    solved: bool | None
    claimed: bool | None
    verdict_revision: int
    recipe: str | None = None
    diff: str | None = None
    reported: bool | None = None
    solved_runs: int | None = None
    failed_runs: int | None = None


@dataclass(frozen=True, slots=True)
class InboxGroup:
    """The drafts that wait on one note, oldest first."""

    robot: str
    path: str
    title: str
    drafts: list[Review]


def groups(view: RobotView, waiting: list[Filed]) -> list[InboxGroup]:
    by_path = itertools.groupby((review(view, filed) for filed in waiting), lambda each: each.path)
    listed = (list(reviews) for _, reviews in by_path)
    return [InboxGroup(view.robot, each[0].path, each[0].title, each) for each in listed]


def review(view: RobotView, filed: Filed) -> Review:
    draft, checked = filed.draft, check(filed.draft)
    # Revisions are read first: if a decision lands meanwhile, deciding on this is refused.
    revision = view.revision(checked.path)
    verdict_revision = view.revision(paths.verdict_key(draft.cell))
    corpus = _CachedView(view)
    standing, content = rules.standing_of(checked, corpus), corpus.content(checked.path)
    actions = rules.actions_for(checked, standing) if filed.state == "pending" else ()
    run = filed.id if draft.note is None else None
    text = (draft.note or draft.audit or "")[:NOTE_BYTES]
    return Review(
        id=filed.id,
        ref=f"{filed.id[:12]}@{revision}",
        robot=draft.robot,
        cell=draft.cell,
        name=draft.name,
        layer=checked.layer,
        path=checked.path,
        title=checked.title,
        state=filed.state,
        standing=standing,
        explanation=rules.EXPLANATIONS[standing],
        revision=revision,
        actions={action: rules.confidence_after(action, checked, corpus) for action in actions},
        attempt=draft.attempt,
        model=draft.model,
        submitted_ns=filed.submitted_ms * 1_000_000,
        text=text,
        body=checked.page.body.strip("\n") if checked.page else text,
        published_text=None if content is None else to_display(content)[:NOTE_BYTES],
        declared=evidence_of(checked.page),
        published=evidence_of(rules.mergeable(content) if content and checked.page else None),
        tracks=[CitedTrack(c.track, c.from_ns, c.to_ns, None) for c in checked.citations],
        solved=view.solved(draft.cell, run),
        claimed=view.solved(draft.cell, run, claimed=True),
        verdict_revision=verdict_revision,
    )


def in_full(view: RobotView, filed: Filed, scope: Scope) -> Review:
    brief, draft = review(view, filed), filed.draft
    if draft.note is None:
        halves = zip(paths.pair_paths(draft.cell), (draft.audit, draft.recipe), strict=True)
        diff = "".join(_diff(p, to_display(view.content(p) or b""), t or "") for p, t in halves)
    else:
        diff = _diff(brief.path, _wording(brief.published_text or ""), _wording(brief.text))
    tracks = [
        dataclasses.replace(each, receipts=cited(scope, each.track, each.from_ns, each.to_ns))
        for each in brief.tracks
    ]
    runs = RunView(view.database, view.robot)
    run = run_that_sent(runs.runs([draft.cell]).get(draft.cell, ()), brief.submitted_ns)
    report = run.reports.get("planner") if run else None
    behind = runs.outcomes_behind([brief.path])[brief.path]
    return dataclasses.replace(
        brief,
        recipe=draft.recipe,
        diff=diff,
        tracks=tracks,
        reported=report.solved if report else None,
        solved_runs=behind.count(True),
        failed_runs=behind.count(False),
    )


class _CachedView:
    """A view that reads each file once."""

    def __init__(self, view: RobotView) -> None:
        self.content: Callable[..., bytes | None] = functools.cache(view.content)
        self.solved, self.retracted = view.solved, view.retracted


def evidence_of(page: Page | None) -> Evidence | None:
    if page is None:
        return None
    given = page.fields["evidence"]
    cells, solved, failed, against = (
        [str(each) for each in given.get(name) or ()] for name in notes.EVIDENCE_LISTS
    )
    confidence = notes.words(page.fields.get("confidence"))
    return Evidence(cells, notes.attempts_of(given) or 0, solved, failed, against, confidence)


def _wording(text: str) -> str:
    """What a note says, without the evidence, which always differs and is shown apart."""
    if (page := rules.mergeable(text.encode())) is None:
        return text
    lines = [
        f"{key}: {notes.words(value) or value}"
        for key, value in page.fields.items()
        if key not in ("id", "evidence", "confidence")
    ]
    return "\n".join([*lines, "", body_of(text)])


def _diff(path: str, old: str, new: str) -> str:
    before, after = old.strip().splitlines(), new.strip().splitlines()
    names = f"published/{path}", f"draft/{path}"
    lines = list(
        difflib.unified_diff(before[:_DIFF_LINES], after[:_DIFF_LINES], *names, lineterm="")
    )
    if before[_DIFF_LINES:] != after[_DIFF_LINES:]:  # matching lines takes quadratic time
        lines.append(f"@@ from line {_DIFF_LINES + 1} @@")
        lines += [f"-{line}" for line in before[_DIFF_LINES:]]
        lines += [f"+{line}" for line in after[_DIFF_LINES:]]
    return "".join(f"{line}\n" for line in lines)


@dataclass(frozen=True, slots=True)
class Revision:
    """One decision about a note, and the note after it: `text` is None while there is none.

    `undone_by` is the decision that took this one back. `solved_runs` and `failed_runs` are the
    note's as they stood just after it.
    """

    decision: int
    revision: int
    action: str
    actor: str
    reason: str
    t_ns: int | None
    via: str
    drafts: list[Result]
    confidence: str
    text: str | None
    undone_by: int | None = None
    solved_runs: int = 0
    failed_runs: int = 0


def revisions(database: Database, robot: str, path: str) -> list[Revision]:
    """Newest first. Rejections are here too, though they leave the revision as it was."""
    view = RobotView(database, robot)
    versions = {version.decision: version for version in view.versions(path)}
    drafts: dict[int, list[Result]] = {}
    for number, result in view.results(path, undone=True):
        if result.effect != "held":
            drafts.setdefault(number, []).append(result)
    found, revision, confidence, text = [], 0, "", None
    for number in sorted({*versions, *drafts}):
        if number in versions:
            _, revision, action, confidence, content = versions[number]
            confidence, text = ("", None) if content is None else (confidence, to_display(content))
        else:
            action = drafts[number][-1].action
        signing = signed_by(database, number)
        behind = RunView(database, robot, number).outcomes_behind([path])[path] if text else []
        found.append(
            Revision(
                decision=number,
                revision=revision,
                action=action,
                actor=signing.actor,
                reason=signing.reason,
                t_ns=signing.t_ns,
                via=signing.via,
                drafts=drafts.get(number, []),
                confidence=confidence,
                text=text,
                undone_by=undone_by(database, number),
                solved_runs=behind.count(True),
                failed_runs=behind.count(False),
            )
        )
    return found[::-1]
