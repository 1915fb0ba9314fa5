"""What only the Kafka log does: topics, compaction, and brokers that fail."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import MessageSizeTooLargeError
from aiokafka.partitioner import DefaultPartitioner
from hypothesis import given
from hypothesis import strategies as st

from infra.launchers import JavaBroker, free_port
from pipeline.events.errors import InputError, NotFoundError, StoreError
from pipeline.events.limits import RECORD_BYTES
from pipeline.events.topics import Topic, partition_of
from pipeline.events.wire import Damaged
from pipeline.log import kafka_cluster, kafka_producer, locks
from pipeline.log.interface import Entry
from pipeline.log.kafka import KafkaLog
from pipeline.log.kafka_topics import initial_settings
from tests.support.kafka import administer, eventually

SOURCE, SEGMENTS = Topic.OBSERVATIONS, Topic.SEGMENTS


@pytest.fixture
def log(broker, namespace):
    with closing(KafkaLog(broker, namespace, 1)) as log:
        yield log


def alter(log, topic, changes):
    settings = initial_settings(topic, 1) | changes
    resource = ConfigResource(ConfigResourceType.TOPIC, f"{log.namespace}.{topic}", settings)
    administer(log.broker, lambda admin: admin.alter_configs([resource]))


def held(log, topic):
    return [(record.offset, record.value) for record in log.scan(topic, 0)]


@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=40), st.integers(1, 1024))
def test_a_track_goes_where_kafkas_own_partitioner_sends_its_name(track, count):
    partitions = list(range(count))
    assert partition_of(track, count) == DefaultPartitioner()(
        track.encode(), partitions, partitions
    )


@pytest.mark.parametrize("address", ["kafka://127.0.0.1:1", "127.0.0.1:x", "127.0.0.1:99999", ","])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(InputError, match="host:port"):
        KafkaLog(address, "fleet")


def test_a_closed_port_is_named_in_the_error(capfd):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(StoreError, match=f"{address}: nothing listens"):
        KafkaLog(address, "fleet")
    assert capfd.readouterr().err == ""


def test_a_silent_port_is_given_up_on(monkeypatch):
    monkeypatch.setattr(kafka_cluster, "CONNECT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(StoreError, match="no answer"):
            KafkaLog(address, "fleet")


@pytest.mark.kafka
def test_a_broker_that_auto_creates_topics_makes_none_of_ours(private_broker):
    if not isinstance(private_broker, JavaBroker):
        pytest.skip("Broker settings need a local Kafka: set KAFKA_HOME or install micromamba.")
    private_broker.settings["auto.create.topics.enable"] = "true"
    private_broker.start()
    with pytest.raises(NotFoundError):
        KafkaLog(private_broker.address, "mistyped", create=False)
    topic = NewTopic("fleet.observations", 2, 1, topic_configs=initial_settings(SOURCE, 1))
    administer(private_broker.address, lambda admin: admin.create_topics([topic]))
    # Opening checks each topic's settings, so it would refuse one that the broker had made.
    KafkaLog(private_broker.address, "fleet").close()
    topics = administer(private_broker.address, lambda admin: admin.list_topics())
    assert set(topics) == {f"fleet.{topic}" for topic in Topic}


@pytest.mark.kafka
class TestOnABroker:
    def test_one_live_address_in_a_list_is_enough(self, log):
        with closing(KafkaLog(f"127.0.0.1:{free_port()}, {log.broker}", log.namespace)) as second:
            assert second.append([Entry(SOURCE, 0, b"a")]) == [0]

    def test_a_query_makes_no_topics_for_a_mistyped_namespace(self, broker, namespace):
        with pytest.raises(NotFoundError, match=namespace):
            KafkaLog(broker, namespace, create=False)
        topics = administer(broker, lambda admin: admin.list_topics())
        assert not [name for name in topics if name.startswith(namespace)]

    def test_clients_that_start_together_agree_on_the_topics(self, broker, namespace):
        def start(_):
            with closing(KafkaLog(broker, namespace, 2)) as log:
                return log.append([Entry(SOURCE, 1, b"a")])[0]

        with ThreadPoolExecutor(3) as threads:
            assert sorted(threads.map(start, range(3))) == [0, 1, 2]

    def test_a_topic_made_with_kafkas_defaults_is_refused_with_the_cure(self, broker, namespace):
        topic = NewTopic(f"{namespace}.observations", 1, 1)
        administer(broker, lambda admin: admin.create_topics([topic]))
        with pytest.raises(InputError, match=r"observations has retention.ms=\d+.*retention.ms=-1"):
            KafkaLog(broker, namespace)

    def test_the_first_releases_topics_and_its_largest_record_are_still_read(self, log):
        largest, size = bytes(RECORD_BYTES), RECORD_BYTES + 1024
        alter(log, SOURCE, {"max.message.bytes": str(size)})

        async def produce():
            async with AIOKafkaProducer(bootstrap_servers=log.broker, max_request_size=size) as old:
                with suppress(MessageSizeTooLargeError):  # until the setting has spread
                    return await old.send_and_wait(f"{log.namespace}.{SOURCE}", largest)

        with ThreadPoolExecutor(1) as thread:
            eventually(lambda: thread.submit(asyncio.run, produce()).result())
        with closing(KafkaLog(log.broker, log.namespace)) as reopened:
            assert held(reopened, SOURCE) == [(0, largest)]

    def test_a_leader_that_withholds_records_gives_an_error_and_never_a_short_read(
        self, log, monkeypatch
    ):
        async def nothing(*_):
            return b""

        async def deposed(_cluster, _topic, partitions, _which):
            return dict.fromkeys(partitions, 0)

        log.append([Entry(SEGMENTS, 0, b"a")])
        monkeypatch.setattr(kafka_cluster, "REQUEST_S", 0.5)
        monkeypatch.setattr(kafka_cluster.Cluster, "_fetch_bytes", nothing)
        with pytest.raises(StoreError):
            log.read(SEGMENTS, 0, 0, 1)
        monkeypatch.setattr(kafka_cluster.Cluster, "_offsets", deposed)
        for call in lambda: log.read(SEGMENTS, 0, 0, 1), lambda: log.bounds(SEGMENTS):
            with pytest.raises(StoreError, match="ends at 0, and had 1"):
                call()

    def test_a_closed_log_says_so(self, log):
        log.close()
        with pytest.raises(StoreError, match="closed"):
            log.bounds(SOURCE)

    def test_a_failed_write_never_arrives_late_and_leaves_no_task(self, log, monkeypatch):
        """This guards the private calls of aiokafka in `kafka_producer._abandon`."""

        async def tasks():
            return len(asyncio.all_tasks())

        def can_write():
            with suppress(StoreError):
                return log.append([Entry(SEGMENTS, 0, b"probe")])

        monkeypatch.setattr(kafka_producer, "DELIVERY_S", 1)
        idle = log._thread.submit(tasks()).result()
        # With too few replicas the broker stays up, and asks the producer to try again.
        alter(log, SEGMENTS, {"min.insync.replicas": "2"})
        eventually(lambda: not can_write())
        with pytest.raises(StoreError):
            log.append([Entry(SEGMENTS, 0, b"failed")])
        alter(log, SEGMENTS, {})
        time.sleep(1)
        assert b"failed" not in [value for _, value in held(log, SEGMENTS)]
        eventually(lambda: log._thread.submit(tasks()).result() <= idle, 10)
        eventually(can_write)

    def test_other_producers_empty_compressed_and_transactional_messages_leave_no_hole(self, log):
        async def produce():
            options = {"compression_type": "gzip", "transactional_id": log.namespace}
            async with (
                AIOKafkaProducer(bootstrap_servers=log.broker, **options) as producer,
                producer.transaction(),
            ):
                await producer.send(f"{log.namespace}.observations", None, b"key")
                await producer.send(f"{log.namespace}.observations", b"text" * 50)

        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, produce()).result()
        eventually(lambda: log.bounds(SOURCE)[0].end == 3)
        assert held(log, SOURCE) == [(0, b""), (1, b"text" * 50), (2, b"")]


@pytest.mark.kafka
def test_a_silent_holder_loses_its_lock_and_may_then_write_nothing(log, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_S", 3.0)
    with closing(KafkaLog(log.broker, log.namespace)) as other:
        with monkeypatch.context() as paused:
            paused.setattr(locks.Lease, "_renew", lambda _: None)
            holding = log.lock("upkeep")
            holding.__enter__()
        with other.lock("upkeep"), pytest.raises(StoreError, match="keep a lock"):
            log.append([Entry(SEGMENTS, 0, b"late")])
        holding.__exit__(None, None, None)
    assert held(log, SEGMENTS) == []


@pytest.mark.kafka
def test_a_corrupt_batch_reads_as_damaged_until_it_is_rewritten(private_broker, tmp_path):
    if not isinstance(private_broker, JavaBroker):
        pytest.skip("Damage needs a local Kafka: set KAFKA_HOME or install micromamba.")
    private_broker.start()
    with closing(KafkaLog(private_broker.address, "fleet", 1)) as log:
        for values in ([b"a"], [b"victim", b"c"], [b"d"]):
            log.append([Entry(SEGMENTS, 0, value) for value in values])
        (path,) = tmp_path.rglob("fleet.segments-0/*.log")
        with path.open("r+b") as file:
            file.seek(path.read_bytes().index(b"victim"))
            file.write(b"w")
        damaged = [r.offset for r in log.scan(SEGMENTS, 0) if isinstance(r.value, Damaged)]
        assert damaged in ([1], [1, 2])
        log.rewrite(SEGMENTS, 0, {0: b"forged", 1: b"victim", 2: b"c"})
        assert held(log, SEGMENTS) == list(enumerate([b"a", b"victim", b"c", b"d"]))


@pytest.mark.kafka
def test_compaction_takes_the_removed_records_and_no_others_even_when_quiet(private_broker):
    private_broker.start()  # on the shared one, expiring `packed` may have stopped 2.3.1's cleaner
    with closing(KafkaLog(private_broker.address, "fleet", 1)) as log:
        alter(log, SEGMENTS, {"segment.ms": "100", "max.compaction.lag.ms": "100"})
        values = [b"twin", b"twin", b"gone", b"twin", b"gone", b"gone", b"last"]
        log.append([Entry(SEGMENTS, 0, value) for value in values[:4]])
        for value in values[4:]:
            log.append([Entry(SEGMENTS, 0, value)])
        log.remove(SEGMENTS, 0, [2, 4, 5])
        end = log.bounds(SEGMENTS)[0].end
        log.nudge_compaction(SEGMENTS)
        assert log.bounds(SEGMENTS)[0].end == end
        time.sleep(1)
        for _ in range(2):
            log.nudge_compaction(SEGMENTS, quiet_ms=0)
        assert log.bounds(SEGMENTS)[0].end == end + 1
        kept = [pair for pair in enumerate(values) if pair[1] != b"gone"]
        eventually(lambda: held(log, SEGMENTS) == kept)
        assert log.read(SEGMENTS, 0, 4, 6) == []
        assert [record.offset for record in log.read(SEGMENTS, 0, 4, 99, max_bytes=1)] == [6]
