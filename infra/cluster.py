"""Three Kafka brokers on loopback, which can be killed, frozen and cut off one at a time."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from infra.broker import NoBrokerError, new_broker
from infra.launchers import JavaBroker, Quorum, free_port
from infra.proxy import Proxy
from pipeline.log.kafka_brokers import Brokers

_NODES = (1, 2, 3)
_PATIENCE_S = 120


class _Partition(NamedTuple):
    topic: str
    number: int
    leader: int
    is_in_sync: bool


def _partitions(metadata: Any) -> list[_Partition]:
    return [
        _Partition(topic, number, leader, len(in_sync) == len(replicas))
        for _, topic, _, found in metadata.topics
        for _, number, leader, replicas, in_sync, *_ in found
    ]


class Cluster:
    """A client that starts from `proxied_address` reaches every broker through its proxy."""

    def __init__(self, folder: Path) -> None:
        self.brokers: dict[int, JavaBroker] = {}
        self.proxies: dict[int, Proxy] = {}
        quorum = Quorum({node: free_port() for node in _NODES})
        for node in _NODES:
            broker = new_broker(folder / str(node))
            if not isinstance(broker, JavaBroker):
                raise NoBrokerError("Three brokers need KAFKA_HOME or micromamba, not Docker.")
            broker.join(quorum, node)
            broker.listeners["PROXIED"] = port = free_port()
            self.brokers[node], self.proxies[node] = broker, Proxy(port)
            broker.advertised["PROXIED"] = self.proxies[node].port
        self.address = ",".join(broker.address for broker in self.brokers.values())
        self.proxied_address = ",".join(f"127.0.0.1:{p.port}" for p in self.proxies.values())

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        for broker in self.brokers.values():
            broker.launch()
        for broker in self.brokers.values():
            broker.await_start()
        self.await_whole()

    def stop(self) -> None:
        for broker in self.brokers.values():
            broker.kill()  # an orderly stop waits for the others to take over
        for node, broker in self.brokers.items():
            broker.stop()
            self.proxies[node].close()

    def leader(self, topic: str, partition: int = 0) -> int:
        def leaders(reply: Any) -> list[int]:
            return [
                p.leader for p in _partitions(reply) if (p.topic, p.number) == (topic, partition)
            ]

        reply = self._await(lambda reply: max(leaders(reply), default=0) > 0, "a leader")
        return leaders(reply)[0]

    def await_dropped(self, node: int) -> None:
        """Wait until the other brokers have noticed that `node` is gone."""

        def dropped(reply: Any) -> bool:
            leaders = [partition.leader for partition in _partitions(reply)]
            return node not in [*leaders, *(live for live, *_ in reply.brokers)]

        self._await(dropped, f"Kafka to drop broker {node}")

    def await_whole(self) -> None:
        """Wait until every broker is up, and every replica is in sync."""

        def whole(reply: Any) -> bool:
            in_sync = all(partition.is_in_sync for partition in _partitions(reply))
            return in_sync and len(reply.brokers) == len(self.brokers)

        self._await(whole, "every replica to be in sync")

    def _await(self, holds: Callable[[Any], bool], what: str) -> Any:
        async def poll() -> Any:
            brokers = Brokers({"bootstrap_servers": self.address, "request_timeout_ms": 5000})
            deadline = time.monotonic() + _PATIENCE_S
            try:
                while time.monotonic() < deadline:
                    with suppress(KafkaError, OSError):
                        if holds(reply := await brokers.ask_any(MetadataRequest())):
                            return reply
                    await asyncio.sleep(0.2)
            finally:
                await brokers.close()
            raise TimeoutError(f"Waited {_PATIENCE_S} s for {what}.")

        # Its own thread, since a browser test leaves an event loop running in this one.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, poll()).result()
