"""The merger: each record of `decisions` in, one signed record of `memory` out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pipeline.agents.agent import AgentSpec
from pipeline.events.envelope import Domain, Signer, Trust
from pipeline.events.errors import VerificationError
from pipeline.events.rejects import Reject
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log, Record, reject_entries

if TYPE_CHECKING:
    from pipeline.memory.ledger import Ledger

# The embedded runner resumes its agents for every decision. This spares it a read from the start.
_followed: "WeakKeyDictionary[Log, tuple[Trust, int, Ledger]]" = WeakKeyDictionary()


class Merger:
    """Starts from `ledger`, or from nothing. The rules are imported only once there is work."""

    def __init__(
        self, namespace: str, signer: Signer, trust: Trust, ledger: "Ledger | None" = None
    ) -> None:
        self._namespace, self._signer, self._trust = namespace, signer, trust
        self._ledger = ledger

    @property
    def next_offset(self) -> int:
        return self._ledger.next_offset if self._ledger else 0

    @property
    def settled_offset(self) -> int:
        return self.next_offset

    def feed(self, records: Sequence[Record]) -> list[Entry]:
        from pipeline.memory.ledger import Ledger

        self._ledger = ledger = self._ledger or Ledger(self._namespace)
        entries = []
        for record in records:
            merge = ledger.judge(record.value, record.offset, self._trust)
            envelope = self._signer.sign(Domain.MEMORY, merge.encode())
            ledger.apply(merge, envelope.id)
            if merge.refusal:
                reject = Reject(
                    reason=f"{merge.refusal}_decision",
                    message=merge.message,
                    source=Topic.DECISIONS,
                    line=record.offset,
                )
                entries += reject_entries([reject])
            entries.append(Entry(Topic.MEMORY, 0, envelope.encode()))
        return entries

    def due(self, now_ns: int) -> list[Entry]:
        return []


def head_start(log: Log, trust: Trust, folded: Callable[[], tuple[int, "Ledger"]]) -> None:
    """Let a merger in this process resume from a view's fold of `memory`, up to an offset."""
    if log not in _followed:
        _followed[log] = trust, *folded()


def _resume(log: Log, partition: int, signer: Signer, trust: Trust) -> Merger:
    if not (end := log.bounds(Topic.MEMORY)[0].end):
        return Merger(log.namespace, signer, trust)
    from pipeline.memory.ledger import Ledger, next_in_chain

    trusted, start, ledger = _followed.pop(log, (None, 0, Ledger(log.namespace)))
    if trusted != trust:
        start, ledger = 0, Ledger(log.namespace)
    for offset, _, value in log.scan(Topic.MEMORY, 0, start, end):
        with suppress(VerificationError):
            if found := next_in_chain(value, offset, ledger.head, log.namespace, trust):
                ledger.apply(*found)
    merger = Merger(log.namespace, signer, trust, ledger.copy())
    _followed[log] = trust, max(start, end), ledger
    return merger


MERGER = AgentSpec("merger", Topic.DECISIONS, _resume)
