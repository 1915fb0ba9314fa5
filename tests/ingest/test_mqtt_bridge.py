import json
import signal
import socketserver
import threading
import time

import pytest

from pipeline import Store
from pipeline.events.errors import InputError
from pipeline.ingest import bridge
from pipeline.ingest.bridge import Credentials, endpoint
from pipeline.ingest.decoder import Message
from pipeline.ingest.mqtt_source import PORTS, MqttSource
from tests.support.cli import run
from tests.support.kafka import eventually
from tests.support.live import Ingest, logged
from tests.support.messages import at_ns, vda_connection, vda_position
from tests.support.mosquitto import PASSWORD, USERNAME, Mosquitto, free_port


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def store(folder):
    with Store(folder) as opened:
        yield opened


def count(store):
    return len(logged(store._wiring.log))


def test_a_fleet_is_followed_live_through_a_last_will_and_a_broker_restart(
    mosquitto, folder, store
):
    with Ingest(folder, "mqtt", mosquitto.url) as ingest:
        ingest.connected()
        early = vda_position(0, 20.25), vda_position(30, 23.25)
        junk = Message(b'{"x": 98765', "uagv/v2/acme/r1/state")
        mosquitto.publish(*early, *early, junk, will=vda_connection("CONNECTIONBROKEN"))
        ingest.until(lambda: count(store) == 3)
        answer = store.where("acme/r1", at_ns(10))
        assert (answer.status, answer.x, answer.frame) == ("interpolated", 21.25, "L1")
        assert answer.provisional

        mosquitto.stop()
        mosquitto.start()
        mosquitto.publish(vda_position(32, 24.25), vda_position(0, 1.0, "r2", version=3))
        ingest.until(lambda: count(store) == 5)
        summary = ingest.stop(signal.SIGINT)
        assert not any(secret in ingest.said() for secret in ("acme", "20.25", "98765"))
    assert (summary["accepted"] - summary["repeats"], *summary["reasons"]) == (5, "syntax")
    answer = store.where("acme/r1", at_ns(31))
    assert (answer.status, answer.t_ns) == ("last_seen", at_ns(30))
    assert store.where("acme/r2", at_ns(0)).x == 1


def test_bridges_killed_in_mid_stream_lose_and_repeat_nothing(mosquitto, folder, store):
    sent, stop = [], threading.Event()

    def send():
        while not stop.wait(0.05):
            numbers = range(len(sent), len(sent) + 10)
            mosquitto.publish(*(vda_position(n, float(n), f"r{n % 5}") for n in numbers))
            sent.extend((f"acme/r{n % 5}", at_ns(n), n) for n in numbers)

    sender = threading.Thread(target=send)
    try:
        for turn in range(3):
            with Ingest(folder, "mqtt", mosquitto.url) as ingest:
                ingest.connected()
                if not turn:
                    sender.start()
                before = count(store)
                ingest.until(lambda before=before: count(store) > before)
    finally:
        stop.set()
    sender.join()
    with Ingest(folder, "mqtt", mosquitto.url) as ingest:
        ingest.connected()
        mosquitto.publish(vda_position(0, 0.0, "zlast"))
        ingest.until(lambda: logged(store._wiring.log)[-1][0] == "acme/zlast")
        ingest.stop()
    assert logged(store._wiring.log)[:-1] == sorted(sent)


def test_mapped_json_comes_over_tls_with_a_password_and_the_timer_seals_it(
    mosquitto, folder, store
):
    files = ["--ca-file", mosquitto.certificate, "--cert-file", mosquitto.certificate]
    files += ["--key-file", mosquitto.key]
    mapping = ["--topic", "tags/+", "--fields", "track=@topic.1,x=p.0,y=p.1", "--unit", "mm"]
    env = {"TRACKSEAL_MQTT_USERNAME": USERNAME, "TRACKSEAL_MQTT_PASSWORD": PASSWORD}
    env["TRACKSEAL_EPOCH_S"] = "0.1"
    flags = *files, *mapping, "--max-gap", 1
    with Ingest(folder, "mqtt", mosquitto.secure_url, *flags, env=env) as ingest:
        ingest.connected()
        bodies = [{"t": t, "p": [1500, 0]} for t in (10, 12, time.time() + 86_400)]
        mosquitto.publish(*(Message(json.dumps(body).encode(), "tags/t1") for body in bodies))
        ingest.until(lambda: count(store) == 2 and not store.where("t1", 12.0).provisional)
        assert ingest.stop()["reasons"] == {"future": 1}
    answer = store.where("t1", 11.0)
    assert (answer.status, answer.x) == ("last_seen", 1.5)


def test_a_topic_taken_off_the_command_line_is_no_longer_stored(mosquitto, folder, store):
    def row(topic, t_ns):
        return Message(json.dumps({"track": topic, "t_ns": t_ns, "x": 0, "y": 0}).encode(), topic)

    command = "mqtt", mosquitto.url, "--format", "json", "--client-id", "same", "--topic", "carts/+"
    command += "--topic", "$share/bridges/arms/#"
    with Ingest(folder, *command, "--topic", "people/#") as ingest:
        ingest.connected()
        ingest.stop()
    mosquitto.publish(row("people/1", 0), row("carts/1", 0))
    with Ingest(folder, *command) as ingest:
        ingest.connected()
        mosquitto.publish(row("people/1", 1), row("arms/1", 1), row("carts/1", 1))
        ingest.until(lambda: ("carts/1", 1, 0) in logged(store._wiring.log))
        assert ingest.stop()["rejected"] == 0
        assert ingest.said().count("earlier run") == 1
    assert [track for track, *_ in logged(store._wiring.log)] == ["arms/1", "carts/1", "carts/1"]


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("filters", [["a/+"], ["a/+", "+/1"]])
def test_a_message_that_matches_several_filters_comes_once(mosquitto, filters, version):
    def subscribed(topics):
        source = MqttSource(endpoint(mosquitto.url, PORTS, Credentials()), topics, "me")
        source._version = type(source._version)(version)
        eventually(lambda: take(source) or (source._answered and not source._subscribing))
        return source

    def take(source):
        got.extend(message.payload for message in source.poll(0.01) if message.payload)

    got = []
    subscribed(["a/#"]).close()
    mosquitto.publish(Message(b"queued", "a/1"))
    source = subscribed(filters)
    mosquitto.publish(Message(b"same", "a/1"), Message(b"same", "a/1"), Message(b"end", "a/2"))
    eventually(lambda: take(source) or b"end" in got)
    source.close()
    assert got == [b"queued", b"same", b"same", b"end"]


def test_a_wrong_password_or_an_unknown_authority_is_an_error_at_once(mosquitto, folder, tmp_path):
    (tmp_path / "password").write_text("wrong\n")
    command = ["ingest", "mqtt", mosquitto.secure_url, "--store", folder, "--json"]
    command += ["--cert-file", mosquitto.certificate, "--key-file", mosquitto.key]
    command += ["--username", USERNAME, "--password-file", tmp_path / "password"]
    untrusted, refused = run(*command), run(*command, "--ca-file", mosquitto.certificate)
    assert (untrusted.code, refused.code) == (2, 2)
    assert "--ca-file" in untrusted.lines[0]["message"]
    assert refused.lines[0]["error"] == "forbidden"


def test_an_address_that_never_answers_is_given_up(folder, monkeypatch):
    monkeypatch.setattr(bridge, "_FIRST_CONNECTION_S", 0.2)
    address = f"127.0.0.1:{free_port()}"
    result = run("ingest", "mqtt", f"mqtt://me:hunter2@{address}", "--store", folder)
    assert result.code == 2
    assert f"Can't connect to the MQTT broker at {address}" in " ".join(result.err.split())
    assert "hunter2" not in result.err


@pytest.mark.parametrize("version", [4, 5])
def test_only_what_was_acknowledged_is_not_delivered_again(mosquitto, version):
    def connect():
        source = MqttSource(endpoint(mosquitto.url, PORTS, Credentials()), ["a/#"], "reader")
        source._version = type(source._version)(version)
        return source

    def receive(source):
        return eventually(lambda: source.poll(0.01))[0].payload

    mosquitto.publish(Message(b"0", "a/0", retained=True))
    first = connect()
    assert receive(first) == b"0"
    acknowledge = first.mark()
    mosquitto.publish(Message(b"1", "a/1"))
    assert receive(first) == b"1"
    acknowledge()
    first.close()
    second = connect()
    assert receive(second) == b"1"
    second.close()


@pytest.mark.parametrize("refusal", [b"\x20\x02\x00\x01", b""], ids=["refuses", "hangs up"])
def test_a_broker_that_has_no_mqtt_5_is_asked_for_3_1_1(refusal):
    versions = []

    class OldBroker(socketserver.BaseRequestHandler):
        def handle(self):
            versions.append(self.request.recv(1024).partition(b"MQTT")[2][0])
            self.request.sendall(refusal)

    with socketserver.TCPServer(("127.0.0.1", 0), OldBroker) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"127.0.0.1:{server.server_address[1]}"
        source = MqttSource(endpoint(url, PORTS, Credentials()), ["a"], "reader")
        eventually(lambda: source.poll(0.01) or len(versions) > 1)
        server.shutdown()
    assert versions[:2] == [5, 4]


@pytest.mark.parametrize(
    "arguments",
    [
        ["http://127.0.0.1"],
        ["127.0.0.1:port"],
        ["mqtt://127.0.0.1", "--ca-file", "ca.pem"],
        ["mqtts://127.0.0.1", "--ca-file", "no-such.pem"],
        ["127.0.0.1", "--format", "json"],
        ["127.0.0.1", "--format", "vda5050", "--unit", "mm"],
        ["127.0.0.1", "--topic", "a/#/b"],
        ["127.0.0.1", "--topic", "a", "--unit", "feet"],
        ["127.0.0.1", "--max-error", "-1"],
        ["127.0.0.1", "--password-file", "no-such-file"],
    ],
)
def test_unusable_flags_are_refused_before_connecting(arguments, folder, monkeypatch):
    monkeypatch.setattr(MqttSource, "poll", lambda *_: pytest.fail("it tried to connect"))
    result = run("ingest", "mqtt", *arguments, "--store", folder, "--json")
    assert (result.code, result.lines[0]["error"]) == (2, InputError.code)


@pytest.mark.parametrize("file", ["ca_file", "cert_file"])
def test_an_unusable_certificate_file_is_named_by_its_flag(file, tmp_path):
    with pytest.raises(InputError, match=f"--{file.replace('_', '-')}.*absent.pem"):
        endpoint("127.0.0.1", PORTS, Credentials(**{file: tmp_path / "absent.pem"}))


def test_a_lift_a_late_state_and_cloud_topics_are_read_rightly_live(mosquitto, folder, store):
    floors = ["f1", "f1", "f2", "f2", "f1", "f1"]
    lift = [vda_position(10 * n, n, "lift", mapId=floor) for n, floor in enumerate(floors)]
    late = vda_position(1, 1.0), vda_position(0.9, 0.9)
    sent = [m._replace(topic="devices/d/messages/events/state") for m in (*lift, *late)]
    with Ingest(folder, "mqtt", mosquitto.url, "--topic", "#") as ingest:
        ingest.connected()
        mosquitto.publish(*sent, will=vda_connection("CONNECTIONBROKEN"))
        ingest.until(lambda: count(store) == 9)
        mosquitto.publish(vda_position(41, 30.0))
        ingest.until(lambda: count(store) == 10)
        ingest.stop()
    assert [track.track for track in store.tracks()] == ["acme/lift", "acme/r1"]
    assert store.where("acme/lift", at_ns(25)).frame == "f2"
    assert store.where("acme/r1", at_ns(20)).status == "last_seen"
