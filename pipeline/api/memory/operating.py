"""One robot's memory as its operators and runners hold it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pipeline.api.context import Context
from pipeline.api.memory import bundles, deciding, history, mirror, reviews
from pipeline.api.memory.deciding import Choice, VerdictChoice
from pipeline.api.memory.desk import desk_of
from pipeline.api.memory.exploring import Exploration, Submission, submission
from pipeline.api.memory.reading import MemoryReader, candidates
from pipeline.api.memory.reviews import InboxGroup, Review
from pipeline.events.decisions import Action, Write
from pipeline.events.errors import InputError, NotFoundError
from pipeline.memory import paths
from pipeline.memory.validation import unmet_needs
from pipeline.rpent.folder import Folder
from pipeline.views import inbox
from pipeline.views import memory as view
from pipeline.views.memory import Decided

_Path = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class RobotSummary:
    """`notes` counts published files by layer. `verdict` says whose word on success counts."""

    robot: str
    notes: dict[str, int]
    pending: int
    auto_merge: bool
    verdict: str


def robots(context: Context) -> list[RobotSummary]:
    desk, found = desk_of(context), []
    for robot, counts in view.robot_counts(desk.settled()).items():
        layers = {layer: counts.get(layer, 0) for layer in (*paths.LAYERS, "root")}
        profile, pending = desk.profile(robot), counts.get("pending", 0)
        found.append(RobotSummary(robot, layers, pending, profile.auto_merge, profile.verdict))
    return found


def robot_of(context: Context, draft: str) -> str:
    return inbox.find(desk_of(context).settled(), deciding.split_ref(draft)[0], None).draft.robot


class Memory(MemoryReader):
    """Every decision is signed with the store's key. `actor` defaults to the login name.

    Drafts are named by a `Review` or its `ref`, which carry the revision that was seen, or by id.
    A decision on a note that has changed since raises StaleError, and decides nothing.
    """

    def __init__(
        self, context: Context, robot: str, sees_track: Callable[[str], bool] = lambda track: True
    ) -> None:
        super().__init__(context, robot)
        self._context, self._sees_track = context, sees_track

    def reader(self, task: str | None = None) -> MemoryReader:
        return MemoryReader(self._context, self.robot, task)

    def evaluation(self, task: str | None = None) -> MemoryReader:
        """A read-only hold, for a planner. Raises if the profile needs more than there is."""
        if (profile := self._desk.profile(self.robot)).needs:
            published = [row[0] for row in self._desk.robot(self.robot).notes()]
            if unmet := unmet_needs(profile, published):
                raise NotFoundError(
                    f"{self.robot} can't be evaluated: {'; '.join(unmet[:5])}. "
                    "Run `trackseal memory sync` or `trackseal memory import`."
                )
        return self.reader(task)

    def exploration(self, cell: str) -> Exploration:
        return Exploration(self._context, self.robot, cell)

    def end_cell(
        self, cell: str, *, solved: bool, auto_merge: bool = True, actor: str | None = None
    ) -> Decided:
        """Record the environment's verdict, and merge the cell's drafts if the profile says to."""
        return deciding.end_cell(self._desk, self.robot, cell, solved, auto_merge, actor)

    def inbox(self, cell: str | None = None, *, limit: int | None = None) -> list[InboxGroup]:
        database = self._desk.settled()
        waiting = inbox.pending(database, self.robot, cell, limit)
        return reviews.groups(view.RobotView(database, self.robot), waiting)

    def review(self, draft: str | Review) -> Review:
        """One draft in full: with its diff, and the verdicts on the tracks that it cites."""
        database = self._desk.settled()
        filed = inbox.find(database, deciding.split_ref(_ref(draft))[0], self.robot)
        if filed.refusal is not None:
            raise InputError(f"{filed.draft.name} was refused: {filed.refusal}.")
        robot = view.RobotView(database, self.robot)
        return reviews.in_full(self._context, robot, filed, self._sees_track)

    def drafts(
        self, state: str | None = None, *, cell: str | None = None, limit: int = 100
    ) -> list[Submission]:
        """Drafts in any state, newest first."""
        database = self._desk.settled()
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
        return deciding.decide(self._desk, self.robot, choices, verdicts, reason, actor)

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
        path, robot = self._path_of(note), self._desk.robot(self.robot)
        seen = deciding.as_now(robot, [path])
        if robot.content(path) is None and revision in (None, seen[path]):
            raise NotFoundError(f"{path} is not published.")
        seen[path] = seen[path] if revision is None else revision
        writes = [Write(path=each, content=None) for each in seen]
        return self._desk.decide(self.robot, actor, reason=reason, writes=writes, seen=seen)

    def history(self, note: str) -> list[history.Revision]:
        return history.revisions(self._desk.settled(), self.robot, self._path_of(note))

    def decisions(self, *, before: int | None = None, limit: int = 50) -> list[Decided]:
        """Newest first, with those that were refused."""
        database = self._desk.settled()
        numbers = view.RobotView(database, self.robot).numbers(before, limit)
        return [view.decided(database, number) for number in numbers]

    def import_folder(self, folder: _Path, *, actor: str | None = None) -> mirror.Exchanged:
        """Publish a corpus in RPent's layout, as it is. The folder is only read."""
        return mirror.import_folder(self._desk, Folder(folder), self.robot, actor)

    def export_folder(
        self, folder: _Path, *, at: int | None = None, actor: str | None = None
    ) -> mirror.Exchanged:
        """Bring a folder up to date, after importing what a person changed in it."""
        return mirror.export_folder(self._desk, Folder(folder), self.robot, actor, at)

    def bundle(
        self, file: _Path, *, cells: Sequence[str] = (), versions: dict[str, str] | None = None
    ) -> bundles.Bundled:
        """Pack what these cells, or all, contributed, with its provenance and verdicts."""
        return bundles.bundle(self._desk, self.robot, file, cells, versions or {})

    def _each(
        self, action: Action, drafts: Sequence[str | Review], reason: str, actor: str | None
    ) -> Decided:
        choices = [Choice(_ref(draft), action) for draft in drafts]
        return self.decide(choices, reason=reason, actor=actor)

    def _path_of(self, note: str) -> str:
        """A path that is published or, failing that, has a history."""
        robot, possible = self._desk.robot(self.robot), candidates(note)
        known = [path for path in possible if robot.content(path) is not None]
        known += [path for path in possible if robot.revision(path) or robot.results(path)]
        if not known:
            raise NotFoundError(f"{self.robot} has never had a note {note[:200]!r}.")
        return known[0]


def _ref(draft: str | Review) -> str:
    return draft.ref if isinstance(draft, Review) else draft
