"""Faust as a worker uses it: to share out the partitions, and stream their records to the host.

It uses no table, transaction, acknowledgement or producer of Faust's. Under crashes each of those
lost or repeated records.
"""

import asyncio
import logging
import sys
import tempfile
import threading
from collections.abc import Mapping
from importlib.metadata import distribution
from typing import Any, NoReturn, cast

import faust
from aiokafka.errors import KafkaError
from faust.cli.worker import worker as FaustWorkerCommand
from faust.types import TP, StreamT, TopicT
from mode import CrashingSupervisor

from pipeline.agents.hosting.agent import Agent, Task
from pipeline.agents.hosting.faust_internals import (
    commit,
    crash_quietly,
    deliver_directly,
    shorten_polls,
)
from pipeline.agents.hosting.host import Host, logger
from pipeline.events.errors import StoreError
from pipeline.events.topics import Topic, topic_name
from pipeline.log.connection import BrokerSecurity, addresses
from pipeline.log.interface import Record

_COMMIT_S = 1.0
_STOP_S = 4.0
_QUEUED = 16
_IDLE_S = 0.05
_SETTINGS: dict[str, Any] = {
    "env": {},  # or a stray BROKER_URL in the environment would override us
    "agent_supervisor": CrashingSupervisor,
    "web_enabled": False,
    "topic_allow_declare": False,
    "topic_disable_leader": True,
    "table_standby_replicas": 0,
    "key_serializer": "raw",
    "value_serializer": "raw",
    "stream_wait_empty": False,
    "stream_recovery_delay": 0,
    "broker_client_id": "trackseal-worker",
    # The shortest session that Kafka allows by default. A dead worker is replaced after it.
    "broker_session_timeout": 6,
    "broker_heartbeat_interval": 0.5,
    "broker_rebalance_timeout": 15,
    "broker_request_timeout": 30,
    # With stale metadata, a worker sits idle with no partitions after a broker restart.
    "consumer_metadata_max_age_ms": 3000,
    "producer_metadata_max_age_ms": 3000,
}

# Faust's own messages can quote a record, and so a track's name or place.
for _name in ("faust", "mode"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


def group_id(namespace: str) -> str:
    return f"{namespace}.workers"


class WorkerApp(faust.App):
    """An app whose broker and namespace are given only to `run`, so importing it needs neither."""

    def __init__(self) -> None:
        super().__init__("trackseal", **_SETTINGS)
        self.boot_strategy = self.BootStrategy(self, enable_kafka_producer=False, enable_web=False)
        self._sources: dict[Topic, faust.Topic] = {}
        self._queues: dict[str, asyncio.Queue[Any]] = {}
        self._committed: dict[TP, int] = {}
        self.on_partitions_revoked.connect(self._revoked)
        self.on_partitions_assigned.connect(self._assigned)  # type: ignore[arg-type]

    def source(self, topic: Topic) -> TopicT:
        """The Faust topic from which agents read `topic`, as raw bytes."""
        if topic not in self._sources:
            self._sources[topic] = faust.Topic(
                self, topics=[topic.value], acks=False, key_type=bytes, value_type=bytes
            )
        return self._sources[topic]

    async def feed(self, stream: StreamT[bytes], agent: type[Agent]) -> None:
        """Hand the stream to the host, which feeds an `agent` for each partition, in offset order,
        and appends what it returns."""
        self._host.add(agent)
        self._queues[agent.name] = cast(TopicT, stream.channel).queue
        async for event in cast(faust.Stream[bytes], stream).noack().events():
            message = event.message
            if message.value is not None:  # else the host finds the hole, and asks the log
                record = Record(message.offset, round(message.timestamp * 1000), message.value)
                self._host.offer(Task(agent.name, message.partition), record)
            while not self._host.needs(agent.name):  # meanwhile `_wait_for_room` drops its records
                await asyncio.sleep(_IDLE_S)

    def run(
        self,
        host: Host,
        broker: str,
        namespace: str,
        security: BrokerSecurity,
        stopping: threading.Event,
    ) -> None:
        """Feed `host` until `stopping` is set, once in a process. Raises if Faust gives up."""
        self._host, self._namespace = host, namespace
        for topic, source in self._sources.items():
            source.topics = [topic_name(namespace, topic)]
        with tempfile.TemporaryDirectory(prefix="trackseal-faust-") as unused:
            self.conf = self.Settings(
                group_id(namespace),
                broker=[f"kafka://{address}" for address in addresses(broker)],
                broker_credentials=_credentials(security.client_options()),
                datadir=unused,
                **_SETTINGS,
            )
            self.transport.url = self.conf.broker  # it was made when the agents were declared
            asyncio.run(self._serve(stopping))

    async def _serve(self, stopping: threading.Event) -> None:
        working = asyncio.ensure_future(self._work())
        try:
            while not (stopping.is_set() or working.done() or self.should_stop):
                await asyncio.sleep(0.1)
            if not stopping.is_set():
                raise _failure(working.exception() if working.done() else self.crash_reason)
            if self.consumer.started and self._host.assigned:
                await asyncio.wait([asyncio.ensure_future(self._commit_settled())], timeout=1)
        finally:
            working.cancel()
            self._host.assign(None)
            await asyncio.wait([asyncio.ensure_future(self.stop())], timeout=_STOP_S)

    async def _work(self) -> None:
        deliver_directly(self, self._wait_for_room)
        crash_quietly(self)
        await self.start()
        while True:
            await asyncio.sleep(_COMMIT_S)
            await self._commit_settled()

    async def _wait_for_room(self) -> None:
        while self._host.full:
            await asyncio.sleep(0.005)
        for agent, queue in self._queues.items():
            while queue.qsize() > _QUEUED:
                if self._host.needs(agent):
                    await asyncio.sleep(0)
                else:
                    queue.get_nowait()

    async def _commit_settled(self) -> None:
        settled = {
            TP(topic_name(self._namespace, topic), partition): offset
            for (topic, partition), offset in self._host.settled.items()
        }
        if settled != self._committed and await commit(self, settled):
            self._committed = settled

    async def _revoked(self, *_: object, **__: object) -> None:
        self._host.assign(None)

    async def _assigned(self, _: object, partitions: set[TP], **__: object) -> None:
        shorten_polls(self)
        self._committed = {}
        topics = {topic_name(self._namespace, topic): topic for topic in self._sources}
        held = sorted((topics[name], partition) for name, partition in partitions if name in topics)
        self._host.assign(held)
        listed = ", ".join(f"{topic}/{partition}" for topic, partition in held)
        logger.info("Working on %s.", listed or "no partition: other workers hold them all")


class worker(FaustWorkerCommand):
    """Run the agents, as `trackseal worker` does, with the settings of TRACKSEAL_* variables."""

    # Defining this class replaces Faust's command of that name, which would listen on every
    # address, can hang on SIGTERM, and knows nothing of a store's settings and keys.
    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        sys.exit(distribution("trackseal").entry_points["trackseal"].load()(["worker"]))


def _credentials(options: Mapping[str, Any]) -> Any:
    context = options.get("ssl_context")
    if "sasl_mechanism" in options:
        return faust.SASLCredentials(
            username=options["sasl_plain_username"],
            password=options["sasl_plain_password"],
            mechanism=options["sasl_mechanism"],
            ssl_context=context,
        )
    return faust.SSLCredentials(context) if context else None


def _failure(cause: BaseException | None) -> StoreError:
    detail = str(cause) if isinstance(cause, KafkaError) else type(cause).__name__
    return StoreError(
        f"The worker lost its place in Kafka's consumer group ({detail}). Nothing is lost: "
        "check the broker, then start the worker again."
    )
