"""Frames in turn break a line, and frames in parallel don't."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import replay
from pipeline import Policy, Store
from pipeline.queries.gaps import Gap
from tests.support.messages import at_ns, vda_position
from tests.support.tracks import T0, S, cases, legs, off, stored

SLOW = Policy(max_gap_s=45)
BOX = {"box": (4, -1, 6, 1), "frame": "f1"}
LIFT = [(0, "f1", 0), (10, "f1", 1), (20, "f2", 1), (30, "f2", 8), (40, "f1", 9), (50, "f1", 10)]


def at(second):
    return T0 + round(second * S)


def table(rows):
    return pd.DataFrame([{"t_ns": at(s), "frame": f, "x": x, "y": 0.0} for s, f, x in rows])


def straight(frame_at, seconds=60, hz=5):
    """So straight that only the ends of each frame's line are anchors."""
    rows = legs((0, 0, 0), (seconds, 10, 0), hz=hz)
    return rows.assign(frame=[frame_at((t_ns - T0) / S) for t_ns in rows.t_ns])


def spans(store, frame, **options):
    found = store.path("r", frame=frame, **options)
    return [((stretch.from_ns - T0) / S, (stretch.to_ns - T0) / S) for stretch in found]


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as store:
        yield store


@pytest.mark.parametrize("flush_after", [(), (5,), (1,), (2, 5), (3, 5), range(6)])
@pytest.mark.parametrize("backwards", [False, True])
def test_a_lift_breaks_the_line_on_the_floor_that_it_left(tmp_path, flush_after, backwards):
    for index, row in enumerate(LIFT[::-1] if backwards else LIFT):
        with Store(tmp_path) as store:
            store.write(table([row]), track="r", policy=SLOW)
            if index in flush_after:
                store.flush()
    with Store(tmp_path) as store:
        for exact in False, True:
            answers = [store.where("r", at(second), exact=exact) for second in (15, 20, 25, 35)]
            assert [(answer.status, answer.frame, answer.x) for answer in answers] == [
                ("last_seen", "f1", 1),
                ("observed", "f2", 1),
                ("interpolated", "f2", 4.5),
                ("last_seen", "f2", 8),
            ]
            assert store.visits(**BOX, exact=exact) == []
        assert store.gaps() == [Gap("r", "f1", at(10), at(40), ("f2",))]


def test_a_replayed_lift(store, tmp_path):
    messages = [vda_position(second, x, mapId=frame) for second, frame, x in LIFT]
    (log := tmp_path / "lift.log").write_bytes(b"\n".join(m.payload for m in messages))
    replay.replay(store, log)
    replay.replay(store, table(LIFT), track="r")
    assert store.where("acme/r1", at_ns(20)).frame == store.where("r", at(20)).frame == "f2"
    assert store.visits(**BOX) == []


def test_the_observations_at_the_lifts_door_count_though_they_are_no_anchors(store):
    rows = straight(lambda second: "f2" if 20 < second < 40 else "f1")
    store.write(rows, track="r", policy=SLOW)
    store.flush()
    store.pack()
    assert store.tracks()[0].anchors == 4
    assert spans(store, "f1") == [(0, 20), (40, 60)]
    assert spans(store, "f1", start=at(5), end=at(6)) == [(5, 6)]
    assert store.visits(**BOX) == [] and store.visits(box=(2, -1, 3, 1), frame="f1")[0].certain
    moving = [(p.frame, p.to_ns) for p in store.phases("r") if p.kind == "moving"]
    assert moving == [("f1", at(20)), ("f2", at(39.8)), ("f1", at(60))]
    assert len(store.observations()) == len(rows)


def test_a_pruned_lift_still_gives_no_false_position(tmp_path):
    with Store(tmp_path) as store:
        store.write(straight(lambda s: "f2" if 20 < s < 40 else "f1"), track="r", policy=SLOW)
        store.flush()
        digest = store.digest()
        store.prune(older_than_days=0)
    with Store(tmp_path) as store:
        assert store.visits(**BOX) == [] and store.where("r", at(30)).frame == "f2"
        assert store.gaps() == [Gap("r", "f1", at(0), at(60), ("f2",))]
        assert store.digest() == digest


def test_back_and_forth_and_a_stay_of_one_observation(store):
    floors = ["f1"] * 3 + ["f2"] * 2 + ["f1"] * 2 + ["f2"] * 3 + ["f3"] + ["f2"] * 2
    store.write(table((5 * n, floor, n) for n, floor in enumerate(floors)), track="r", policy=SLOW)
    store.flush()
    assert spans(store, "f1") == [(0, 10), (25, 30)]
    assert spans(store, "f2") == [(15, 20), (35, 45), (55, 60)]


EVERY_30_S = [(0, "f1", 0), (30, "f1", 1), (60, "f1", 9), (90, "f1", 10)]
TRIPS = {
    "two reports": ([40, 50], [(0, 30), (60, 90)], [(40, 50)]),
    "one report": ([45], [(0, 30), (60, 90)], [(45, 45)]),
    "a report a second": (range(32, 60), [(0, 30), (60, 90)], [(32, 59)]),
    "three trips": (
        [10, 20, 40, 50, 70, 80],
        [(0, 0), (30, 30), (60, 60), (90, 90)],
        [(10, 20), (40, 50), (70, 80)],
    ),
}


@pytest.mark.parametrize("name", TRIPS)
def test_a_trip_between_two_regular_slow_reports_breaks_the_line(store, name):
    upstairs, f1, f2 = TRIPS[name]
    store.write(
        table(sorted(EVERY_30_S + [(s, "f2", s / 9) for s in upstairs])), track="r", policy=SLOW
    )
    for _ in "provisional", "sealed":
        assert (spans(store, "f1"), spans(store, "f2")) == (f1, f2)
        assert store.where("r", at(45)).frame == "f2" and store.visits(**BOX) == []
        store.flush()


@pytest.mark.parametrize(
    "beside",
    [
        np.arange(0, 301, 30),
        np.arange(15, 300, 30),
        np.arange(3, 300, 10),
        np.arange(0.5, 300),
        np.cumsum(np.random.default_rng(1).uniform(2, 8, 60)),
        np.cumsum(np.random.default_rng(2).uniform(25, 40, 9)),
    ],
)
def test_a_slow_frame_stays_whole_beside_another(store, beside):
    rows = [(s, "map", s) for s in range(0, 301, 30)] + [(s, "gps", s) for s in beside]
    store.write(table(sorted(rows)), track="r", policy=SLOW)
    assert store.gaps() == []


@pytest.mark.parametrize(
    ("frame", "lines"),
    [("sodom_hall", 2), ("Hippodome", 2), ("r1/odom", 1), ("wheel_ODOM", 1), ("wheelOdometry", 1)],
)
def test_only_a_word_that_starts_with_odom_names_odometry(store, frame, lines):
    store.write(table(LIFT).replace("f2", frame), track="r", policy=SLOW)
    assert len(spans(store, "f1")) == lines


def test_odometry_goes_on_through_a_lift(store):
    odometry = [(second, "odom", second) for second in (1, 12, 14, 44, 49)]
    store.write(table(LIFT + odometry), track="r", policy=SLOW)
    assert (spans(store, "f1"), spans(store, "odom")) == ([(0, 10), (40, 50)], [(1, 49)])


TENTHS = np.arange(0, 60, 0.1)
RNG = np.random.default_rng(0)
BESIDE = {
    "same stamps": (np.arange(60), np.arange(60)),
    "alternating": (np.arange(0, 60, 2), np.arange(1, 60, 2)),
    "jitter": (np.arange(60) + RNG.normal(0, 0.02, 60), np.arange(60) + RNG.normal(0, 0.02, 60)),
    "slow": (TENTHS, np.arange(0.05, 60, 4)),
    "irregular": (TENTHS, np.cumsum(RNG.uniform(0.2, 4, 20))),
    "a dropout of the fast one": (TENTHS[(TENTHS < 20) | (TENTHS > 23)], np.arange(0.55, 60)),
    "a brief sighting": (TENTHS, np.arange(20.05, 22, 0.2)),
}


@pytest.mark.parametrize("name", BESIDE)
def test_frames_that_report_side_by_side_stay_whole(store, name):
    frames = dict(zip(("map", "gps"), BESIDE[name], strict=True))
    store.write(table(sorted((s, f, s) for f in frames for s in frames[f])), track="r")
    assert store.gaps() == []
    store.flush()
    assert store.gaps() == []


def test_a_setting_overrides_the_choice_for_data_that_is_indexed_already(tmp_path):
    def visitors(setting):
        (tmp_path / "trackseal.toml").write_text(setting)
        with Store(tmp_path) as store:
            return [visit.track for visit in store.visits(**BOX)]

    with Store(tmp_path) as store:
        store.write(table(LIFT), track="lift", policy=SLOW)
        store.write(table(LIFT).replace("f2", "odom"), track="rover", policy=SLOW)
        store.flush()
    assert visitors("") == ["rover"]
    assert visitors('frames.parallel = ["l*"]') == ["lift", "rover"]
    assert visitors('frames = {parallel = ["*"], in_turn = ["rover"]}') == ["lift"]
    assert len(list((tmp_path / "views").glob("tracks*.db"))) == 1


@given(cases())
@settings(max_examples=40)
def test_every_observation_keeps_its_bound_wherever_the_line_is_broken(case):
    case.data["frame"] = np.where(np.cumsum(case.rng.random(len(case.data)) < 0.2) % 2, "a", "b")
    with stored(case) as store:
        for frame, seen in case.seen.groupby("frame"):
            answers = store.positions("r", seen.t_ns.tolist(), frame=frame).itertuples()
            for answer, xyz in zip(answers, seen[["x", "y", "z"]].to_numpy(), strict=True):
                assert answer.status in ("observed", "interpolated")
                assert off(answer, xyz) <= answer.error_m + 1e-9
            assert len(store.observations(frame=frame)) >= len(seen)
            assert all(s.error_m <= case.policy.max_error_m for s in store.path("r", frame=frame))
