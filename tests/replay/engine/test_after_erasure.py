"""Replays after `forget`, and what `--undo` leaves."""

import pandas as pd
import pytest

import replay
from pipeline import Store

T0 = 1741946400


def table(stop, start=0, robots="a"):
    rows = [(r, T0 + s, s + ord(r), s % 3) for s in range(start, stop) for r in robots]
    return pd.DataFrame(rows, columns=["robot", "t", "x", "y"])


def seconds(store, track="a"):
    return (store.observations(track).t_ns // 10**9 - T0).tolist()


def forget(store, track, first, last):
    store.forget(track, start=float(T0 + first), end=float(T0 + last))


def statuses(store, *times, track="a"):
    return [store.where(track, float(T0 + second)).status for second in times]


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as store:
        yield store


@pytest.mark.parametrize("resolution_m", [None, 10])
@pytest.mark.parametrize(
    ("periods", "erased"),
    [
        ([(10, 20)], range(10, 21)),
        ([(0, 20)], range(21)),
        ([(7, 7)], [7]),
        ([(50, 70)], []),
        ([(10, 20), (50, 70)], range(10, 21)),
    ],
)
def test_a_file_that_grows_after_forget_adds_only_later_rows(store, periods, erased, resolution_m):
    replay.replay(store, table(60), resolution_m=resolution_m)
    for period in periods:
        forget(store, "a", *period)
    for size in 90, 90, 120:
        replay.replay(store, table(size), resolution_m=resolution_m)
        assert seconds(store) == [second for second in range(size) if second not in erased]
    replay.undo(store, table(120))
    assert store.tracks() == []


def test_a_whole_part_of_a_growing_file_stays_erased(store):
    for size in 30, 60:
        replay.replay(store, table(size))
    forget(store, "a", 0, 29)
    assert replay.replay(store, table(90)).added == 30
    assert seconds(store) == list(range(30, 90))


def test_forgetting_one_robot_of_a_growing_file_doubles_no_other(store):
    replay.replay(store, table(60, robots="ab"))
    store.forget("b")
    replay.replay(store, table(90, robots="ab"))
    assert seconds(store) == list(range(90))


def test_other_rows_are_not_taken_for_a_capture_that_was_cut(store):
    replay.replay(store, table(60))
    forget(store, "a", 10, 20)
    result = replay.replay(store, table(90).assign(y=50))
    assert result.added == 90 and "another capture" in result.warnings[0]


@pytest.mark.parametrize("again", [{}, {"unit": "cm"}])
def test_undo_leaves_no_line_across_the_hole_until_it_is_filled(store, again):
    first, middle, last = (table(start + 2, start, "abcd") for start in (0, 2, 4))
    replay.replay(store, first)
    replay.replay(store, middle)
    replay.replay(store, last)
    replay.undo(store, middle)
    for track in "abcd":
        assert seconds(store, track) == [0, 1, 4, 5]
        assert statuses(store, 1.5, 2.5, 3.5, track=track) == ["last_seen"] * 3
    result = replay.replay(store, middle, **again)
    assert (result.added, result.warnings) == (8, ())
    assert statuses(store, 1.5, 2.5, 3.5) == ["interpolated"] * 3
    assert store.gaps() == [] and store.verify().failed == 0
    replay.undo(store, middle, **again)
    assert statuses(store, 2.5) == ["last_seen"]
    replay.undo(store, first)
    replay.undo(store, last)
    assert store.tracks() == [] and store.status().segments == 0


def test_a_longer_file_fills_the_hole_that_undo_left(store):
    replay.replay(store, table(2))
    replay.replay(store, table(4, 2))
    replay.undo(store, table(4, 2))
    assert replay.replay(store, table(6)).added == 4
    assert seconds(store) == list(range(6)) and store.gaps() == []
