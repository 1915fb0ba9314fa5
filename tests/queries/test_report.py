import csv
import io
import re
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.signal import lfilter

from pipeline import InputError, Policy, Store
from pipeline.events import limits
from pipeline.events.errors import LimitError
from pipeline.events.times import to_ns
from pipeline.queries import edges
from pipeline.queries import report as query
from replay import replay
from tests.support.sites import dense_at, fleet_in_frames, in_frame
from tests.support.tracks import T0, S, legs


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


def stroll(speed, **options):
    """16 m in three legs, within ten minutes of standing."""
    stops = [(0, 0, 0), (100, 0, 0), (100 + 8 / speed, 8, 0), (300, 8, 0), (300 + 4 / speed, 8, 4)]
    return legs(*stops, (400, 8, 4), (400 + 4 / speed, 8, 0), (600, 8, 0), **options)


def curve(x, y, hz, seconds=120):
    t_s = np.arange(seconds * hz + 1) / hz
    return pd.DataFrame({"t_ns": T0 + (t_s * S).round().astype(np.int64), "x": x(t_s), "y": y(t_s)})


def length(data):
    return np.hypot(np.diff(data.x), np.diff(data.y)).sum()


def with_and_without_source(store):
    store.flush()
    yield store.report()
    quick = store.report(source=False)
    store.prune(older_than_days=0)
    with pytest.warns(UserWarning, match="pruned"):
        assert store.report() == quick
    yield quick


def test_distance_and_time_moving_leave_out_noise(store):
    speeds = {}
    for hz, speed, noise_m in [
        (10, 1.3, 0.1),
        (10, 0.3, 0.1),
        (1, 1.3, 0.1),
        (30, 1.3, 0.1),
        (10, 0.1, 0.1),
        (5, 0.3, 0.3),
        (10, 1.3, 0.04),
        (10, 0.3, 0.02),
    ]:
        speeds[name := f"{hz} Hz, {speed} m/s, {noise_m} m"] = speed, noise_m
        store.write(stroll(speed, hz=hz, noise_m=noise_m), track=name)
    for rows in with_and_without_source(store):
        for row in rows:
            assert row.distance_m == pytest.approx(16, rel=0.06), row.track
            speed, noise_m = speeds[row.track]
            share = 0.25 if speed > noise_m else 0.6  # a slow walk partly hides in its noise
            assert row.moving_s == pytest.approx(16 / speed, rel=share), row.track


def test_a_clean_track_keeps_its_length_curves_included(store):
    tracks = {
        "stroll": stroll(1.3, hz=10),
        "tight circle": curve(lambda t: np.cos(t) / 2, lambda t: np.sin(t) / 2, 20),
        "wide circle": curve(lambda t: 50 * np.cos(t / 4), lambda t: 50 * np.sin(t / 4), 5),
        "eight": curve(lambda t: 3 * np.sin(t / 4), lambda t: 1.5 * np.sin(t / 2), 10),
        "slalom in mm": curve(lambda t: t, lambda t: np.sin(t) / 2, 50).round(3),
        "shuttle": curve(lambda t: abs(t % 8 - 4), lambda t: 0 * t, 1),
        "creep": curve(lambda t: t / 100, lambda t: 0 * t, 10),
    }
    for name, data in tracks.items():
        store.write(data, track=name)
    for rows, pruned in zip(with_and_without_source(store), (False, True), strict=True):
        for row in rows:
            assert row.distance_m == pytest.approx(length(tracks[row.track]), rel=0.01), row.track
            assert row.from_anchors == pruned


def test_outliers_drift_and_a_noisy_stop_on_a_clean_track_add_nothing(store):
    spiky = stroll(1.3, hz=10, noise_m=0.03)
    spiky.loc[60::170, "y"] += 4
    store.write(spiky, track="spiky")
    drifting = stroll(1.3, hz=10)
    steps = np.random.default_rng(0).normal(0, 0.02, (len(drifting), 2))
    drifting[["x", "y"]] += lfilter([1], [1, -0.98], steps, axis=0)  # 10 cm, over 5 s
    store.write(drifting, track="drifting")
    drive = legs((0, 0, 0), (400, 400, 0), hz=10)
    store.write(drive, track="parked badly")
    store.write(legs((400.1, 400, 0), (500, 400, 0), hz=10, noise_m=0.1), track="parked badly")
    assert [row.distance_m for row in store.report()] == pytest.approx([16, 400, 16], rel=0.05)


def test_a_radios_echoes_that_last_a_few_fixes_add_nothing(store):
    walk = stroll(1.3, hz=10, noise_m=0.05)
    for fix in range(3):
        walk.loc[60 + fix :: 50, "y"] += 4 - fix
    store.write(walk, track="tag")
    assert store.report()[0].distance_m == pytest.approx(16, rel=0.05)


@pytest.mark.parametrize(
    ("capture", "metres", "share"),
    [("poses/freiburg1_xyz-groundtruth.txt", 9.16, 0.01), ("poses/udel_arl.txt", 2480.7, 0.01)],
)
def test_real_clean_captures_keep_their_length(store, shared, capture, metres, share):
    replay(store, shared / "data" / capture)
    assert store.report()[0].distance_m == pytest.approx(metres, rel=share)


@given(st.integers(0, 2**32))
@settings(max_examples=12)
def test_a_report_agrees_with_the_dense_data_across_frames(seed):
    rng = np.random.default_rng(seed)
    start, end = sorted((T0 + rng.uniform([-5, 20], [20, 120]) * S).astype(np.int64).tolist())
    with (
        TemporaryDirectory() as folder,
        mock.patch.object(limits, "WINDOW_ROWS", 24),
        mock.patch.object(edges, "PIECE_NS", int(rng.choice([15, 3600])) * S),
        mock.patch.object(query, "_SEGMENTS_AT_ONCE", 2),
        Store(folder) as store,
    ):
        tracks, placing_m = fleet_in_frames(store, rng)
        centre = tracks["t0"].seen[["x", "y"]].mean().to_numpy()
        store.zones.add("bay", box=(*(centre - 1.5), *(centre + 1.5)), frame="map")
        rows, heat = store.report(start=start, end=end), store.heat_maps(start=start, end=end)
    step_s = 0.002
    times, places = np.arange(start, end, round(step_s * S)), []
    for row in rows:
        case = tracks[row.track]
        xy = dense_at(case, times)
        assert row.moving_s + row.idle_s + row.unobserved_s == pytest.approx((end - start) / S)
        assert min(row.moving_s, row.idle_s) >= 0
        assert row.unobserved_s == pytest.approx(np.isnan(xy[:, 0]).sum() * step_s, abs=0.05)
        beyond, room = (np.abs(xy - centre) - 1.5).max(axis=1), row.error_m + 2 * placing_m
        least, most = ((beyond <= side).sum() * step_s for side in (-room, room))
        assert least - 0.1 <= row.dwell_s.get("bay", 0) <= most + 0.1
        dense_m = np.nansum(np.hypot(*np.diff(xy, axis=0).T))
        if case.noise_m == 0:
            assert row.distance_m == pytest.approx(dense_m, rel=0.01, abs=0.02)
        assert row.distance_m <= dense_m + 0.02 + 8 * case.noise_m
        places.append(xy[~np.isnan(xy[:, 0])])
    places = np.concatenate(places)
    assert sum(each.seconds.sum() for each in heat) == pytest.approx(len(places) * step_s, abs=0.2)
    for each in heat:
        room = each.cell_m + max(row.error_m for row in rows) + 2 * placing_m
        middle = np.average(each.xy, axis=0, weights=each.seconds)
        assert each.frame == "map" and np.hypot(*(middle - places.mean(axis=0))) <= room


def test_days_are_those_of_the_time_zone_and_alerts_count_when_they_start(store):
    store.zones.add("east", box=(4000, -1, 5000, 1), frame="map")
    store.rules.add("in-east", enters="east")
    start_ns = to_ns("2025-03-29T22:00:00Z")  # an hour before a day of 23 hours in Berlin
    drive = legs((0, 0, 0), (7200, 7200, 0), hz=0.25, start_ns=start_ns)
    store.write(drive, track="tug")
    store.flush()
    asked = {"by": "day", "timezone": "Europe/Berlin"}
    first, second = store.report(**asked)
    assert (first.day, second.day) == ("2025-03-29", "2025-03-30")
    assert (first.distance_m, second.distance_m, first.moving_s) == pytest.approx((3600,) * 3)
    assert (first.alerts, second.alerts_by_rule) == (0, {"in-east": 1})
    assert (first.dwell_s, second.dwell_s) == ({}, {"east": pytest.approx(1000)})
    (day,) = store.report(start="2025-03-30", end="2025-03-30", **asked)
    assert (day.from_ns, day.moving_s, day.unobserved_s) == (second.from_ns, 3600, 22 * 3600)
    assert [row.day for row in store.report(by="day")] == ["2025-03-29"]
    assert store.report(start=start_ns + 4500 * S)[0].alerts == 0


def test_frames_in_parallel_count_once_and_floors_add_up(store):
    line = legs((0, 0, 0), (100, 100, 0))
    store.frames.add("uwb", to="map", rotate_degrees=90, shift_m=(1, 2))
    store.zones.add("bay", box=(10, -1, 30, 1), frame="map")
    for frame, data in ("map", line), ("odom", line), ("uwb", in_frame(line, 90, (1, 2))):
        store.write(data, track="both", frame=frame)
    store.write(line[:201], track="lift", frame="floor-1")
    store.write(line[300:].assign(y=500), track="lift", frame="floor-2")
    store.flush()
    both, lift = store.report()
    assert (both.distance_m, both.moving_s, both.dwell_s["bay"]) == pytest.approx((100, 100, 20))
    assert (lift.distance_m, lift.unobserved_s) == pytest.approx((80, 20))
    totals = {heat.frame: heat.seconds.sum() for heat in store.heat_maps()}
    assert totals == pytest.approx({"map": 100, "floor-1": 40, "floor-2": 40})


def test_a_link_is_one_line_with_no_distance_across_its_join(store):
    store.write(legs((0, 0, 0), (10, 10, 0)), track="id-1")
    store.write(legs((13, 50, 0), (23, 60, 0)), track="id-2")
    store.link("id-*", "ada")
    (row,) = store.report()
    assert (row.track, row.distance_m, row.unobserved_s) == ("ada", pytest.approx(20), 3)


def test_it_needs_no_text_index_and_never_counts_the_future(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_SEMANTIC", "false")
    with Store(tmp_path) as store:
        assert store.report(output=io.BytesIO(), format="html") == []
        store.write(legs((0, 0, 0), (10, 10, 0)), track="a", policy=Policy(compress=False))
        store.flush()
        with pytest.raises(InputError, match="semantic"):
            store.phases("a")
        (row,) = store.report(start=T0, end="2100-01-01T00:00:00Z")
        assert row.moving_s == 10 and row.to_ns < to_ns("2099-01-01T00:00:00Z")
        assert store.report(end=T0 - S)[0].unobserved_s == 0


def test_files_keep_names_as_text_and_the_page_holds_its_floor_plan(store, tmp_path):
    name, zone = "=cmd|<script>", '<img src="x">;=1'
    store.write(legs((0, 0, 0), (10, 10, 0), (60, 10, 0)), track=name)
    store.zones.add(zone, box=(9, -1, 11, 1))
    Image.new("L", (40, 20), 200).save(tmp_path / "plan.png")
    store.maps.add(tmp_path / "plan.png", frame="map", resolution_m=0.5, origin_m=(-5, -5))
    for suffix in "csv", "html":
        store.report(output=tmp_path / f"report.{suffix}")
    (row,) = csv.DictReader((tmp_path / "report.csv").open())
    assert (row["track"], row["distance_m"]) == (f"'{name}", "10.000")
    assert row["""dwell_s:<img src="x">;'=1"""] == "51.000"
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "<img" not in page and "=cmd|&lt;script&gt;" in page
    assert re.findall(r'(?:href|src)="(\w+:\w+/\w+)', page) == ["data:image/png"]
    assert 'class="heat"' in page


def test_a_wild_fix_leaves_the_heat_map_its_detail(store):
    data = legs((0, 0, 0), (20, 20, 0), (600, 20, 0), hz=10)
    data.loc[3000, "x"] = 5e5
    store.write(data, track="a")
    (heat,) = store.heat_maps()
    assert heat.cell_m <= 0.25 and heat.seconds.sum() == pytest.approx(600)
    assert heat.xy[heat.seconds.argmax()] == pytest.approx((20, 0), abs=heat.cell_m)


def test_bad_questions_are_refused(store, monkeypatch, tmp_path):
    store.write(legs((0, 0, 0), (10, 10, 0)), track="a")
    for options, says in [
        ({"by": "week"}, "by day"),
        ({"timezone": "Mars/Olympus"}, "no time zone"),
        ({"timezone": "../etc"}, "no time zone"),
        ({"timezone": "Europe"}, "no time zone"),
        ({"start": "2025-02-30"}, "not a time"),
        ({"output": tmp_path / "report.pdf"}, "names no format"),
    ]:
        with pytest.raises(InputError, match=says):
            store.report(**options)
    assert store.report(timezone="utc") == store.report()
    monkeypatch.setattr(query, "REPORT_ROWS", 5)
    with pytest.raises(LimitError, match="shorter period"):
        store.report(start=T0, by="day")
