from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.api.store import Store
from pipeline.events.envelope import Domain, Trust
from pipeline.events.errors import LimitError
from pipeline.events.policy import Policy
from pipeline.events.rows import Batch, Rows
from pipeline.queries import lines
from pipeline.tracks.segment import decode_segment
from tests.support.web import START_S, session, walk

START_NS = START_S * 10**9


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        yield opened


def scene(store, from_s, to_s, tracks=None, source=False):
    period = START_NS + from_s * 10**9, START_NS + to_s * 10**9
    return [
        SimpleNamespace(
            track=line.track,
            error_m=line.error_m,
            t_s=((line.rows.t_ns - period[0]) / 1e9).tolist(),
            x=line.rows.xyz[:, 0],
            y=line.rows.xyz[:, 1],
        )
        for line in session(store).reading().scene("map", *period, tracks, source).lines
    ]


def test_a_scene_places_every_track_where_the_store_does(store):
    """Gaps, several segments and a dense provisional tail, at times all through each period."""
    random = np.random.default_rng(1)
    writer = store._wiring.batch_writer(lambda _: Policy())
    t_s = np.cumsum(np.where(random.random(3000) < 0.003, 20, 0.1))
    xyz = np.cumsum(random.normal(0, 0.05, (3000, 3)), axis=0)
    rows = Rows.in_frame(START_NS + np.round(t_s * 1e9).astype(np.int64), xyz)
    for start in (0, 700, 1400):
        writer.write(Batch.of_track("a", rows.take(slice(start, start + 700))))
        store.flush()
    writer.write(Batch.of_track("a", rows.take(slice(2100, None))))

    statuses = set()
    for from_s in range(-30, int(t_s[-1]) + 60, 45):
        stretches = scene(store, from_s, from_s + 45)
        for at_s in np.arange(0.05, 45, 1.5).tolist():
            answer = store.where("a", START_NS + round((from_s + at_s) * 1e9))
            statuses.add(answer.status)
            begun = [each for each in stretches if each.t_s[0] <= at_s]
            assert bool(begun) == (answer.status != "unknown")
            if begun:
                line = begun[-1]
                assert (line.t_s[-1] < at_s) == (answer.status == "last_seen")
                x, y = (np.interp(at_s, line.t_s, column) for column in (line.x, line.y))
                slack_m = line.error_m if answer.provisional else 0
                assert np.hypot(x - answer.x, y - answer.y) <= slack_m + 1e-6
    assert statuses == {"unknown", "interpolated", "last_seen"}


def test_a_dense_tail_is_thinned_and_says_by_how_much_but_the_source_is_whole(store):
    store.write(walk("a", np.arange(600) / 10))
    (thinned,) = scene(store, 0, 60)
    assert len(thinned.t_s) < 10 and thinned.error_m == 0.1
    (exact,) = scene(store, 0, 60, source=True)
    assert len(exact.t_s) == 600 and exact.error_m == 0


def test_only_the_latest_departures_are_shown(store, monkeypatch):
    monkeypatch.setattr(lines, "DEPARTED_TRACKS", 2)
    for number in range(4):
        store.write(walk(f"t{number}", [10 - number]))
    store.write(walk("elsewhere", [100], frame="roof"))
    store.flush()
    assert {each.track: each.t_s for each in scene(store, 100, 110)} == {"t0": [-90], "t1": [-91]}


def test_a_scene_past_the_limit_is_refused(store, monkeypatch):
    monkeypatch.setattr(lines, "SCENE_POINTS", 15)
    store.write(walk("a", range(10)) + walk("b", range(10)))
    assert len(scene(store, 0, 10, tracks="a")) == 1
    with pytest.raises(LimitError, match="shorter"):
        scene(store, 0, 10)


def test_a_scene_checks_each_segment_that_it_shows_once_and_no_other(store, monkeypatch):
    for start in range(0, 100, 10):
        store.write([row for name in "abc" for row in walk(name, range(start, start + 10))])
        store.flush()
    store.tracks()
    checked, check = [], Trust.check

    def noting(trust, envelope, place=None):
        checked.append(decode_segment(envelope).track)
        check(trust, envelope, place)

    monkeypatch.setattr(Trust, "check", noting)
    for _ in range(2):
        assert [len(line.t_s) for line in scene(store, 0, 99, tracks=["a", "c"])] == [20, 20]
    assert sorted(checked) == ["a"] * 10 + ["c"] * 10


def test_a_track_whose_signatures_fail_is_left_out(store, monkeypatch):
    store.write(walk("a", range(10)) + walk("b", range(10)))
    store.flush()
    store.tracks()
    check = Trust.check

    def spoiling(trust, envelope, place=None):
        if envelope.is_in(Domain.SEGMENT) and decode_segment(envelope).track == "a":
            envelope = replace(envelope, signature=bytes(64))
        check(trust, envelope, place)

    monkeypatch.setattr(Trust, "check", spoiling)
    found = session(store).reading().scene("map", START_NS, START_NS + 10**10, None, False)
    assert [line.track for line in found.lines] == ["b"]
    assert "signature" in found.left_out["a"]
