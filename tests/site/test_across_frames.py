"""Questions in a frame that a transform leads into."""

import io
import json
import math
import warnings

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Transformer

from pipeline import NotFoundError, Store
from pipeline.tracks.transforms import Rigid
from tests.support.cli import run
from tests.support.tracks import T0, S, cases, dense_steps, legs, stored

BY = ("uwb->map",)


def in_uwb(rows):
    """The same walk as a frame sees it that is turned by 90 degrees and shifted by 10, 0."""
    return rows.assign(x=rows.y, y=10 - rows.x)


def at(second):
    return T0 + round(second * S)


def spans(found, first="from_ns", last="to_ns"):
    return [tuple(round((getattr(e, end) - T0) / S, 4) for end in (first, last)) for e in found]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Each track walks along the x axis of `map` at 1 m/s."""
    folder, walk = tmp_path_factory.mktemp("site"), legs((0, 0, 0), (40, 40, 0))
    second = (walk.t_ns - T0) / S
    with Store(folder) as store:
        store.write(walk, track="robot")
        store.write(in_uwb(walk).assign(yaw=-math.pi / 2), track="tag", frame="uwb")
        store.write(walk, track="other", frame="floor-2")
        store.write(walk[(second <= 12) | (second >= 25)], track="both")
        store.write(in_uwb(walk).assign(t_ns=walk.t_ns + 1000), track="both", frame="uwb")
        away = (second > 12) & (second < 15)
        both = pd.concat([walk[~away].assign(frame="map"), in_uwb(walk[away]).assign(frame="uwb")])
        store.write(both.sort_values("t_ns"), track="turns")
        store.flush()
        store.zones.add("dock", box=(10, -1, 20, 1), frame="map")
        store.frames.add("uwb", to="map", rotate_degrees=90, shift_m=(10, 0), error_m=0.25)
        store.folder = folder
        yield store


@pytest.mark.parametrize("exact", [False, True])
def test_where_places_the_track_adds_the_error_and_names_the_transform(site, exact):
    own = site.where("tag", at(15.1), exact=exact)
    placed = site.where("tag", at(15.1), frame="map", exact=exact)
    assert (own.frame, own.transforms, own.zones) == ("uwb", (), ("dock",))
    assert (placed.frame, placed.transforms, placed.zones) == ("map", BY, ("dock",))
    assert (placed.x, placed.y, placed.heading) == pytest.approx((15.1, 0, 0))
    assert (placed.error_m, placed.receipts) == (pytest.approx(own.error_m + 0.25), own.receipts)
    back = site.where("robot", at(15.1), frame="uwb")
    assert (back.x, back.y, back.transforms) == (pytest.approx(0), pytest.approx(-5.1), BY)
    assert site.positions("tag", [at(1)], frame="map").transforms.tolist() == [BY]


def test_the_frame_asked_for_counts_before_another_that_fills_its_gaps(site):
    assert [site.where("both", at(s), frame="map").transforms for s in (5, 18)] == [(), BY]
    path = site.path("both", frame="map", start=at(1), end=at(39))
    assert spans(path) == [(1, 12), (12, 25), (25, 39)]
    assert [(s.frame, s.transforms) for s in path] == [("map", ()), ("map", BY), ("map", ())]
    assert [p.x for p in path[1].points] == pytest.approx([12, 25], abs=1e-5)
    assert site.gaps("both", frame="map") == []
    rows = site.observations("both", frame="map", end=at(40))
    assert rows.t_ns.is_monotonic_increasing
    assert (len(rows), set(rows.frame), rows.y.abs().max()) == (202, {"map"}, 0)


def test_a_track_in_two_frames_at_once_makes_one_visit(site):
    (visit,) = site.visits("dock", track="both")
    assert spans([visit], "enter_ns", "exit_ns") == [(10, 20)]
    assert (visit.certain, visit.transforms, visit.inside_s) == (True, BY, pytest.approx(10))
    assert site.visits("dock", track="both", frame="uwb") == [visit]
    assert len(site.visits(box=(2, -1, 4, 1), track="both")) == 1
    assert site.last_seen("both", zone="dock", frame="map").x == pytest.approx(20)


def test_no_line_crosses_a_departure(site):
    assert spans(site.path("turns", frame="map")) == [(0, 12), (12.2, 14.8), (15, 40)]
    gaps = site.gaps("turns", frame="map")
    assert (spans(gaps), gaps[0].transforms) == ([(12, 12.2), (14.8, 15)], BY)
    assert [v.frame for v in site.visits("dock", track="turns")] == ["map", "uwb", "map"]


@pytest.mark.parametrize("exact", [False, True])
def test_a_visit_is_certain_only_beyond_the_error_of_the_transform(site, exact):
    def visit(edge_y):
        return site.visits(box=(10, edge_y, 20, 5), track="tag", frame="map", exact=exact)

    (deep,), (shallow,), (outside,) = visit(-0.3), visit(-0.2), visit(0.2)
    assert [(v.certain, v.likely) for v in (deep, shallow, outside)] == [
        (True, True),
        (False, True),
        (False, False),
    ]
    assert spans([deep], "earliest_ns", "latest_ns") == [(9.75, 20.25)]
    assert visit(0.3) == []
    seen = site.last_seen("tag", zone="dock", exact=exact)
    assert (seen.frame, seen.transforms, seen.error_m) == ("uwb", BY, pytest.approx(0.25))


def test_an_answer_names_the_tracks_that_it_could_not_place(site, tmp_path):
    with pytest.warns(UserWarning, match="into the frame 'map': other\\."):
        assert {a.track for a in site.snapshot(at(5), frame="map")} == {
            "both", "robot", "tag", "turns",
        }  # fmt: skip
    with pytest.warns(UserWarning, match="into the frame 'map': other\\."):
        site.visits("dock")
    with pytest.raises(NotFoundError, match="frames add"):
        site.where("other", at(5), frame="map")
    never = [gap.track for gap in site.unobserved("dock") if gap.from_ns is gap.to_ns is None]
    assert never == ["other"]
    assert ": other." in site.export(io.BytesIO(), "csv", frame="map").warnings[0]
    assert ": other." in site.plot(tmp_path / "a.png", frame="map").warnings[0]
    with warnings.catch_warnings(action="always"):
        said = run("snapshot", "--at", (T0 // S) + 5, "--frame", "map", "--store", site.folder)
    assert said.err.count(": other.") == 1
    assert "uwb->map" in said.out


def test_exports_turn_poses_too(site):
    done = site.export(out := io.BytesIO(), "csv", track="tag", frame="map")
    rows = pd.read_csv(io.BytesIO(out.getvalue()))
    assert (done.transforms, set(rows.frame), rows.error_m.round(9).min()) == (BY, {"map"}, 0.25)
    assert rows[["x", "y", "yaw"]].iloc[-1].tolist() == pytest.approx([40, 0, 0])
    site.export(out := io.BytesIO(), "geojson", track="tag", frame="map")
    assert json.loads(out.getvalue())["features"][0]["properties"]["transforms"] == list(BY)
    site.export(out := io.BytesIO(), "tum", track="tag", frame="map")
    assert out.getvalue().startswith(b"# track tag, frame map, by uwb->map\n")


def test_phases_follow_the_transforms(tmp_path):
    with Store(tmp_path) as store:
        store.write(in_uwb(legs((0, 15, 0), (20, 15, 0))), track="tag", frame="uwb")
        store.flush()
        store.zones.add("dock", box=(10, -1, 20, 1), frame="map")

        def zones():
            return store.phases("tag")[0].zones, store.where("tag", at(5)).zones

        assert zones() == ((), ())
        store.frames.add("uwb", to="map", rotate_degrees=90, shift_m=(10, 0))
        assert zones() == (("dock",), ("dock",))
        store.zones.add("bay", box=(14, -1, 16, 1), frame="map")
        store.zones.add("dock", box=(50, 50, 60, 60), frame="uwb")
        assert zones() == (("bay",), ("bay",))
        store.frames.remove("uwb")
        assert zones() == ((), ())


def test_projections_convert_and_chains_pass_through_them(tmp_path):
    with Store(tmp_path) as store:
        store.write(legs((0, 0, 0), (20, 20, 0)), track="cart", frame="yard")
        store.write(legs((0, 700e3, 53e5), (20, 702e3, 53e5)), track="plane", frame="EPSG:32632")
        store.flush()
        convert = Transformer.from_crs("EPSG:32632", "EPSG:3857", always_xy=True).transform
        plane = store.where("plane", at(10), frame="EPSG:3857")
        assert (plane.x, plane.y) == pytest.approx(convert(701e3, 53e5), abs=1e-3)
        assert plane.lat == pytest.approx(store.where("plane", at(10)).lat)
        (stretch,) = store.path("plane", frame="EPSG:3857")
        first, last = stretch.points
        middle = (first.x + last.x) / 2, (first.y + last.y) / 2
        assert 0.01 < math.dist(middle, (plane.x, plane.y)) <= stretch.error_m
        store.frames.add("yard", to="EPSG:32632", shift_m=(700e3, 53e5), error_m=1)
        cart = store.where("cart", at(10), frame="EPSG:3857")
        assert (cart.x, cart.y) == pytest.approx(convert(700_010, 53e5), abs=1e-3)
        assert cart.transforms == ("yard->EPSG:32632", "EPSG:32632->EPSG:3857")
        assert cart.error_m == pytest.approx(1 / math.cos(math.radians(cart.lat)), rel=0.01)
        (visit,) = store.visits(near=(cart.x, cart.y, 3), frame="EPSG:3857", track="cart")
        assert visit.certain


def test_rules_watch_a_zone_in_every_joined_frame(tmp_path):
    def cross(second):
        store.write(in_uwb(legs((second, 0, 0), (second + 30, 30, 0))), track="tag", frame="uwb")
        store.flush()
        return [round((alert.t_ns - T0) / S) for alert in store.alerts()]

    with Store(tmp_path) as store:
        store.zones.add("dock", box=(10, -1, 20, 1), frame="map")
        store.rules.add("in", enters="dock")
        assert cross(0) == []
        store.frames.add("uwb", to="map", rotate_degrees=90, shift_m=(10, 0))
        assert cross(100) == [110]
        assert [round((a.t_ns - T0) / S) for a in store.test_rule("in")] == [10, 110]
        store.zones.add("dock", box=(15, -1, 20, 1), frame="map")
        assert cross(200) == [110, 215]
        store.frames.remove("uwb")
        assert cross(300) == [110, 215]


@pytest.mark.filterwarnings("ignore:No track reports in")
@given(cases(two_frames=False), st.floats(-180, 180), st.sampled_from([0, 0.3]))
@settings(max_examples=15)
def test_answers_hold_for_any_true_position_within_the_error(case, degrees, error_m):
    t_ns, xyz, _ = dense_steps(case, "map")
    off = error_m * np.array([np.cos(degrees), np.sin(degrees)])
    truth = Rigid(degrees, 3, -4).apply(xyz[:, :2]) + off
    centre = truth[case.rng.integers(len(truth))]
    with stored(case) as store:
        store.frames.add("map", to="hall", rotate_degrees=degrees, error_m=error_m / 2)
        store.frames.add("site", to="hall", shift_m=(-3, 4), error_m=error_m / 2)
        found = store.positions("r", t_ns, frame="site")
        assert (np.hypot(*(found[["x", "y"]].to_numpy() - truth).T) <= found.error_m + 1e-6).all()
        box = shapely.box(*(centre - 0.5), *(centre + 1))
        visits = store.visits(box=box.bounds, frame="site")
        for t in np.array(t_ns)[shapely.covers(box, shapely.points(truth))]:
            assert sum(v.earliest_ns <= t <= v.latest_ns for v in visits) == 1
