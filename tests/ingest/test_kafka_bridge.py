import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete

from pipeline import Store
from tests.support.cli import run
from tests.support.kafka import administer
from tests.support.live import Ingest, logged, logged_rejects


@pytest.fixture
def topic(broker, namespace):
    name = f"{namespace}.poses"
    administer(broker, lambda admin: admin.create_topics([NewTopic(name, 2, 1)]))
    return name


def produce(broker, topic, messages, codec=None):
    async def send():
        async with AIOKafkaProducer(bootstrap_servers=broker, compression_type=codec) as producer:
            await asyncio.gather(*[await producer.send(topic, v, key) for key, v in messages])

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, send()).result()


@pytest.mark.kafka
def test_json_and_msgpack_reach_an_embedded_store_and_are_not_read_twice(broker, topic, tmp_path):
    for second, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        row = {"at": second * 1000, "x": second, "y": 0}
        produce(
            broker, topic, [(b"a", json.dumps(row).encode()), (b"b", msgpack.packb([row]))], codec
        )
    produce(broker, topic, [(b"a", b"\xff\x00"), (b"a", None)])
    folder = tmp_path / "store"
    command = "kafka", topic, "--source-broker", broker
    command += "--fields", "track=@key,t=at", "--time-unit", "ms"
    with Store(folder) as store:
        log = store._wiring.log
        with Ingest(folder, *command) as ingest:
            ingest.until(lambda: len(logged(log)) == 8 and logged_rejects(log))
            assert ingest.stop()["reasons"] == {"syntax": 1}
        assert logged(log) == [(track, n * 10**9, n) for track in "ab" for n in range(4)]
        produce(broker, topic, [(b"a", b'{"at": 9000, "x": 9, "y": 0}')])
        with Ingest(folder, *command) as ingest:
            ingest.until(lambda: len(logged(log)) == 9)
            assert ingest.stop()["messages"] == 1


@pytest.mark.kafka
def test_bridges_that_join_and_are_killed_lose_and_repeat_nothing(
    broker, namespace, topic, tmp_path
):
    sent, stop = [], threading.Event()

    def send():
        while not stop.wait(0.05):
            rows = [(f"r{n % 8}", n, n) for n in range(len(sent), len(sent) + 40)]
            bodies = [{"track": track, "t_ns": t_ns, "x": x, "y": 0} for track, t_ns, x in rows]
            produce(broker, topic, [(b["track"].encode(), json.dumps(b).encode()) for b in bodies])
            sent.extend(rows)

    folder = tmp_path / "store"
    command = "kafka", topic, "--broker", broker, "--namespace", namespace, "--group", namespace

    def members():
        (reply,) = administer(broker, lambda admin: admin.describe_consumer_groups([namespace]))
        return reply.groups[0][5] if reply.groups[0][2] == "Stable" else []

    def committed():
        offsets = administer(broker, lambda admin: admin.list_consumer_group_offsets(namespace))
        return sum(found.offset for found in offsets.values())

    with Store(folder, broker=broker, namespace=namespace) as store:
        log, sender = store._wiring.log, threading.Thread(target=send)
        sender.start()
        try:
            with Ingest(folder, *command) as first, Ingest(folder, *command) as second:
                second.until(lambda: len(members()) == 2 and committed())
                before = len(logged(log))
                first.until(lambda: len(logged(log)) > before)
                first.kill()
                stop.set()
                sender.join()
                second.until(lambda: committed() == len(sent))
                second.stop()
        finally:
            stop.set()
        assert logged(log) == sorted(sent)


@pytest.mark.kafka
def test_json_behind_schema_registrys_prefix_is_read_and_avro_is_named(broker, topic, tmp_path):
    prefix, row = b"\0\0\0\1{", b'{"track": "a", "t": 1, "x": 2, "y": 0}'
    produce(broker, topic, [(b"a", prefix + row), (b"a", prefix + b"\x02a\x02")])
    folder = tmp_path / "store"
    with (
        Store(folder) as store,
        Ingest(folder, "kafka", topic, "--source-broker", broker) as ingest,
    ):
        log = store._wiring.log
        ingest.until(lambda: logged(log) and logged_rejects(log))
        assert logged(log) == [("a", 10**9, 2)]
        assert "Avro" in logged_rejects(log)[0].message


@pytest.mark.kafka
@pytest.mark.parametrize("begin", ["--from-start", "--from-end"])
def test_messages_that_expired_while_it_was_away_are_reported_and_the_rest_are_read(
    broker, namespace, tmp_path, begin
):
    topic, folder = f"{namespace}.poses", tmp_path / "store"
    administer(broker, lambda admin: admin.create_topics([NewTopic(topic, 1, 1)]))
    command = "kafka", topic, "--source-broker", broker, "--group", namespace, begin

    def committed():
        offsets = administer(broker, lambda admin: admin.list_consumer_group_offsets(namespace))
        return [found.offset for found in offsets.values()]

    with Ingest(folder, *command) as ingest:
        ingest.connected()
        ingest.until(committed)
        ingest.stop()
    rows = [{"track": "a", "t_ns": n, "x": n, "y": 0} for n in range(5)]
    produce(broker, topic, [(b"a", json.dumps(row).encode()) for row in rows])
    expired = {TopicPartition(topic, 0): RecordsToDelete(3)}
    administer(broker, lambda admin: admin.delete_records(expired))
    with Store(folder) as store, Ingest(folder, *command) as ingest:
        ingest.until(lambda: committed() == [5])
        assert ingest.stop()["reasons"] == {"expired": 1}
        assert ingest.said().count("Offsets 0 to 2") == 1
        assert logged(store._wiring.log) == [("a", 3, 3), ("a", 4, 4)]
        assert "Offsets 0 to 2" in logged_rejects(store._wiring.log)[0].message


def test_a_topic_needs_a_broker_and_must_be_the_users_own(tmp_path):
    flags = "--store", tmp_path, "--json"
    assert "--source-broker" in run("ingest", "kafka", "poses", *flags).lines[0]["message"]
    own = run("ingest", "kafka", "trackseal.segments", "--source-broker", "127.0.0.1:1", *flags)
    assert (own.code, "own topic" in own.lines[0]["message"]) == (2, True)
