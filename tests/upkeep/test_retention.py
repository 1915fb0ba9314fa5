"""`prune`, `retention_days` and `track_retention_days` across the tiers."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pipeline import NotFoundError, Store, StoreError
from pipeline.events.topics import Topic
from tests.support.cli import run
from tests.support.fleet import at, fill, held, verdicts
from tests.support.tracks import T0, S, files_hold, walk


@pytest.fixture
def aged(open_store, monkeypatch):
    """A store with two epochs, the moment after the first, and a clock that stands still later."""
    store = fill(open_store(), [0])
    time.sleep(0.02)
    moment = time.time()
    time.sleep(0.02)
    return fill(store, [1]), moment


def prune_at(store, moment, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.upkeep.retention.time", _Clock(moment + 86_400))
        return store.prune(**options)


class _Clock:
    def __init__(self, now_s):
        self.time_ns = lambda: round(now_s * 1e9)


def test_packing_does_not_restart_the_retention(aged, monkeypatch):
    store, moment = aged
    store.pack()
    assert prune_at(store, moment, monkeypatch, older_than_days=1, dry_run=True).segments == 2
    assert verdicts(store) == "vvvv"
    assert prune_at(store, moment, monkeypatch, older_than_days=1).segments == 2
    assert verdicts(store) == "ssvv" and store.verify().passed
    with pytest.raises(NotFoundError, match="pruned"):
        store.where("a", at(0) + 5, exact=True)


@pytest.mark.parametrize("packs", [0, 1, 2])
def test_rows_that_forget_keeps_expire_with_their_first_epoch(aged, monkeypatch, packs):
    store, moment = aged
    for step in range(2):
        if step < packs:
            store.pack()
        store.forget("a", start=at(0, 5 + 5 * step), end=at(0, 6 + 5 * step))
    assert len(store.observations("a", end=at(0, 99))) == 178
    assert prune_at(store, moment, monkeypatch, older_than_days=1).segments == 2
    store.pack()
    # Kafka hands out a removed record until it has compacted the topic.
    assert sorted(verdicts(store)) == [*("eesvvv" if store._wiring.broker else "eessvv")]
    assert store.verify().passed


def test_an_epoch_whose_segments_were_all_cut_keeps_its_rows_through_pack(open_store):
    store = fill(open_store(), [0], tracks="a")
    store.forget("a", start=at(0, 5), end=at(0, 6))
    store.pack()
    assert len(store.observations("a")) == 189 and verdicts(store) == "ev"


def test_old_segments_expire_by_a_signed_erasure_with_their_captions(aged, monkeypatch):
    store, moment = aged
    fill(store, [2], tracks="b").pack()
    store.annotate("a", "xylophone", start=at(0), end=at(0, 6))
    store.annotate("a", "trombone", start=at(1), end=at(1, 6))
    store.forget("b", start=at(0), end=at(0, 6))
    store._wiring.track_retention_days = 1
    assert prune_at(store, moment, monkeypatch, dry_run=True).erased == 2
    assert prune_at(store, moment, monkeypatch).erased == 2
    assert sorted(verdicts(store)) == [*"eeevvv"] and store.verify(require="verified").passed
    assert [store.where(track, at(0, 9)).status for track in "ab"] == ["unknown"] * 2
    assert not store.search("xylophone") and store.search("trombone")
    assert store.status().observations == 600


def test_a_track_that_has_expired_leaves_no_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_TRACK_RETENTION_DAYS", "0")
    with Store(tmp_path) as store:
        fill(store, tracks=["zelda"]).pack()
        store.label("zelda", "auditor")
        assert store.search("auditor")
    assert run("prune", "--store", tmp_path, "--json").lines[0]["erased"] == 3
    assert not files_hold(tmp_path, b"zelda") and not files_hold(tmp_path, b"auditor")


def test_two_forgets_of_one_segment_at_once_both_hold(open_store):
    store = open_store()
    store.write(walk(600), track="r")
    periods = [(T0 + 10 * S, T0 + 20 * S), (T0 + 30 * S, T0 + 40 * S)]
    with ThreadPoolExecutor(2) as threads:
        stores = store, open_store()
        list(threads.map(lambda s, p: s.forget("r", start=p[0], end=p[1]), stores, periods))
    t_ns = store.observations().t_ns
    assert len(t_ns) == 398 and not any(t_ns.between(*period).any() for period in periods)


@pytest.mark.parametrize("end_s", [3.95, 4.55])
def test_no_line_crosses_a_forgotten_period_that_starts_with_a_segment(tmp_path, end_s):
    with Store(tmp_path) as store:
        for part in range(3):
            store.write(walk(20, T0 + part * 2 * S).assign(y=6.0 * (part == 1)), track="r")
            store.flush()
        store.forget("r", start=T0 + 2 * S, end=T0 + round(end_s * S))
        answer = store.where("r", T0 + 3 * S)
        assert (answer.status, answer.t_ns) == ("last_seen", T0 + 19 * S // 10)
        store.forget("r")
        assert store.tracks() == [] and store.verify().passed


def test_on_kafka_a_forget_that_was_cut_off_before_its_erasure_doubles_nothing(fleet, monkeypatch):
    log, period = fleet._wiring.log, {"start": at(1), "end": at(1, 6)}
    append = log.append

    def cut(entries):
        raw = [entry for entry in entries if entry.topic is Topic.OBSERVATIONS]
        if len(raw) == 3:
            append(raw)
            raise StoreError("cut")
        return append(entries)

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="cut"):
        patch.setattr(log, "append", cut)
        fleet.forget("a", **period)
    fleet.forget("a", **period)
    assert len(fleet.observations("a")) == 589


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", tmp_path]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("A disk that can be filled needs the right to mount one.")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("filler", ["the store", "another program"])
@pytest.mark.parametrize("tier", ["raw", "packed"])
def test_prune_works_on_a_full_disk(small_disk, tier, filler):
    noise, count = np.random.default_rng(0).normal(0, 0.01, (3, 30_000)), 0
    with Store(small_disk / "store") as store, pytest.raises(StoreError, match="disk is full"):
        while count < 6 or filler == "the store":
            rows = walk(30_000, T0 + count * 4000 * S).assign(track=f"r{count % 5}", z=noise[2])
            store.write(rows.assign(x=rows.x + noise[0], y=rows.y + noise[1]))
            count += 1
            store.flush()
            if tier == "packed":
                store.pack()
        raise StoreError("The disk is full in a moment.".lower())
    with pytest.raises(OSError, match="No space"), (small_disk / "other").open("wb", 0) as file:
        while True:
            file.write(bytes(4096))
    (done,) = run("prune", "--older-than", 0, "--store", small_disk / "store", "--json").lines
    assert done["segments"] >= 4 * (count - 1)
    with Store(small_disk / "store") as store:
        store.flush()
        assert store.verify().passed and store.status().observations == 30_000 * count
        assert held(store, Topic.PACKED) == [] and store.status().disk_bytes < 3_000_000
