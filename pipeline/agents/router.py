"""The router: checks each draft and sends it, or the reason it was refused, to an inbox topic."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from pipeline.agents.hosting.agent import Agent, Environment
from pipeline.events.drafts import INBOXES, Draft, Routed
from pipeline.events.envelope import Domain, Place, Signer, Trust
from pipeline.events.errors import InputError, VerificationError
from pipeline.events.names import encodable
from pipeline.events.rejects import Reject
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log, Record, reject_entries
from pipeline.memory.checks import check, refusing_failures
from pipeline.memory.ledger import open_routed

_TOPICS = tuple(INBOXES.values())
_NO_CONTENT = {"note": None, "audit": None, "recipe": None}


class Router(Agent):
    """`sent` is the last offset of `drafts` that each inbox topic holds, or -1."""

    name = "router"
    reads = Topic.DRAFTS

    def __init__(self, namespace: str, signer: Signer, start: int, sent: Sequence[int]) -> None:
        self._namespace, self._signer = namespace, signer
        self._sent = dict(zip(_TOPICS, sent, strict=True))
        self._next_offset = start

    @classmethod
    def resume(cls, environment: Environment, partition: int) -> Self:
        log = environment.log
        return cls(log.namespace, environment.signer, *_progress(log, environment.trust))

    @property
    def next_offset(self) -> int:
        return self._next_offset

    def feed(self, records: Sequence[Record]) -> list[Entry]:
        entries = []
        for record in records:
            entries += self._route(record)
            self._next_offset = record.offset + 1
        return entries

    def _route(self, record: Record) -> list[Entry]:
        draft, refusal, topic = None, None, Topic.INBOX_GLOBAL
        try:
            with refusing_failures():
                draft = Draft.decode(record.value)
            topic = INBOXES[check(draft).layer]
        except InputError as error:
            refusal = encodable(str(error))
        if record.offset <= self._sent[topic]:
            return []
        first, second, third = self._sent.values()
        routed = Routed(
            namespace=self._namespace,
            offset=record.offset,
            before=(first, second, third),
            id=draft.id if draft else "",
            draft=draft.model_copy(update=_NO_CONTENT) if draft and refusal else draft,
            refusal=refusal,
        )
        self._sent[topic] = record.offset
        entry = Entry(topic, 0, self._signer.sign(Domain.INBOX, routed.encode()).encode())
        if refusal is None:
            return [entry]
        message = f"{draft.robot}, {draft.cell}, {draft.name}: {refusal}" if draft else refusal
        reject = Reject(
            reason="invalid_draft", message=message, source=Topic.DRAFTS, line=record.offset
        )
        return [*reject_entries([reject]), entry]


def routed_offset(log: Log, trust: Trust) -> int:
    """Every record of `drafts` below this offset has reached an inbox topic, and may expire."""
    return _progress(log, trust)[0]


def _progress(log: Log, trust: Trust) -> tuple[int, list[int]]:
    lasts = [_last(log, topic, trust) for topic in _TOPICS]
    sent = [last.offset if last else -1 for last in lasts]
    behind = [
        offset
        for index, offset in enumerate(sent)
        if any(last and last.before[index] > offset for last in lasts)
    ]
    start = min(behind, default=max(sent)) + 1
    return max(start, log.bounds(Topic.DRAFTS)[0].start), sent


def _last(log: Log, topic: Topic, trust: Trust) -> Routed | None:
    stop, step = log.bounds(topic)[0].end, 1
    while stop > 0:
        start = max(0, stop - step)
        for offset, _, value in reversed(list(log.scan(topic, 0, start, stop))):
            with suppress(VerificationError):
                if routed := open_routed(value, Place(topic, 0, offset), log.namespace, trust):
                    return routed
        stop, step = start, 64
    return None
