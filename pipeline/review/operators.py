"""What operators and runners do with one robot's memory: review drafts, and sign decisions."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from pipeline.events.decisions import DECISION_ITEMS, Action, Item, Verdict, Write
from pipeline.events.drafts import NOTE_BYTES
from pipeline.events.errors import AccessError, InputError, NotFoundError, StaleError, validated
from pipeline.events.notices import warn_caller
from pipeline.log.sqlite import Database
from pipeline.memory import paths
from pipeline.memory.checks import check, decoded, naming
from pipeline.memory.validation import unmet_needs
from pipeline.queries.scope import Scope
from pipeline.review.client import MemoryClient
from pipeline.review.forecasts import Forecast, forecast, refuse_overwrites
from pipeline.review.planners import (
    Exploration,
    MemoryReader,
    Submission,
    candidates,
    checked_layer,
    submissions,
)
from pipeline.review.reviews import InboxGroup, Review, Revision, groups, in_full, revisions
from pipeline.review.runs import NoteStats, note_stats, record_reads
from pipeline.review.undoing import undo_fields
from pipeline.views.files import blames_views
from pipeline.views.memory import inbox
from pipeline.views.memory.notes import Decided, Note, RobotView, decided, robot_counts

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
    """`revision` is the `verdict_revision` of the review that the operator saw.

    `draft` names the run by its audit and recipe. The default is the run that the same decision
    decides, or else the cell's latest.
    """

    cell: str
    solved: bool
    revision: int | None = None
    draft: str | None = None


@dataclass(frozen=True, slots=True)
class RobotSummary:
    """`notes` counts published files by layer. `verdict` says whose report of success counts."""

    robot: str
    notes: dict[str, int]
    pending: int
    auto_merge: bool
    verdict: str


def robots(client: MemoryClient) -> list[RobotSummary]:
    found = []
    for robot, counts in robot_counts(client.settled()).items():
        layers = {layer: counts.get(layer, 0) for layer in (*paths.LAYERS, "root")}
        layers |= {folder: counts[folder] for folder in paths.FLASH_FOLDERS if counts.get(folder)}
        profile, pending = client.profile(robot), counts.get("pending", 0)
        found.append(RobotSummary(robot, layers, pending, profile.auto_merge, profile.verdict))
    return found


def robot_of(client: MemoryClient, draft: str) -> str:
    return inbox.find(client.settled(), split_ref(draft)[0], None).draft.robot


@blames_views
class OperatorMemory(MemoryReader):
    """Every decision is signed with the store's key. `actor` defaults to the login name.

    Drafts are named by a `Review` or its `ref`, which carry the revision that was seen, or by id.
    A decision on a note that has changed since raises StaleError, and decides nothing.
    """

    def __init__(
        self, client: MemoryClient, robot: str, scope: Scope, actor: str | None = None
    ) -> None:
        """An `actor` given here signs every decision, whatever a call says."""
        super().__init__(client, robot)
        self._scope, self._actor = scope, actor

    def reader(self, task: str | None = None, *, retracted: bool = False) -> MemoryReader:
        """With `retracted`, its lists and searches also give the notes that were retracted."""
        return MemoryReader(self._client, self.robot, task, retracted=retracted)

    def evaluation(self, task: str | None = None) -> MemoryReader:
        """A reader for a planner. Raises if the profile needs more than there is."""
        if (profile := self._client.profile(self.robot)).needs:
            published = [note.path for note, _ in self._client.robot(self.robot).notes()]
            if unmet := unmet_needs(profile, published):
                raise NotFoundError(
                    f"{self.robot} can't be evaluated: {'; '.join(unmet[:5])}. "
                    "Run `trackseal memory sync` or `trackseal memory import`."
                )
        return self.reader(task)

    def exploration(self, cell: str) -> Exploration:
        return Exploration(self._client, self.robot, cell)

    def end_cell(
        self,
        cell: str,
        *,
        solved: bool,
        auto_merge: bool = True,
        actor: str | None = None,
        read: Sequence[str] = (),
    ) -> Decided:
        """Record the environment's verdict on the run that has just ended.

        If the profile says to, merge the cell's drafts too. `read` names notes that the run read
        unrecorded, as in an evaluation or from a folder.
        """
        profile = self._client.profile(self.robot)
        counts = profile.verdict == "environment"
        source = "environment" if counts else "claim"
        verdict = validated(Verdict, "The verdict", cell=cell, solved=solved, source=source)
        merging = auto_merge and profile.auto_merge
        reason = f"{cell} ended {'solved' if solved else 'unsolved'}"
        self._client.await_router()
        record_reads(self._client, self.robot, cell, self._named(read), "runner")

        def attempt() -> Decided:
            database = self._client.settled()
            waiting = inbox.pending(database, self.robot, cell, DECISION_ITEMS) if merging else []
            view = RobotView(database, self.robot)
            seen = current_revisions(view, [paths.verdict_key(cell), *(w.path for w in waiting)])
            run = _run_to_end(database, view, cell)
            failed = run if counts and not solved else None
            items = [
                Item(action="reject" if each.id == failed else "approve", draft=each.draft)
                for each in waiting
            ]
            held = "" if merging else "; its drafts are held for review"
            return self._client.decide(
                self.robot,
                self._actor or actor,
                reason=reason + held,
                via="auto-merge",
                credit_conflicts=profile.conflicts == "credit",
                verdicts=[verdict.model_copy(update={"draft": run})],
                items=items,
                seen=seen,
            )

        return self._client.retrying(attempt)

    def inbox(self, cell: str | None = None, *, limit: int | None = None) -> list[InboxGroup]:
        database = self._client.settled()
        waiting = inbox.pending(database, self.robot, cell, limit)
        return groups(RobotView(database, self.robot), waiting)

    def review(self, draft: str | Review) -> Review:
        """One draft in full: with its diff, and the verdicts on the tracks that it cites."""
        database = self._client.settled()
        filed = inbox.find(database, split_ref(_ref(draft))[0], self.robot)
        if filed.refusal is not None:
            raise InputError(f"{filed.draft.name} was refused: {filed.refusal}.")
        return in_full(RobotView(database, self.robot), filed, self._scope)

    def drafts(
        self, state: str | None = None, *, cell: str | None = None, limit: int = 100
    ) -> list[Submission]:
        """Drafts in any state, newest first."""
        return submissions(self._client.settled(), self.robot, cell, state, limit)

    def decide(
        self,
        choices: Sequence[Choice] = (),
        verdicts: Sequence[VerdictChoice] = (),
        *,
        reason: str = "",
        actor: str | None = None,
    ) -> Decided:
        """Several drafts and verdicts in one decision, which lands whole or not at all."""
        if not reason.strip() and any(choice.action == "reject" for choice in choices):
            raise InputError("Give a reason for rejecting: the planner will read it.")
        fields = self._fields(choices, verdicts)
        if len(choices) > 1 and any(each.action in ("replaces", "edit") for each in choices):
            with suppress(StaleError):  # the merger refuses that, and records the refusal
                self._forecast(fields)
        return self._client.decide(self.robot, self._actor or actor, reason=reason, **fields)

    def preview(
        self, choices: Sequence[Choice] = (), verdicts: Sequence[VerdictChoice] = ()
    ) -> Forecast:
        """What `decide` would do, or the error that it would raise. Nothing is stored."""
        return self._forecast(self._fields(choices, verdicts))

    def undo(self, decision: int, *, reason: str = "", actor: str | None = None) -> Decided:
        """Take back an operator's decision: its notes and verdicts are as they were before it,
        and its drafts wait again. Raises StaleError if a later decision rests on it."""
        fields = undo_fields(self._client.settled(), self.robot, decision)
        return self._client.decide(self.robot, self._actor or actor, reason=reason, **fields)

    def approve(self, *drafts: str | Review, reason: str = "", actor: str | None = None) -> Decided:
        """A draft that conflicts, or that lacks a verdict, stays in the inbox as `held`."""
        return self._each("approve", drafts, reason, actor)

    def edit(
        self, draft: str | Review, text: str, *, reason: str = "", actor: str | None = None
    ) -> Decided:
        """Approve a draft in other words. If a differing note is published, this replaces it."""
        return self.decide([Choice(_ref(draft), "edit", text=text)], reason=reason, actor=actor)

    def reject(self, *drafts: str | Review, reason: str, actor: str | None = None) -> Decided:
        return self._each("reject", drafts, reason, actor)

    def settle(
        self,
        meaning: Literal["agrees", "replaces", "contradicts"],
        *drafts: str | Review,
        reason: str = "",
        actor: str | None = None,
    ) -> Decided:
        return self._each(meaning, drafts, reason, actor)

    def verdict(
        self,
        cell: str,
        *,
        solved: bool,
        revision: int | None = None,
        draft: str | Review | None = None,
        reason: str = "",
        actor: str | None = None,
    ) -> Decided:
        """Say whether the cell's latest run, or that of `draft`, was solved. Approves nothing."""
        choice = VerdictChoice(cell, solved, revision, None if draft is None else _ref(draft))
        return self.decide(verdicts=[choice], reason=reason, actor=actor)

    def retract(
        self, note: str, *, reason: str, revision: int | None = None, actor: str | None = None
    ) -> Decided:
        """Take a note out of memory; its history stays. An audit and its recipe go together."""
        if not reason.strip():
            raise InputError("Give a reason for retracting: it goes into the note's history.")
        path, robot = self._path_of(note), self._client.robot(self.robot)
        seen = current_revisions(robot, [path])
        if robot.content(path) is None and revision in (None, seen[path]):
            raise NotFoundError(f"{path} is not published.")
        seen[path] = seen[path] if revision is None else revision
        writes = [Write(path=each, content=None) for each in seen]
        return self._client.decide(
            self.robot, self._actor or actor, reason=reason, writes=writes, seen=seen
        )

    def history(self, note: str) -> list[Revision]:
        return revisions(self._client.settled(), self.robot, self._path_of(note))

    def stats(self, layer: str | None = None) -> list[NoteStats]:
        """Each note's reads, and how runs ended with and without it."""
        return note_stats(self._client.settled(), self.robot, checked_layer(layer))

    def decisions(self, *, before: int | None = None, limit: int = 50) -> list[Decided]:
        """Newest first, with those that were refused."""
        database = self._client.settled()
        numbers = RobotView(database, self.robot).numbers(before, limit)
        return [decided(database, number) for number in numbers]

    def _fields(
        self, choices: Sequence[Choice], verdicts: Sequence[VerdictChoice]
    ) -> dict[str, Any]:
        if not choices and not verdicts:
            raise InputError("There is nothing to decide: name a draft or give a verdict.")
        if verdicts:
            self._client.await_router()  # the run that they are for may be on its way
        database = self._client.settled()
        seen = _Seen(RobotView(database, self.robot))
        items = [_item(database, choice, seen) for choice in dict.fromkeys(choices)]
        given = [_verdict(database, self.robot, each, items) for each in verdicts]
        for each in verdicts:
            seen.add(paths.verdict_key(each.cell), each.revision)
        return {"items": items, "verdicts": given, "seen": seen.revisions}

    def _forecast(self, fields: dict[str, Any]) -> Forecast:
        decision = self._client.unsigned(self.robot, self._actor, **fields)
        found = forecast(self._client.fresh(), decision)
        refuse_overwrites(found.results)
        return found

    def _each(
        self, action: Action, drafts: Sequence[str | Review], reason: str, actor: str | None
    ) -> Decided:
        choices = [Choice(_ref(draft), action) for draft in drafts]
        return self.decide(choices, reason=reason, actor=actor)

    def _named(self, names: Sequence[str]) -> list[Note]:
        """A note that is gone, or never was, must not keep a run from ending."""
        if isinstance(names, str):
            raise InputError("Give a list of notes, not one text.")
        view, found = self._client.robot(self.robot), []
        for name in names:
            rows = []
            with suppress(AccessError):
                rows = [row for path in candidates(name) for row in view.notes(path=path)]
            if rows:
                found.append(rows[0][0])
            elif name != paths.INDEX:
                warn_caller(f"{name[:200]!r} is not published, so its read is not recorded.")
        return found

    def _path_of(self, note: str) -> str:
        """A path that is published or, failing that, has a history."""
        robot, possible = self._client.robot(self.robot), candidates(note)
        known = [path for path in possible if robot.content(path) is not None]
        known += [p for p in possible if robot.revision(p) or robot.results(p, undone=True)]
        if not known:
            raise NotFoundError(f"{self.robot} has never had a note {note[:200]!r}.")
        return known[0]


def _ref(draft: str | Review) -> str:
    return draft.ref if isinstance(draft, Review) else draft


def split_ref(ref: str) -> tuple[str, int | None]:
    found = _REF.fullmatch(ref.strip().lower())
    assert found is not None
    return found[1], int(found[2]) if found[2] else None


def current_revisions(view: RobotView, keys: Iterable[str]) -> dict[str, int]:
    """The present revision of each key, and of the other half of any pair."""
    return {path: view.revision(path) for key in keys for path in paths.together(key)}


class _Seen:
    """The revisions that a decision is based on."""

    def __init__(self, view: RobotView) -> None:
        self.view = view
        self.revisions: dict[str, int] = {}

    def add(self, key: str, revision: int | None) -> None:
        """If any choice about a note saw a stale revision, the decision carries that one."""
        now = current_revisions(self.view, [key])
        self.revisions = now | self.revisions
        if revision is not None and revision != now[key]:
            self.revisions[key] = revision


def _run_to_end(database: Database, view: RobotView, cell: str) -> str:
    """The id of the run's audit and recipe. Those whose run has ended belong to an earlier one."""
    ended = {each.draft for _, each in view.verdicts(cell) if each.source != "operator"}
    latest = inbox.latest_run(database, view.robot, cell)
    return latest.id if latest and latest.state == "pending" and latest.id not in ended else ""


def _verdict(database: Database, robot: str, choice: VerdictChoice, items: list[Item]) -> Verdict:
    cell = choice.cell
    verdict = validated(Verdict, "The verdict", cell=cell, solved=choice.solved, source="operator")
    runs = [item.draft.id for item in items if item.draft.cell == cell and item.draft.note is None]
    if choice.draft is not None:
        filed = inbox.find(database, split_ref(choice.draft)[0], robot)
        if filed.path != paths.pair_paths(cell)[0]:
            raise InputError(f"Draft {filed.id[:12]} is not an audit and recipe of {cell}.")
        runs = [filed.id]
    elif not runs and (latest := inbox.latest_run(database, robot, cell)):
        runs = [latest.id]
    return verdict.model_copy(update={"draft": runs[-1] if runs else ""})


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
