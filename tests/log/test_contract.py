"""What every log promises, held against SQLite and against a real Kafka."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pipeline.events.errors import InputError, LimitError
from pipeline.events.topics import Topic
from pipeline.log import embedded, kafka_cluster
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import APPEND_BYTES, Bounds, Entry
from pipeline.log.kafka import KafkaLog

SOURCE, SEGMENTS = Topic.OBSERVATIONS, Topic.SEGMENTS


@pytest.fixture(params=["embedded", pytest.param("kafka", marks=pytest.mark.kafka)])
def open_log(request, tmp_path):
    opened = []

    def open_one(partitions=2, *, create=True):
        if request.param == "kafka":
            place = request.getfixturevalue("broker"), request.getfixturevalue("namespace")
            opened.append(KafkaLog(*place, partitions, create=create))
        else:
            opened.append(EmbeddedLog(tmp_path / "log.sqlite", "fleet", partitions))
        return opened[-1]

    yield open_one
    for log in opened:
        log.close()


@pytest.fixture
def log(open_log):
    return open_log()


def fill(log, topic, values, partition=0):
    return log.append([Entry(topic, partition, value) for value in values])


def held(records):
    return [(record.offset, record.value) for record in records]


def test_a_new_log_is_empty_and_spreads_only_tracks(log):
    spread = SOURCE, Topic.PACKED, Topic.PACKS, SEGMENTS, Topic.WATCHED
    for topic in Topic:
        assert log.bounds(topic) == [Bounds(0, 0)] * (2 if topic in spread else 1)
        assert log.read(topic, 0, 0, 10) == []
    assert log.append([]) == []


def test_offsets_count_up_within_each_partition_and_records_carry_the_append_time(log):
    before_ms = time.time() * 1000
    places = [(SOURCE, 0), (SOURCE, 1), (SEGMENTS, 1), (SOURCE, 0), (Topic.MEMORY, 0), (SOURCE, 1)]
    offsets = log.append([Entry(*place, bytes([n])) for n, place in enumerate(places)])
    assert offsets == [0, 0, 0, 1, 0, 1]
    assert held(log.scan(SOURCE, 1)) == [(0, b"\1"), (1, b"\5")]
    assert log.bounds(SEGMENTS) == [Bounds(0, 0), Bounds(0, 1)]
    assert before_ms - 1000 < log.read(SOURCE, 0, 0, 1)[0].appended_ms < time.time() * 1000 + 1000


def test_a_read_gives_exactly_its_half_open_range(log):
    values = [b"", b"\0", b"c", b"d", b"e"]
    for topic in SOURCE, SEGMENTS:
        fill(log, topic, values)
        for start in range(8):
            for stop in range(8):
                assert held(log.read(topic, 0, start, stop)) == list(enumerate(values))[start:stop]


def test_a_read_keeps_to_its_size_but_always_makes_progress(log):
    values = [bytes([n]) * 30_000 for n in range(200)]
    fill(log, SOURCE, values)
    assert held(log.read(SOURCE, 0, 7, 200, max_bytes=1)) == [(7, values[7])]
    assert 1 <= len(log.read(SOURCE, 0, 0, 200, max_bytes=100_000)) <= 4
    assert held(log.scan(SOURCE, 0)) == list(enumerate(values))


def test_the_largest_record_fits_and_a_larger_one_stores_nothing(log):
    largest = b"x" * APPEND_BYTES
    with pytest.raises(LimitError, match=str(APPEND_BYTES)):
        fill(log, SEGMENTS, [b"small", largest + b"x"])
    assert fill(log, SEGMENTS, [b"small", largest, b"small"]) == [0, 1, 2]
    assert [record.value for record in log.scan(SEGMENTS, 0)] == [b"small", largest, b"small"]


def test_expiry_moves_the_start_forwards_only_and_offsets_go_on(log):
    fill(log, SOURCE, [b"a", b"b", b"c"])
    log.expire(SOURCE, 0, 2)
    log.expire(SOURCE, 0, 1)
    assert log.bounds(SOURCE) == [Bounds(2, 3), Bounds(0, 0)]
    assert held(log.read(SOURCE, 0, 0, 3)) == [(2, b"c")]
    assert log.read(SOURCE, 0, 0, 2) == []
    log.expire(SOURCE, 0, 99)
    assert log.bounds(SOURCE)[0] == Bounds(3, 3)
    assert log.read(SOURCE, 0, 0, 99) == []
    assert fill(log, SOURCE, [b"d", b"e"]) == [3, 4]
    assert held(log.scan(SOURCE, 0)) == [(3, b"d"), (4, b"e")]


def test_removal_leaves_other_records_in_their_places(log):
    fill(log, SEGMENTS, [b"a", b"gone", b"c", b"gone"])
    log.remove(SEGMENTS, 0, [3, 1, 77])
    log.remove(SEGMENTS, 0, [])
    assert log.read(SEGMENTS, 0, 4, 99) == []
    (last,) = fill(log, SEGMENTS, [b"e"])
    kept = [pair for pair in held(log.scan(SEGMENTS, 0)) if pair[1] != b"gone"]
    assert kept == [(0, b"a"), (2, b"c"), (last, b"e")]
    assert held(log.read(SEGMENTS, 0, 4, 99, max_bytes=1)) == [(last, b"e")]


@pytest.mark.parametrize("topic", [SOURCE, Topic.PACKED])
def test_kept_records_outlast_expiry_until_a_later_one_leaves_them_out(open_log, topic):
    log = open_log()
    fill(log, topic, [b"a", b"b", b"c", b"d", b"e"])
    log.expire(topic, 0, 3, keep={1})
    log.expire(topic, 0, 4, keep={1, 3})
    assert log.bounds(topic)[0] == Bounds(4, 5)
    assert held(open_log().scan(topic, 0)) == [(1, b"b"), (3, b"d"), (4, b"e")]
    assert held(log.read(topic, 0, 0, 5, max_bytes=1)) == [(1, b"b")]
    log.remove(topic, 0, [3])
    assert held(log.scan(topic, 0, 0, 5)) == [(1, b"b"), (4, b"e")]
    log.expire(topic, 0, 4)
    assert held(log.scan(topic, 0)) == [(4, b"e")]


def test_rewrite_fills_the_place_of_a_record_that_is_gone(log):
    fill(log, SOURCE, [b"old", b"next"])
    log.expire(SOURCE, 0, 1)
    log.rewrite(SOURCE, 0, {0: b"new"})
    assert held(log.scan(SOURCE, 0)) == [(0, b"new"), (1, b"next")]


def test_stored_bytes_follow_the_records(log):
    fill(log, Topic.PACKED, [bytes(range(250)) * 400] * 3, partition=1)
    sizes = log.stored_bytes()
    assert 300_000 <= sizes[Topic.PACKED] < 301_000 and sizes[SOURCE] == 0


def test_a_lock_has_one_holder_among_clients_and_threads_and_leaves_other_names_free(open_log):
    logs, count = [open_log(), open_log()], [0]

    def add(thread):
        for _ in range(3):
            with logs[thread % 2].lock("count"):
                before = count[0]
                threading.Event().wait(0.01)
                count[0] = before + 1

    with logs[0].lock("other"), ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(4)))
    assert count == [12]


def test_another_client_sees_the_records_and_the_fixed_partition_count(open_log):
    fill(open_log(3), SOURCE, [b"kept"], partition=2)
    again = open_log(None)
    assert again.partitions == 3
    assert held(again.scan(SOURCE, 2)) == [(0, b"kept")]
    with pytest.raises(InputError, match=r"has 3 partitions.*count is fixed"):
        open_log(4)


@pytest.fixture
def old_log(open_log, monkeypatch):
    """A log of 3 partitions and one record, made by a release that had only `observations`."""

    class OldTopics(list):
        OBSERVATIONS = SOURCE

    with monkeypatch.context() as old_release:
        for module in embedded, kafka_cluster:
            old_release.setattr(module, "Topic", OldTopics([SOURCE]))
        fill(open_log(3), SOURCE, [b"kept"], partition=2)


@pytest.mark.usefixtures("old_log")
@pytest.mark.parametrize("clients", [1, 3])
def test_an_old_log_gains_its_missing_topics_even_from_clients_that_query_at_once(
    open_log, clients
):
    with ThreadPoolExecutor(clients) as threads:
        logs = list(threads.map(lambda _: open_log(None, create=False), range(clients)))
    for offset, log in enumerate(logs):
        assert [len(log.bounds(topic)) for topic in Topic] == [t.partitions(3) for t in Topic]
        assert held(log.scan(SOURCE, 2)) == [(0, b"kept")]
        assert fill(log, SEGMENTS, [b"new"], partition=2) == [offset]


@pytest.mark.usefixtures("old_log")
def test_a_wrong_partition_count_does_not_shape_the_topics_that_a_log_gains(open_log):
    with pytest.raises(InputError, match="count is fixed"):
        open_log(4)
    assert len(open_log(None).bounds(SEGMENTS)) == 3


def test_opening_a_complete_embedded_log_does_not_wait_for_a_writer(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.log.sqlite._BUSY_S", 0.1)
    EmbeddedLog(tmp_path / "log.db", "fleet").close()
    with closing(sqlite3.connect(tmp_path / "log.db")) as writer:
        writer.execute("BEGIN IMMEDIATE")
        EmbeddedLog(tmp_path / "log.db", "fleet").close()


def test_threads_and_clients_writing_at_once_each_keep_their_order(open_log):
    logs = [open_log(), open_log()]

    def write(writer):
        values = [bytes([writer, n]) for n in range(60)]
        offsets = [
            at for n in range(0, 60, 3) for at in fill(logs[writer % 2], SOURCE, values[n : n + 3])
        ]
        assert offsets == sorted(offsets)
        return list(zip(offsets, values, strict=True))

    with ThreadPoolExecutor(4) as threads:
        written = sorted(pair for pairs in threads.map(write, range(4)) for pair in pairs)
    assert held(logs[0].scan(SOURCE, 0)) == written
