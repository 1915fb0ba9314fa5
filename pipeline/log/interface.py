"""The interface of both logs. tests/log/test_contract.py checks each against it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from pipeline.events import limits
from pipeline.events.errors import LimitError
from pipeline.events.rejects import Reject, encode_rejects
from pipeline.events.topics import Topic, topic_name

DEFAULT_PARTITIONS = 8
READ_BYTES = 4 * 2**20
# Less than can be read, so that Kafka's framing still fits in a message of 8 MiB.
APPEND_BYTES = limits.RECORD_BYTES - 1024


class Entry(NamedTuple):
    """A record to be appended."""

    topic: Topic
    partition: int
    value: bytes


class Record(NamedTuple):
    """A record as read. `appended_ms` is the log's clock, which no signed byte may depend on.

    `value` is a `Damaged` if the record fails its checksum.
    """

    offset: int
    appended_ms: int
    value: bytes


class Bounds(NamedTuple):
    """A partition holds the offsets [start, end). Those below `start` have expired."""

    start: int
    end: int


class Log(ABC):
    """Ordered, durable partitions. Safe to share between threads; failures raise StoreError.

    `partitions` is the count for the topics of tracks, fixed when the log is made. Opening a log
    creates the topics that it lacks.
    """

    namespace: str
    partitions: int

    @abstractmethod
    def append(self, entries: Sequence[Entry]) -> list[int]:
        """Each entry's offset, once all are durable. Entries of one partition keep their order."""

    @abstractmethod
    def read(
        self, topic: Topic, partition: int, start: int, stop: int, max_bytes: int = READ_BYTES
    ) -> list[Record]:
        """The first records in [start, stop), about `max_bytes` of them. Empty only if none exist.

        Expired and removed offsets are passed over, so a caller that needs all must check.
        """

    @abstractmethod
    def bounds(self, topic: Topic) -> list[Bounds]:
        """The bounds of each partition of `topic`."""

    @abstractmethod
    def expire(self, topic: Topic, partition: int, before: int, keep: Collection[int] = ()) -> None:
        """Move the start of a topic that expires up to `before`, and free the space.

        The offsets in `keep` can still be read, until a later call leaves them out.
        """

    @abstractmethod
    def remove(self, topic: Topic, partition: int, offsets: Sequence[int]) -> None:
        """Take records out of a compacted topic. Kafka does so when it next compacts the topic."""

    @abstractmethod
    def rewrite(self, topic: Topic, partition: int, values: Mapping[int, bytes]) -> None:
        """Put records at offsets below the end. On Kafka, an intact record stays as it is."""

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[None]:
        """Wait for every other holder of `name`, in any thread, process or machine. Don't nest it.

        A holder that dies lets go: on Kafka, after 20 s.
        """

    @abstractmethod
    def stored_bytes(self) -> dict[Topic, int] | None:
        """Each topic's size, on Kafka with all its replicas. None if the brokers won't say."""

    @abstractmethod
    def close(self) -> None: ...

    def problems(self) -> list[str]:
        """What puts stored records at risk, such as too few replicas, each with its remedy."""
        return []

    def scan(
        self, topic: Topic, partition: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Record]:
        """Every record in [start, stop), in bounded memory. `stop` defaults to the present end."""
        if stop is None:
            stop = self.bounds(topic)[partition].end
        while start < stop and (records := self.read(topic, partition, start, stop)):
            yield from records
            start = records[-1].offset + 1

    def _name(self, topic: Topic) -> str:
        return topic_name(self.namespace, topic)


def check_sizes(entries: Sequence[Entry]) -> None:
    if (size := max((len(entry.value) for entry in entries), default=0)) > APPEND_BYTES:
        raise LimitError(f"A record has {size} bytes; the limit is {APPEND_BYTES}.")


def reject_entries(rejects: Sequence[Reject]) -> list[Entry]:
    return [Entry(Topic.REJECTS, 0, value) for value in encode_rejects(rejects)]
