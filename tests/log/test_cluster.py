"""The log on three brokers, of which some die or freeze."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from pipeline import Store
from pipeline.events.errors import InputError, StoreError
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from pipeline.log.kafka import KafkaLog
from tests.support.kafka import eventually

pytestmark = pytest.mark.kafka
TOPIC = Topic.ANNOTATIONS


@pytest.fixture(scope="module")
def log(cluster):
    with closing(KafkaLog(cluster.address, "fleet", 1)) as log:
        yield log


def values(log, *place):
    """Asks until it gets an answer. An error is allowed, and a short answer is not."""

    def attempt():
        with suppress(StoreError):
            return [[record.value for record in log.scan(*place)]]

    return eventually(attempt)[0]


def test_a_new_leader_that_lags_makes_no_reader_skip_a_record(cluster):
    cluster.await_whole()
    with closing(KafkaLog(cluster.address, "lagging", 6)) as log, ThreadPoolExecutor(1) as thread:
        # The controller must be the broker that is spared, or it would elect nobody.
        reply, topic = log._cluster.brokers.reply, Topic.SEGMENTS
        [found] = [each[3] for each in reply.topics if each[1] == f"lagging.{topic}"]
        _, partition, _, (leader, _, last), *_ = max(
            found, key=lambda each: each[3][1] == reply.controller_id
        )
        log.append([Entry(topic, partition, b"checkpoint")])
        end = log.bounds(topic)[partition].end
        cluster.brokers[leader].kill()  # before its followers hear that the record is committed
        try:
            reading = thread.submit(values, log, topic, partition, 0, end)
            time.sleep(2)
            cluster.brokers[last].freeze()  # the new leader must wait for it to be dropped
            assert reading.result() == [b"checkpoint"]
        finally:
            cluster.brokers[last].thaw()
            cluster.brokers[leader].start()


def test_reads_and_writes_go_on_beside_a_frozen_leader_and_status_names_it(cluster, log, tmp_path):
    cluster.await_whole()
    [offset] = log.append([Entry(TOPIC, 0, b"before")])
    node = cluster.leader(f"fleet.{TOPIC}")
    with closing(KafkaLog(cluster.address, "fleet")) as idle, ThreadPoolExecutor(1) as thread:
        cluster.brokers[node].freeze()
        try:
            writing = thread.submit(log.append, [Entry(TOPIC, 0, b"during")])
            assert values(log, TOPIC, 0, offset, offset + 1) == [b"before"]
            assert writing.result() == [offset + 1]
            cluster.await_dropped(node)
            assert [record.value for record in idle.scan(TOPIC, 0, offset)] == [
                b"before",
                b"during",
            ]
            with Store(tmp_path, broker=cluster.address, namespace="fleet") as store:
                eventually(lambda: f"Check broker {node}." in " ".join(store.status().problems))
        finally:
            cluster.brokers[node].thaw()


def test_status_reports_too_few_replicas_unless_the_setting_asks_for_them(
    cluster, tmp_path, monkeypatch
):
    cluster.await_whole()
    with pytest.raises(InputError, match=r"4 replicas.*Start every broker"):
        KafkaLog(cluster.address, "thin", 1, replicas=4)
    KafkaLog(cluster.address, "thin", 1, replicas=1).close()
    with Store(tmp_path, broker=cluster.brokers[1].address, namespace="thin") as store:
        # A broker that an earlier test froze may not be back in this one's metadata yet.
        eventually(lambda: "too few replicas: 1 of 3" in " ".join(store.status().problems))
        assert len(store.status().problems) == 1
    monkeypatch.setenv("TRACKSEAL_REPLICAS", "1")
    with Store(tmp_path, broker=cluster.address, namespace="thin") as store:
        assert store.status().problems == ()
