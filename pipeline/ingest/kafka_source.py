"""Messages from a user's own Kafka topics, read in bulk by a consumer group."""

import asyncio
import logging
import re
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from pipeline.events.errors import AccessError, InputError
from pipeline.events.rejects import Reject
from pipeline.ingest.bridge import Reconnection, Source
from pipeline.ingest.decoder import Message
from pipeline.ingest.payloads import MESSAGE_BYTES
from pipeline.log.connection import BrokerSecurity, addresses
from pipeline.log.loop_thread import LoopThread

_POLL_MESSAGES = 8192
_HANDOVER_S = 5.0
_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_PERMANENT_ERRORS = (
    errors.CorruptRecordException,
    errors.InconsistentGroupProtocolError,
    errors.InvalidGroupIdError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.RecordTooLargeError,
    errors.UnsupportedCodecError,
    errors.UnsupportedVersionError,
)

_Offsets = dict[TopicPartition, int]
_logger = logging.getLogger(__name__)
# A named tuple's own constructor is written in Python, and takes twice as long.
_message = partial(tuple.__new__, Message)


class KafkaSource(Source):
    """The consumer has a thread of its own, so it stays in its group while the bridge is busy.

    `on_assigned` is called when partitions arrive, whose last messages may have been written.
    """

    name = "kafka"

    def __init__(
        self,
        broker: str,
        topics: Sequence[str],
        group: str,
        security: BrokerSecurity,
        *,
        from_start: bool,
        on_assigned: Callable[[], None],
    ) -> None:
        if not all(map(_TOPIC.fullmatch, topics)):
            raise InputError("A Kafka topic's name has only letters, digits, '.', '_' and '-'.")
        self._broker = broker
        self._options = security.client_options() | {
            "bootstrap_servers": addresses(broker),
            "client_id": "trackseal-ingest",
            "group_id": group,
            "enable_auto_commit": False,
            "auto_offset_reset": "none",  # aiokafka would pass over expired messages in silence
            "isolation_level": "read_committed",
            "fetch_max_bytes": MESSAGE_BYTES,
            "fetch_max_wait_ms": 100,
            "session_timeout_ms": 6000,
            "heartbeat_interval_ms": 1000,
            "metadata_max_age_ms": 3000,
        }
        self._topics = topics
        self._member = _Member(on_assigned, from_start)
        self._reconnection = Reconnection(f"Kafka at {broker}")
        self._fetching: Future[tuple[list[Message], _Offsets]] | None = None
        self._committing: Future[None] | None = None
        self._polled: _Offsets = {}
        self._thread = LoopThread("source")

    def poll(self, timeout_s: float) -> list[Message]:
        if self._fetching is None:
            if not self._reconnection.is_due(timeout_s):
                return []
            self._fetching = self._thread.submit(self._fetch())
        if not wait([self._fetching], timeout_s).done:
            return []
        fetched, self._fetching = self._fetching, None
        try:
            messages, offsets = fetched.result()
        except (errors.KafkaError, OSError) as error:
            self._failed(error)
            return []
        self._polled |= offsets
        return messages

    def mark(self) -> Callable[[], None]:
        offsets, self._polled = self._polled, {}
        return partial(self._commit, offsets)

    def take_losses(self) -> list[Reject]:
        losses = self._member.losses
        return [losses.popleft() for _ in range(len(losses))]

    def close(self) -> None:
        if self._fetching is not None:
            self._fetching.cancel()
        if self._committing is not None:
            wait([self._committing], _HANDOVER_S)
        wait([self._thread.submit(self._member.leave())], _HANDOVER_S)
        self._thread.close()

    def _commit(self, offsets: _Offsets) -> None:
        self._committing = self._thread.submit(self._member.commit(offsets))

    async def _fetch(self) -> tuple[list[Message], _Offsets]:
        if self._member.consumer is None:
            await self._member.join(self._topics, self._options)
            self._reconnection.succeeded()
        try:
            return await self._member.fetch()
        except errors.KafkaError:
            # aiokafka recovers from an outage by itself. After any other fault, join again.
            await self._member.leave()
            raise

    def _failed(self, error: Exception) -> None:
        kind = type(error).__name__
        if "Auth" in kind or "Sasl" in kind:
            raise AccessError(
                f"Kafka at {self._broker} refused the bridge ({kind}). Check its credentials, "
                "and its right to read the topics and to join the group."
            ) from None
        if isinstance(error, _PERMANENT_ERRORS):
            raise InputError(f"Can't read from Kafka at {self._broker}: {error}") from None
        self._reconnection.failed(kind)


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """One member of the group. It runs on the consumer's thread; any thread may take `losses`."""

    def __init__(self, on_assigned: Callable[[], None], from_start: bool) -> None:
        self.consumer: Any = None
        self.losses: deque[Reject] = deque()
        self._from_start = from_start
        self._on_assigned = on_assigned
        self._uncommitted: _Offsets = {}
        self._committing = asyncio.Lock()

    async def join(self, topics: Sequence[str], options: dict[str, Any]) -> None:
        consumer = AIOKafkaConsumer(**options)
        try:
            await consumer.start()
            if missing := set(topics) - await consumer.topics():
                _logger.warning("Waiting for a topic to be made: %s.", ", ".join(sorted(missing)))
            consumer.subscribe(list(topics), listener=self)
        except BaseException:
            await consumer.stop()
            raise
        self.consumer = consumer

    async def fetch(self) -> tuple[list[Message], _Offsets]:
        try:
            found = await self.consumer.getmany(timeout_ms=1000, max_records=_POLL_MESSAGES)
        except errors.NoOffsetForPartitionError as error:
            await self._begin(error.args[0])
            return [], {}
        except errors.OffsetOutOfRangeError as error:
            ((partition, offset),) = error.args[0].items()
            return [], {partition: await self._resume_at_oldest(partition, offset)}
        offsets = {partition: records[-1].offset + 1 for partition, records in found.items()}
        self._uncommitted |= offsets
        messages = [
            _message((r.value or b"", r.topic, r.offset, _stamp_ns(r.timestamp), r.key, False))
            for records in found.values()
            for r in records
        ]
        return messages, offsets

    async def _begin(self, partition: TopicPartition) -> None:
        """Commit where a new group begins, so that a restart knows what it has missed."""
        consumer = self.consumer
        ask = consumer.beginning_offsets if self._from_start else consumer.end_offsets
        offsets = await ask([partition])
        await consumer.commit(offsets)
        consumer.seek(partition, offsets[partition])

    async def _resume_at_oldest(self, partition: TopicPartition, wanted: int) -> int:
        oldest: int = (await self.consumer.beginning_offsets([partition]))[partition]
        place = f"{partition.topic} partition {partition.partition}"
        message = (
            f"Offsets {wanted} to {oldest - 1} of {place} expired before they were read. "
            "Keep the bridge running, or raise the topic's retention."
            if wanted < oldest
            else f"Offset {wanted} of {place} is past its end: the topic was cut short or made "
            "again, and messages may be lost. Reading it from its oldest message."
        )
        self.consumer.seek(partition, oldest)
        self.losses.append(Reject(reason="expired", message=message, source="kafka", line=wanted))
        return oldest

    async def commit(self, offsets: _Offsets) -> None:
        async with self._committing:
            # Whatever misses its commit is read again, and known as a repeat.
            with suppress(errors.KafkaError):
                assigned = self.consumer.assignment() if self.consumer else ()
                if owned := {p: offset for p, offset in offsets.items() if p in assigned}:
                    await self.consumer.commit(owned)
            for partition, offset in offsets.items():
                if self._uncommitted.get(partition) == offset:
                    del self._uncommitted[partition]

    async def leave(self) -> None:
        self._uncommitted.clear()
        consumer, self.consumer = self.consumer, None
        if consumer is not None:
            with suppress(errors.KafkaError):
                await consumer.stop()

    async def on_partitions_revoked(self, _partitions: object) -> None:
        """Let what was read be written and committed before another member takes over."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HANDOVER_S):
                while self._uncommitted:
                    await asyncio.sleep(0.02)
        self._uncommitted.clear()

    async def on_partitions_assigned(self, _partitions: object) -> None:
        self._on_assigned()


def _stamp_ns(stamp_ms: int | None) -> int | None:
    return stamp_ms * 1_000_000 if stamp_ms and stamp_ms > 0 else None
