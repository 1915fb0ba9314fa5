import struct
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import replay
from pipeline import InputError, NotFoundError, Store, verify_bundle
from pipeline.events.topics import Topic
from pipeline.upkeep import removal
from pipeline.upkeep.retention import apply_retention
from tests.support.cli import run
from tests.support.tracks import T0, S, files_hold, raw_log, walk

SECRET = "zelda-visitor"


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Two tracks that share their records, with everything that can be derived from them."""
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    secret = walk(600, seed=1).assign(track=SECRET, z=123.456789, frame="privatewing")
    both = pd.concat([secret, walk(600).assign(track="r", z=0.0, frame="map")]).sort_values("t_ns")
    with Store(tmp_path / "store") as store:
        for start in range(0, len(both), 20):
            store.write(both[start : start + 20])
        store.write(both[:2].assign(confidence=5))
        store.flush()
        store.label(SECRET, "auditor")
        for track, text in ((SECRET, "xylophone lesson"), ("r", "harmless note")):
            store.annotate(track, text, start=T0, end=T0 + S, embedding=[1, 2])
        assert store.search("auditor") and store.visits(near=(0, 0, 1), frame="privatewing")
        yield store


def traces(tmp_path):
    needles = [b"zelda", b"xylophon", b"auditor", b"privatewing", struct.pack("<d", 123.456789)]
    return {
        needle: found for needle in needles if (found := files_hold(tmp_path / "store", needle))
    }


def test_forget_leaves_no_trace_in_the_files_and_verify_reports_it_erased(store, tmp_path):
    others = store.observations("r"), store.search("harmless")
    assert len(traces(tmp_path)) == 5
    done = store.forget(SECRET)
    assert (done.segments, done.observations, done.annotations, done.rejects) == (1, 600, 2, 1)
    assert traces(tmp_path) == {}
    report = store.verify(require="verified")
    assert (report.passed, report.verified, report.erased, report.coverage) == (True, 1, 1, 1.0)
    assert store.observations().equals(others[0]) and store.search("harmless") == others[1]
    assert [reject.track for reject in store.rejects()] == ["r"]
    for ask in (lambda: store.where(SECRET, T0), lambda: store.forget(SECRET)):
        with pytest.raises(NotFoundError):
            ask()


def test_a_view_rebuilt_after_an_erasure_is_sound(store, tmp_path):
    store.forget(SECRET)
    for path in (tmp_path / "store/views").iterdir():
        path.unlink()
    assert [track.track for track in store.tracks()] == ["r"]
    assert store.search("xylophone") == []


def test_an_interrupted_forget_is_finished_by_running_it_again(store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(removal, "_remove_source", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            store.forget(SECRET)
    assert store.verify().passed and traces(tmp_path)
    with suppress(NotFoundError):
        store.forget(SECRET)
    assert traces(tmp_path) == {}


def test_forgetting_a_period_keeps_the_rest_and_draws_no_line_through_it(store):
    before = store.observations("r")
    assert store.forget("r", start=T0 + 10 * S, end=T0 + 11 * S).observations == 11
    kept = before[(before.t_ns < T0 + 10 * S) | (before.t_ns > T0 + 11 * S)]
    columns = ["t_ns", "x", "y", "z"]
    assert np.array_equal(store.observations("r")[columns], kept[columns])
    assert store.where("r", T0 + 21 * S // 2).status == "last_seen"
    assert store.search("harmless") and store.verify(require="verified").passed
    assert store.forget("r", start=T0 + 10 * S, end=T0 + 11 * S).segments == 0


def test_part_of_a_pruned_segment_is_forgotten_only_on_request_for_all_of_it(store):
    store.prune(older_than_days=0)
    with pytest.raises(InputError, match="--whole-segments"):
        store.forget("r", end=T0 + S)
    assert store.search("harmless")
    assert store.forget("r", end=T0 + S, whole_segments=True).observations == 600


def test_undo_takes_out_one_capture_and_leaves_the_tracks_other_data(store, tmp_path):
    before = store.digest()
    capture = tmp_path / "later.csv"
    walk(300, T0 + 1000 * S).to_csv(capture, index=False)
    replay.replay(store, capture, track="r")
    store.annotate("r", "mistaken", start=T0 + 1001 * S, end=T0 + 1002 * S)
    replay.undo(store, capture, track="r")
    assert store.digest() == before
    assert not store.search("mistaken") and store.search("harmless")
    assert store.verify(require="verified").erased == 1


def test_a_segment_that_vanishes_with_no_signed_erasure_fails(store):
    store._wiring.log.remove(Topic.SEGMENTS, 0, [0])
    assert (store.verify().failed, store.verify().erased) == (1, 0)


def test_prune_frees_the_disk_and_leaves_signed_answers_and_an_incidents_bundle(tmp_path):
    def size():
        return sum(path.stat().st_size for path in (tmp_path / "store").glob("log.db*"))

    with Store(tmp_path / "store") as store:
        store.write(walk(100_000), track="r")
        store.flush()
        store.write(walk(10, T0 + 20_000 * S), track="r")
        answer, before = store.where("r", T0 + 77 * S + 5), size()
        store.export(tmp_path / "incident.bundle", "bundle", end=T0 + 99 * S, source=True)
        assert store.prune(older_than_days=1).records == 0
        assert store.prune(older_than_days=0, dry_run=True).segments == 13
        assert store.verify().verified == 13
        assert store.prune(older_than_days=0).segments == 13
        assert size() < before / 10
        assert store.where("r", T0 + 77 * S + 5) == answer
        with pytest.raises(NotFoundError, match="pruned"):
            store.where("r", T0 + 77 * S + 5, exact=True)
        store.flush()
        report = store.verify()
        assert (report.passed, report.signed, report.verified) == (True, 13, 1)
        assert not store.verify(require="verified").passed
    run("key", "show", "-o", tmp_path / "public.pem", "--store", tmp_path / "store")
    assert verify_bundle(tmp_path / "incident.bundle", tmp_path / "public.pem").verified == 1


def test_retention_expires_by_append_time_in_whole_epochs(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_RETENTION_DAYS", "7")
    with Store(tmp_path) as store:
        for index in range(3):
            store.write(walk(50, T0 + index * 100 * S), track="r")
            store.flush()
        with raw_log(tmp_path) as db:
            db.execute("UPDATE entries SET appended_ms = appended_ms - 8 * 864e5 WHERE offset <= 2")
        assert apply_retention(store._wiring).segments == 1
        assert [v.verdict for v in store.verify().verdicts] == ["signed", "verified", "verified"]
