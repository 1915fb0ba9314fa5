"""Each kind of rule, on tracks whose right alerts are plain."""

import numpy as np
import pytest

from pipeline.events.policy import Policy
from pipeline.events.rules import Rule, state_test
from pipeline.events.state import Change, state_break
from pipeline.kernels.degrees import convert_ring
from tests.support.watching import PIT, Watching, box, rule_set, slices


def path(*corners, hertz=10, noise_m=0.0):
    """Points along straight legs between (seconds, x, y) corners."""
    times, xs, ys = np.array(corners, float).T
    t = np.arange(round(times[0] * hertz), round(times[-1] * hertz) + 1) / hertz
    noise = np.random.default_rng(0).normal(0, noise_m, (2, len(t)))
    xy = np.interp(t, times, xs) + noise[0], np.interp(t, times, ys) + noise[1]
    return list(zip(t.tolist(), *(each.tolist() for each in xy), strict=True))


def test_an_entry_lasts_from_border_to_border():
    watching = Watching(enters="pit").feed(path((0, 0.05, 0), (10, 10.05, 0)))
    assert watching.periods == [(3.95, 5.95)]
    (start,) = watching.starts
    assert (start.x, start.y, start.frame) == (pytest.approx(4), 0, "map")
    assert (start.first_offset, start.last_offset) == (39, 40)


def test_a_zone_crossed_between_two_fixes_counts():
    assert Watching(enters="pit").feed([(0, 0, 0), (1, 10, 0)]).periods == [(0.4, 0.6)]


@pytest.mark.parametrize(
    "points", [[(0, 0, 0), (6, 10, 0)], [(0, 0, 0), (0.5, None, 0), (1, 10, 0)]]
)
def test_no_zone_is_crossed_in_a_gap(points):
    assert Watching(enters="pit").feed(points).periods == []


def test_a_track_first_seen_inside_has_entered_and_one_seen_outside_has_not_left():
    assert Watching(enters="pit").feed([(1, 5, 0)]).periods == [(1, None)]
    assert Watching(leaves="pit").feed([(1, 0, 0), (2, 1, 0)]).periods == []


def test_leaving_lasts_until_the_track_is_back():
    watching = Watching(leaves="pit").feed(path((0, 5, 0), (5, 10, 0), (10, 5, 0)))
    assert watching.periods == [(1, 9)]


@pytest.mark.parametrize(("noise_m", "bound_m"), [(0.02, 0.1), (0.1, 0.1), (0.4, 0.5)])
def test_noise_on_a_border_is_one_alert(noise_m, bound_m):
    points = path((0, 4, 0), (300, 4, 0), noise_m=noise_m)
    record = slices(points, policy=Policy(max_error_m=bound_m))
    assert len(Watching(enters="pit").take(record).periods) == 1
    assert Watching(leaves="pit").take(record).periods == []


def test_repeated_and_late_rows_change_nothing():
    points = path((0, 0, 0), (10, 10, 0))
    again = points[:55] + points[30:55] + points[55:] + points[40:60]
    for definition in ({"enters": "pit"}, {"speed_over_m_per_s": 0.5}):
        wanted = Watching(**definition).feed(points).periods
        assert Watching(**definition).feed(again, at_s=10).periods == wanted != []


def test_a_track_whose_clock_was_set_back_is_followed_again_after_a_minute():
    watching = Watching(enters="pit").feed([(9000, 0, 5)], at_s=0)
    watching.feed(path((1, 0, 5), (70, 0, 0), (80, 10, 0), hertz=1))
    assert watching.periods == [(74, 76)]


def test_speeding_is_one_alert_with_its_speed():
    points = path((0, 0, 9), (10, 10, 9), (20, 40, 9), (30, 50, 9), noise_m=0.02)
    watching = Watching(speed_over_m_per_s=2).feed(points)
    assert watching.periods == [(10, 20)]
    assert watching.starts[0].value == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("hertz", [1, 10])
@pytest.mark.parametrize("at", range(10, 16))
def test_one_outlier_or_one_jump_is_no_speeding(hertz, at):
    points = path((0, 0, 9), (30, 30, 9), hertz=hertz)
    outlier = [(t, x, y + 50 * (n == at)) for n, (t, x, y) in enumerate(points)]
    jump = [(t, x, y + 50 * (n >= at)) for n, (t, x, y) in enumerate(points)]
    assert Watching(speed_over_m_per_s=1.5).feed(outlier).periods == []
    assert Watching(speed_over_m_per_s=1.5).feed(jump).periods == []


def test_cruising_at_the_limit_is_no_storm():
    points = path((0, 0, 9), (300, 450, 9), noise_m=0.02)
    assert len(Watching(speed_over_m_per_s=1.5).feed(points).periods) <= 2


def test_a_stop_is_one_alert_through_noise_and_an_outlier():
    points = path((0, 0, 9), (10, 10, 9), (70, 10, 9), (80, 20, 9), noise_m=0.05)
    points[500] = 50, 30, 30
    ((start, end),) = Watching(still_for_s=30).feed(points).periods
    assert (start, end) == (pytest.approx(10, abs=0.7), pytest.approx(70, abs=0.7))
    assert Watching(still_for_s=62).feed(points).periods == []


def test_a_rule_holds_only_inside_or_outside_its_zone():
    parked = path((0, 5, 0), (20, 5, 0))
    assert Watching(still_for_s=5, outside="pit").feed(parked).periods == []
    assert Watching(still_for_s=5, inside="pit").feed(parked).periods == [(0, None)]
    fast = path((0, -20, 0), (10, 30, 0))
    assert Watching(speed_over_m_per_s=2, inside="pit").feed(fast).periods == [(4.8, 5.2)]


def test_a_track_that_appears_in_two_zones_was_never_in_only_one():
    zones = PIT, box("safe", 4.5, -0.5, 5.5, 0.5)
    assert Watching(zones, enters="pit", outside="safe").feed([(0, 5, 0)]).periods == []


def test_a_rule_covers_only_its_tracks():
    watching = Watching(enters="pit", tracks=["agv-*"])
    watching.feed([(0, 5, 0)], track="agv-1").feed([(0, 5, 0)], track="person-1")
    assert [start.track for start in watching.starts] == list(watching.watch.tracks) == ["agv-1"]


def test_a_silence_lasts_from_the_last_row_until_the_next():
    watching = Watching(silent_for_s=5).feed([(0, 0, 0), (1, 1, 0)])
    assert not watching.watch.silence_is_due(5999)
    watching.watch.judge_silence(6000)
    assert not watching.watch.silence_is_due(99_000)
    assert watching.feed([(20, None, 0)]).periods == [(1, None)]
    assert watching.feed([(30, 2, 0)]).periods == [(1, 30)]


def test_a_silence_that_no_tick_saw_is_found_when_the_track_returns():
    assert Watching(silent_for_s=5).feed([(1, 0, 0), (30, 1, 0)]).periods == [(1, 30)]


def test_a_slow_clock_and_rows_that_were_held_up_are_no_silence():
    slow = Watching(silent_for_s=5)
    for second in range(20):
        slow.feed([(second / 2, 0, 0)], at_s=9000 + second)
        slow.watch.judge_silence((9001 + second) * 1000)
    held = Watching(silent_for_s=5).feed([(0, 0, 0)]).feed([(1, 0, 0), (2, 0, 0)], at_s=600)
    assert slow.periods == held.periods == []


@pytest.mark.parametrize(
    ("test", "values", "periods"),
    [
        ("paused=true", [False, True, True, False], [(1, 3)]),
        ("mode=manual", ["AUTOMATIC", "MANUAL", None], [(1, 2)]),
        ("e_stop != NONE", ["NONE", "MANUAL", "REMOTE", "NONE"], [(1, 3)]),
        ("errors=jam", ["bump", "bump,jam", "jammed"], [(1, 2)]),
        ("errors!=", [None, "bump", "", "jam"], [(1, 2), (3, None)]),
        ("battery<20", [21.0, 19.0, 18.0, "low", 80.0], [(1, 3)]),
        ("battery<20", [20.0, 19.0, 20.0, 19.0, 20.7, 21.0], [(1, 5)]),
        ("load=2", [1.0, 2.0], [(1, None)]),
    ],
)
def test_a_state_holds_while_its_value_is_so(test, values, periods):
    watching = Watching(state=test)
    field = state_test(test).field
    changes = [Change(n * 10**9, field, value) for n, value in enumerate(values)]
    assert watching.take(slices([], changes=changes)).periods == periods
    assert (watching.starts[0].value, watching.starts[0].x) == (values[1], None)


def test_a_late_change_is_passed_over_and_a_break_ends_a_state():
    watching = Watching(state="paused=true").feed([(1, 3, 4)])
    for change in (Change(2 * 10**9, "paused", True), Change(10**9, "paused", False)):
        watching.take(slices([], changes=[change]))
    assert (watching.periods, watching.starts[0].x) == ([(2, None)], 3)
    assert watching.take(slices([], changes=[state_break(5 * 10**9)])).periods == [(2, 5)]


def test_a_late_change_that_is_already_overtaken_raises_and_ends_nothing():
    for value in (True, False):
        watching = Watching(state="paused=true").feed([(9, 0, 0)])
        watching.take(slices([], changes=[Change(10**9, "paused", value)]))
        late = [Change(3 * 10**9, "paused", not value), Change(4 * 10**9, "paused", value)]
        assert watching.take(slices([], changes=late)).periods == [(1, None)] * value


def test_odometry_beside_the_map_doubles_no_alert_and_hides_no_crossing():
    speeding, entering = Watching(speed_over_m_per_s=2), Watching(enters="pit")
    for t, x, y in path((0, 0, 0), (4, 28, 0), hertz=1):
        for watching in (speeding, entering):
            watching.feed([(t, x, y)]).feed([(t + 0.5, x + 100, y)], frame="odom")
    assert len(speeding.periods) == len(entering.periods) == 1


def test_a_track_on_another_floor_has_left_its_zones_and_crosses_none():
    left = Watching(enters="pit").feed([(0, 5, 0)])
    assert left.feed(path((1, 5, 0), (9, 5, 0)), frame="upstairs").periods == [(0, 0)]
    back = Watching(enters="pit").feed([(0, 0, 0)]).feed([(2, 5, 0)], frame="upstairs")
    assert back.feed([(4, 10, 0)]).periods == []


def test_a_zone_holds_across_a_utm_border():
    zone = box("pit", 699_990, 5_300_000, 700_010, 5_300_020, "EPSG:32632")
    x, y = convert_ring(np.array(zone.rings[0]), zone.frame, "EPSG:32633").mean(axis=0).tolist()
    watching = Watching([zone], enters="pit").feed([(0, x, y)], frame="EPSG:32633")
    assert watching.periods == [(0, None)]


def test_changing_a_rule_ends_its_alerts_and_a_new_one_knows_where_tracks_are():
    watching = Watching(still_for_s=5).feed(path((0, 5, 0), (20, 5, 0)))
    rules = Rule(name="rule", still_for_s=5, outside="pit"), Rule(name="in", enters="pit")
    watching.watch.change_rules(rule_set(*rules))
    assert watching.periods == [(0, 20), (20, None)]
    assert [start.rule for start in watching.starts] == ["rule", "in"]


def test_idle_tracks_are_dropped_unless_an_alert_or_a_zone_holds_them():
    watching = Watching(leaves="pit").feed([(0, 5, 0)], track="in").feed([(0, 0, 0)], track="out")
    watching.watch.drop_idle(2 * 3_600_000)
    assert list(watching.watch.tracks) == ["in"]
