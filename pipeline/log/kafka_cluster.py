"""Requests to a Kafka cluster: reading, deleting, and opening the topics.

Each is tried again while the cluster recovers. Reads use aiokafka's requests, since a
consumer prefetches and long-polls, which costs a query hundreds of milliseconds, and it can hang on
an offset that has expired.
"""

import asyncio
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from aiokafka import TopicPartition, errors
from aiokafka.protocol.admin import (
    CreateTopicsRequest,
    DeleteRecordsRequest,
    DescribeConfigsRequest,
)
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest, OffsetResetStrategy
from aiokafka.record import MemoryRecords

from pipeline.events.errors import InputError, NotFoundError, StoreError
from pipeline.events.topics import Topic, topic_name
from pipeline.events.wire import Damaged
from pipeline.log.interface import DEFAULT_PARTITIONS, Bounds
from pipeline.log.kafka_brokers import Brokers
from pipeline.log.kafka_sizes import SizesRequest
from pipeline.log.kafka_topics import (
    CHECKED_SETTINGS,
    DEFAULT_REPLICAS,
    Replicas,
    check_settings,
    create_topics,
    replica_problems,
)

CONNECT_S = 5
REQUEST_S = 15
_CATCH_UP_MS = 200
_TOPIC_RESOURCE = 2
_OFFSET_NOT_AVAILABLE = 78
_EARLIEST, _LATEST = OffsetResetStrategy.EARLIEST, OffsetResetStrategy.LATEST
_T = TypeVar("_T")


class Message(NamedTuple):
    """A `value` of None is a tombstone, or the marker of someone's transaction."""

    offset: int
    appended_ms: int
    key: bytes | None
    value: bytes | None


def _raise_for_code(code: int, subject: str) -> None:
    if code:
        raise errors.for_code(code)(subject)


class _BehindError(errors.KafkaError):  # type: ignore[misc]
    """A leader holds back records that are known to exist, as a new one does for a moment."""

    retriable = True

    def __str__(self) -> str:
        return str(self.args[0])


class Cluster:
    """`options` are aiokafka's, and name the brokers. Every method runs on one event loop."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.brokers = Brokers(options)
        self._servers = ",".join(options["bootstrap_servers"])
        self._ends: dict[tuple[str, int], int] = {}  # the highest that each is known to have had

    async def open_topics(
        self, namespace: str, wanted: int | None, replicas: int | None, create: bool
    ) -> int:
        """Create the missing topics and check them all. Returns the partition count for tracks."""
        await self._connect()
        find = partial(self._find_or_create, namespace, wanted, replicas, create)
        counts = await self._with_retries(find, patience=2 if create else 1)
        for topic, count in counts.items():
            if count != (expected := topic.partitions(wanted or counts[Topic.OBSERVATIONS])):
                raise InputError(
                    f"The topic {topic_name(namespace, topic)} has {count} partitions, and should "
                    f"have {expected}. The count is fixed: remove the `partitions` setting, or use "
                    "a new namespace."
                )
        return counts[Topic.OBSERVATIONS]

    async def close(self) -> None:
        await self.brokers.close()

    def note_end(self, topic: str, partition: int, end: int) -> None:
        """From now on, a leader that shows a lower end is not believed."""
        self._ends[topic, partition] = max(end, self._ends.get((topic, partition), 0))

    async def bounds(self, topic: str, partitions: Sequence[int]) -> list[Bounds]:
        try:
            return await self._with_retries(self._bounds, topic, partitions)
        except _BehindError:
            for partition in partitions:  # it has truly shrunk, and the caller has been told
                self._ends.pop((topic, partition), None)
            raise

    async def fetch(
        self, topic: str, partition: int, start: int, size: int, stop: int
    ) -> list[Message]:
        """About `size` bytes of messages from `start` on, or up to the batch that reaches `stop`.

        Empty only if there are none.
        """
        return await self._with_retries(self._fetch, topic, partition, start, size, stop)

    async def delete_before(self, topic: str, partition: int, offset: int) -> None:
        request = DeleteRecordsRequest([(topic, [(partition, offset)])], int(REQUEST_S * 1000))

        async def attempt() -> None:
            reply = await self.brokers.ask(self._leader(topic, partition), request)
            _, _, code, *_ = reply.topics[0][1][0]
            _raise_for_code(code, topic)

        await self._with_retries(attempt)

    async def sizes(self, topics: Sequence[tuple[str, Sequence[int]]]) -> Counter[str]:
        """Each topic's bytes on the brokers that answer. Empty without the right to ask."""
        request, sizes = SizesRequest(topics), Counter[str]()
        asked = [
            asyncio.wait_for(self.brokers.ask(broker.nodeId, request), CONNECT_S)
            for broker in self.brokers.metadata.brokers()
        ]
        for reply in await asyncio.gather(*asked, return_exceptions=True):
            for _, _, found in getattr(reply, "folders", ()):
                for topic, replicas in found:
                    sizes[topic] += sum(size for _, size, *_ in replicas)
        return sizes

    async def replica_problems(self, wanted: int | None) -> list[str]:
        await self._with_retries(self.brokers.refresh)
        reply = self.brokers.reply
        partitions = [
            Replicas(name, replicas, in_sync)
            for _, name, _, found in reply.topics
            for _, _, _, replicas, in_sync, *_ in found
        ]
        live = {node for node, *_ in reply.brokers}
        return replica_problems(partitions, live, len(set(self.brokers.seeds)), wanted)

    async def _connect(self) -> None:
        """Raise a StoreError that says why, unless one of the brokers answers."""
        try:
            with suppress(errors.BrokerNotAvailableError):  # it is starting, so ask again later
                await asyncio.wait_for(self.brokers.refresh(), CONNECT_S)
        except (OSError, errors.KafkaError) as error:
            cause = _explain_connection_failure(error)
            raise StoreError(f"Can't reach Kafka at {self._servers}: {cause}") from None

    async def _with_retries(
        self, request: Callable[..., Awaitable[_T]], *args: object, patience: int = 1
    ) -> _T:
        """The result of `request(*args)`, tried again through an election or a short outage."""
        # Every query comes through here, and tenacity would add 0.12 ms to a read of 0.4 ms.
        failure: Exception = TimeoutError()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience * REQUEST_S):
                while True:
                    try:
                        return await request(*args)
                    except (errors.KafkaError, OSError) as error:
                        if not getattr(error, "retriable", True):
                            raise
                        failure = error
                    await asyncio.sleep(0.1)
                    with suppress(errors.KafkaError, OSError):
                        await self.brokers.refresh()
        raise failure

    async def _find_or_create(
        self, namespace: str, wanted: int | None, replicas: int | None, create: bool
    ) -> dict[Topic, int]:
        """Each topic's partition count. After creating any, it raises so as to be tried again."""
        topics = {topic_name(namespace, topic): topic for topic in Topic}
        request = DescribeConfigsRequest([(_TOPIC_RESOURCE, n, CHECKED_SETTINGS) for n in topics])
        settings = _settings_in(await self.brokers.ask_any(request))
        if len(settings) < len(topics):  # a broker that has just started knows no topic yet
            settings = _settings_in(await self.brokers.ask(self._controller(), request))
        if not settings and not create:
            raise NotFoundError(
                f"Kafka holds no namespace '{namespace}'. Check --namespace, or start "
                "`trackseal worker`, which makes its topics."
            )
        self.brokers.topics = list(settings)
        await self.brokers.refresh()
        counts = {}
        for code, name, _, partitions in self.brokers.reply.topics:
            _raise_for_code(code, name)
            counts[topics[name]] = len(partitions)
        if missing := {name: topic for name, topic in topics.items() if topic not in counts}:
            count = counts.get(Topic.OBSERVATIONS) or wanted or DEFAULT_PARTITIONS
            copies = replicas or min(DEFAULT_REPLICAS, len(self.brokers.live()))
            await create_topics(self._ask_to_create, missing, count, copies)
            raise errors.LeaderNotAvailableError(namespace)
        for name, topic in topics.items():
            check_settings(name, topic, settings[name])
        return {topic: counts[topic] for topic in Topic}

    async def _ask_to_create(self, topics: list[Any]) -> Any:
        request = CreateTopicsRequest(topics, int(REQUEST_S * 1000), validate_only=False)
        return (await self.brokers.ask(self._controller(), request)).topic_errors

    async def _bounds(self, topic: str, partitions: Sequence[int]) -> list[Bounds]:
        starts = await self._offsets(topic, partitions, _EARLIEST)
        ends = await self._latest(topic, partitions)
        return [Bounds(starts[partition], ends[partition]) for partition in partitions]

    async def _latest(self, topic: str, partitions: Sequence[int]) -> dict[int, int]:
        """A deposed leader that doesn't know it yet answers with the end that it last had."""
        known = {partition: self._ends.get((topic, partition), 0) for partition in partitions}
        ends = await self._offsets(topic, partitions, _LATEST)
        for partition, end in ends.items():
            if end < known[partition]:
                raise _BehindError(
                    f"{topic} partition {partition} ends at {end}, and had {known[partition]}"
                )
            self.note_end(topic, partition, end)
        return ends

    async def _offsets(self, topic: str, partitions: Sequence[int], which: int) -> dict[int, int]:
        by_leader: dict[int, list[tuple[int, int]]] = {}
        for partition in partitions:
            by_leader.setdefault(self._leader(topic, partition), []).append((partition, which))
        offsets = {}
        for node, wanted in by_leader.items():
            reply = await self.brokers.ask(node, OffsetRequest(-1, 0, [(topic, wanted)]))
            for partition, code, _, offset, *_ in reply.topics[0][1]:
                _raise_for_code(code, topic)
                offsets[partition] = offset
        return offsets

    async def _fetch(
        self, topic: str, partition: int, start: int, size: int, stop: int
    ) -> list[Message]:
        """A new leader delivers nothing, with no error, until its followers have caught up. So
        only the partition's end can show that there is nothing."""
        wait_ms = 0
        while True:
            data = await self._fetch_bytes(topic, partition, start, size, wait_ms)
            messages, after = _unpack(data, start, stop)
            if messages:
                return messages
            if after == start:  # else compaction left these batches empty
                if start >= (await self._latest(topic, [partition]))[partition]:
                    return []
                after = (await self._offsets(topic, [partition], _EARLIEST))[partition]
                if after <= start and wait_ms:
                    raise _BehindError(f"{topic} partition {partition} withholds offset {start}")
                wait_ms = _CATCH_UP_MS
            start = max(start, after)

    async def _fetch_bytes(
        self, topic: str, partition: int, start: int, size: int, wait_ms: int
    ) -> bytes:
        request = FetchRequest(wait_ms, 1, size, 0, [(topic, [(partition, start, size)])])
        reply = await self.brokers.ask(self._leader(topic, partition), request)
        if not reply.topics:  # how a broker answers a client that is over its quota
            raise errors.RequestTimedOutError(topic)
        _, code, *_, data = reply.topics[0][1][0]
        if code == _OFFSET_NOT_AVAILABLE:
            raise _BehindError(f"{topic} partition {partition} withholds offset {start}")
        if code != errors.OffsetOutOfRangeError.errno:
            _raise_for_code(code, topic)
        return data or b""

    def _leader(self, topic: str, partition: int) -> int:
        node = self.brokers.metadata.leader_for_partition(TopicPartition(topic, partition))
        if node is None or node < 0:
            raise errors.LeaderNotAvailableError(topic)
        return int(node)

    def _controller(self) -> int:
        if self.brokers.metadata.controller is None:
            raise errors.NotControllerError
        return int(self.brokers.metadata.controller.nodeId)


def _settings_in(reply: Any) -> dict[str, dict[str, str]]:
    """The settings of each topic that exists."""
    settings = {}
    for code, _, _, name, entries in reply.resources:
        if code != errors.UnknownTopicOrPartitionError.errno:
            _raise_for_code(code, name)
            settings[name] = {key: value for key, value, *_ in entries}
    return settings


def _damaged(batch: Any, offset: int) -> Message:
    """What can still be read says whose record it may be, and its key lets it be removed."""
    with suppress(errors.KafkaError, ValueError):
        for r in batch:
            if r.offset == offset:
                return Message(offset, 0, r.key, Damaged(r.value or b""))
    return Message(offset, 0, None, Damaged())


def _unpack(data: bytes, start: int, stop: int) -> tuple[list[Message], int]:
    """The fetched messages from offset `start` on, and the offset after the last whole batch."""
    records, messages, end = MemoryRecords(data), list[Message](), start
    while records.has_next() and not (messages and end >= stop):
        batch = records.next_batch()
        if batch.validate_crc():
            messages += [
                Message(r.offset, r.timestamp, r.key, None if batch.is_control_batch else r.value)
                for r in batch
                if r.offset >= start
            ]
            end = max(end, batch.next_offset)
        elif not messages:
            # Its length can't be trusted either, so it is passed one offset at a time.
            end = max(end, batch.base_offset) + 1
            return [_damaged(batch, end - 1)], end
        else:
            break
    return messages, end


def _explain_connection_failure(error: Exception) -> str:
    if isinstance(error, errors.IllegalSaslStateError):
        return "that port takes no SASL. Remove kafka.username, or check the address."
    if isinstance(error, errors.SaslAuthenticationFailed | errors.UnsupportedSaslMechanismError):
        return "it refused the login. Check kafka.username, kafka.password and kafka.mechanism."
    if reason := getattr(error, "verify_message", None):
        return f"its certificate is not trusted ({reason}). Check kafka.ca_file and the host name."
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_S} s. Check the address, and whether it uses TLS."
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there. Start the broker, or check the address."
    if isinstance(error, errors.KafkaError | ConnectionResetError | ssl.SSLError):
        return "it hung up. Check that the [kafka] settings for TLS and SASL match that port."
    return f"{getattr(error, 'strerror', None) or error}. Check the address."
