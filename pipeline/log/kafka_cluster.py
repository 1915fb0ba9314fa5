"""Requests to a Kafka cluster: reading, deleting, and creating and checking the topics.

Each is tried again while the cluster recovers. Reads use aiokafka's protocol client, since a
consumer prefetches and long-polls, which costs a query hundreds of milliseconds, and it can hang on
an offset that has expired.
"""

import asyncio
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest, OffsetResetStrategy
from aiokafka.record import MemoryRecords

from pipeline.events import limits
from pipeline.events.errors import InputError, NotFoundError, StoreError
from pipeline.events.topics import Topic, topic_name
from pipeline.events.wire import Damaged
from pipeline.log.interface import DEFAULT_PARTITIONS, Bounds
from pipeline.log.kafka_sizes import SizesRequest

CONNECT_S = 5
REQUEST_S = 15
MESSAGE_BYTES = limits.RECORD_BYTES + 1024
_HOUR_MS = 3_600_000
COMPACTION_MS = 24 * _HOUR_MS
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


class Cluster:
    """`options` are aiokafka's, and name the brokers. Every method runs on `loop`."""

    def __init__(self, options: Mapping[str, Any], loop: asyncio.AbstractEventLoop) -> None:
        self._options = options
        self._client = AIOKafkaClient(**options, loop=loop)

    async def open_topics(self, namespace: str, wanted: int | None, create: bool) -> int:
        """Create the missing topics and check them all. Returns the partition count for tracks."""
        await self._connect()
        counts = await self._with_retries(self._find_or_create, namespace, wanted, create)
        for topic, count in counts.items():
            if count != (expected := topic.partitions(wanted or counts[Topic.OBSERVATIONS])):
                raise InputError(
                    f"The topic {topic_name(namespace, topic)} has {count} partitions, and should "
                    f"have {expected}. The count is fixed: remove the `partitions` setting, or use "
                    "a new namespace."
                )
        # Not earlier: a broker could auto-create a missing topic, with its own settings.
        await self._client.set_topics([topic_name(namespace, topic) for topic in Topic])
        return counts[Topic.OBSERVATIONS]

    async def close(self) -> None:
        await self._client.close()

    async def bounds(self, topic: str, partitions: Sequence[int]) -> list[Bounds]:
        starts = await self._with_retries(self._offsets, topic, partitions, _EARLIEST)
        ends = await self._with_retries(self._offsets, topic, partitions, _LATEST)
        return [Bounds(starts[partition], ends[partition]) for partition in partitions]

    async def fetch(self, topic: str, partition: int, start: int, size: int) -> list[Message]:
        """About `size` bytes of messages from `start` on. Empty only if there are none."""
        while True:
            try:
                data = await self._with_retries(self._fetch, topic, partition, start, size)
            except errors.OffsetOutOfRangeError:
                (bounds,) = await self.bounds(topic, [partition])
                if start >= bounds.end:
                    return []
                start = max(start, bounds.start)
                continue
            messages, end = _unpack(data, start)
            if messages or end == start:
                return messages
            start = end  # compaction left these batches empty

    async def delete_before(self, topic: str, partition: int, offset: int) -> None:
        records = {TopicPartition(topic, partition): RecordsToDelete(offset)}

        async def attempt() -> None:
            async with self._admin() as admin:
                await admin.delete_records(records)

        await self._with_retries(attempt)

    async def sizes(self, topics: Sequence[tuple[str, Sequence[int]]]) -> Counter[str]:
        """Each topic's bytes on the brokers that answer. Empty without the right to ask."""
        request, sizes = SizesRequest(topics), Counter[str]()
        asked = [
            asyncio.wait_for(self._client.send(broker.nodeId, request), CONNECT_S)
            for broker in self._client.cluster.brokers()
        ]
        for reply in await asyncio.gather(*asked, return_exceptions=True):
            for _, _, found in getattr(reply, "folders", ()):
                for topic, replicas in found:
                    sizes[topic] += sum(size for _, size, *_ in replicas)
        return sizes

    async def _connect(self) -> None:
        """Raise a StoreError that says why, unless one of the brokers accepts a connection."""
        options = dict(self._options)
        servers = options.pop("bootstrap_servers")
        for host, port, _ in collect_hosts(servers):
            try:
                await asyncio.wait_for(_test_connection(host, port, options), CONNECT_S)
            except (OSError, errors.KafkaError) as error:
                cause = _explain_connection_failure(error)
            else:
                await self._client.bootstrap()
                return
        raise StoreError(f"Can't reach Kafka at {','.join(servers)}: {cause}")

    async def _with_retries(self, request: Callable[..., Awaitable[_T]], *args: object) -> _T:
        """The result of `request(*args)`, tried again through an election or a short outage."""
        # Every query comes through here, and tenacity would add 0.12 ms to a read of 0.4 ms.
        deadline = time.monotonic() + REQUEST_S
        while True:
            try:
                return await request(*args)
            except errors.KafkaError as error:
                if not error.retriable or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.1)
            await self._client.force_metadata_update()

    @asynccontextmanager
    async def _admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        """A new admin client each time, since one that is kept misses a change of controller."""
        admin = AIOKafkaAdminClient(**self._options)
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()

    async def _find_or_create(
        self, namespace: str, wanted: int | None, create: bool
    ) -> dict[Topic, int]:
        """Each topic's partition count. After creating any, it raises so as to be tried again."""
        topics = {topic_name(namespace, topic): topic for topic in Topic}
        async with self._admin() as admin:
            settings, counts = await _describe(admin, topics)
            if not counts and not create:
                raise NotFoundError(
                    f"Kafka holds no namespace '{namespace}'. Check --namespace, or start "
                    "`trackseal worker`, which makes its topics."
                )
            if missing := {name: topic for name, topic in topics.items() if topic not in counts}:
                partitions = counts.get(Topic.OBSERVATIONS) or wanted or DEFAULT_PARTITIONS
                await _create(admin, missing, partitions)
                raise errors.LeaderNotAvailableError(namespace)
        for name, topic in topics.items():
            _check_settings(name, topic, settings[name])
        return {topic: counts[topic] for topic in Topic}

    async def _offsets(self, topic: str, partitions: Sequence[int], which: int) -> dict[int, int]:
        by_leader: dict[int, list[tuple[int, int]]] = {}
        for partition in partitions:
            by_leader.setdefault(self._leader(topic, partition), []).append((partition, which))
        offsets = {}
        for node, wanted in by_leader.items():
            reply = await self._client.send(node, OffsetRequest(-1, 0, [(topic, wanted)]))
            for partition, code, _, offset, *_ in reply.topics[0][1]:
                _raise_for_code(code, topic)
                offsets[partition] = offset
        return offsets

    async def _fetch(self, topic: str, partition: int, start: int, size: int) -> bytes:
        request = FetchRequest(0, 0, size, 0, [(topic, [(partition, start, size)])])
        reply = await self._client.send(self._leader(topic, partition), request)
        if not reply.topics:  # how a broker answers a client that is over its quota
            raise errors.RequestTimedOutError(topic)
        _, code, *_, data = reply.topics[0][1][0]
        _raise_for_code(code, topic)
        return data or b""

    def _leader(self, topic: str, partition: int) -> int:
        node = self._client.cluster.leader_for_partition(TopicPartition(topic, partition))
        if node is None or node < 0:
            raise errors.LeaderNotAvailableError(topic)
        return int(node)


async def _test_connection(host: str, port: int, options: Mapping[str, Any]) -> None:
    """What aiokafka's `bootstrap` does, but without hiding the cause of a failure."""
    connection = await create_conn(host, port, **options)
    try:
        await connection.send(MetadataRequest([]))
    finally:
        connection.close()


def _unpack(data: bytes, start: int) -> tuple[list[Message], int]:
    """The fetched messages from offset `start` on, and the offset after the last whole batch."""
    records, messages, end = MemoryRecords(data), [], start
    while records.has_next():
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
            return [Message(end - 1, 0, None, Damaged())], end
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


def required_settings(topic: Topic) -> dict[str, str]:
    """Only `expire` and `remove` may take records away, since only we know what is processed."""
    return {
        "cleanup.policy": ",".join(["compact"] * topic.compacted + ["delete"] * topic.expires),
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "message.timestamp.type": "LogAppendTime",
    }


def initial_settings(topic: Topic, replicas: int) -> dict[str, str]:
    settings = required_settings(topic) | {
        "max.message.bytes": str(MESSAGE_BYTES),
        "min.insync.replicas": str(max(1, replicas - 1)),
        "unclean.leader.election.enable": "false",
        # Whatever codec another producer picks, our readers can decode what is stored.
        "compression.type": "uncompressed",
        # Kafka frees the disk only in whole files, and never the one being written.
        "segment.bytes": str(256 * 2**20),
    }
    if not topic.compacted:
        return settings | {"segment.ms": str(6 * _HOUR_MS)}
    return settings | dict.fromkeys(["segment.ms", "max.compaction.lag.ms"], str(COMPACTION_MS))


async def _describe(
    admin: AIOKafkaAdminClient, topics: Mapping[str, Topic]
) -> tuple[dict[str, dict[str, str]], dict[Topic, int]]:
    """The settings and the partition count of each of these topics that exists."""
    keys = dict.fromkeys([*required_settings(Topic.OBSERVATIONS), "max.message.bytes"])
    (reply,) = await admin.describe_configs([ConfigResource("topic", n, keys) for n in topics])
    settings, counts = {}, {}
    for code, _, _, name, entries in reply.resources:
        if code != errors.UnknownTopicOrPartitionError.errno:
            _raise_for_code(code, name)
            settings[name] = {key: value for key, value, *_ in entries}
    # Unlike `describe_configs`, this lets a broker auto-create, so it names only existing topics.
    for found in await admin.describe_topics(list(settings)):
        _raise_for_code(found["error_code"], found["topic"])
        counts[topics[found["topic"]]] = len(found["partitions"])
    return settings, counts


async def _create(admin: AIOKafkaAdminClient, topics: Mapping[str, Topic], partitions: int) -> None:
    cluster = await admin.describe_cluster()
    if cluster["controller_id"] < 0:
        raise errors.NotControllerError
    replicas = min(3, len(cluster["brokers"]))
    new = [
        NewTopic(name, t.partitions(partitions), replicas, None, initial_settings(t, replicas))
        for name, t in topics.items()
    ]
    for name, code, reason in (await admin.create_topics(new)).topic_errors:
        if code != errors.TopicAlreadyExistsError.errno:
            _raise_for_code(code, f"creating {name}: {reason}")


def _check_settings(name: str, topic: Topic, found: Mapping[str, str]) -> None:
    wrong = {k: v for k, v in required_settings(topic).items() if found.get(k) != v}
    if int(found.get("max.message.bytes") or 0) < MESSAGE_BYTES:
        wrong["max.message.bytes"] = str(MESSAGE_BYTES)
    if wrong:
        has = ", ".join(f"{key}={found.get(key)}" for key in wrong)
        needs = ",".join(f"{key}={value}" for key, value in wrong.items())
        raise InputError(
            f"The topic {name} has {has}, so Kafka could drop or refuse records that Trackseal "
            f"needs. Run: kafka-configs.sh --bootstrap-server BROKER --alter --topic {name} "
            f"--add-config {needs}"
        )
