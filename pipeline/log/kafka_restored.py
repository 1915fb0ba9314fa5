"""Records that stand in for others on Kafka, which can't write to an offset a second time.

Each lies in `restored`, keyed by the place that it fills. It counts only where the record of that
place is gone or damaged, so it can't change one that is intact.
"""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from pipeline.events.topics import Topic
from pipeline.events.wire import Damaged
from pipeline.log.kafka_cluster import Message


def restored_key(topic: Topic, partition: int, offset: int) -> bytes:
    return f"{topic}/{partition}/{offset}".encode()


class Restored:
    """`fetch(start, max_bytes)` reads the topic `restored`."""

    def __init__(self, fetch: Callable[[int, int], list[Message]]) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._next = 0
        self._places: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)

    def places(self, topic: Topic, partition: int) -> dict[int, int]:
        """For each offset that has a stand-in, where that lies."""
        with self._lock:
            while messages := self._fetch(self._next, 2**20):
                for message in messages:
                    self._take(message)
                self._next = messages[-1].offset + 1
            return dict(self._places[topic, partition])

    def fill(
        self, topic: Topic, partition: int, wanted: range, messages: list[Message], max_bytes: int
    ) -> list[Message]:
        """The first `messages` of the offsets `wanted`, with stand-ins for those that they lack."""
        intact = {m.offset for m in messages if not isinstance(m.value, Damaged | None)}
        stop = messages[-1].offset + 1 if messages else wanted.stop
        if len(intact) == stop - wanted.start:
            return messages
        found = {message.offset: message for message in messages}
        for offset, place in sorted(self.places(topic, partition).items()):
            if wanted.start <= offset < stop and offset not in intact:
                if max_bytes <= 0:
                    stop = offset
                    break
                for message in self._fetch(place, 1):
                    if message.offset == place:
                        found[offset] = message._replace(offset=offset)
                        max_bytes -= len(message.value or b"") + 64
        return [found[offset] for offset in sorted(found) if offset < stop]

    def _take(self, message: Message) -> None:
        with suppress(ValueError):  # a key of any other form fills no place
            topic, partition, offset = (message.key or b"").decode().split("/")
            places = self._places[topic, int(partition)]
            if message.value is None:
                places.pop(int(offset), None)
            else:
                places[int(offset)] = message.offset
