"""What operators and runners do with one robot's memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pipeline.events.decisions import Action, Write
from pipeline.events.errors import InputError, NotFoundError
from pipeline.memory import paths
from pipeline.memory.validation import unmet_needs
from pipeline.queries.scope import Scope
from pipeline.review.client import MemoryClient
from pipeline.review.decisions import (
    Choice,
    VerdictChoice,
    current_revisions,
    decide,
    end_cell,
    split_ref,
)
from pipeline.review.planners import Exploration, MemoryReader, Submission, candidates, submission
from pipeline.review.reviews import InboxGroup, Review, Revision, groups, in_full, revisions
from pipeline.views.memory import inbox
from pipeline.views.memory.notes import Decided, RobotView, decided, robot_counts


@dataclass(frozen=True, slots=True)
class RobotSummary:
    """`notes` counts published files by layer. `verdict` says whose word on success counts."""

    robot: str
    notes: dict[str, int]
    pending: int
    auto_merge: bool
    verdict: str


def robots(client: MemoryClient) -> list[RobotSummary]:
    found = []
    for robot, counts in robot_counts(client.settled()).items():
        layers = {layer: counts.get(layer, 0) for layer in (*paths.LAYERS, "root")}
        profile, pending = client.profile(robot), counts.get("pending", 0)
        found.append(RobotSummary(robot, layers, pending, profile.auto_merge, profile.verdict))
    return found


def robot_of(client: MemoryClient, draft: str) -> str:
    return inbox.find(client.settled(), split_ref(draft)[0], None).draft.robot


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

    def reader(self, task: str | None = None) -> MemoryReader:
        return MemoryReader(self._client, self.robot, task)

    def evaluation(self, task: str | None = None) -> MemoryReader:
        """A reader for a planner. Raises if the profile needs more than there is."""
        if (profile := self._client.profile(self.robot)).needs:
            published = [row.path for row in self._client.robot(self.robot).notes()]
            if unmet := unmet_needs(profile, published):
                raise NotFoundError(
                    f"{self.robot} can't be evaluated: {'; '.join(unmet[:5])}. "
                    "Run `trackseal memory sync` or `trackseal memory import`."
                )
        return self.reader(task)

    def exploration(self, cell: str) -> Exploration:
        return Exploration(self._client, self.robot, cell)

    def end_cell(
        self, cell: str, *, solved: bool, auto_merge: bool = True, actor: str | None = None
    ) -> Decided:
        """Record the environment's verdict, and merge the cell's drafts if the profile says to."""
        return end_cell(self._client, self.robot, cell, solved, auto_merge, self._actor or actor)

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
        robot = RobotView(database, self.robot)
        return in_full(robot, filed, self._scope)

    def drafts(
        self, state: str | None = None, *, cell: str | None = None, limit: int = 100
    ) -> list[Submission]:
        """Drafts in any state, newest first."""
        database = self._client.settled()
        found = inbox.recent(database, self.robot, cell, state, limit)
        return [submission(database, filed) for filed in found]

    def decide(
        self,
        choices: Sequence[Choice] = (),
        verdicts: Sequence[VerdictChoice] = (),
        *,
        reason: str = "",
        actor: str | None = None,
    ) -> Decided:
        """Several drafts and verdicts in one decision, which lands whole or not at all."""
        return decide(self._client, self.robot, choices, verdicts, reason, self._actor or actor)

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
        reason: str = "",
        actor: str | None = None,
    ) -> Decided:
        """Say whether a cell was solved. This approves nothing."""
        return self.decide(
            verdicts=[VerdictChoice(cell, solved, revision)], reason=reason, actor=actor
        )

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

    def decisions(self, *, before: int | None = None, limit: int = 50) -> list[Decided]:
        """Newest first, with those that were refused."""
        database = self._client.settled()
        numbers = RobotView(database, self.robot).numbers(before, limit)
        return [decided(database, number) for number in numbers]

    def _each(
        self, action: Action, drafts: Sequence[str | Review], reason: str, actor: str | None
    ) -> Decided:
        choices = [Choice(_ref(draft), action) for draft in drafts]
        return self.decide(choices, reason=reason, actor=actor)

    def _path_of(self, note: str) -> str:
        """A path that is published or, failing that, has a history."""
        robot, possible = self._client.robot(self.robot), candidates(note)
        known = [path for path in possible if robot.content(path) is not None]
        known += [path for path in possible if robot.revision(path) or robot.results(path)]
        if not known:
            raise NotFoundError(f"{self.robot} has never had a note {note[:200]!r}.")
        return known[0]


def _ref(draft: str | Review) -> str:
    return draft.ref if isinstance(draft, Review) else draft
