"""The gap limit, and the warnings that come from a capture as a whole."""

import re

import numpy as np
import pytest

import replay
from pipeline.api.store import Store
from pipeline.events.times import format_time
from replay.engine.capture import PART_ROWS
from tests.support.tables import read_text


def _csv(**tracks):
    rows = (f"{name},{t},{x},0\n" for name, own in tracks.items() for t, x in own)
    return "robot,t [s],x,y\n" + "".join(rows)


def _every(step_s, count=40):
    return [(i * step_s, i * step_s) for i in range(count)]


@pytest.mark.parametrize(("step_s", "gap_s"), [(0.1, 5), (1, 5), (2, 10), (60, 180), (3600, 10800)])
def test_the_gap_limit_follows_the_rate_and_not_the_pauses(tmp_path, step_s, gap_s):
    rows = [*_every(step_s), (10**6, 0), (2 * 10**6, 0)]
    assert read_text(tmp_path, _csv(r=rows)).found.max_gap_s == (gap_s, gap_s)


def test_each_track_has_its_own_gap_limit_unless_a_flag_gives_one(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(_csv(quick=[*_every(1), (100, 0)], slow=_every(60), brief=[(0, 0), (900, 0)]))
    with Store(tmp_path / "rate") as store:
        assert replay.replay(store, path).captures[0].max_gap_s == (5, 180)
        statuses = [store.where(track, 90.0).status for track in ("quick", "slow", "brief")]
        assert statuses == ["last_seen", "interpolated", "last_seen"]
    with Store(tmp_path / "flag") as store:
        replay.replay(store, path, max_gap_s=10)
        assert store.where("slow", 90.0).status == "last_seen"


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ([(i / 10, i * 100) for i in range(50)], "1,000 m/s.*--unit"),
        ([(i / 10, i % 2 * 20) for i in range(50)], "share an id"),
        ([(i // 10, i / 10) for i in range(50)], "stamps may be rounded"),
        (_every(1)[::-1], "not in time order"),
        (_every(1)[20:] + _every(1)[:20], "back by 39 s at line 22"),
    ],
)
def test_signs_of_misreading_warn(tmp_path, rows, warning):
    assert re.search(warning, read_text(tmp_path, _csv(r=rows)).warnings)


@pytest.mark.parametrize("row", [1, 5000, PART_ROWS, PART_ROWS + 9])
def test_one_jump_is_named_wherever_it_is_and_its_rows_stay(tmp_path, row):
    table = read_text(tmp_path, _csv(r=[(t, 900 * (t >= row)) for t in range(PART_ROWS + 10)]))
    (warning,) = table.found.warnings
    assert f"jumps 900.0 m in 1 s at {format_time(row * 10**9)}" in warning
    assert len(table.rows) == PART_ROWS + 10


@pytest.mark.parametrize(
    "rows",
    [
        [(t / 10, 1.5 * min(t / 10, 10) ** 2 + 3 * max(t - 100, 0)) for t in range(200)],
        [(t / 10, t // 10 * 12) for t in range(300)],
        [(60 * t, 900 * (t > 5)) for t in range(12)],
    ],
    ids=["a car sets off", "a logger repeats each fix", "a short drive between two fixes"],
)
def test_what_a_vehicle_can_do_is_no_jump(tmp_path, rows):
    assert "jumps" not in read_text(tmp_path, _csv(r=rows)).warnings


def test_the_bound_named_for_a_noisy_track_does_help(tmp_path):
    noisy = np.arange(2000) / 10 + np.random.default_rng(0).normal(0, 0.2, 2000)
    (path := tmp_path / "a.csv").write_text(_csv(r=zip(np.arange(2000) / 10, noisy, strict=True)))
    with Store(tmp_path / "tight") as store:
        tight = replay.replay(store, path)
    bound = float(re.search(r"--max-error ([\d.]+)", tight.warnings[0])[1])
    with Store(tmp_path / "wide") as store:
        wide = replay.replay(store, path, max_error_m=bound)
    assert tight.anchors > 1000 and wide.anchors <= 200 and bound <= 0.5 and not wide.warnings
