"""The Faust app: it shares the partitions among workers, and streams their records to the host.

It uses no table, transaction, acknowledgement or producer of Faust's. Under crashes each of those
lost or repeated records.
"""

import asyncio
import logging
import tempfile
import threading
from collections.abc import Mapping
from typing import Any

import faust
from aiokafka.errors import KafkaError
from faust.types import TP
from mode import CrashingSupervisor

from pipeline.agents.faust_internals import commit, crash_quietly, deliver_directly, shorten_polls
from pipeline.agents.host import Host, Seat, logger
from pipeline.events.errors import StoreError
from pipeline.events.topics import Topic, topic_name
from pipeline.log.connection import BrokerSecurity, addresses
from pipeline.log.interface import Record

_COMMIT_S = 1.0
_STOP_S = 4.0
_QUEUED = 16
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


class FaustFeed:
    """One membership of the workers' consumer group."""

    def __init__(self, host: Host, broker: str, namespace: str, security: BrokerSecurity) -> None:
        self._host = host
        self._group = group_id(namespace)
        self._names = {topic: topic_name(namespace, topic) for topic in host.specs}
        self._urls = [f"kafka://{address}" for address in addresses(broker)]
        self._credentials = _credentials(security.client_options())
        self._committed: dict[TP, int] = {}
        self._queues: dict[Topic, asyncio.Queue[Any]] = {}

    def run(self, stopping: threading.Event) -> None:
        """Feed the host until `stopping` is set. Raises StoreError if Faust gives up first."""
        with tempfile.TemporaryDirectory(prefix="trackseal-faust-") as unused:
            asyncio.run(self._serve(unused, stopping))

    async def _serve(self, folder: str, stopping: threading.Event) -> None:
        app = self._app(folder)
        working = asyncio.ensure_future(self._work(app))
        try:
            while not (stopping.is_set() or working.done() or app.should_stop):
                await asyncio.sleep(0.1)
            if not stopping.is_set():
                raise _failure(working.exception() if working.done() else app.crash_reason)
            if app.consumer.started and self._host.seats:
                await asyncio.wait([asyncio.ensure_future(self._commit(app))], timeout=1)
        finally:
            working.cancel()
            self._host.assign(None)
            await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=_STOP_S)

    async def _work(self, app: faust.App) -> None:
        deliver_directly(app, self._room)
        crash_quietly(app)
        await app.start()
        while True:
            await asyncio.sleep(_COMMIT_S)
            await self._commit(app)

    async def _room(self) -> None:
        while self._host.full:
            await asyncio.sleep(0.005)
        while any(queue.qsize() > _QUEUED for queue in self._queues.values()):
            await asyncio.sleep(0)

    async def _commit(self, app: faust.App) -> None:
        settled = {
            TP(self._names[s.topic], s.partition): at for s, at in self._host.settled.items()
        }
        if settled != self._committed and await commit(app, settled):
            self._committed = settled

    def _app(self, folder: str) -> faust.App:
        app = faust.App(
            self._group,
            broker=self._urls,
            broker_credentials=self._credentials,
            datadir=folder,
            loop=asyncio.get_running_loop(),
            **_SETTINGS,
        )
        app.boot_strategy = app.BootStrategy(app, enable_kafka_producer=False)
        for topic in self._names:
            self._add_agent(app, topic)
        topics = {name: topic for topic, name in self._names.items()}

        async def revoked(*_: object, **__: object) -> None:
            self._host.assign(None)

        async def assigned(_: object, places: set[TP], **__: object) -> None:
            shorten_polls(app)
            self._committed = {}
            self._host.assign(Seat(topics[place.topic], place.partition) for place in places)
            held = ", ".join(f"{topics[name]}/{partition}" for name, partition in sorted(places))
            logger.info("Working on %s.", held or "no partition: other workers hold them all")

        app.on_partitions_revoked.connect(revoked)
        app.on_partitions_assigned.connect(assigned)  # type: ignore[arg-type]
        return app

    def _add_agent(self, app: faust.App, topic: Topic) -> None:
        source = app.topic(self._names[topic], acks=False, key_type=bytes, value_type=bytes)

        @app.agent(source, name=self._host.specs[topic].name)
        async def hand_over(stream: Any) -> None:
            self._queues[topic] = stream.channel.queue
            async for event in stream.noack().events():
                message = event.message
                if message.value is None:
                    continue  # the host finds the hole, and asks the log what it means
                record = Record(message.offset, round(message.timestamp * 1000), message.value)
                self._host.offer(Seat(topic, message.partition), record)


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
