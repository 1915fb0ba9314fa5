"""Messages from an MQTT broker. It only subscribes, and keeps a session there while it is away."""

import logging
import re
import ssl
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from cachetools import LRUCache
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.matcher import MQTTMatcher
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from pipeline.events.errors import AccessError, InputError
from pipeline.events.limits import CACHED_TRACKS
from pipeline.ingest.bridge import Endpoint, Reconnection, Source, certificate_error
from pipeline.ingest.decoder import Message
from pipeline.ingest.mqtt_client import QuickClient
from pipeline.ingest.payloads import MESSAGE_BYTES

PORTS = {"mqtt": 1883, "mqtts": 8883}

_KEEPALIVE_S = 30
_SESSION_S = 7 * 24 * 3600
_POLL_MESSAGES = 512
# Brokers send only so many unacknowledged messages: often 20 or 32, unless MQTT 5 asks for more.
_LEAST_WINDOW = 10
_WANTED_WINDOW = 65_535
_LAST_SUBSCRIPTION_ID = 2**28 - 1
_ACCESS_REFUSALS = (133, 134, 135, 138, 140)
# These prefixes say how a subscription is shared, and are no part of the topics that it brings.
_SHARING = re.compile(r"^\$(o?share/[^/]+|queue|exclusive)/")

_logger = logging.getLogger(__name__)


class MqttSource(Source):
    """Speaks MQTT 5, or 3.1.1 if the broker doesn't."""

    name = "mqtt"

    def __init__(self, broker: Endpoint, topics: Sequence[str], client_id: str) -> None:
        if broker.password and not broker.username:
            raise InputError("A password needs --username.")
        for topic in topics:
            _check_filter(topic)
        self._broker = broker
        self._topics = topics
        self._filters = MQTTMatcher()  # type: ignore[no-untyped-call]
        for topic in topics:
            self._filters[_SHARING.sub("", topic)] = True
        self._resumed = self._warned_of_strays = False
        self._client_id = client_id
        self._version = paho.MQTTv5
        self._reconnection = Reconnection(f"the MQTT broker at {broker}")
        self._client: paho.Client | None = None
        self._fault = ""
        self._answered = False
        self._inbox: list[Message] = []
        self._inbox_bytes = 0
        self._unmarked: list[int] = []
        # The filter's number for each request that has no answer yet, and those that were refused.
        self._subscribing: dict[int | None, int] = {}
        self._refused: list[int] = []
        # A hash of each topic's last payload, and the subscriptions that have brought it.
        self._last: LRUCache[str, tuple[int, set[int]]] = LRUCache(CACHED_TRACKS)

    def poll(self, timeout_s: float) -> list[Message]:
        if self._client is None and self._reconnection.is_due(timeout_s):
            self._connect()
        while self._client and len(self._inbox) < _POLL_MESSAGES:
            before = len(self._inbox)
            # Only the first step waits and keeps the link alive; the rest just read.
            if self._client.loop_read() if before else self._client.loop(timeout_s):
                self._drop()
            if len(self._inbox) == before or self._inbox_bytes > MESSAGE_BYTES:
                break
        messages, self._inbox, self._inbox_bytes = self._inbox, [], 0
        return messages

    def mark(self) -> Callable[[], None]:
        client, ids, self._unmarked = self._client, self._unmarked, []

        def acknowledge() -> None:
            # On a later connection the same ids may stand for other messages.
            if client is not None and client is self._client:
                for message_id in ids:
                    client.ack(message_id, 1)

        return acknowledge

    def is_waiting(self) -> bool:
        return len(self._unmarked) >= _LEAST_WINDOW

    def close(self) -> None:
        if self._client is not None:
            self._client.disconnect()

    def _connect(self) -> None:
        is_v5 = self._version == paho.MQTTv5
        client = QuickClient(
            CallbackAPIVersion.VERSION2,
            self._client_id,
            clean_session=None if is_v5 else False,
            protocol=self._version,
            manual_ack=True,
        )
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        client.on_disconnect = self._on_disconnect
        if self._broker.username:
            client.username_pw_set(self._broker.username, self._broker.password)
        if self._broker.tls:
            client.tls_set_context(self._broker.tls)
        session: dict[str, Any] = {}
        if is_v5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = _SESSION_S
            properties.ReceiveMaximum = _WANTED_WINDOW
            session = {"clean_start": False, "properties": properties}
        self._fault = ""
        try:
            client.connect(self._broker.host, self._broker.port, _KEEPALIVE_S, **session)
        except ssl.SSLCertVerificationError as error:
            raise certificate_error(self._broker, error) from None
        except OSError as error:
            self._reconnection.failed(error.strerror or error)
        else:
            self._client = client

    def _drop(self) -> None:
        self._client, self._unmarked = None, []
        self._last.clear()
        if not self._answered:
            # An older broker may refuse MQTT 5, or just hang up on it.
            self._version = paho.MQTTv311 if self._version == paho.MQTTv5 else paho.MQTTv5
        self._reconnection.failed(self._fault or "it closed the connection")

    def _on_connect(
        self,
        client: paho.Client,
        _data: Any,
        flags: paho.ConnectFlags,
        reason: ReasonCode,
        offered: Properties | None,
    ) -> None:
        if reason.value in _ACCESS_REFUSALS:
            raise AccessError(
                f"The MQTT broker at {self._broker} refused the bridge ({reason}). "
                "Check --username, the password and --client-id."
            )
        if reason.is_failure:
            self._fault = str(reason)
            return
        if self._answered and not flags.session_present:
            _logger.warning("The broker lost the session, and any messages that it held for us.")
        self._answered, self._resumed = True, flags.session_present
        with_ids = bool(getattr(offered, "SubscriptionIdentifierAvailable", True))
        self._refused = []
        self._subscribing = {
            self._subscribe(client, topic, with_ids): number
            for number, topic in enumerate(self._topics, 1)
        }

    def _subscribe(self, client: paho.Client, topic: str, with_id: bool) -> int | None:
        if self._version != paho.MQTTv5:
            return client.subscribe(topic, 1)[1]
        # Retained messages come with a new subscription only, not after each reconnection.
        options = SubscribeOptions(1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        properties = Properties(PacketTypes.SUBSCRIBE)  # type: ignore[no-untyped-call]
        if with_id:
            properties.SubscriptionIdentifier = (
                zlib.crc32(topic.encode()) % _LAST_SUBSCRIPTION_ID + 1
            )
        return client.subscribe(topic, options=options, properties=properties)[1]

    def _on_subscribe(
        self, _client: paho.Client, _data: Any, id_: int, reasons: list[ReasonCode], _: Any
    ) -> None:
        number = self._subscribing.pop(id_)
        if reasons[0].is_failure:
            self._refused.append(number)
        if self._subscribing:
            return
        if len(self._refused) == len(self._topics):
            raise AccessError("The MQTT broker refused every subscription. Check --topic.")
        if refused := ", ".join(map(str, sorted(self._refused))):
            _logger.warning("The broker refused topic filter number %s.", refused)
        self._reconnection.succeeded()

    def _on_message(self, _client: paho.Client, _data: Any, found: paho.MQTTMessage) -> None:
        # What is dropped goes on with no content, so that it is acknowledged in its turn.
        dropped = self._is_stray(found.topic) or self._is_copy(found)
        payload = b"" if dropped else bytes(found.payload[: MESSAGE_BYTES + 1])
        self._inbox.append(Message(payload, found.topic, None, time.time_ns(), None, found.retain))
        self._inbox_bytes += len(payload)
        if found.qos:
            self._unmarked.append(found.mid)

    def _is_copy(self, found: paho.MQTTMessage) -> bool:
        """A broker may send a message once for each filter that it matches, of any run."""
        ids = set(getattr(found.properties, "SubscriptionIdentifier", [0]))
        payload, (last, seen) = hash(found.payload), self._last.get(found.topic, (None, set()))
        is_copy = payload == last and ids.isdisjoint(seen)
        self._last[found.topic] = payload, (ids | seen if is_copy else ids)
        return is_copy

    def _is_stray(self, topic: str) -> bool:
        """Whether only an earlier run's filter brought it. MQTT can't list those, to end them."""
        if not self._resumed or any(self._filters.iter_match(topic)):  # type: ignore[no-untyped-call]
            return False
        if not self._warned_of_strays:
            self._warned_of_strays = True
            _logger.warning(
                "The session still has a filter from an earlier run. Messages that match no "
                "--topic are dropped. To stop the broker sending them, use a new --client-id."
            )
        return True

    def _on_disconnect(
        self, _client: paho.Client, _data: Any, flags: paho.DisconnectFlags, why: ReasonCode, _: Any
    ) -> None:
        if flags.is_disconnect_packet_from_server:
            self._fault = str(why)


def _check_filter(topic: str) -> None:
    *levels, last = topic.split("/")
    named = [level for level in (*levels, last.replace("#", "+")) if level != "+"]
    if not 0 < len(topic) < 16_000 or any(sign in level for level in named for sign in "+#\0"):
        raise InputError(
            "--topic is not an MQTT filter: + must fill a whole level, and # the last level."
        )
