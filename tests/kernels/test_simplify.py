import hashlib
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.events.policy import Policy
from pipeline.events.rows import Rows
from pipeline.kernels import simplify
from pipeline.kernels.interpolate import distance, interpolate
from pipeline.kernels.simplify import choose_anchors
from pipeline.tracks.runs import build_runs, simplified_runs
from pipeline.tracks.segment import encode_runs
from replay.bench.worst_cases import worst_cases
from replay.demo.scenarios import START_NS, warehouse

ONE_RUN = np.array([0])
SECOND = 10**9
NO_LIMIT = 10**18


def errors(t_ns, xyz, anchors):
    """The worst distance from the line, and the worst time from an anchor, in one run."""
    times = t_ns[anchors]
    before = np.searchsorted(times, t_ns, side="right") - 1
    metres = distance(xyz, interpolate(times, xyz[anchors], before, t_ns))
    nanoseconds = np.minimum(t_ns - times[before], times[np.searchsorted(times, t_ns)] - t_ns)
    return metres.max(), nanoseconds.max()


def fewest_anchors(t_ns, xyz, max_error_m, max_error_ns):
    """The exact optimum, by trying every shortcut."""
    fewest = [1] + [math.inf] * (len(t_ns) - 1)
    for i, j in itertools.combinations(range(len(t_ns)), 2):
        if fewest[i] + 1 < fewest[j]:
            metres, ns = errors(t_ns[i : j + 1], xyz[i : j + 1], [0, j - i])
            if metres <= max_error_m and ns <= max_error_ns:
                fewest[j] = fewest[i] + 1
    return fewest[-1]


def made_up_run(seed, n, noise=0.03, origin=0.0, digits=4):
    random = np.random.default_rng(seed)
    t_ns = START_NS + random.integers(1, SECOND // 5, n).cumsum()
    turns = random.normal(0, 0.05, (n, 3)) * (random.random((n, 1)) < 0.1)
    xyz = turns.cumsum(axis=0).cumsum(axis=0) + random.normal(0, noise, (n, 3)) + origin
    return t_ns, xyz.round(digits)


def steady(xyz):
    return START_NS + np.arange(len(xyz)) * SECOND, np.array(xyz, np.float64)


runs = st.builds(
    made_up_run,
    seed=st.integers(0, 2**32),
    n=st.integers(1, 300),
    noise=st.sampled_from([0, 0.01, 0.04, 0.06, 1]),
    origin=st.sampled_from([0, 5_812_345.678]),
    digits=st.sampled_from([1, 4, 15]),
)
bounds_m = st.sampled_from([0, 1e-300, 0.01, 0.1, 0.3, 1e6])
bounds_ns = st.sampled_from([0, SECOND // 10, SECOND, NO_LIMIT])


@given(st.lists(runs, min_size=1, max_size=4), bounds_m, bounds_ns)
def test_each_run_keeps_its_ends_and_both_bounds_whatever_its_neighbours(runs, bound_m, bound_ns):
    t_ns, xyz = map(np.concatenate, zip(*runs, strict=True))
    starts = np.cumsum([0] + [len(times) for times, _ in runs[:-1]])
    expected = []
    for start, (times, points) in zip(starts, runs, strict=True):
        anchors = choose_anchors(times, points, ONE_RUN, bound_m, bound_ns)
        assert (anchors[0], anchors[-1]) == (0, len(times) - 1)
        metres, nanoseconds = errors(times, points, anchors)
        assert metres <= bound_m
        assert nanoseconds <= bound_ns
        expected += (start + anchors).tolist()
    assert choose_anchors(t_ns, xyz, starts, bound_m, bound_ns).tolist() == expected


@pytest.mark.parametrize("origin", [0.0, 5_812_345.678])
def test_the_bound_is_decided_on_the_last_bit_of_the_measured_error(origin):
    for seed in range(300):
        t_ns, xyz = made_up_run(seed, 3 + seed % 3, origin=origin, digits=15)
        error, _ = errors(t_ns, xyz, [0, len(t_ns) - 1])
        assert len(choose_anchors(t_ns, xyz, ONE_RUN, error, NO_LIMIT)) == 2
        assert len(choose_anchors(t_ns, xyz, ONE_RUN, math.nextafter(error, 0), NO_LIMIT)) > 2


@pytest.mark.parametrize(
    ("noise", "bound_ns"), [(0, NO_LIMIT), (0.02, SECOND // 2), (0.04, SECOND)]
)
def test_anchors_are_within_a_few_percent_of_the_exact_optimum(noise, bound_ns):
    runs = [made_up_run(seed, 50, noise) for seed in range(12)]
    found = np.array([len(choose_anchors(*run, ONE_RUN, 0.1, bound_ns)) for run in runs])
    fewest = np.array([fewest_anchors(*run, 0.1, bound_ns) for run in runs])
    assert (found >= fewest).all()
    assert found.sum() <= 1.05 * fewest.sum()


def test_a_stop_on_a_straight_line_is_kept():
    t_ns, xyz = steady([(x, 0, 0) for x in [0, 1, 2, 2, 2, 2, 3, 4]])
    assert choose_anchors(t_ns, xyz, ONE_RUN, 0.1, NO_LIMIT).tolist() == [0, 2, 5, 7]


@pytest.mark.parametrize("speed", [0, 0.25])
def test_exactly_steady_motion_needs_two_anchors_at_a_bound_of_zero(speed):
    t_ns, xyz = steady([(5e6 + i * speed, 7.1, 0) for i in range(8193)])
    assert choose_anchors(t_ns, xyz, ONE_RUN, 0, NO_LIMIT).tolist() == [0, 8192]


def test_the_time_bound_counts_to_the_nearest_anchor_on_either_side():
    t_ns, xyz = steady(np.zeros((184, 3)))
    assert choose_anchors(t_ns, xyz, ONE_RUN, 0.1, 30 * SECOND).tolist() == [0, 61, 122, 183]


@pytest.mark.parametrize("case", worst_cases(8192).items(), ids=lambda case: case[0])
def test_the_bounds_hold_when_the_cap_on_work_is_reached(case):
    t_ns, xyz = case[1]
    metres, ns = errors(t_ns, xyz, choose_anchors(t_ns, xyz, ONE_RUN, 0.1, 30 * SECOND))
    assert metres <= 0.1
    assert ns <= 30 * SECOND


@pytest.mark.parametrize("case", worst_cases(1000).items(), ids=lambda case: case[0])
def test_rows_visited_stay_in_proportion_to_the_rows(case, monkeypatch):
    """Runs the kernel as plain Python, and counts its reads of a time stamp."""

    class Counted(list):
        reads = 0

        def __getitem__(self, row):
            Counted.reads += 1
            return super().__getitem__(row)

    t_ns, xyz = case[1]
    compiled = choose_anchors(t_ns, xyz, ONE_RUN, 0.1, NO_LIMIT)
    for name, function in vars(simplify).items():
        if hasattr(function, "py_func"):
            monkeypatch.setattr(simplify, name, function.py_func)
    search = simplify._search
    monkeypatch.setattr(simplify, "_search", lambda t, *rest: search(Counted(t.tolist()), *rest))
    assert choose_anchors(t_ns, xyz, ONE_RUN, 0.1, NO_LIMIT).tolist() == compiled.tolist()
    assert len(t_ns) < Counted.reads < 60 * len(t_ns)


def test_the_search_recovers_after_a_hard_stretch():
    t_ns, xyz = worst_cases(8192)["noise filling a cube"]
    xyz[1000:] = 0
    assert (choose_anchors(t_ns, xyz, ONE_RUN, 0.1, NO_LIMIT) > 1000).sum() <= 13  # Scans double.


def test_coordinates_that_overflow_are_kept_as_anchors():
    t_ns, xyz = steady([(x, 0, 0) for x in [-1.7e308, 0, 1.7e308]])
    assert choose_anchors(t_ns, xyz, ONE_RUN, 0.1, NO_LIMIT).tolist() == [0, 1, 2]


def test_a_robots_anchors_never_change_by_accident():
    robot = warehouse(seed=1, hours=0.25, tracks=1).tracks[0]
    anchors = choose_anchors(robot.t_ns, robot.xyz, ONE_RUN, 0.1, 30 * SECOND)
    digest = hashlib.sha256(anchors.astype("<i8").tobytes()).hexdigest()[:16]
    assert (len(anchors), digest) == (175, "b493199b5f9ecbdb")


def test_any_memory_layout_gives_the_same_anchors_with_one_compilation():
    t_ns, xyz = made_up_run(0, 200)
    expected = choose_anchors(t_ns, xyz, ONE_RUN, 1.0, SECOND).tolist()
    unaligned = np.frombuffer(b"\0" + t_ns.tobytes(), np.int64, offset=1)
    starts = np.frombuffer(bytes(4), np.int32)
    assert choose_anchors(unaligned, np.asfortranarray(xyz), starts, 1, SECOND).tolist() == expected
    assert len(simplify._search.signatures) == 1
    assert xyz.flags.writeable


@given(st.integers(0, 999), st.integers(1, 200), st.sampled_from([0.0, 0.1, 1.0]), st.booleans())
def test_sealing_measures_the_same_bits_as_the_reference(seed, n, bound_m, far):
    random = np.random.default_rng(seed)
    t_ns = START_NS + (random.integers(1, SECOND, n) * random.choice([1] * 9 + [20], n)).cumsum()
    xyz = random.normal(0, 0.03, (n, 3)).cumsum(axis=0) + far * 5812345.678
    rows = Rows.in_frame(t_ns, xyz, confidence=random.random(n))
    policy = Policy(max_error_m=bound_m, max_error_s=4)

    def choose(stamps, starts):
        return choose_anchors(stamps.t_ns, stamps.xyz, starts, bound_m, policy.max_error_ns)

    sealed, reference = simplified_runs(rows, policy), build_runs(rows, policy, choose)
    assert encode_runs(sealed) == encode_runs(reference)
    assert sealed.error_m.tobytes() == reference.error_m.tobytes()
    assert sealed.error_ns.tolist() == reference.error_ns.tolist()


def test_no_rows_give_no_anchors():
    nothing = np.empty(0, np.int64)
    assert choose_anchors(nothing, np.empty((0, 3)), nothing, 0.1, SECOND).tolist() == []


@pytest.mark.parametrize(
    ("rows", "starts", "bound_m", "message"),
    [
        (4, [0], 0.1, "shape"),
        (5, [1], 0.1, "starts"),
        (5, [0, 5], 0.1, "starts"),
        (5, [0, 3, 2], 0.1, "starts"),
        (5, [0], -0.1, "negative"),
        (5, [0], math.nan, "negative"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(rows, starts, bound_m, message):
    with pytest.raises(ValueError, match=message):
        choose_anchors(np.arange(5), np.zeros((rows, 3)), np.array(starts), bound_m, SECOND)
