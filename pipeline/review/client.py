"""The client of the router and the merger: it appends drafts and decisions, and awaits them."""

import getpass
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from pipeline.agents.hosting.agent import Task
from pipeline.agents.merger import Merger
from pipeline.agents.router import Router, routed_offset
from pipeline.events.decisions import DECISION_BYTES, Decision
from pipeline.events.drafts import Draft
from pipeline.events.envelope import Domain, Envelope
from pipeline.events.errors import (
    InputError,
    LimitError,
    NotFoundError,
    StaleError,
    StoreError,
    VerificationError,
    validated,
)
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from pipeline.log.sqlite import Database
from pipeline.memory.checks import rules_needed
from pipeline.memory.ledger import Ledger, next_in_chain
from pipeline.memory.profiles import Profile, profile_of
from pipeline.upkeep.backend import Backend
from pipeline.views.memory.notes import Decided, RobotView, decided, first_with_id, last_number
from pipeline.views.memory.tables import MemoryTables

_ATTEMPTS = 20
_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class Rebuild:
    """`differs_at` is the first decision whose outcome today's keys would change."""

    decisions: int
    same: bool
    differs_at: int | None
    head: str


class MemoryClient:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._tables = MemoryTables(backend.view_path("memory"), backend.log)
        self._automatic = threading.RLock()

    def close(self) -> None:
        self._tables.database.close()

    def fresh(self) -> Database:
        """The view, caught up with the log."""
        self._tables.refresh(self.backend.keys.trust())
        return self._tables.database

    def settled(self) -> Database:
        """As `fresh`, but on an embedded log, first finish what an interrupted process left."""
        if not self.backend.broker:
            self.await_router()
            self.await_merger(self._end(Topic.DECISIONS))
        return self.fresh()

    def robot(self, robot: str, at: int | None = None) -> RobotView:
        database = self.settled()
        if at is not None and not 0 <= at <= (last := last_number(database)):
            raise NotFoundError(f"There is no decision {at}: the latest is {last}.")
        return RobotView(database, robot, at)

    def profile(self, robot: str) -> Profile:
        """A second folder's robot, `NAME@1a2b3c`, has NAME's profile unless it has its own."""
        configured = self.backend.robots
        return profile_of(robot if robot in configured else robot.partition("@")[0], configured)

    def submit(self, drafts: Sequence[Draft]) -> None:
        """Append drafts, and wait until the router has passed on or refused each."""
        self.backend.log.append([Entry(Topic.DRAFTS, 0, draft.encode()) for draft in drafts])
        self.await_router()

    def await_router(self) -> None:
        if end := self._end(Topic.DRAFTS):
            log, keys = self.backend.log, self.backend.keys
            self._await(lambda: routed_offset(log, keys.trust()), end, Router.name)

    def unsigned(self, robot: str, actor: str | None, **fields: Any) -> Decision:
        decision = validated(
            Decision,
            "The decision",
            namespace=self.backend.log.namespace,
            robot=robot,
            actor=_login() if actor is None else actor,
            t_ns=time.time_ns(),
            **fields,
        )
        later = {"path_rules": rules_needed(decision), "unjudged": self._unjudged(decision)}
        return decision.model_copy(update=later)

    def _unjudged(self, decision: Decision) -> tuple[str, ...]:
        """The merger never sees when a run was sent, so it must be told which came too late."""
        if not (runs := [item.draft for item in decision.items if item.draft.note is None]):
            return ()
        view = RobotView(self.fresh(), decision.robot)
        return tuple(run.id for run in runs if view.outran_verdict(run.cell, run.id))

    def decide(self, robot: str, actor: str | None, **fields: Any) -> Decided:
        """Sign a decision, and return its outcome once the merger has given one."""
        backend = self.backend
        payload = self.unsigned(robot, actor, **fields).encode()
        if len(payload) > DECISION_BYTES:
            raise LimitError(
                f"One decision holds at most {DECISION_BYTES // 2**20} MiB. Decide fewer drafts."
            )
        envelope = backend.keys.signer.sign(Domain.DECISION, payload)
        [offset] = backend.log.append([Entry(Topic.DECISIONS, 0, envelope.encode())])
        self.await_merger(offset + 1)
        database = self._tables.database
        outcome = decided(database, first_with_id(database, envelope.id) or offset + 1)
        if outcome.refusal == "untrusted":
            raise VerificationError(f"The worker refused the decision. {outcome.message}")
        if outcome.refusal:
            raise (StaleError if outcome.refusal == "stale" else InputError)(outcome.message)
        return outcome

    def retrying(self, attempt: Callable[[], _Value]) -> _Value:
        """Make an automatic decision again if it was stale. A person's must not be retried."""
        stale = retry_if_exception_type(StaleError)
        with self._automatic:
            with suppress(StaleError):
                return attempt()
            # Those who lost take turns, so that however many there are, each gets through.
            with self.backend.log.lock("decisions"):
                again = Retrying(retry=stale, stop=stop_after_attempt(_ATTEMPTS), reraise=True)
                return again(attempt)

    def await_merger(self, number: int) -> None:
        self._await(lambda: last_number(self.fresh()), number, Merger.name)

    def rebuild(self) -> Rebuild:
        """Fold `decisions` from its start, and compare every byte with the `memory` topic."""
        self.settled()
        log, trust, chain = self.backend.log, self.backend.keys.trust(), [b""]
        for offset, _, value in log.scan(Topic.MEMORY, 0):
            with suppress(VerificationError):
                if found := next_in_chain(value, offset, chain[-1], log.namespace, trust):
                    chain.append(found[1])
        count = len(chain) - 1
        merger = Merger(Ledger(log.namespace), self.backend.keys.signer, trust)
        records = log.scan(Topic.DECISIONS, 0, 0, count)
        for number, merge_id in enumerate(chain[1:], 1):
            record = next(records, None)
            if record is None or Envelope.decode(merger.feed([record])[-1].value).id != merge_id:
                return Rebuild(count, False, number, chain[-1].hex())
        return Rebuild(count, True, None, chain[-1].hex())

    def _await(self, reached: Callable[[], int], goal: int, agent: str) -> None:
        if reached() >= goal:
            return
        what, tasks = f"the {agent}", [Task(agent, 0)]
        try:
            self.backend.agents.wait(tasks, lambda: reached() >= goal, what, progress=reached)
        except StoreError:
            self.fresh()
            if distrust := self._tables.distrust:
                raise VerificationError(f"No trusted word came from {what}. {distrust}") from None
            raise

    def _end(self, topic: Topic) -> int:
        return self.backend.log.bounds(topic)[0].end


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "operator"
