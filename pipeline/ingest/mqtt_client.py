"""The two places where we reach inside paho. pyproject.toml bounds its version for them.

paho asks its socket for each message in three calls, each of which hands the GIL to another thread,
and it takes longer over a message's properties than we take over its content. As it comes, it
can't share a process with the agents at 10,000 messages a second.
"""

import io
import socket
import ssl
from functools import lru_cache
from typing import Any, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

_READ_BYTES = 2**16
_SHORT_BYTES = 128  # of properties, with a length that takes one byte


class _Message(NamedTuple):
    """What we use of paho's, which makes a lock for each message."""

    topic: str
    payload: bytes
    qos: int
    mid: int
    retain: bool
    properties: Properties | None


class _BufferedSocket:
    """paho doesn't wait in `select` while bytes are `pending`."""

    def __init__(self, link: socket.socket) -> None:
        self._link, self._buffer, self._size = link, io.BytesIO(), 0

    def recv(self, size: int) -> bytes:
        if data := self._buffer.read(size):
            return data
        data = self._link.recv(_READ_BYTES)
        self._buffer, self._size = io.BytesIO(data), len(data)
        return self._buffer.read(size)

    def pending(self) -> int:
        decrypted = self._link.pending() if isinstance(self._link, ssl.SSLSocket) else 0
        return self._size - self._buffer.tell() + decrypted

    def __getattr__(self, name: str) -> Any:
        return getattr(self._link, name)


class QuickClient(paho.Client):
    def _create_socket(self) -> Any:
        link: Any = super()._create_socket()
        return _BufferedSocket(link)

    def _handle_publish(self) -> MQTTErrorCode:
        """Take the usual message by a short way. It must be acknowledged by hand."""
        flags, packet = self._in_packet["command"], bytes(self._in_packet["packet"])
        qos, topic_end = flags >> 1 & 3, 2 + int.from_bytes(packet[:2])
        start = end = topic_end + 2 * qos
        is_v5 = self.protocol == paho.MQTTv5
        if is_v5:
            end += 1 + int.from_bytes(packet[start : start + 1])
        if qos > 1 or end > min(len(packet), start + _SHORT_BYTES) or not self.on_message:
            return super()._handle_publish()
        try:
            topic = packet[2:topic_end].decode()
            properties = _properties(packet[start:end]) if is_v5 else None
        except Exception:  # paho's own way knows what to do with a malformed packet
            return super()._handle_publish()
        mid = int.from_bytes(packet[topic_end:start])
        message: Any = _Message(topic, packet[end:], qos, mid, bool(flags & 1), properties)
        self.on_message(self, None, message)
        return MQTTErrorCode.MQTT_ERR_SUCCESS


@lru_cache(256)
def _properties(data: bytes) -> Properties:
    """Most messages have the same ones: the id of their subscription."""
    found = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
    found.unpack(data)  # type: ignore[no-untyped-call]
    return found
