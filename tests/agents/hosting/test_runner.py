"""The embedded host, through a store."""

import pytest

from pipeline import Store
from pipeline.agents.compactor import Compactor
from pipeline.agents.router import Router
from pipeline.api import wiring
from pipeline.events.topics import Topic, partition_of
from tests.support.agents import Counter, counted
from tests.support.kafka import eventually
from tests.support.memory import CELL, note
from tests.support.web import walk


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        yield opened


def test_a_second_agent_on_observations_runs_beside_the_compactor(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    monkeypatch.setattr(wiring, "all_agents", lambda: (Compactor, Counter))
    with Store(tmp_path) as store, store.writer():
        store.write(walk("cart", range(5)))
        store.flush()
        eventually(lambda: counted(store._wiring.log) == [0, 1])
        assert store.verify().verified == 1


def test_a_failing_router_stops_drafts_and_not_a_flush(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Router, "feed", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            store.memory("arm").exploration(CELL).submit(note())
        store.write(walk("cart", range(5)))
        store.flush()
        assert store.verify().verified == 1
    assert len(store.memory("arm").inbox()) == 1


def test_a_failing_partition_stops_no_other_and_shows_in_the_status(store, monkeypatch):
    feed, broken = Compactor.feed, partition_of("a", 8)
    assert broken != partition_of("c", 8)
    monkeypatch.setattr(
        Compactor,
        "feed",
        lambda self, records: 1 / 0 if self._partition == broken else feed(self, records),
    )
    store.write(walk("a", range(5)) + walk("c", range(5)))
    with store.writer():
        with pytest.raises(ZeroDivisionError):
            store.flush()
        assert store.forget("c").segments == 1
        assert "stuck on a ZeroDivisionError" in store.status().problems[0]


def test_agents_resume_from_the_log_after_another_process_has_run_them(store, tmp_path):
    with Store(tmp_path) as other:
        for turn in range(4):
            current = (store, other)[turn % 2]
            current.write(walk("cart", [turn]))
            current.flush()
            current.memory("arm").verdict(CELL, solved=bool(turn % 2))
    log = store._wiring.log
    assert log.bounds(Topic.MEMORY)[0].end == 4
    assert log.bounds(Topic.SEGMENTS)[partition_of("cart", 8)].end == 8
