import hashlib

import numpy as np
import pytest

from replay.demo.scenarios import SCENARIOS, START_NS, objects, people, warehouse

DIGESTS = {
    "warehouse": "dc12c0fc1bba49ee",
    "people": "6e207e98d66b8e38",
    "objects": "c945475dddda8b9b",
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_seed_gives_the_same_observations_on_every_machine(name):
    track = SCENARIOS[name](7, 1, 1).tracks[0]
    columns = track.t_ns.astype("<i8").tobytes() + track.xyz.astype("<f8").tobytes()
    assert hashlib.sha256(columns).hexdigest()[:16] == DIGESTS[name]


@pytest.mark.parametrize("make", SCENARIOS.values())
def test_a_track_depends_on_its_seed_and_not_on_its_neighbours(make):
    first, second = make(1, 0.05, 2).tracks
    assert np.array_equal(make(1, 0.05, 1).tracks[0].xyz, first.xyz)
    assert not np.array_equal(make(2, 0.05, 1).tracks[0].xyz, first.xyz)
    assert not np.array_equal(second.xyz, first.xyz)
    assert first.name != second.name


@pytest.mark.parametrize("make", SCENARIOS.values())
def test_the_truth_moves_at_a_walking_pace_and_stops_inside_the_named_zones(make):
    scenario = make(0, 5, 1)
    track = scenario.tracks[0]
    seconds = np.diff(track.t_ns) / 1e9
    assert (seconds > 0).all()
    assert 0.7 < (np.linalg.norm(np.diff(track.true_xyz, axis=0), axis=1) / seconds).max() < 1.7
    assert np.array_equal(track.xyz, track.xyz.round(4))
    assert len({stop.place for stop in track.stops}) >= 3
    edges = [t_ns for stop in track.stops for t_ns in stop[1:]]
    assert edges == sorted(edges)
    assert edges[0] >= START_NS
    assert edges[-1] <= track.t_ns[-1]
    for place, from_ns, to_ns in track.stops:
        x0, y0, x1, y1 = scenario.zones[place]
        x, y, _ = track.true_xyz[slice(*np.searchsorted(track.t_ns, [from_ns, to_ns]))].T
        assert ((x0 < x) & (x < x1) & (y0 < y) & (y < y1)).all()


def test_robots_report_at_10_hz_with_2_cm_of_noise_and_go_to_charge():
    robot = warehouse(hours=4.5, tracks=1).tracks[0]
    assert np.array_equal(robot.t_ns, START_NS + np.arange(162_000) * 10**8)
    assert (robot.xyz - robot.true_xyz).std(axis=0) == pytest.approx([0.02] * 3, rel=0.01)
    assert {"dock", "charger"} < {stop.place for stop in robot.stops}
    assert robot.confidence is None


def test_people_have_gaps_and_their_outliers_have_low_confidence():
    person = people(hours=2, tracks=1).tracks[0]
    assert (np.diff(person.t_ns) > 5 * 10**9).sum() >= 5
    assert 0 < person.confidence.min() < person.confidence.max() < 1
    far = np.linalg.norm(person.xyz - person.true_xyz, axis=1) > 0.3
    assert far.any()
    assert (person.confidence[far] < 0.5).all()


def test_objects_mostly_rest():
    thing = objects(hours=6, tracks=1).tracks[0]
    assert 0.95 < sum(stop.to_ns - stop.from_ns for stop in thing.stops) / (6 * 3600e9) < 1


@pytest.mark.parametrize("make", SCENARIOS.values())
def test_the_shortest_scenario_has_one_row_and_an_empty_one_is_refused(make):
    assert len(make(0, 1e-9, 1).tracks[0].t_ns) == 1
    for arguments in (0, 0, 1), (0, 1, 0), (-1, 1, 1), (0, float("nan"), 1):
        with pytest.raises(ValueError, match="a scenario needs"):
            make(*arguments)
