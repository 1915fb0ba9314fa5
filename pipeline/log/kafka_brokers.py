"""Connections to a cluster's brokers, which never wait for one that Kafka has given up on.

A frozen broker accepts connections and answers nothing. aiokafka's client waits a whole timeout
for it, again and again, and opens no other connection meanwhile. Here:

1. A request that any broker can answer goes to a second one if the first is slow.
2. While a request to one broker is slow, the others are asked who is still in the cluster.
3. Requests to a broker that has left fail at once, so that they can go to the new leader.
"""

import asyncio
import random
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aiokafka import errors
from aiokafka.cluster import ClusterMetadata
from aiokafka.conn import AIOKafkaConnection, collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

_NEXT_BROKER_S = 0.05
_SLOW_S = 0.25
_IDLE_MS = 540_000  # a broker hangs up after ten minutes

Address = tuple[str, int]


class Brokers:
    """`options` are aiokafka's. `metadata` covers `topics`, and `reply` is where it came from."""

    def __init__(self, options: Mapping[str, Any], metadata: ClusterMetadata | None = None) -> None:
        self.metadata = metadata or ClusterMetadata()
        self.topics: list[str] = []
        self.reply: Any = None
        self._options = dict(options)
        servers = self._options.pop("bootstrap_servers")
        self.seeds: list[Address] = [(host, port) for host, port, _ in collect_hosts(servers)]
        self.answering = self.seeds[0]
        self._connections: dict[Address, asyncio.Task[AIOKafkaConnection]] = {}
        self._watching: asyncio.Task[None] | None = None
        self._slow: set[object] = set()
        self._closed = False

    def live(self) -> list[Address]:
        return [(broker.host, broker.port) for broker in self.metadata.brokers()]

    async def refresh(self) -> None:
        before = self.live()
        reply = await self.ask_any(MetadataRequest(self.topics, allow_auto_topic_creation=False))
        if not reply.brokers:  # it has only just started
            raise errors.BrokerNotAvailableError
        self.reply = reply
        self.metadata.update_metadata(reply)
        for address in set(before) - set(self.live()):
            self._disconnect(address)

    async def ask(self, node: int, request: Any) -> Any:
        """One broker's reply. Every failure is a KafkaError."""
        if (broker := self.metadata.broker_metadata(node)) is None:
            raise errors.NodeNotReadyError(f"broker {node} has left the cluster")
        address, token = (broker.host, broker.port), object()
        timer = asyncio.get_running_loop().call_later(_SLOW_S, self._watch, token)
        try:
            return await self._send(address, request)
        except OSError as error:
            raise errors.KafkaConnectionError(
                f"broker {node}: {str(error) or 'no answer'}"
            ) from None
        except asyncio.CancelledError:
            if token in self._slow:  # the link may be dead, and a new one may work
                self._disconnect(address)
            raise
        finally:
            timer.cancel()
            self._slow.discard(token)

    async def ask_any(self, request: Any) -> Any:
        """The first reply from any broker. If all fail, the last failure is raised as it is."""
        live = self.live()
        # By chance, so that one broker with an outdated view can't mislead us for long.
        waiting = list(dict.fromkeys([*random.sample(live, len(live)), *self.seeds]))
        asked: dict[asyncio.Task[Any], Address] = {}
        try:
            while True:
                if waiting:
                    address = waiting.pop(0)
                    asked[asyncio.create_task(self._send(address, request))] = address
                done, _ = await asyncio.wait(
                    asked,
                    timeout=_NEXT_BROKER_S if waiting else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                for task in done:
                    address = asked.pop(task)
                    if task.exception() is None:
                        self.answering = address
                        return task.result()
                    if not waiting and not asked:
                        return task.result()
        finally:
            for task in asked:
                task.cancel()

    async def close(self) -> None:
        self._closed = True
        if self._watching:
            self._watching.cancel()
        for address in list(self._connections):
            self._disconnect(address)
        await asyncio.sleep(0)  # the sockets close in the loop's next turn

    async def _send(self, address: Address, request: Any) -> Any:
        connection = await self._connection(address)
        try:
            return await connection.send(request)
        except TimeoutError:
            connection.close()
            raise

    async def _connection(self, address: Address) -> AIOKafkaConnection:
        if self._closed:
            raise errors.KafkaConnectionError("the client is closed")
        opening = self._connections.get(address)
        if opening is None or (opening.done() and not _is_open(opening)):
            self._disconnect(address)
            connecting = create_conn(*address, max_idle_ms=_IDLE_MS, **self._options)
            opening = self._connections[address] = asyncio.create_task(connecting)
        if not opening.done():
            await asyncio.wait([opening])  # others may share it, so our cancellation leaves it
        if opening.cancelled():
            raise errors.KafkaConnectionError(f"{as_text(address)} doesn't answer")
        return opening.result()

    def _disconnect(self, address: Address) -> None:
        opening = self._connections.pop(address, None)
        if opening and not opening.cancel() and _succeeded(opening):
            opening.result().close()

    def _watch(self, request: object) -> None:
        self._slow.add(request)
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._refresh_while_slow())

    async def _refresh_while_slow(self) -> None:
        while self._slow:
            with suppress(errors.KafkaError, OSError):
                await self.refresh()
            await asyncio.sleep(_SLOW_S)


def as_text(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _succeeded(opening: asyncio.Task[AIOKafkaConnection]) -> bool:
    return not opening.cancelled() and opening.exception() is None


def _is_open(opening: asyncio.Task[AIOKafkaConnection]) -> bool:
    return _succeeded(opening) and bool(opening.result().connected())
