"""The fold of decisions into memory. No I/O, no clock.

Every offset of `decisions` gets one signed merge, refusals included, chained to the one before.
So what was refused stays refused when its key is trusted later, and a repeat from a restarted
merger changes nothing. If the merger's own key is revoked the chain is void from there on, and
the decisions are folded afresh under the keys that remain.
"""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from pipeline.events.decisions import (
    DECISION_BYTES,
    DECISION_DECODERS,
    MEMORY_DECODERS,
    Change,
    Decision,
    Item,
    Merge,
    Refusal,
    Result,
    Undo,
    Verdict,
    Write,
)
from pipeline.events.drafts import FILE_BYTES, INBOX_DECODERS, Routed
from pipeline.events.envelope import Domain, Envelope, Place, Trust
from pipeline.events.errors import (
    FormatError,
    InputError,
    LaterVersionError,
    StaleError,
    VerificationError,
)
from pipeline.events.names import encodable
from pipeline.events.topics import Topic
from pipeline.events.wire import Decoders
from pipeline.memory import paths, rules
from pipeline.memory.checks import (
    Checked,
    check,
    check_size,
    naming,
    recorded_failure,
    refusing_failures,
)
from pipeline.memory.frontmatter import parse

_T = TypeVar("_T")


def next_in_chain(
    value: bytes, offset: int, head: bytes, namespace: str, trust: Trust
) -> tuple[Merge, bytes] | None:
    """A record of `memory` and its id, if it follows `head`. Raises if no trusted key signed it."""
    found = _opened(value, Place(Topic.MEMORY, 0, offset), Domain.MEMORY, MEMORY_DECODERS, trust)
    return found if found and (found[0].previous, found[0].namespace) == (head, namespace) else None


def open_routed(value: bytes, place: Place, namespace: str, trust: Trust) -> Routed | None:
    """The record, if it is this namespace's router's. Raises if no trusted key signed it."""
    found = _opened(value, place, Domain.INBOX, INBOX_DECODERS, trust)
    return found[0] if found and found[0].namespace == namespace else None


def _opened(
    value: bytes, place: Place, domain: Domain, decoders: Decoders[_T], trust: Trust
) -> tuple[_T, bytes] | None:
    """A record's content and id, or None if it is malformed."""
    try:
        envelope = Envelope.decode(value)
        trust.check(envelope, place)
        return envelope.read(domain, decoders), envelope.id
    except LaterVersionError:
        raise  # passing over a later release's record would fork the chain
    except FormatError:
        return None


@dataclass
class Ledger:
    """All robots' memory. Keys are (robot, path), (robot, cell) and draft ids.

    `solved_runs` has the verdicts by (robot, cell, draft id), and `solved` those for any run.
    `retractions` marks the files that were ever retracted, and `undone` maps the number of each
    decision that was taken back to who did so.
    """

    namespace: str
    head: bytes = b""
    next_offset: int = 0
    contents: dict[tuple[str, str], bytes | None] = field(default_factory=dict)
    revisions: dict[tuple[str, str], int] = field(default_factory=dict)
    solved: dict[tuple[str, str], bool | None] = field(default_factory=dict)
    solved_runs: dict[tuple[str, str, str], bool] = field(default_factory=dict)
    decided: dict[str, str] = field(default_factory=dict)
    decisions: set[bytes] = field(default_factory=set)
    retractions: dict[tuple[str, str], bool] = field(default_factory=dict)
    undone: dict[int, str] = field(default_factory=dict)

    def judge(self, value: bytes, offset: int, trust: Trust) -> Merge:
        """The outcome of the record at `offset` of `decisions`. Nothing changes until `apply`."""
        known: dict[str, Any] = {
            "namespace": self.namespace,
            "offset": offset,
            "previous": self.head,
        }
        try:
            envelope = Envelope.decode(value)
            trust.check(envelope, Place(Topic.DECISIONS, 0, offset))
            decision = envelope.read(Domain.DECISION, DECISION_DECODERS)
        except VerificationError as error:
            return Merge(**known, refusal="untrusted", message=str(error))
        except FormatError as error:
            return Merge(**known, refusal="malformed", message=str(error))
        known |= decision.model_dump(include={"robot", "actor", "reason", "t_ns", "via"})
        known |= {"decision": envelope.id, "key_id": envelope.key_id}
        refusal: Refusal
        try:
            if envelope.id not in self.decisions:
                with refusing_failures():
                    return _sized(Merge(**known, **self.attempt(decision)))
            refusal, message = "repeated", "This decision is already in the log."
        except StaleError as error:
            refusal, message = "stale", str(error)
        except InputError as error:
            refusal, message = "invalid", str(error)
        return Merge(**known, refusal=refusal, message=encodable(message))

    def attempt(self, decision: Decision) -> dict[str, Any]:
        """The fields that the decision would give its merge. Raises if it would be refused."""
        return _Attempt(self, decision).run()

    def apply(self, merge: Merge, merge_id: bytes) -> None:
        self.head, self.next_offset = merge_id, merge.offset + 1
        self.decisions.add(merge.decision)
        for change in merge.changes:
            self.contents[merge.robot, change.path] = change.content
            self.revisions[merge.robot, change.path] = change.revision
            if change.action == "retract":
                self.retractions[merge.robot, change.path] = True
        for verdict in merge.verdicts:
            if verdict.source != "claim":
                self._count_verdict(merge.robot, verdict.cell)
                self.record(merge.robot, verdict)
        for result in merge.results:
            if result.effect != "held":
                self.decided[result.draft] = f"{result.effect} by {merge.actor}"
        if merge.undo:
            self._take_back(merge.robot, merge.actor, merge.undo)

    def record(self, robot: str, verdict: Verdict) -> None:
        self.solved[robot, verdict.cell] = verdict.solved if verdict.draft is None else None
        if verdict.draft:
            self.solved_runs[robot, verdict.cell, verdict.draft] = verdict.solved

    def _take_back(self, robot: str, actor: str, undo: Undo) -> None:
        self.undone[undo.number] = actor
        for draft in undo.drafts:
            self.decided.pop(draft, None)
        for run in undo.verdicts:
            self._count_verdict(robot, run.cell)
            if run.solved is None:
                self.solved_runs.pop((robot, run.cell, run.draft), None)
            elif run.draft:
                self.solved_runs[robot, run.cell, run.draft] = run.solved

    def _count_verdict(self, robot: str, cell: str) -> None:
        key = robot, paths.verdict_key(cell)
        self.revisions[key] = self.revisions.get(key, 0) + 1


def _sized(merge: Merge) -> Merge:
    if len(merge.encode()) > DECISION_BYTES:
        raise InputError("The decision changes too much at once. Decide fewer drafts at a time.")
    return merge


class _Attempt:
    """One decision, worked out beside the ledger so that a refusal leaves no trace."""

    def __init__(self, ledger: Ledger, decision: Decision) -> None:
        self._ledger, self._decision = ledger, decision
        self._changed: dict[str, tuple[bytes | None, str]] = {}
        self._given = Ledger(ledger.namespace)  # only this decision's verdicts
        self._taken: set[str] = set()

    def content(self, path: str) -> bytes | None:
        if path in self._changed:
            return self._changed[path][0]
        return self._ledger.contents.get((self._decision.robot, path))

    def revision(self, key: str) -> int:
        return self._ledger.revisions.get((self._decision.robot, key), 0)

    def retracted(self, path: str) -> bool:
        key = self._decision.robot, path
        if path in self._changed:  # by one of this decision's writes
            return self.content(path) is None and self.revision(path) > 0
        return self.content(path) is None and self._ledger.retractions.get(key, False)

    def solved(self, cell: str, draft_id: str) -> bool | None:
        given, earlier, key = self._given, self._ledger, (self._decision.robot, cell)
        any_run = given.solved.get(key, earlier.solved.get(key))
        if draft_id in self._decision.unjudged:
            any_run = None
        run = *key, draft_id
        return given.solved_runs.get(run, earlier.solved_runs.get(run, any_run))

    def run(self) -> dict[str, Any]:
        decision = self._decision
        if decision.namespace != self._ledger.namespace:
            raise InputError("The decision was signed for another namespace.")
        if decision.undo:
            self._check_undo(decision.undo)
        for write in decision.writes:
            self._write(write)
        for verdict in decision.verdicts:
            if verdict.source != "claim":
                self._must_have_seen(paths.verdict_key(verdict.cell))
                self._given.record(decision.robot, verdict)
        results = [self._item(item) for item in decision.items]
        changes = [
            Change(path=path, revision=self.revision(path) + 1, content=content, action=action)
            for path, (content, action) in self._changed.items()
            if content != self._ledger.contents.get((decision.robot, path))
        ]
        return {
            "verdicts": decision.verdicts,
            "undo": decision.undo,
            "results": results,
            "changes": changes,
        }

    def _check_undo(self, undo: Undo) -> None:
        if self._decision.items or self._decision.verdicts:
            raise InputError("A decision that takes another back can decide nothing else.")
        if not 0 < undo.number <= self._ledger.next_offset:
            raise InputError(f"There is no decision {undo.number} to take back.")
        if actor := self._ledger.undone.get(undo.number):
            raise StaleError(f"Decision {undo.number} was already taken back, by {actor}.")
        for run in undo.verdicts:
            self._must_have_seen(paths.verdict_key(run.cell))

    def _must_have_seen(self, key: str) -> None:
        seen, now = self._decision.seen.get(key), self.revision(key)
        if seen is None:
            raise InputError(f"The decision doesn't say which revision of {key} it saw.")
        if seen != now:
            raise StaleError(
                f"{key} has changed since you saw it (revision {seen}, now {now}). "
                "Nothing was decided: look again, then decide."
            )

    def _write(self, write: Write) -> None:
        path, content = write.path, write.content
        if not paths.is_published(path, self._decision.path_rules):
            raise InputError(f"{path[:100]!r} is not a path in a robot's memory.")
        self._must_have_seen(path)
        check_size(content, FILE_BYTES, path)
        if content and paths.is_audit(path) and (failure := recorded_failure(content)):
            raise InputError(f"{path}: {failure}.")
        action = "undo" if self._decision.undo else "retract" if content is None else "import"
        self._changed[path] = content, action

    def _item(self, item: Item) -> Result:
        draft, draft_id = item.draft, item.draft.id
        if draft.robot != self._decision.robot or draft_id in self._taken:
            raise InputError(f"Draft {draft_id[:12]} is another robot's, or is named twice.")
        self._taken.add(draft_id)
        if (fate := self._ledger.decided.get(draft_id)) and not item.again:
            raise StaleError(f"Draft {draft_id[:12]} was already {fate}. Nothing was decided.")
        with naming(f"Draft {draft_id[:12]} ({draft.name})"):
            checked = check(draft, item.text, self._decision.path_rules)
            if item.action != "reject":
                for path in paths.together(checked.path):
                    self._must_have_seen(path)
            differs = rules.standing_of(checked, self) in ("conflict", "revision", "handwritten")
            try:
                with refusing_failures():
                    step = self._step(item, checked)
                    if checked.page and step.files:
                        parse(step.files[checked.path].decode())
            except InputError as error:
                if item.action != "approve":
                    raise
                # One note whose evidence has outgrown the limits must not stop a cell's merge.
                step = rules.Step("held", message=f"merged with the published note, {error}")
        self._changed |= {path: (content, item.action) for path, content in step.files.items()}
        return Result(
            draft=draft_id,
            cell=draft.cell,
            path=checked.path,
            action=item.action,
            effect=step.effect,
            differs=differs,
            message=step.message,
        )

    def _step(self, item: Item, checked: Checked) -> rules.Step:
        if item.action == "approve":
            standing = rules.standing_of(checked, self)
            if standing == "retracted" and self._decision.via == "auto-merge":
                return rules.Step("held", message=rules.EXPLANATIONS[standing])
            if standing == "conflict" and self._decision.credit_conflicts:
                return rules.credit_regardless(checked, self)
        return rules.take(item.action, checked, self, reworded=item.text is not None)
