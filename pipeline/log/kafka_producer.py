"""Delivery to Kafka: idempotent, acknowledged by every replica in sync, and bounded in time."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer, errors

from pipeline.log.kafka_cluster import REQUEST_S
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

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._current: AIOKafkaProducer | None = None
        self._users: Counter[AIOKafkaProducer] = Counter()
        self._starting = asyncio.Lock()

    async def deliver(self, messages: Sequence[Outgoing]) -> list[int]:
        """Each message's offset. After an error, any prefix of a partition's may be stored."""
        offsets: dict[int, int] = {}
        for _ in range(3):
            waiting = [index for index in range(len(messages)) if index not in offsets]
            results = await self._attempt([messages[index] for index in waiting])
            for index, result in zip(waiting, results, strict=True):
                # Before 2.5, a broker forgets a producer whose records have all expired, and
                # stores nothing more from it. A new producer can safely send those again.
                if isinstance(result, errors.UnknownProducerId):
                    continue
                if isinstance(result, BaseException):
                    raise result
                offsets[index] = result.offset
            if len(offsets) == len(messages):
                return [offsets[index] for index in range(len(messages))]
        raise errors.UnknownProducerId

    async def close(self) -> None:
        if producer := self._current:
            self._current = None
            await _abandon(producer)

    async def _attempt(self, messages: Sequence[Outgoing]) -> list[Any]:
        async with asyncio.timeout(DELIVERY_S):
            producer = await self._producer()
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

    async def _producer(self) -> AIOKafkaProducer:
        async with self._starting:
            while self._current is None:
                producer = AIOKafkaProducer(
                    **self._options,
                    enable_idempotence=True,
                    acks="all",
                    max_batch_size=BATCH_BYTES,
                    max_request_size=MESSAGE_BYTES,
                    request_timeout_ms=REQUEST_S * 1000,
                )
                try:
                    await producer.start()
                    self._current = producer
                except errors.KafkaConnectionError:
                    await asyncio.sleep(0.2)
                finally:
                    if self._current is None:
                        await producer.stop()
            return self._current

    async def _release(self, producer: AIOKafkaProducer, healthy: bool) -> None:
        if not healthy and producer is self._current:
            self._current = None
        self._users[producer] -= 1
        if not self._users[producer]:
            del self._users[producer]
            if producer is not self._current:
                await _abandon(producer)


async def _abandon(producer: AIOKafkaProducer) -> None:
    """`stop` alone would keep trying to send, and deliver late what the caller was told failed."""
    closing = asyncio.ensure_future(producer._sender.close())
    await asyncio.sleep(0)
    await producer.client.close()
    await asyncio.wait([closing], timeout=1)
    producer._message_accumulator.fail_all(errors.ProducerClosed())
    if closing.done():
        await producer.stop()
