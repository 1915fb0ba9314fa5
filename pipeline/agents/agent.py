"""What a host needs to know about an agent. Faust and the embedded runner host the same ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pipeline.events.envelope import Signer, Trust
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log, Record


class Agent(Protocol):
    """Folds one partition: records in, entries out, with no clock, chance or I/O.

    A host appends all that `feed` returns, in order, before it feeds more or commits. If that
    fails, it drops the agent and resumes a new one.
    """

    @property
    def next_offset(self) -> int:
        """The first offset that has not been fed."""

    @property
    def settled_offset(self) -> int:
        """Records below this are wholly reflected in the output, so a host may commit it."""

    def feed(self, records: Sequence[Record]) -> list[Entry]:
        """Take the next records, starting at `next_offset`."""

    def due(self, now_ns: int) -> list[Entry]:
        """Input that the clock calls for, such as a barrier. Hosts ask about once a second."""


@dataclass(frozen=True)
class AgentSpec:
    """`resume(log, partition, signer, trust)` builds an agent from what the log says it did."""

    name: str
    topic: Topic
    resume: Callable[[Log, int, Signer, Trust], Agent]
