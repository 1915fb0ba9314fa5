"""Delivery to Kafka: idempotent, acknowledged by every replica in sync, and bounded in time."""

import asyncio
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import tenacity
from aiokafka import AIOKafkaProducer, errors

from pipeline.log.kafka_brokers import Brokers, as_text
from pipeline.log.kafka_cluster import Cluster
from pipeline.log.kafka_topics import MESSAGE_BYTES

BATCH_BYTES = 256 * 2**10
DELIVERY_S = 30


class Outgoing(NamedTuple):
    topic: str
    partition: int
    key: bytes | None
    value: bytes | None


class Producer:
    """After any failure aiokafka's producer may be stuck for good, so we take a new one."""

    def __init__(self, options: Mapping[str, Any], cluster: Cluster) -> None:
        self._options, self._cluster = options, cluster
        self._current: AIOKafkaProducer | None = None
        self._users: Counter[AIOKafkaProducer] = Counter()
        self._starting = asyncio.Lock()

    async def deliver(self, messages: Sequence[Outgoing]) -> list[int]:
        """Each message's offset. After an error, any prefix of a partition's may be stored."""
        offsets: dict[int, int] = {}
        try:
            await self._send_missing(messages, offsets)
        except tenacity.RetryError:
            raise errors.UnknownProducerId from None
        return [offsets[index] for index in range(len(messages))]

    async def close(self) -> None:
        if producer := self._current:
            self._current = None
            await _abandon(producer)

    @tenacity.retry(retry=tenacity.retry_if_not_result(bool), stop=tenacity.stop_after_attempt(3))
    async def _send_missing(self, messages: Sequence[Outgoing], offsets: dict[int, int]) -> bool:
        """Send the messages that `offsets` lacks, and fill it in. True once it has them all."""
        missing = [index for index in range(len(messages)) if index not in offsets]
        results = await self._send([messages[index] for index in missing])
        for index, result in zip(missing, results, strict=True):
            if not isinstance(result, BaseException):
                offsets[index] = result.offset
                self._cluster.note_end(result.topic, result.partition, result.offset + 1)
            # Before 2.5, a broker forgets a producer whose records have all expired, and
            # stores nothing more from it. A new producer can safely send those again.
            elif not isinstance(result, errors.UnknownProducerId):
                raise result
        return len(offsets) == len(messages)

    async def _send(self, messages: Sequence[Outgoing]) -> list[Any]:
        async with asyncio.timeout(DELIVERY_S), self._starting:
            if self._current is None:
                self._current = await self._connect()
            producer = self._current
        self._users[producer] += 1
        healthy = False
        try:
            deliveries = []
            # The limit is on a stall, not on the whole: a large write may take long.
            async with asyncio.timeout(DELIVERY_S) as limit:
                for topic, partition, key, value in messages:
                    deliveries.append(await producer.send(topic, value, key, partition))
                    limit.reschedule(asyncio.get_running_loop().time() + DELIVERY_S)
                results = await asyncio.gather(*deliveries, return_exceptions=True)
            healthy = not any(isinstance(result, BaseException) for result in results)
            return results
        finally:
            await self._release(producer, healthy)

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(
            (errors.KafkaConnectionError, errors.BrokerNotAvailableError, OSError)
        ),
        wait=tenacity.wait_fixed(0.2),
    )
    async def _connect(self) -> AIOKafkaProducer:
        await self._cluster.brokers.refresh()  # aiokafka would wait for a frozen first address
        producer = AIOKafkaProducer(
            **{**self._options, "bootstrap_servers": as_text(self._cluster.brokers.answering)},
            enable_idempotence=True,
            acks="all",
            max_batch_size=BATCH_BYTES,
            max_request_size=MESSAGE_BYTES,
        )
        _connect_through(Brokers(self._options, producer.client.cluster), producer.client)
        try:
            await producer.start()
        except BaseException:
            await producer.stop()
            raise
        return producer

    async def _release(self, producer: AIOKafkaProducer, healthy: bool) -> None:
        if not healthy and producer is self._current:
            self._current = None
        self._users[producer] -= 1
        if not self._users[producer]:
            del self._users[producer]
            if producer is not self._current:
                await _abandon(producer)


def _connect_through(brokers: Brokers, client: Any) -> None:
    """Give aiokafka's client our connections, so that a write leaves a frozen leader promptly."""
    close = client.close

    async def send(node: int, request: Any, **_: object) -> Any:
        return await brokers.ask(node, request)

    async def update_metadata(_metadata: object, topics: Collection[str]) -> bool:
        brokers.topics = list(topics)
        with suppress(errors.KafkaError, OSError):
            await brokers.refresh()
            return True
        return False

    async def close_both() -> None:
        await brokers.close()
        await close()

    assert client._metadata_update  # so that a renamed method fails every test that writes
    client.send, client._metadata_update, client.close = send, update_metadata, close_both


async def _abandon(producer: AIOKafkaProducer) -> None:
    """Stop at once and drop unsent messages, which needs aiokafka's private attributes.

    The public `stop` blocks for a whole outage. Given a timeout, it goes on sending, and delivers
    writes that the caller was told had failed. tests/log/test_kafka.py checks this.
    """
    closing = asyncio.ensure_future(producer._sender.close())
    await asyncio.sleep(0)
    await producer.client.close()
    await asyncio.wait([closing], timeout=1)
    producer._message_accumulator.fail_all(errors.ProducerClosed())
    if closing.done():
        await producer.stop()
