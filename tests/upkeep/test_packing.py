"""The packed tier, on both logs."""

import io
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import msgpack
import numpy as np
import pytest
from hypothesis import given

import replay
from pipeline import Observation, Store
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from pipeline.tracks import packed
from pipeline.upkeep import packing
from tests.support.cli import run
from tests.support.fleet import at, damage, fill, held, verdicts
from tests.support.kafka import eventually
from tests.support.tracks import T0, S, cases, stored, walk


def evidence(store):
    store.export(bundle := io.BytesIO(), "bundle", source=True)
    exact = store.where("a", at(1) + 7, exact=True), store.visits(near=(1, 0, 0.5), exact=True)
    return store.observations().to_csv(), exact, store.verify(), len(bundle.getvalue())


def test_all_that_needs_the_source_gives_the_same_from_packed_records(fleet, open_store):
    before = evidence(fleet)
    fleet.write(walk(5, at(9)), track="open")
    done = fleet.pack()
    assert (done.segments, done.left_out) == (6, []) and done.freed_bytes > 30_000
    assert held(fleet, Topic.OBSERVATIONS) == [9]
    assert fleet.where("open", at(9)).provisional
    fleet.forget("open")
    for store in (fleet, open_store()):
        assert evidence(store)[:2] == before[:2] and verdicts(store) == "vvvvvve"
    assert fleet.pack().segments == 0


@given(cases())
def test_any_track_comes_back_bit_for_bit(case):
    with stored(case, flush=True) as store:
        before = store.observations()
        store.pack()
        assert store.status().raw_bytes == 0
        assert store.observations().equals(before) and store.verify(require="verified").passed


def test_raw_records_stay_until_the_packed_ones_read_back_right(fleet, monkeypatch):
    def wrong(header, rows):
        return packed.encode_packed(header, rows.take(slice(None, None, -1)))

    with monkeypatch.context() as patch:
        patch.setattr(packing, "encode_packed", wrong)
        (why,) = fleet.pack().left_out
    assert "packed source fails" in why and held(fleet, Topic.OBSERVATIONS) == [*range(9)]


def test_a_packed_record_that_fails_is_written_again_before_its_raw_ones_go(fleet):
    packing.pack(fleet._wiring, keep_raw_s=3600)
    assert len(held(fleet, Topic.OBSERVATIONS)) == 9
    damage(fleet, Topic.PACKED, 4)
    assert fleet.pack().left_out == []
    assert held(fleet, Topic.OBSERVATIONS) == [] and verdicts(fleet) == "vvvvvv"


def test_several_packers_at_once_pack_each_segment_once(fleet, open_store, monkeypatch):
    monkeypatch.setattr(packing, "_STEP_ROWS", 1)
    with ThreadPoolExecutor(3) as threads:
        done = list(threads.map(Store.pack, [fleet, fleet, open_store()]))
    assert sum(each.segments for each in done) == 6
    assert (len(held(fleet, Topic.PACKED)), verdicts(fleet)) == (9, "vvvvvv")


def test_a_pack_that_lands_late_from_a_packer_that_lost_its_lock_does_not_count(fleet):
    fleet.pack()
    log = fleet._wiring.log
    log.append([Entry(Topic.PACKS, 0, log.read(Topic.PACKS, 0, 0, 1)[0].value)])
    assert fill(fleet, [3]).pack().segments == 2
    assert verdicts(fleet) == "v" * 8 and fleet.verify().passed


def test_a_record_of_a_later_version_outlasts_pack_and_prune(fleet):
    later = msgpack.packb({"v": 9, "kind": "slices"})
    log = fleet._wiring.log
    log.append([Entry(Topic.OBSERVATIONS, 0, later), Entry(Topic.OBSERVATIONS, 0, b"junk")])
    assert fill(fleet, [3]).pack().segments == 8
    (note,) = fleet.prune(older_than_days=0).left_out
    assert "1 records that a later release wrote" in note
    assert [record.value for record in log.scan(Topic.OBSERVATIONS, 0)] == [later]


def test_a_repeat_is_known_after_a_restart_when_its_first_copy_is_packed(open_store):
    rows = [Observation(track="r", t_ns=T0 + n * S, x=n, y=0, yaw=0.25) for n in range(50)]
    with (store := open_store()).writer() as writer:
        writer.write(rows[:40])
    store.flush()
    store.pack()
    with open_store().writer() as writer:
        writer.write(rows[30:])
        assert writer.flush().repeats == 10


def test_what_a_revoked_key_signed_is_signed_again_from_packed_source(fleet, tmp_path):
    fleet.pack()
    fleet.forget("b", start=at(1, 0), end=at(1, 50))
    fleet.pack()
    before, keys = (fleet.digest(), fleet.verify().heads), fleet._wiring.keys
    old = keys.signing_id()
    keys.path.unlink()
    keys.revoke(old)
    fleet.flush()
    assert fleet.where("a", at(0)).receipts[0].key_id != old
    assert fleet.verify(require="verified", expect_heads=before[1]).passed
    # Until Kafka has compacted the topic, the erased rows are there to be signed again.
    assert fleet._wiring.broker or fleet.digest() == before[0]


def test_a_forged_pack_is_never_signed(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    with Store(tmp_path / "ours") as ours, Store(tmp_path / "theirs") as theirs:
        fill(ours, [0]).pack()
        fill(theirs, [0], tracks="xy").pack()
        log = ours._wiring.log
        for topic in (Topic.PACKED, Topic.PACKS):
            log.rewrite(topic, 0, {r.offset: r.value for r in theirs._wiring.log.scan(topic, 0)})
        log.remove(Topic.SEGMENTS, 0, [2])
    with Store(tmp_path / "ours") as ours:
        assert ours.repair().problems
        assert not any(r.value.count(b"\1x") for r in ours._wiring.log.scan(Topic.SEGMENTS, 0))


def test_replay_packs_by_itself_and_still_resumes_and_undoes(tmp_path):
    rows, capture = walk(20_000), tmp_path / "r.csv"
    with Store(tmp_path / "store") as store:
        for count, added in ((12_000, 12_000), (20_000, 8000), (20_000, 0)):
            rows[:count].to_csv(capture, index=False)
            assert replay.replay(store, capture).added == added
            assert store.status().raw_bytes == 0 < store.status().packed_bytes
        assert store.verify(require="verified").passed
        assert replay.undo(store, capture).rows == 20_000
        assert store.status().packed_bytes < 2000


def test_a_live_writer_packs_by_itself(tmp_path):
    with Store(tmp_path) as store, store.writer() as writer:
        writer.write(walk(100).assign(track="r"))
        writer.flush()
        store.flush()
        eventually(lambda: store.status().raw_bytes == 0)


@pytest.mark.kafka
@pytest.mark.parametrize("days", ["", "0"])
def test_a_worker_packs_by_itself_and_keeps_raw_records_a_day_by_default(
    broker, namespace, start_worker, tmp_path, monkeypatch, days
):
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    start_worker(tmp_path, env={"TRACKSEAL_RAW_RETENTION_DAYS": days})
    with Store(tmp_path, broker=broker, namespace=namespace) as store:
        fill(store, [0])
        eventually(lambda: held(store, Topic.PACKS))
        eventually(lambda: len(held(store, Topic.OBSERVATIONS)) == (0 if days else 3))
        assert verdicts(store) == "vv" and store.status().packed_bytes > 1000


def test_status_gives_what_du_shows_by_tier_and_advises_rounding(tmp_path):
    noisy = walk(60_000).assign(z=np.random.default_rng(0).normal(0, 0.02, 60_000))
    noisy[["x", "y"]] += noisy[["z"]].to_numpy() / 3
    with Store(tmp_path) as store:
        store.write(noisy, track="r")
        store.flush()
        before = store.status()
        assert run("pack", "--store", tmp_path, "--json").lines[0]["segments"] == 8
        after = store.status()
        du = int(subprocess.check_output(["du", "-sB1", "--exclude=*-shm", tmp_path]).split()[0])
    assert before.raw_bytes > 60_000 * 32 > after.packed_bytes > before.packed_bytes == 0
    parts = "raw", "packed", "segment", "view", "other"
    assert after.disk_bytes == sum(getattr(after, f"{part}_bytes") for part in parts)
    assert du - 16_384 <= after.disk_bytes <= du and after.segment_bytes == after.compact_bytes
    assert after.growth_bytes_per_day > 20 * after.packed_bytes  # a day at an hour's rate
    assert "resolution_m = 0.001" in after.advice[0]


@pytest.mark.parametrize("packs", [False, True])
def test_rows_sent_again_after_forget_are_stored_again_and_the_rest_stay_repeats(open_store, packs):
    rows = [Observation(track=t, t_ns=T0 + n * S, x=n, y=0) for n in range(20) for t in "ab"]
    with (store := open_store()).writer() as running:
        for restarted in (False, True):
            running.write(rows)
            running.flush()
            store.flush()
            if packs:
                store.pack()
            store.forget("a")
            with open_store().writer() if restarted else nullcontext(running) as writer:
                writer.write(rows)
                assert writer.flush().repeats == 20
            assert [track.observations for track in store.tracks()] == [20, 20]


def test_two_threads_that_replay_one_file_store_it_once(open_store, tmp_path):
    walk(5000).to_csv(capture := tmp_path / "r.csv", index=False)
    store = open_store()
    with ThreadPoolExecutor(2) as threads:
        added = threads.map(lambda each: replay.replay(each, capture).added, [store, open_store()])
    assert sorted(added) == [0, 5000] and store.status().observations == 5000
