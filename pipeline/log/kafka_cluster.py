"""Requests to a Kafka cluster, sent to the right broker and tried again while it recovers.

This is aiokafka's protocol client, not its consumer: a consumer prefetches and long-polls, which
costs a query hundreds of milliseconds, and it can hang on an offset that has expired.
"""

import asyncio
import logging
import re
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.admin import DeleteRecordsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest, OffsetResetStrategy
from aiokafka.record import MemoryRecords

from pipeline.events.errors import InputError, StoreError
from pipeline.log.interface import Bounds

CONNECT_S = 5
REQUEST_S = 15
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?")
_T = TypeVar("_T")

# aiokafka logs each failure that it also raises, and Python would print those by default.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class Message(NamedTuple):
    """A `value` of None is a tombstone, or the marker of someone's transaction."""

    offset: int
    appended_ms: int
    key: bytes | None
    value: bytes | None


def addresses(broker: str) -> list[str]:
    """Each host:port of a list with commas."""
    parts = [part.strip() for part in broker.split(",")]
    for part in parts:
        if not (found := _ADDRESS.fullmatch(part)) or int(found["port"] or 0) > 65535:
            raise InputError("The broker must be host:port, or several of those with commas.")
    return parts


def check(code: int, subject: str) -> None:
    if code:
        raise errors.for_code(code)(subject)


class Cluster:
    """Made and used inside one event loop. `options` are aiokafka's, and name the brokers."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._client = AIOKafkaClient(**options, request_timeout_ms=REQUEST_S * 1000)

    async def connect(self) -> None:
        """Raise a StoreError that says why, unless one of the brokers lets us in."""
        options = dict(self._options)
        servers = options.pop("bootstrap_servers")
        for host, port, _ in collect_hosts(servers):
            try:
                await asyncio.wait_for(_knock(host, port, options), CONNECT_S)
            except (OSError, errors.KafkaError) as error:
                cause = _cause(error)
            else:
                await self._client.bootstrap()
                return
        raise StoreError(f"Can't reach Kafka at {','.join(servers)}: {cause}")

    async def follow(self, topics: Sequence[str]) -> None:
        """Track these topics' leaders. They must exist, or a lax broker would make them."""
        await self._client.set_topics(topics)

    async def close(self) -> None:
        await self._client.close()

    async def ask(self, request: Any, node: int | None = None) -> Any:
        """Send to `node`, or to any broker."""
        node = self._client.get_random_node() if node is None else node
        return await self._client.send(node, request)

    async def patiently(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """The result of `attempt`, tried again through an election or a short outage."""
        deadline = time.monotonic() + REQUEST_S
        while True:
            try:
                return await attempt()
            except errors.KafkaError as error:
                if not error.retriable or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.1)
            await self._client.force_metadata_update()

    async def bounds(self, topic: str, partitions: Sequence[int]) -> list[Bounds]:
        async def attempt() -> list[Bounds]:
            starts = await self._offsets(topic, partitions, OffsetResetStrategy.EARLIEST)
            ends = await self._offsets(topic, partitions, OffsetResetStrategy.LATEST)
            return [Bounds(starts[partition], ends[partition]) for partition in partitions]

        return await self.patiently(attempt)

    async def fetch(self, topic: str, partition: int, start: int, size: int) -> list[Message]:
        """About `size` bytes of messages from `start` on. Empty only if there are none."""
        while True:
            try:
                data = await self.patiently(partial(self._fetch, topic, partition, start, size))
            except errors.OffsetOutOfRangeError:
                (bounds,) = await self.bounds(topic, [partition])
                if start >= bounds.end:
                    return []
                start = max(start, bounds.start)
                continue
            messages, passed = [], start
            for batch in _batches(data):
                messages += [message for message in _messages(batch) if message.offset >= start]
                passed = max(passed, batch.next_offset)
            if messages or passed == start:
                return messages
            start = passed  # compaction left these batches empty

    async def delete_before(self, topic: str, partition: int, offset: int) -> None:
        async def attempt() -> None:
            request = DeleteRecordsRequest([(topic, [(partition, offset)])], REQUEST_S * 1000)
            reply = await self.ask(request, self._leader(topic, partition))
            check(reply.topics[0][1][0][2], topic)

        await self.patiently(attempt)

    async def _offsets(self, topic: str, partitions: Sequence[int], which: int) -> dict[int, int]:
        by_leader: dict[int, list[tuple[int, int]]] = {}
        for partition in partitions:
            by_leader.setdefault(self._leader(topic, partition), []).append((partition, which))
        offsets = {}
        for node, wanted in by_leader.items():
            reply = await self.ask(OffsetRequest(-1, 0, [(topic, wanted)]), node)
            for partition, code, _, offset, *_ in reply.topics[0][1]:
                check(code, topic)
                offsets[partition] = offset
        return offsets

    async def _fetch(self, topic: str, partition: int, start: int, size: int) -> bytes:
        request = FetchRequest(0, 0, size, 0, [(topic, [(partition, start, size)])])
        reply = await self.ask(request, self._leader(topic, partition))
        if not reply.topics:  # how a broker answers a client that is over its quota
            raise errors.RequestTimedOutError(topic)
        _, code, *_, data = reply.topics[0][1][0]
        check(code, topic)
        return data or b""

    def _leader(self, topic: str, partition: int) -> int:
        node: int | None = self._client.cluster.leader_for_partition(
            TopicPartition(topic, partition)
        )
        if node is None or node < 0:
            raise errors.LeaderNotAvailableError(topic)
        return node


async def _knock(host: str, port: int, options: Mapping[str, Any]) -> None:
    """What aiokafka's `bootstrap` does, but without hiding the cause of a failure."""
    connection = await create_conn(host, port, **options)
    try:
        await connection.send(MetadataRequest([]))
    finally:
        connection.close()


def _batches(data: bytes) -> Iterator[Any]:
    records = MemoryRecords(data)
    while records.has_next():
        batch = records.next_batch()
        if not batch.validate_crc():
            raise errors.CorruptRecordException("A batch of records fails its checksum.")
        yield batch


def _messages(batch: Any) -> Iterator[Message]:
    for record in batch:
        value = None if batch.is_control_batch else record.value
        yield Message(record.offset, record.timestamp, record.key, value)


def _cause(error: Exception) -> str:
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
