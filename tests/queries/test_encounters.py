from dataclasses import replace
from itertools import combinations, pairwise
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Transformer

from pipeline import InputError, NotFoundError, Observation, Policy, Store, VerificationError
from pipeline.events import limits
from pipeline.events.errors import LimitError
from pipeline.events.topics import partition_of
from pipeline.queries import encounters as query
from pipeline.tracks import encounters as maths
from tests.support.sites import dense_at, fleet_in_frames, in_frame
from tests.support.tracks import T0, S, flip_bit, legs


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        yield opened


def near_miss(store, frame="map", y=1.0):
    """A robot passes a person who stands `y` from its path, at 10 s."""
    store.write(legs((0, -10, 0), (20, 10, 0)), track="robot")
    store.write(legs((0, 0, y), (20, 0, y)).assign(z=1.5), track="tag", frame=frame)
    store.flush()


def brute_force(tracks, one, other):
    """Times, with many between the observations, and the distance at each: NaN if unobserved."""
    stamps = np.union1d(tracks[one].data.t_ns, tracks[other].data.t_ns)
    between = stamps[:-1, None] + np.diff(stamps)[:, None] * np.arange(1, 8) // 8
    times = np.union1d(stamps, between)
    return times, distances(tracks, one, other, times)


def distances(tracks, one, other, times):
    return np.hypot(*(dense_at(tracks[one], times) - dense_at(tracks[other], times)).T)


@given(st.integers(0, 2**32), st.booleans())
@settings(max_examples=12)
def test_encounters_agree_with_the_dense_data_across_frames(seed, small_pieces):
    rng = np.random.default_rng(seed)
    within_m = float(rng.choice([0.3, 1.0, 2.5]))
    with (
        TemporaryDirectory() as folder,
        mock.patch.object(limits, "WINDOW_ROWS", 24),
        mock.patch.object(query, "PIECE_NS", 120 * S if small_pieces else query.PIECE_NS),
        mock.patch.object(maths, "_EDGES_AT_ONCE", 64 if small_pieces else 2**16),
        Store(folder) as store,
    ):
        tracks, placing_m = fleet_in_frames(store, rng)
        rough, exact = (store.encounters("*", "*", within_m=within_m, exact=e) for e in (0, 1))
        gaps = store.unobserved_between("*", "*")
    assert {(e.track, e.other) for e in rough + exact} <= set(combinations(sorted(tracks), 2))
    assert all(e.frame == "map" and (e.receipts or e.provisional) for e in rough + exact)
    for pair in combinations(sorted(tracks), 2):
        times, apart = brute_force(tracks, *pair)
        for found in rough, exact:
            own = [e for e in found if (e.track, e.other) == pair]
            assert all(a.latest_ns < b.earliest_ns for a, b in pairwise(own))
            covered = np.zeros(len(times), bool)
            for e in own:
                covered |= (during := (times >= e.earliest_ns) & (times <= e.latest_ns))
                (at_closest,) = distances(tracks, *pair, np.array([e.closest_ns]))
                least = np.append(apart[during], at_closest).min()  # NaN if it spans a gap
                assert abs(least - e.distance_m) <= e.error_m + 1e-6
                assert e.certain or e.distance_m + e.error_m > within_m
                assert np.hypot(e.x - e.other_x, e.y - e.other_y) == pytest.approx(
                    e.distance_m, abs=1e-6
                )
                if e.certain:
                    fine = np.linspace(0, 1, 400) * (e.latest_ns - e.earliest_ns)
                    fine = distances(tracks, *pair, e.earliest_ns + fine.astype(np.int64))
                    assert min(least, fine.min()) <= within_m + 1e-6
            assert covered[apart <= within_m].all()
        if not placing_m:
            assert all(e.certain and e.error_m == 0 for e in own)
            assert (apart[covered] <= within_m + 1e-6).all()
    for name, track in tracks.items():
        times = np.arange(T0 - 5 * S, T0 + 200 * S, S // 7) + 1
        listed = np.zeros(len(times), bool)
        for gap in (gap for gap in gaps if gap.track == name):
            listed |= (times > (gap.from_ns or 0)) & (times < (gap.to_ns or 2 * T0))
        assert (listed == np.isnan(dense_at(track, times)[:, 0])).all()


@pytest.mark.parametrize("exact", [False, True])
def test_noise_gives_no_speed_to_someone_who_stands_and_braking_stays_sharp(store, exact):
    tag = legs((0, 0, 1), (20, 0, 1), hz=10)
    tag[["x", "y"]] += np.random.default_rng(1).normal(0, 0.1, (len(tag), 2))
    store.write(tag, track="tag")
    store.write(legs((0, -20, 0), (9.9, -0.2, 0), (20, 4.85, 0), hz=10), track="robot")
    store.flush()
    (found,) = store.encounters("robot", "tag", within_m=2, exact=exact, end=T0 + 11 * S)[-1:]
    assert found.other_speed_m_per_s < 0.4
    braked_ns = found.closest_ns - (T0 + 99 * S // 10)
    assert found.speed_m_per_s == pytest.approx(0.5 if braked_ns > 0 else 2)


def test_a_tag_at_chest_height_in_its_own_frame_meets_a_robot_on_the_floor(store):
    store.write(legs((0, -10, 0), (20, 10, 0)), track="robot")
    store.write([Observation(track="robot", t_ns=T0 + 9 * S, state={"mode": "auto"})])
    standing = in_frame(legs((0, 0, 0.6), (20, 0, 0.6)), 90, (5, -3)).assign(z=1.5)
    store.write(standing, track="tag", frame="uwb")
    store.flush()
    with pytest.warns(UserWarning, match="share no frame: robot in map with tag in uwb"):
        assert store.encounters("robot", "tag", within_m=1) == []
    _, tag = store.unobserved_between("robot", "tag")
    assert (tag.frame, tag.from_ns, tag.to_ns, tag.other_frames) == ("map", None, None, ("uwb",))

    store.frames.add("uwb", to="map", rotate_degrees=90, shift_m=(5, -3), error_m=0.05)
    (found,) = store.encounters("robot", "tag", within_m=1)
    assert (found.closest_ns, found.frame, found.transforms) == (T0 + 10 * S, "map", ("uwb->map",))
    assert (found.distance_m, found.error_m) == pytest.approx((0.6, 0.05))
    assert (found.speed_m_per_s, found.other_speed_m_per_s) == pytest.approx((1, 0))
    assert (found.state, found.other_state, found.certain) == ({"mode": "auto"}, {}, True)
    assert (found.latest_ns - found.earliest_ns) / S == pytest.approx(2 * (1.05**2 - 0.36) ** 0.5)
    assert len(found.receipts) == 2
    (doubtful,) = store.encounters("tag", "robot", within_m=0.62, frame="uwb", exact=True)
    assert (doubtful.track, doubtful.frame, doubtful.certain) == ("tag", "uwb", False)


def test_a_transforms_error_cancels_between_tracks_of_one_frame(store):
    store.frames.add("uwb", to="map", rotate_degrees=30, shift_m=(0, 0), error_m=2)
    for name, y in ("a", 0), ("b", 0.5), ("c", 3):
        store.write(legs((0, 0, y), (5, 5, y)), track=name, frame="uwb")
    (found,) = store.encounters("*", "*", within_m=1)
    assert (found.track, found.other, found.error_m, found.certain) == ("a", "b", 0, True)
    assert found.provisional and not found.receipts


def test_noise_on_the_threshold_makes_one_encounter_that_exact_settles(store):
    store.write(legs((0, 0, 0), (100, 0, 0)), track="a")
    store.write(legs((0, 1, 0), (100, 1, 0), noise_m=0.01), track="b")
    store.flush()
    (found,) = store.encounters("a", "b", within_m=1)
    assert not found.certain and found.latest_ns - found.earliest_ns == 100 * S
    assert {e.certain for e in store.encounters("a", "b", within_m=1, exact=True)} == {True}
    assert store.encounters("a", "b", within_m=0.96) != []
    assert store.encounters("a", "b", within_m=0.96, exact=True) == []
    store.prune(older_than_days=0)
    assert store.encounters("a", "b", within_m=1) == [found]
    with pytest.raises(NotFoundError, match="pruned"):
        store.encounters("a", "b", within_m=1, exact=True)


def test_patterns_may_overlap_and_the_members_of_a_link_never_meet(store):
    for number, name in enumerate(["r1", "r2", "p1"]):
        store.write(legs((0, number / 10, 0), (2, number / 10, 0)), track=name)

    def pairs(track, other, **options):
        return [(e.track, e.other) for e in store.encounters(track, other, within_m=1, **options)]

    assert pairs("r*", "*") == [("r1", "p1"), ("r1", "r2"), ("r2", "p1")]
    assert pairs("*", "r2") == [("p1", "r2"), ("r1", "r2")]
    assert pairs("*", "*", limit=2) == pairs("*", "*")[:2]
    with pytest.warns(UserWarning, match="no track meets itself"):
        assert pairs("r1", "r1") == []
    with pytest.warns(UserWarning, match="both present"):
        store.link(["r1", "r2"], "tug")
    assert pairs("*", "*") == [("p1", "r1"), ("p1", "r2")]


def test_a_stray_fix_counts_and_a_period_cuts_an_encounter(store):
    store.write(legs((0, 0, 0), (20, 0, 0)), track="a")
    far = legs((0, 50, 0), (20, 50, 0))
    store.write(
        far.iloc[[*range(51), 50, *range(51, 101)]].assign(x=[50] * 51 + [0.5] + [50] * 50),
        track="b",
    )
    store.write(legs((0, -10, 0), (20, 10, 0)), track="c")
    store.flush()
    (stray,) = store.encounters("a", "b", within_m=1)
    assert (stray.earliest_ns, stray.latest_ns) == (T0 + 10 * S,) * 2
    assert stray.certain and stray.other_speed_m_per_s is None
    (cut,) = store.encounters("a", "c", within_m=2, start=T0 + 11 * S, end=T0 + 15 * S)
    assert (cut.earliest_ns, cut.closest_ns, cut.distance_m) == (T0 + 11 * S, T0 + 11 * S, 1)
    (instant,) = store.encounters("a", "c", within_m=2, start=T0 + 9 * S, end=T0 + 9 * S)
    assert instant.latest_ns == instant.earliest_ns


def test_floors_and_the_odometry_of_two_robots_are_not_confused(store):
    here = legs((0, 0, 0), (30, 0, 0))
    upstairs = np.where((here.t_ns > T0 + 10 * S) & (here.t_ns < T0 + 14 * S), "floor-2", "floor-1")
    store.write(here.assign(frame=upstairs), track="agv")
    store.write(here, track="person", frame="floor-1")
    for name, x in ("r1", 100), ("r2", 200):
        store.write(here.assign(x=x), track=name, frame="floor-1")
        store.write(here, track=name, frame="odom")
    store.flush()
    found = [(e.track, e.earliest_ns, e.latest_ns) for e in store.encounters("*", "*", within_m=1)]
    assert found == [("agv", T0, T0 + 10 * S), ("agv", T0 + 14 * S, T0 + 30 * S)]
    (gap,) = store.unobserved_between("agv", "person", start=T0, end=T0 + 30 * S)
    assert (gap.from_ns, gap.to_ns, gap.other_frames) == (T0 + 10 * S, T0 + 14 * S, ("floor-2",))
    assert len(store.encounters("r1", "r2", within_m=1, frame="odom")) == 1
    with pytest.warns(UserWarning, match="Not checked.*'floor-2': person"):
        assert store.encounters("agv", "person", within_m=1, frame="floor-2") == []


def test_neighbouring_utm_zones_are_compared_and_far_ones_keep_their_own(store):
    places = {"a": (12.0, 32632), "b": (12.00001, 32633), "c": (-75.0, 32618), "d": (-75.0, 32618)}
    for name, (lon, code) in places.items():
        x, y = Transformer.from_crs(4326, code, always_xy=True).transform(lon, 48)
        store.write(legs((0, x, y), (2, x, y)), track=name, frame=f"EPSG:{code}")
    with pytest.warns(UserWarning, match="share no frame"):
        near, far = store.encounters("*", "*", within_m=1)
    assert (near.other, near.distance_m) == ("b", pytest.approx(0.746, abs=0.002))
    assert (far.track, far.frame) == ("c", "EPSG:32618")


def test_a_long_history_is_read_in_pieces_that_change_no_answer(store, monkeypatch):
    slow = Policy(max_gap_s=600, max_error_s=600)
    for year in 0, 2:
        start_ns = T0 + year * 365 * 86_400 * S
        for name, x in ("a", 0), ("b", 0.5):
            store.write(
                legs((0, x, 0), (50_000, x, x), hz=0.01, start_ns=start_ns), track=name, policy=slow
            )
    store.flush()
    whole = store.encounters("a", "b", within_m=1)
    assert [e.latest_ns - e.earliest_ns for e in whole] == [50_000 * S] * 2
    assert store.encounters("a", "b", within_m=1, limit=1) == whole[:1]
    monkeypatch.setattr(query, "_PIECE_EDGES", 20)
    with mock.patch.object(query, "approaches", wraps=maths.approaches) as compared:
        pieces = store.encounters("a", "b", within_m=1)
    assert [replace(e, error_m=0) for e in pieces] == [replace(e, error_m=0) for e in whole]
    assert 10 < compared.call_count < 100
    assert max(len(call.args[1]) for call in compared.call_args_list) <= 20


def test_tracks_that_are_far_apart_are_never_compared(store):
    rows = legs((0, 0, 0), (4, 1, 0), hz=1)
    store.write(
        Observation(track=f"r{n}", t_ns=row.t_ns, x=row.x + n % 20 * 10, y=n // 20 * 10)
        for n in range(300)
        for row in rows.itertuples()
    )
    store.write(rows.assign(y=0.5), track="visitor")
    with mock.patch.object(maths, "_compare", wraps=maths._compare) as compare:
        (found,) = store.encounters("*", "*", within_m=1)
    assert found.track == "r0"
    assert sum(len(call.args[4]) for call in compare.call_args_list) < 30


def test_a_damaged_segment_gives_an_error_and_no_all_clear(tmp_path):
    with Store(tmp_path) as store:
        near_miss(store)
        partition = partition_of("tag", store._wiring.log.partitions)
    flip_bit(tmp_path, "segments", 0, partition)
    with Store(tmp_path) as store:
        for ask in store.report, lambda: store.encounters("robot", "tag", within_m=2):
            with pytest.raises(VerificationError):
                ask()


def test_bad_questions_are_refused(store, monkeypatch):
    near_miss(store)
    for within_m in -1, float("nan"), float("inf"):
        with pytest.raises(InputError, match="0 or more metres"):
            store.encounters("robot", "tag", within_m=within_m)
    with pytest.raises(NotFoundError, match="Did you mean 'tag'"):
        store.encounters("robot", "tags", within_m=1)
    with pytest.raises(NotFoundError, match="frame 'mop'"):
        store.encounters("robot", "tag", within_m=1, frame="mop")
    monkeypatch.setattr(query, "ENCOUNTERS", 0)
    with pytest.raises(LimitError, match="shorter period"):
        store.encounters("robot", "tag", within_m=2)
