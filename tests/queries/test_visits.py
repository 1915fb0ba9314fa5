import json

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import InputError, NotFoundError, Policy, Store
from tests.support.tracks import T0, S, cases, dense_steps, legs, stored


def area_for(case, store, kind):
    """The arguments of a region near the track, and its signed distance by shapely."""
    centre = case.seen[["x", "y"]].to_numpy()[case.rng.integers(len(case.seen))]
    centre = centre + case.rng.normal(0, 0.5, 2)
    size, reach = case.rng.uniform(0.1, 2.5), float(case.rng.choice([0, 0, 0.7]))
    if kind == "near":
        shape, area = shapely.Point(centre), {"near": (*centre, size)}
    elif kind == "box":
        box = (*(centre - size), *(centre + np.array([size, 0.05])))
        shape, area = shapely.box(*box), {"box": box}
    else:
        angles = np.arange(7) * 2 * np.pi / 7
        radii = size * case.rng.uniform(0.2, 1.5, (7, 1))
        corners = centre + np.column_stack([np.cos(angles), np.sin(angles)]) * radii
        store.zones.add("star", polygon=corners.tolist(), frame="map")
        shape, area = shapely.Polygon(corners), {"zone": "star"}

    def outside(xy):
        points = shapely.points(np.reshape(xy, (-1, 2)))
        if kind == "near":
            return shapely.distance(shape, points) - size - reach
        sign = np.where(shapely.covers(shape, points), -1, 1)
        return sign * shapely.distance(shape.boundary, points) - reach

    return {**area, "within_m": reach, "frame": "map"}, outside


def dense_samples(case):
    t_ns, xyz, joined = dense_steps(case, "map")
    times, places = list(t_ns), list(xyz[:, :2])
    for i in np.flatnonzero(joined):
        for step in range(1, 10):
            times.append(t_ns[i] + (t_ns[i + 1] - t_ns[i]) * step // 10)
            places.append(xyz[i, :2] + (xyz[i + 1, :2] - xyz[i, :2]) * step / 10)
    return np.array(times), np.array(places)


def held(visits, times):
    return [any(v.earliest_ns <= t <= v.latest_ns for v in visits) for t in times]


KINDS = st.sampled_from(["near", "box", "zone"])


@given(cases(two_frames=False), KINDS)
@settings(max_examples=40)
def test_no_observation_inside_is_missed_however_it_arrived(case, kind):
    with stored(case) as store:
        area, outside = area_for(case, store, kind)
        inside = case.seen[outside(case.seen[["x", "y"]].to_numpy()) <= 0]
        for exact in (False, True):
            assert all(held(store.visits(**area, exact=exact), inside.t_ns))


@given(cases(tidy=True, two_frames=False), KINDS)
def test_visits_bracket_the_dense_line_as_tightly_as_the_bound_allows(case, kind):
    with stored(case) as store:
        area, outside = area_for(case, store, kind)
        start, end = sorted(case.times()[:2]) if case.rng.random() < 0.4 else (0, 2 * T0)
        times, places = dense_samples(case)
        asked = (times >= start) & (times <= end)
        times, distance = times[asked], outside(places[asked])
        visits = store.visits(**area, start=start, end=end)
        exact = store.visits(**area, start=start, end=end, exact=True)

        assert all(held(visits, times[distance <= 0]))
        assert not any(held(visits, times[distance > 2 * case.policy.max_error_m + 1e-6]))
        assert all(held(exact, times[distance <= 0]))
        assert not any(held(exact, times[distance > 1e-6]))
        assert all(visit.certain for visit in exact)
        for visit in visits:
            assert start <= visit.earliest_ns <= visit.enter_ns <= visit.exit_ns
            assert visit.exit_ns <= visit.latest_ns <= end
            assert visit.inside_s <= (visit.exit_ns - visit.enter_ns) / S
            assert visit.receipts or visit.provisional
            really = [v for v in exact if visit.earliest_ns <= v.enter_ns <= visit.latest_ns]
            assert really or not visit.certain
            for t_ns in (visit.earliest_ns, visit.latest_ns):
                edge = store.where("r", t_ns)
                assert outside([edge.x, edge.y])[0] <= case.policy.max_error_m + 1e-6
        deep = times[distance < -2 * case.policy.max_error_m - 1e-6]
        assert all(held([visit for visit in visits if visit.certain], deep))


@given(cases(tidy=True, two_frames=False))
@settings(max_examples=30)
def test_last_seen_in_a_zone_is_the_end_of_the_last_dense_visit(case):
    with stored(case) as store:
        area_for(case, store, "zone")
        (zone,) = store.zones
        before = case.times()[0]
        times, places = dense_samples(case)
        shape = shapely.Polygon(zone.rings[0])
        inside = times[shapely.covers(shape, shapely.points(places)) & (times <= before)]
        answer = store.last_seen("r", zone="star", before=before, exact=True)
        if len(inside):
            assert inside.max() <= answer.t_ns <= before
        if answer.frame:
            assert shape.distance(shapely.Point(answer.x, answer.y)) < 1e-6
        rough = store.last_seen("r", zone="star", before=before)
        assert rough.frame or not answer.frame
        if rough.frame:
            assert shape.distance(shapely.Point(rough.x, rough.y)) <= case.policy.max_error_m + 1e-6


def test_a_strip_between_two_segments_is_visited_unless_that_is_a_gap(tmp_path):
    with Store(tmp_path) as store:
        for track, gap_s in (("joined", 5), ("apart", 1.5)):
            for part in (legs((3, 3, 0), (4, 4, 0), hz=1), legs((0, 0, 0), (1, 1, 0), hz=1)):
                store.write(part, track=track, policy=Policy(max_gap_s=gap_s))
                store.flush()
                store.visits(box=(1.5, -1, 2.5, 1))  # builds the index before the rest comes
        (visit,) = store.visits(box=(1.5, -1, 2.5, 1))
        assert (visit.track, visit.certain, len(visit.receipts)) == ("joined", True, 2)
        assert (visit.enter_ns, visit.exit_ns) == (T0 + 3 * S // 2, T0 + 5 * S // 2)
        (gap,) = store.unobserved(start=T0 + 2 * S, end=T0 + 2 * S)
        assert (gap.track, gap.from_ns, gap.to_ns) == ("apart", T0 + S, T0 + 3 * S)


def test_a_graze_within_the_bound_is_doubtful_until_the_source_settles_it(tmp_path):
    with Store(tmp_path) as store:
        store.write(legs((0, 0, 0), (5, 5, 0.09), (10, 10, 0)), track="toward")
        store.write(legs((0, 0, 0), (5, 5, -0.09), (10, 10, 0)), track="away")
        store.flush()
        box = (4, 0.05, 6, 1)
        assert [(v.certain, v.inside_s) for v in store.visits(box=box)] == [(False, 0)] * 2
        assert [(v.track, v.certain) for v in store.visits(box=box, exact=True)] == [
            ("toward", True)
        ]


def test_last_seen_in_a_zone_prefers_an_entry_to_a_later_near_miss(tmp_path):
    with Store(tmp_path) as store:
        store.write(legs((0, 0, 1), (10, 10, 1), (12, 10, 0), (22, 0, 0), noise_m=0.02), track="r")
        store.flush()
        store.zones.add("bay", box=(4, 0.045, 6, 2))
        entry, graze = store.visits("bay")
        assert (entry.inside_s, graze.inside_s) == (pytest.approx(2, abs=0.05), 0)
        assert store.last_seen("r", zone="bay").t_ns == entry.exit_ns


def test_a_zone_holds_only_in_its_own_frame(tmp_path):
    with Store(tmp_path) as store:
        store.write(legs((0, 0, 0), (4, 4, 0)), track="upstairs", frame="L2")
        store.write(legs((0, 0, 0), (4, 4, 0)), track="downstairs", frame="L1")
        with pytest.raises(InputError, match="--frame: 'L1', 'L2'"):
            store.visits(box=(1, -1, 2, 1))
        store.zones.add("lift", box=(2, 1, 1, -1), frame="L2")
        assert [visit.track for visit in store.visits("lift")] == ["upstairs"]
        store.zones.remove("lift")
        with pytest.raises(NotFoundError, match="no zone 'lift'"):
            store.visits("lift")


@pytest.mark.parametrize(
    "shape",
    [
        {"box": (0, 0, 0, 1)},
        {"box": (0, 0, 1)},
        {"box": (0, 0, 1, float("nan"))},
        {"polygon": [(0, 0), (1, 1), (1, 0), (0, 1)]},
        {"polygon": [(np.cos(i), np.sin(i)) for i in range(3000)]},
        {},
    ],
)
def test_a_shape_that_is_no_area_is_refused(tmp_path, shape):
    with Store(tmp_path) as store:
        with pytest.raises(InputError):
            store.zones.add("z", **shape)
        assert list(store.zones) == []


def square(x, y, size):
    return [[x, y], [x + size, y], [x + size, y + size], [x, y + size], [x, y]]


def geojson(name, *rings):
    geometry = {"type": "Polygon", "coordinates": rings}
    feature = {"type": "Feature", "properties": {"Name": name}, "geometry": geometry}
    return {"type": "FeatureCollection", "features": [feature]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_geojson_hole_is_outside_its_zone(tmp_path, encoding):
    file = tmp_path / "site.geojson"
    file.write_text(json.dumps(geojson("yard", square(1, -4, 8), square(3, -2, 4))), encoding)
    with Store(tmp_path / "store") as store:
        store.write(legs((0, 0, 0), (10, 10, 0)), track="r")
        store.zones.import_file(file)
        seconds = [((v.enter_ns - T0) / S, (v.exit_ns - T0) / S) for v in store.visits("yard")]
        assert seconds == [(1, 3), (7, 9)]


def test_geojson_degrees_are_projected_and_never_taken_for_metres(tmp_path):
    file = tmp_path / "site.geojson"
    file.write_text(json.dumps(geojson("quay", square(8.999, 49.999, 0.002))))
    with Store(tmp_path / "store") as store:
        with pytest.raises(InputError, match="degrees"):
            store.zones.import_file(file)
        store.write(
            legs((0, 499_900, 5_538_630), (20, 500_100, 5_538_630)), track="r", frame="EPSG:32632"
        )
        store.zones.import_file(file)
        (visit,) = store.visits("quay")
        middle = store.where("r", (visit.enter_ns + visit.exit_ns) // 2)
        assert (middle.lat, middle.lon) == pytest.approx((50, 9), abs=1e-4)


def test_worldgraph_rooms_become_zones(tmp_path):
    bounds = {"shape": "rectangle", "min_e": 0, "min_n": 1, "max_e": 4, "max_n": 3}
    nodes = [{"kind": "sensor", "name": "s"}, {"name": "kitchen", "bounds_enu": bounds}]
    (tmp_path / "graph.json").write_text(json.dumps({"nodes": nodes}))
    with Store(tmp_path / "store") as store:
        (zone,) = store.zones.import_file(tmp_path / "graph.json", frame="ruview")
        assert (zone.name, zone.frame) == ("kitchen", "ruview")
        assert shapely.Polygon(zone.rings[0]).bounds == (0, 1, 4, 3)


@pytest.mark.parametrize("text", ["", "[1]", '{"type": "Polygon"}', "[" * 100_000, '{"type": 1}'])
def test_a_file_with_no_zones_is_named(tmp_path, text):
    (tmp_path / "bad.json").write_text(text)
    with Store(tmp_path / "store") as store, pytest.raises(InputError, match=r"bad\.json"):
        store.zones.import_file(tmp_path / "bad.json")
