"""What an agent must be, so that both Faust and the embedded runner can host it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from pipeline.events import limits
from pipeline.events.envelope import Signer, Trust
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log, Record


@dataclass(frozen=True)
class Environment:
    """What agents resume in. When it changes, as with a new key, hosts resume them again.

    `cache` is a file that may speed up a resume. No output depends on it.
    """

    log: Log
    signer: Signer
    trust: Trust
    epoch_s: float = limits.EPOCH_AGE_S
    cache: Path | None = None


class Agent(ABC):
    """Folds one partition of the topic `reads`, with no clock or chance in `feed`.

    `feed` reads nothing else, unless a record names a side input's offsets.
    A host appends all that `feed` returns, in order, before it feeds more or commits. If either
    fails, it drops the agent and resumes a new one.
    """

    name: ClassVar[str]
    reads: ClassVar[Topic]

    @classmethod
    def is_needed(cls, log: Log) -> bool:
        """Until it is, a host neither resumes nor feeds it. Once it is, it stays so."""
        return True

    @classmethod
    @abstractmethod
    def resume(cls, environment: Environment, partition: int) -> Self:
        """An agent that carries on after the output that the log already holds."""

    @property
    @abstractmethod
    def next_offset(self) -> int:
        """The first offset that has not been fed."""

    @property
    def settled_offset(self) -> int:
        """Records below this are wholly reflected in the output, so a host may commit it."""
        return self.next_offset

    @abstractmethod
    def feed(self, records: Sequence[Record]) -> list[Entry]:
        """Take the next records, starting at `next_offset`, and return what to append."""

    def save(self, environment: Environment) -> None:  # noqa: B027
        """May write `environment.cache`. The embedded runner calls it once all output is stored."""

    def due(self, now_ns: int) -> list[Entry]:
        """Input that the clock calls for, such as a barrier. Hosts ask about once a second."""
        return []


class Task(NamedTuple):
    """One agent on one partition. Tasks resume, advance and fail independently."""

    agent: str
    partition: int
