"""State through packing, pruning, erasure, damage and bundles."""

from dataclasses import replace

import pytest

from pipeline import Store, verify_bundle
from pipeline.events.errors import NotFoundError, VerificationError
from pipeline.events.topics import Topic
from pipeline.events.wire import Damaged
from pipeline.tracks.packed import decode_packed, encode_packed
from tests.support.messages import at_ns
from tests.support.state import change, files_with, seen, state_at, stored_changes

ORDERS = ["first-order", "second-job", "third-task", "last-run"]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    with Store(tmp_path / "store") as opened:
        yield fill(opened)


def fill(store):
    """In two epochs, `a` drives for 40 s with an order each 10 s. `b` has only state."""
    for start in (0, 20):
        seconds = range(start, start + 20)
        store.write([seen(s, s, order=ORDERS[s // 10], on=True) for s in seconds])
        store.write([seen(s, track="b", count=s // 5) for s in seconds])
        store.flush()
    return store


def orders(store):
    return [state_at(store, second).get("order") for second in (5, 15, 25, 35)]


def test_state_is_verified_raw_and_packed_and_outlasts_its_source(open_store):
    store = fill(open_store())
    for step in (store.flush, store.pack):
        step()
        assert store.verify(require="verified").verified == 4
    store.prune(older_than_days=0)
    assert store.verify().signed == 4
    assert (orders(store), state_at(store, 27, "b")) == (ORDERS, {"count": 5})
    assert store.status().segments == 4


def test_forgetting_a_period_keeps_the_rest_and_carries_nothing_across(open_store, tmp_path):
    store = fill(open_store())
    store.pack()
    assert store.forget("a", start=at_ns(8), end=at_ns(22)).observations == 15
    assert orders(store) == [ORDERS[0], None, None, ORDERS[3]]
    assert state_at(store, 7) == {"order": ORDERS[0], "on": True}
    assert (state_at(store, 8), state_at(store, 35)) == ({}, {"order": ORDERS[3]})
    assert store.where("a", at_ns(15)).status == "last_seen"
    before = store.digest()
    assert store.forget("a", start=at_ns(8), end=at_ns(22)).segments == 0
    assert store.digest() == before
    assert store.verify(require="verified").passed
    assert files_with(tmp_path, ORDERS[1]) == files_with(tmp_path, ORDERS[2]) == []


def test_a_period_with_no_change_or_row_in_it_still_ends_the_state(store):
    store.forget("b", start=at_ns(6), end=at_ns(7))
    assert [state_at(store, s, "b") for s in (5, 6.5, 9, 10)] == [
        {"count": 1},
        {},
        {},
        {"count": 2},
    ]


def test_segments_with_only_state_are_cut_without_their_source_and_told_apart(store):
    store.prune(older_than_days=0)
    store.forget("b", start=at_ns(12), end=at_ns(27))
    counts = [each.value for each in stored_changes(store, "b") if each.field]
    assert sorted(counts) == [0, 1, 2, 6, 7]
    store.prune(older_than_days=0)
    assert store.verify().passed


def test_forgetting_only_a_change_leaves_the_line_whole(store):
    store.write([seen(10.5, note="private")])
    store.write([seen(s, s) for s in range(40, 45)])
    store.forget("a", start=at_ns(10.2), end=at_ns(10.8))
    assert store.gaps("a") == []
    assert state_at(store, 11) == {}


def test_whole_segments_take_the_state_of_their_whole_period(store):
    store.forget("a", start=at_ns(33), end=at_ns(34), whole_segments=True)
    assert orders(store) == [*ORDERS[:2], None, None]


def test_a_forgotten_track_leaves_no_state_and_a_live_writer_brings_none_back(store, tmp_path):
    with store.writer() as writer:
        writer.write(seen(40, 40, on=True))
        writer.flush()
        store.forget("a")
        store.forget("b")
        with pytest.raises(NotFoundError):
            store.where("b", at_ns(5))
        writer.write([seen(41, 41, on=True), seen(2000, 41)])
    assert stored_changes(store) == [change(41, "on", True), change(2000, "on", True)]
    assert [files_with(tmp_path, order) for order in ORDERS] == [[]] * 4


def test_a_field_that_was_given_once_outlasts_the_retention_of_its_segment(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_TRACK_RETENTION_DAYS", "0")
    with Store(tmp_path) as store, store.writer() as writer:
        writer.write(seen(0, 0, order="A"))
        writer.flush()
        store.flush()
        writer.write([seen(second, 0) for second in range(100, 1000, 100)])
        writer.flush()
        store.prune()
        assert (state_at(store, 100), state_at(store, 900)) == ({}, {"order": "A"})


def test_a_damaged_segment_gives_no_state_and_is_rebuilt_with_it(store):
    store.pack()
    before, log = store.digest(), store._wiring.log
    offsets = [r.offset for r in log.scan(Topic.SEGMENTS, 0) if b"TSEG" in r.value[:10]]
    log.rewrite(Topic.SEGMENTS, 0, dict.fromkeys(offsets[:2], Damaged(b"junk")))
    with Store(store._wiring.folder) as again:
        with pytest.raises(VerificationError):
            state_at(again, 35)
        assert again.repair().repaired == 2
        assert (again.digest(), orders(again)) == (before, ORDERS)


def test_a_source_with_other_changes_fails(store):
    store.pack()
    log = store._wiring.log
    header, rows = decode_packed(log.read(Topic.PACKED, 0, 0, 1)[0].value)
    forged = replace(header, changes=(change(0, "order", "forged"), *header.changes[1:]))
    log.rewrite(Topic.PACKED, 0, {0: encode_packed(forged, rows)})
    (failed,) = store.verify(each=False).verdicts
    assert "other changes of state" in failed.reason


def test_a_bundle_proves_the_state_that_stood_in_its_period(store, tmp_path):
    store.write([seen(36, late=True)])
    bundle, key = tmp_path / "a.bundle", next((tmp_path / "store" / "trusted").iterdir())
    store.export(bundle, "bundle", start=at_ns(33), end=at_ns(37), source=True)
    report = verify_bundle(bundle, key, require="verified")
    cited = {r.id for track in "ab" for r in store.where(track, at_ns(37)).receipts}
    assert report.passed and len(cited) == 4 and cited <= {each.id for each in report.verdicts}
    bundle.write_bytes(bundle.read_bytes().replace(b"last-run", b"lost-run"))
    assert not verify_bundle(bundle, key).passed
