"""The short way through paho gives what its own way does."""

import socket

import pytest
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

from pipeline.ingest.mqtt_client import QuickClient


def properties(note=None):
    found = Properties(PacketTypes.PUBLISH)
    found.SubscriptionIdentifier = [7, 2**27]
    if note:
        found.UserProperty = ("note", note)
    return found.pack()


def publish(topic, payload, extra=b"", qos=0, retain=0):
    body = len(topic).to_bytes(2) + topic + b"\x01\x02" * qos + extra + payload
    return bytes([0x30 | qos << 1 | retain]) + VariableByteIntegers.encode(len(body)) + body


def received(kind, protocol, data):
    def take(_client, _data, message):
        ids = getattr(message.properties, "SubscriptionIdentifier", None)
        fields = message.topic, bytes(message.payload), message.qos, message.mid, message.retain
        found.append((*fields, ids, type(message) is paho.MQTTMessage))

    found, client = [], kind(CallbackAPIVersion.VERSION2, "a", protocol=protocol, manual_ack=True)
    client.on_message = take
    with socket.create_server(("127.0.0.1", 0)) as server:
        client.connect(*server.getsockname())
        with server.accept()[0] as link:
            link.recv(1024)
            link.sendall(data)
        while not (ending := client.loop(1)):
            pass
    return found, ending


@pytest.mark.parametrize("protocol", [paho.MQTTv311, paho.MQTTv5])
def test_messages_come_as_from_paho_and_most_by_the_short_way(protocol):
    extras = [b"\0", properties(), properties("x" * 200)] if protocol == paho.MQTTv5 else [b""]
    data = b"".join(
        publish("hall/ü".encode(), b"p" * size, extra, qos, retain)
        for extra in extras
        for size, qos, retain in [(0, 0, 0), (90, 1, 0), (9000, 1, 1)]
    )
    (quick, _), (plain, _) = (received(kind, protocol, data) for kind in (QuickClient, paho.Client))
    assert [each[:-1] for each in quick] == [each[:-1] for each in plain]
    assert [each[-1] for each in quick] == ([False] * 6 + [True] * 3)[: 3 * len(extras)]


def test_a_packet_that_is_cut_short_ends_the_connection_as_in_paho():
    data = publish(b"a", b"whole", b"\0") + b"\x30\x03\x00\x09a"
    quick, plain = (received(kind, paho.MQTTv5, data) for kind in (QuickClient, paho.Client))
    assert ([each[1] for each in quick[0]], quick[1]) == ([b"whole"], plain[1])


def test_one_call_of_the_socket_brings_many_messages(monkeypatch):
    sizes, recv = [], socket.socket.recv
    monkeypatch.setattr(socket.socket, "recv", lambda s, n: sizes.append(n) or recv(s, n))
    assert len(received(QuickClient, paho.MQTTv311, publish(b"a", b"b") * 100)[0]) == 100
    assert len(sizes) < 10
