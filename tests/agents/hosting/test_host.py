"""The host gives the offline fold's bytes, however badly records are handed to it."""

import itertools
import threading
import time
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given, settings
from hypothesis import strategies as st

from infra.crashes.audit import OfflineFold, lost_or_doubled
from infra.crashes.traffic import Traffic
from pipeline import Store
from pipeline.agents.compactor import Compactor
from pipeline.agents.hosting import host as host_module
from pipeline.agents.hosting.agent import Environment, Task
from pipeline.agents.hosting.host import STALL_S, WAITING_BYTES, Host, LostRecordsError
from pipeline.agents.hosting.metrics import STUCK_S, fault
from pipeline.events.envelope import Envelope, Signer, Trust
from pipeline.events.errors import StoreError
from pipeline.events.records import Barrier, encode_record
from pipeline.events.topics import Topic
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Entry, Record
from tests.support.agents import Counter, counted

PARTITION = Topic.OBSERVATIONS, 0
TASK = Task("compactor", 0)
RECORDS = 8


def new_keys(*trusted):
    signer = Signer(Ed25519PrivateKey.generate())
    return signer, Trust.of(signer.public_key, *trusted)


class FailingLog(EmbeddedLog):
    """When `keep` is set, the next append stores only that many entries, and fails."""

    keep = None

    def append(self, entries):
        if (keep := self.keep) is None:
            return super().append(entries)
        self.keep = None
        super().append(entries[:keep])
        raise StoreError("The broker went away.")


class Scene:
    """One partition that holds two epochs, each of three records and a barrier."""

    def __init__(self, folder):
        self.folder = folder
        self.log = FailingLog(folder / "log.db", "fleet", 1)
        self.keys = new_keys()
        self.now = 0.0
        self._folds = itertools.count()
        self.traffic = Traffic(self.log, seed=1)
        for _ in range(2):
            for _ in range(3):
                self.traffic.write()
            self.log.append([Entry(*PARTITION, encode_record(Barrier()))])
        self.records = list(self.log.scan(*PARTITION))

    def host(self, *others, log=None, **settings):
        host = Host(lambda: Environment(log or self.log, *self.keys, **settings), lambda: self.now)
        for agent in (Compactor, *others):
            host.add(agent)
        host.assign([PARTITION])
        return host

    def hand(self, host, offsets):
        for offset in offsets:
            host.offer(TASK, self.records[offset])
        host.step()

    def idle(self, host):
        for _ in range(8):
            self.now += STALL_S
            host.step()

    def breaches(self):
        signer, key = self.keys[0], self.folder / "trusted" / "worker.pem"
        key.parent.mkdir(exist_ok=True)
        key.write_bytes(
            signer.public_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        )
        with (
            closing(OfflineFold(self.log, self.folder / f"fold-{next(self._folds)}.db")) as fold,
            Store(self.folder, namespace="fleet") as store,
        ):
            found = list(fold.differences(signer))
            if not store.verify().passed:
                return [*found, "verify fails"]
            found += ["Rows are in no checkpointed segment."] * bool(store.status().provisional)
            return [*found, *lost_or_doubled(store, self.traffic.acknowledged)]

    def close(self):
        self.log.close()


@pytest.fixture
def scene(tmp_path):
    with closing(Scene(tmp_path)) as scene:
        yield scene


offers = st.lists(st.integers(0, RECORDS - 1), max_size=5)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 1), offers | st.just("rebalance")), max_size=8))
def test_two_hosts_given_skipped_repeated_and_shuffled_offsets_write_the_folds_bytes(
    tmp_path_factory, script
):
    with closing(Scene(tmp_path_factory.mktemp("host"))) as scene:
        hosts = scene.host(), scene.host()
        for which, action in script:
            if action == "rebalance":
                hosts[which].assign([PARTITION])
            else:
                scene.hand(hosts[which], action)
        scene.idle(hosts[0])
        assert scene.breaches() == []


def test_a_skipped_backlog_is_read_from_the_log_first(scene):
    host = scene.host()
    scene.hand(host, [RECORDS - 1])
    assert (host.counts.records, host.counts.recovered) == (RECORDS, RECORDS - 1)
    assert scene.breaches() == []


def test_a_silent_stream_is_overtaken_but_a_moving_one_is_not(scene):
    host = scene.host()
    for offset in range(3):
        scene.now += STALL_S
        scene.hand(host, [offset])
    assert host.counts.recovered == 0
    scene.idle(host)
    assert host.settled == {PARTITION: RECORDS}


def test_records_that_make_no_output_write_nothing_and_settle_nothing(scene):
    host = scene.host()
    scene.log.keep = 0
    scene.hand(host, [0, 1, 2])
    assert (scene.log.keep, host.settled) == (0, {PARTITION: 0})


@pytest.mark.parametrize("stored", [0, 5, 25])
def test_a_failed_append_settles_nothing_and_the_work_is_done_again_once(scene, stored):
    host = scene.host()
    scene.log.keep = stored
    with pytest.raises(StoreError):
        scene.hand(host, range(4))
    assert host.settled == {}
    scene.hand(host, range(4, RECORDS))
    assert scene.breaches() == []
    assert scene.log.bounds(Topic.SEGMENTS)[0].end == 2 * (24 + 1)


def test_running_rides_out_a_failure_of_the_log(scene, monkeypatch):
    monkeypatch.setattr(host_module, "TICK_S", 0.0)
    host, stopping = scene.host(), threading.Event()
    step = host.step

    def step_on(wait_s):
        scene.now += STALL_S
        step()
        if host.settled == {PARTITION: RECORDS}:
            stopping.set()

    host.step, scene.log.keep = step_on, 3
    host.run(stopping)
    assert (host.counts.failures, scene.breaches()) == (1, [])


def test_a_revoked_partition_is_left_alone(scene):
    host = scene.host()
    scene.hand(host, [0, 1])
    host.assign([])
    scene.hand(host, range(2, RECORDS))
    scene.idle(host)
    assert (host.settled, scene.log.bounds(Topic.SEGMENTS)[0].end) == ({}, 0)


def test_records_deleted_before_they_were_processed_stop_the_host(scene):
    scene.log.expire(*PARTITION, 2)
    with pytest.raises(LostRecordsError, match=r"starts at offset 2.*compactor needs offset 0"):
        scene.hand(scene.host(), [2])


def test_a_source_topic_that_was_made_again_stops_the_host(scene, tmp_path):
    scene.idle(scene.host())
    with closing(EmbeddedLog(tmp_path / "restored.db", "fleet", 1)) as restored:
        restored.append(
            [Entry(Topic.SEGMENTS, 0, r.value) for r in scene.log.scan(Topic.SEGMENTS, 0)]
        )
        host = scene.host(log=restored)
        with pytest.raises(StoreError, match="seems cut short"):  # its leader may only be deposed
            host.step()
        scene.now += host_module.STALE_END_S
        with pytest.raises(LostRecordsError, match="ends at offset 0, but was processed up to 8"):
            host.step()


def test_a_host_that_slept_while_another_worked_and_expired_resumes(scene):
    sleeper = scene.host()
    scene.hand(sleeper, [0])
    scene.hand(scene.host(), range(4))
    scene.log.expire(*PARTITION, 4)
    with pytest.raises(StoreError, match="Another worker"):
        scene.hand(sleeper, [4])
    scene.idle(sleeper)
    assert sleeper.settled == {PARTITION: RECORDS}


def test_a_new_key_signs_from_the_next_record_on(scene):
    host, old = scene.host(), scene.keys[0]
    scene.hand(host, range(6))
    scene.keys = new_keys(old.public_key)
    scene.hand(host, [6, 7])
    signers = [Envelope.decode(r.value).key_id for r in scene.log.scan(Topic.SEGMENTS, 0)]
    assert signers == [old.key_id] * 25 + [scene.keys[0].key_id] * 25


def test_the_timer_writes_a_barrier_for_an_old_epoch(scene):
    host = scene.host(epoch_s=1e-9)
    scene.hand(host, range(RECORDS))
    scene.traffic.write()
    scene.idle(host)
    assert host.settled[PARTITION] > RECORDS + 1
    assert scene.breaches() == []


def test_a_busy_host_pushes_back(scene):
    host = scene.host()
    host.offer(TASK, Record(0, 0, bytes(WAITING_BYTES)))
    assert host.full
    host.step()
    assert not host.full


def test_health_needs_an_assignment_and_progress(scene):
    host = Host(lambda: Environment(scene.log, *scene.keys))
    assert "waiting" in fault(host)
    host.assign([])
    assert fault(host) is None
    host.working_at -= STUCK_S + 1
    assert "no progress" in fault(host)


def test_a_second_agent_on_observations_runs_beside_the_compactor(scene):
    host = scene.host(Counter)
    scene.hand(host, range(RECORDS))
    assert host.settled == {PARTITION: 0}, "the counter has read nothing, so nothing is committed"
    scene.idle(host)
    assert (host.settled, scene.breaches()) == ({PARTITION: RECORDS}, [])
    assert counted(scene.log) == list(range(RECORDS))


def test_two_agents_cannot_share_a_name(scene):
    with pytest.raises(ValueError, match="Two agents are named compactor"):
        scene.host(type("Other", (Counter,), {"name": "compactor"}))


def test_an_agent_that_raises_stops_no_other_and_carries_on_once_it_can(scene, monkeypatch):
    host = scene.host(Counter)
    with monkeypatch.context() as patch:
        patch.setattr(Counter, "feed", lambda *_: 1 / 0)
        scene.idle(host)
        host.working_at = time.monotonic()
        assert (scene.breaches(), host.settled) == ([], {})
        assert fault(host) == "the counter fails on partition 0"
    scene.now += host_module.RETRY_S
    scene.idle(host)
    assert (host.failed, host.settled) == ({}, {PARTITION: RECORDS})
    assert counted(scene.log) == list(range(RECORDS))


def test_an_agent_is_left_alone_until_it_is_needed_and_then_catches_up(scene, monkeypatch):
    host = scene.host(Counter)
    with monkeypatch.context() as patch:
        patch.setattr(Counter, "is_needed", classmethod(lambda *_: False))
        scene.idle(host)
    assert (counted(scene.log), host.settled) == ([], {PARTITION: RECORDS})
    scene.idle(host)
    assert counted(scene.log) == list(range(RECORDS))


class TestTheAudit:
    """The crash suite is only as good as its audit, so that must be able to fail."""

    def test_finds_observations_that_no_checkpoint_covers(self, scene):
        scene.hand(scene.host(), range(RECORDS - 1))
        assert "in no checkpointed segment" in scene.breaches()[0]

    def test_finds_a_record_stored_twice(self, scene):
        scene.log.append([Entry(*PARTITION, scene.records[n].value) for n in (0, 3)])
        scene.idle(scene.host())
        assert "stored more than once" in scene.breaches()[0]

    def test_finds_a_missing_segment(self, scene):
        scene.idle(scene.host())
        scene.log.remove(Topic.SEGMENTS, 0, [3])
        found = " ".join(scene.breaches())
        assert "differ from an offline fold" in found
        assert "verify fails" in found


def test_other_work_waits_for_a_backlog_but_not_for_ever(scene, monkeypatch):
    monkeypatch.setattr(host_module, "BACKLOG_RECORDS", RECORDS // 2)
    host = scene.host()
    scene.hand(host, [0])
    assert host.is_catching_up
    scene.now += host_module.CATCH_UP_S
    assert not host.is_catching_up
    scene.idle(host)
    scene.log.append([Entry(*PARTITION, encode_record(Barrier()))] * RECORDS)
    scene.now += host_module.TICK_S
    host.step()
    assert host.is_catching_up
    scene.idle(host)
    assert not host.is_catching_up
