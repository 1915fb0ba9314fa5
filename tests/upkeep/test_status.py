import time

import pytest

from pipeline.api.store import Store
from pipeline.events.rejects import Reject
from pipeline.events.topics import Topic, partition_of
from pipeline.log.interface import Entry, reject_entries
from tests.support.web import session, walk


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        yield opened


def refuse(store, *rejects):
    store._wiring.log.append(reject_entries(rejects))


def reject(line, reason="time", source="a.csv", track=None):
    return Reject(reason=reason, message="No.", source=source, line=line, track=track)


def test_open_data_shows_as_lag_until_it_is_checkpointed(store):
    for part in (range(50), range(50, 100)):
        store.write(walk("a", part))
    store.write(walk("b", range(10)))
    before = store.status()
    assert (before.tracks, before.observations, before.provisional) == (2, 110, 110)
    assert (before.open_windows, before.lag, before.last_checkpoint_ns) == (2, 3, None)

    started_ns = time.time_ns()
    store.flush()
    after = store.status()
    assert (after.observations, after.provisional, after.open_windows, after.lag) == (110, 0, 0, 0)
    assert started_ns <= after.last_checkpoint_ns <= time.time_ns()
    assert {p.head for p in after.partitions} - {None} == set(store.verify().heads)
    assert (after.segments, after.coverage, after.problems) == (2, 1.0, ())


def test_compact_bytes_are_every_byte_of_the_segments_topic(store):
    store.write(walk("a", range(1000)))
    store.flush()
    records = store._wiring.log.scan(Topic.SEGMENTS, partition_of("a", 8))
    size = sum(len(record.value) for record in records)
    found = store.status()
    assert (found.dense_bytes, found.compact_bytes) == (32_000, size)
    assert found.saved_bytes == 32_000 - size


def test_a_missing_segment_lowers_coverage_and_is_a_problem(store, tmp_path):
    store.write(walk("a", range(10)) + walk("b", range(10)))
    store.flush()
    store._wiring.log.remove(Topic.SEGMENTS, partition_of("a", 8), [0])
    for path in (tmp_path / "views").iterdir():
        path.unlink()
    with Store(tmp_path) as again:
        found = again.status()
    assert found.coverage == 0.5
    assert "trackseal verify" in found.problems[0]


def test_records_that_wait_past_an_epoch_are_a_problem(store, monkeypatch):
    store.write(walk("a", range(10)))
    later_ns = time.time_ns() + 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later_ns)
    (problem,) = store.status().problems
    assert "60 min" in problem and "trackseal flush" in problem


def test_a_repeated_reject_counts_once_but_two_requests_count_twice(store):
    refuse(store, reject(1), reject(2, "position"))
    refuse(store, reject(1), reject(1, source="http"))
    refuse(store, reject(1, source="http"))
    assert store.status().rejects == {"time": 3, "position": 1}
    listed = [(each.source, each.line) for each in store.rejects()]
    assert listed == [("http", 1), ("http", 1), ("a.csv", 1), ("a.csv", 2)]


def test_rejects_are_filtered_and_come_newest_first_across_records(store):
    for line in range(150):
        refuse(store, reject(line, "time" if line % 2 else "value", track=f"r{line % 3}"))
    assert [each.line for each in store.rejects(limit=1000)] == list(range(149, -1, -1))
    found = store.rejects(reason="time", track="r[0]", limit=3)
    assert [each.line for each in found] == [147, 141, 135]


def test_a_forgotten_tracks_rejects_leave_the_counts_and_the_list(store):
    store.write(walk("a", range(10)))
    refuse(store, reject(1, track="a"), reject(2, "value", track="b"))
    assert store.status().rejects == {"time": 1, "value": 1}
    store.forget("a")
    assert store.status().rejects == {"value": 1}
    assert [each.track for each in store.rejects()] == ["b"]


def test_expired_rejects_leave_the_counts(store):
    refuse(store, reject(1))
    assert store.status().rejects == {"time": 1}
    refuse(store, reject(2, "value"))
    assert store.status().rejects == {"time": 1, "value": 1}
    store._wiring.log.expire(Topic.REJECTS, 0, 1)
    assert store.status().rejects == {"value": 1}
    assert [each.line for each in store.rejects()] == [2]


def test_a_damaged_record_among_the_rejects_is_listed_and_blocks_nothing(store):
    store._wiring.log.append([Entry(Topic.REJECTS, 0, b"\xc1")])
    refuse(store, reject(7))
    assert [each.reason for each in store.rejects()] == ["time", "undecodable"]


def test_a_scope_sees_only_its_own_tracks_rejects(store):
    refuse(store, reject(1, track="mine"), reject(2, track="theirs"), reject(3))
    scoped = session(store, tracks=["mi*"]).reading()
    assert [each.line for each in scoped.rejects(None, None, 10)] == [1]
    assert scoped.status().rejects == {"time": 1}


def test_a_clock_that_stepped_back_is_a_problem_while_records_wait(store, monkeypatch):
    store.write(walk("a", range(10)))
    real_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real_ns() - 3600 * 10**9)
    (problem,) = store.status().problems
    assert "clock is 60 min behind" in problem
    store.flush()
    assert store.status().problems == ()
