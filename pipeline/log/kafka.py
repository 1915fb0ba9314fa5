"""The log on Apache Kafka. aiokafka runs in a thread of its own, behind blocking calls."""

import asyncio
import os
import threading
import time
from collections.abc import Collection, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

from aiokafka.errors import KafkaError

from pipeline.events.errors import StoreError
from pipeline.events.topics import Topic
from pipeline.log.connection import BrokerSecurity, addresses
from pipeline.log.interface import READ_BYTES, Bounds, Entry, Log, Record, check_sizes
from pipeline.log.kafka_brokers import as_text
from pipeline.log.kafka_cluster import REQUEST_S, Cluster, Message
from pipeline.log.kafka_producer import BATCH_BYTES, Outgoing, Producer
from pipeline.log.kafka_restored import Restored, restored_key
from pipeline.log.kafka_topics import COMPACTION_MS
from pipeline.log.locks import Lease
from pipeline.log.loop_thread import LoopThread

_T = TypeVar("_T")
_NUDGE_KEY = b"nudge"


class KafkaLog(Log):
    """`partitions` of None takes the count that the topics have, or the default for new ones.

    `replicas` of None gives new topics three, or one on each broker if fewer are up.
    With `create` off, a namespace that has no topics yet is an error.
    """

    def __init__(
        self,
        broker: str,
        namespace: str,
        partitions: int | None = None,
        security: BrokerSecurity | None = None,
        *,
        create: bool = True,
        replicas: int | None = None,
    ) -> None:
        self.broker = broker
        self.namespace = namespace
        self._replicas = replicas
        options = (security or BrokerSecurity()).client_options() | {
            "bootstrap_servers": addresses(broker),
            "client_id": "trackseal",
            "request_timeout_ms": REQUEST_S * 1000,
        }
        self._thread = LoopThread("kafka")
        self._cluster = Cluster(options)
        self._producer = Producer(options, self._cluster)
        self._restored = Restored(partial(self._fetch_from, Topic.RESTORED, 0))
        self._leases: dict[Lease, int] = {}  # each with the thread that holds it
        self._closed = False
        self._closing = threading.Lock()
        try:
            opening = self._cluster.open_topics(namespace, partitions, replicas, create)
            self.partitions = self._run(opening)
        except BaseException:
            self.close()
            raise

    def append(self, entries: Sequence[Entry]) -> list[int]:
        """As `Log.append`. An entry is sent only once those before it on other topics are stored,
        so a checkpoint can't outlive a crash without the rejects that came before it.
        """
        check_sizes(entries)
        offsets = []
        for topic, run in groupby(entries, lambda entry: entry.topic):
            # With a key of its own, compaction takes a record only when `remove` asks for that.
            messages = [
                Outgoing(self._name(topic), at, os.urandom(16) if topic.compacted else None, value)
                for _, at, value in run
            ]
            if topic is not Topic.LOCKS:
                self._check_leases()
            offsets += self._run(self._producer.deliver(messages))
        return offsets

    def read(
        self, topic: Topic, partition: int, start: int, stop: int, max_bytes: int = READ_BYTES
    ) -> list[Record]:
        records: list[Record] = []
        while not records and (start := max(start, 0)) < stop:
            messages = self._fetch(topic, partition, start, stop, max_bytes)
            messages = self._restored.fill(
                topic, partition, range(start, stop), messages, max_bytes
            )
            if not messages:
                break
            for offset, appended_ms, _, value in messages:
                # Checkpoints cover every source offset, so there even an empty message counts.
                if value is not None or not topic.compacted:
                    records.append(Record(offset, appended_ms, b"" if value is None else value))
                    if (max_bytes := max_bytes - len(value or b"") - 64) <= 0:
                        break
            start = messages[-1].offset + 1
        return records

    def bounds(self, topic: Topic) -> list[Bounds]:
        partitions = range(topic.partitions(self.partitions))
        return self._run(self._cluster.bounds(self._name(topic), partitions))

    def expire(self, topic: Topic, partition: int, before: int, keep: Collection[int] = ()) -> None:
        start, end = self.bounds(topic)[partition]
        before = max(start, min(before, end))
        for offset in sorted(offset for offset in keep if start <= offset < before):
            found = self.read(topic, partition, offset, offset + 1)
            self.rewrite(topic, partition, {record.offset: record.value for record in found})
        if start < before:
            self._check_leases()
            self._run(self._cluster.delete_before(self._name(topic), partition, before))
        kept = self._restored.places(topic, partition)
        self._restore(topic, partition, {at: None for at in kept if at < before and at not in keep})

    def remove(self, topic: Topic, partition: int, offsets: Sequence[int]) -> None:
        tombstones = []
        waiting = sorted(set(offsets), reverse=True)
        stop = max(offsets, default=0) + 1
        while waiting and (found := self._fetch(topic, partition, waiting[-1], stop, BATCH_BYTES)):
            keys = {message.offset: message.key for message in found if message.value is not None}
            while waiting and waiting[-1] <= found[-1].offset:
                if (key := keys.get(waiting.pop())) is not None:
                    tombstones.append(Outgoing(self._name(topic), partition, key, None))
        self._deliver(tombstones)
        restored = self._restored.places(topic, partition).keys() & set(offsets)
        self._restore(topic, partition, dict.fromkeys(restored))

    def rewrite(self, topic: Topic, partition: int, values: Mapping[int, bytes]) -> None:
        self._restore(topic, partition, {at: bytes(value) for at, value in values.items()})

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        lease = Lease(self, name)
        with lease.held():
            self._leases[lease] = threading.get_ident()
            try:
                yield
            finally:
                del self._leases[lease]

    def stored_bytes(self) -> dict[Topic, int] | None:
        topics = [(self._name(t), range(t.partitions(self.partitions))) for t in Topic]
        sizes = self._run(self._cluster.sizes(topics))
        return {topic: sizes[self._name(topic)] for topic in Topic} if sizes else None

    def problems(self) -> list[str]:
        return self._run(self._cluster.replica_problems(self._replicas))

    def live_brokers(self) -> str:
        """The addresses of the brokers that were last known to be up, with commas."""
        return ",".join(map(as_text, self._cluster.brokers.live())) or self.broker

    def nudge_compaction(self, topic: Topic, quiet_ms: int = COMPACTION_MS) -> None:
        """Let removals finish in partitions that have gone quiet.

        Kafka never compacts the file that it is writing, and starts a new one only on a write.
        """
        for partition, (_, end) in enumerate(self.bounds(topic)):
            for last in self._fetch(topic, partition, end - 1, end, 1):
                if last.key != _NUDGE_KEY and last.appended_ms + quiet_ms < time.time() * 1000:
                    nudge = Outgoing(self._name(topic), partition, _NUDGE_KEY, None)
                    self._run(self._producer.deliver([nudge]))

    def close(self) -> None:
        with self._closing:
            if self._closed:
                return
            self._closed = True
        self._thread.submit(self._shut_down()).result()
        self._thread.close()

    def _restore(self, topic: Topic, partition: int, values: Mapping[int, bytes | None]) -> None:
        name, key = self._name(Topic.RESTORED), partial(restored_key, topic, partition)
        self._deliver([Outgoing(name, 0, key(offset), value) for offset, value in values.items()])

    def _deliver(self, messages: Sequence[Outgoing]) -> None:
        if messages:
            self._check_leases()
            self._run(self._producer.deliver(messages))

    def _check_leases(self) -> None:
        """A thread that has lost a lock may change nothing more."""
        for lease, thread in self._leases.copy().items():
            if thread == threading.get_ident():
                lease.check()

    def _fetch_from(
        self, topic: Topic, partition: int, start: int, size: int, stop: int = 2**63
    ) -> list[Message]:
        return self._run(self._cluster.fetch(self._name(topic), partition, start, size, stop))

    def _fetch(
        self, topic: Topic, partition: int, start: int, stop: int, max_bytes: int
    ) -> list[Message]:
        if (start := max(start, 0)) >= stop:
            return []
        # A broker always sends one whole batch, so a single record needs no more than that.
        size = max(1, min(max_bytes, (stop - start - 1) * BATCH_BYTES, 2**30))
        messages = self._fetch_from(topic, partition, start, size, stop)
        return [message for message in messages if message.offset < stop]

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        with self._closing:
            if self._closed:
                work.close()
                raise StoreError("The store is closed.")
            future = self._thread.submit(work)
        try:
            return future.result()
        except CancelledError:
            raise StoreError("The store is closed.") from None
        except (KafkaError, OSError) as error:
            raise self._store_error(error) from None
        finally:
            future.cancel()

    def _store_error(self, error: Exception) -> StoreError:
        remedy = "Check that the broker is up, then try again."
        if "Authorization" in type(error).__name__:
            remedy = f"Give this user the rights that docs/kafka.md lists, on '{self.namespace}.'."
        cause = str(error) or "no answer in time"
        return StoreError(f"Kafka at {self.broker} failed ({cause}). {remedy}")

    async def _shut_down(self) -> None:
        closing = self._producer.close(), self._cluster.close()
        await asyncio.wait([asyncio.ensure_future(work) for work in closing], timeout=2)
        # Cancelling wakes the threads that still wait on a call.
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others, timeout=2)
