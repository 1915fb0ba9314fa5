"""Where drafts and decisions enter the log, and where their outcome is awaited."""

import getpass
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pipeline.agents.merger import head_start
from pipeline.agents.router import routed_offset
from pipeline.api.context import Context
from pipeline.events.decisions import DECISION_BYTES, Decision
from pipeline.events.drafts import Draft
from pipeline.events.envelope import Domain
from pipeline.events.errors import (
    InputError,
    LimitError,
    NotFoundError,
    StaleError,
    StoreError,
    VerificationError,
    explain,
)
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from pipeline.log.sqlite import Database
from pipeline.memory.profiles import Profile, profile_of
from pipeline.views import memory as view
from pipeline.views.memory import Decided as Decided
from pipeline.views.memory import RobotView
from pipeline.views.memory_tables import MemoryTables

_RETRIES = 20
_Model = TypeVar("_Model", bound=BaseModel)
_Value = TypeVar("_Value")


def desk_of(context: Context) -> "Desk":
    return context.shared(Desk)


def build(model: type[_Model], what: str, /, **fields: object) -> _Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{what} can't be used: {explain(error)}.") from None


class Desk:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._tables = MemoryTables(context.view_path("memory"), context.log)
        self._taking_turns = threading.RLock()

    def close(self) -> None:
        self._tables.database.close()

    def fresh(self) -> Database:
        """The view, caught up with the log."""
        self._tables.refresh(self.context.keys.trust())
        return self._tables.database

    def settled(self) -> Database:
        """As `fresh`, after any work that an interrupted process left in an embedded log."""
        if not self.context.settings.broker:
            self.await_router()
            self.await_merger(self._end(Topic.DECISIONS))
        return self.fresh()

    def robot(self, robot: str, at: int | None = None) -> RobotView:
        database = self.settled()
        if at is not None and not 0 <= at <= (last := view.last_number(database)):
            raise NotFoundError(f"There is no decision {at}: the latest is {last}.")
        return RobotView(database, robot, at)

    def profile(self, robot: str) -> Profile:
        """A second folder's robot, `NAME@1a2b3c`, has NAME's profile unless it has its own."""
        configured = self.context.settings.robots
        return profile_of(robot if robot in configured else robot.partition("@")[0], configured)

    def submit(self, drafts: Sequence[Draft]) -> None:
        """Returns once the router has sent each draft on, or refused it."""
        self.context.log.append([Entry(Topic.DRAFTS, 0, draft.encode()) for draft in drafts])
        self.await_router()

    def await_router(self) -> None:
        if end := self._end(Topic.DRAFTS):
            log, keys = self.context.log, self.context.keys
            self._await(lambda: routed_offset(log, keys.trust()), end, "the router")

    def decide(self, robot: str, actor: str | None, **fields: Any) -> Decided:
        """Sign a decision, and return its outcome once the merger has given one."""
        context = self.context
        who = {"robot": robot, "actor": _login() if actor is None else actor}
        when = {"namespace": context.log.namespace, "t_ns": time.time_ns()}
        payload = build(Decision, "The decision", **who, **when, **fields).encode()
        if len(payload) > DECISION_BYTES:
            raise LimitError(
                f"One decision holds at most {DECISION_BYTES // 2**20} MiB. Decide fewer drafts."
            )
        envelope = context.keys.signer.sign(Domain.DECISION, payload)
        [offset] = context.log.append([Entry(Topic.DECISIONS, 0, envelope.encode())])
        self.await_merger(offset + 1)
        database = self._tables.database
        decided = view.decided(database, view.first_with_id(database, envelope.id) or offset + 1)
        if decided.refusal == "untrusted":
            raise VerificationError(f"The worker refused the decision. {decided.message}")
        if decided.refusal:
            raise (StaleError if decided.refusal == "stale" else InputError)(decided.message)
        return decided

    def retrying(self, attempt: Callable[[], _Value]) -> _Value:
        """For decisions that follow a rule and not a person's view: look again, and decide."""
        with self._taking_turns:
            for _ in range(_RETRIES):
                try:
                    return attempt()
                except StaleError:
                    continue
            return attempt()

    def await_merger(self, number: int) -> None:
        self._await(lambda: view.last_number(self.fresh()), number, "the merger")

    def _await(self, reached: Callable[[], int], goal: int, what: str) -> None:
        if reached() >= goal:
            return
        if not self.context.settings.broker:
            # Otherwise each command would check the signature of every merge there has been.
            trust = self.context.keys.trust()
            head_start(self.context.log, trust, lambda: self._tables.ledger(trust))
        try:
            self.context.wait(lambda: reached() >= goal, what, progress=reached)
        except StoreError:
            self.fresh()
            if distrust := self._tables.distrust:
                raise VerificationError(f"No trusted word came from {what}. {distrust}") from None
            raise

    def _end(self, topic: Topic) -> int:
        return self.context.log.bounds(topic)[0].end


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "operator"
