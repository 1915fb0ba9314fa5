"""Zone files: their `crs`, their collections and shapes, and what is left out."""

import json

import numpy as np
import pyproj
import pytest
import shapely

from pipeline import InputError, Observation, Store
from pipeline.kernels.degrees import to_degrees
from tests.support.tables import CASES
from tests.support.tracks import T0, S, legs


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as store:
        yield store


def degrees_of(zone):
    latitude, longitude = to_degrees(zone.frame, *np.array(zone.rings[0][:1]).T)
    return latitude[0], longitude[0]


def test_a_declared_crs_is_converted_or_kept(store):
    file = CASES / "zones-web-mercator.geojson"
    converted = store.zones.import_file(file, frame="EPSG:32633")
    with pytest.warns(UserWarning, match="in its crs, EPSG:3857"):
        kept = store.zones.import_file(file)
    for zones in (converted, kept):
        assert [zone.name for zone in zones] == ["yard", "gate"]
        assert degrees_of(zones[0]) == pytest.approx((52.516, 13.394), abs=1e-3)


def test_a_features_type_may_be_in_any_case(store):
    zones = store.zones.import_file(CASES / "feature-case.geojson", frame="EPSG:32632")
    assert [zone.name for zone in zones] == ["Main Yard", "Dock"]


def test_every_shape_of_a_worldgraph_is_read(store):
    zones = store.zones.import_file(CASES / "worldgraph.json")
    areas = {zone.name: shapely.Polygon(zone.rings[0]).area for zone in zones}
    assert areas == pytest.approx({"store": 12, "hall": 7, "desk": np.pi / 4}, rel=1e-3)


def test_what_has_no_area_is_named(store, tmp_path):
    document = json.loads((CASES / "feature-case.geojson").read_text())
    document["features"][1]["geometry"] = {"type": "Point", "coordinates": [11.5, 48.1]}
    (file := tmp_path / "a.json").write_text(json.dumps(document))
    with pytest.warns(UserWarning, match=r"Left out: 'Dock' \(a Point"):
        assert len(store.zones.import_file(file, frame="EPSG:32632")) == 1


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{"type": "Polygon", "coordinates": [], "crs": "EPSG:1"}', "crs, 'EPSG:1', is not known"),
        ("[" * 20 + "]" * 20, "nested over 16 deep"),
    ],
)
def test_a_refusal_names_its_cause(store, tmp_path, text, fault):
    (file := tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=fault):
        store.zones.import_file(file)


def square(x, y, side):
    return [[x, y], [x, y + side], [x + side, y + side], [x + side, y], [x, y]]


def imported(store, tmp_path, document, frame="EPSG:32633"):
    (file := tmp_path / "yard.json").write_text(json.dumps(document))
    return store.zones.import_file(file, frame=frame)


MERCATOR = square(1491013.3, 6893972.0, 100)
DEGREES = square(13.394, 52.516, 0.001)


@pytest.mark.parametrize(
    "document",
    [
        {"rings": [DEGREES], "spatialReference": {"wkid": 4326}},
        {"geometry": {"rings": [MERCATOR], "spatialReference": {"wkid": 102100}}},
        {
            "spatialReference": {"wkid": 102100, "latestWkid": 3857},
            "features": [{"attributes": {"NAME": "yard"}, "geometry": {"rings": [MERCATOR]}}],
        },
        {"type": "Polygon", "coordinates": [MERCATOR], "spatialReference": {"wkid": 3857}},
        {
            "xmin": 13.394,
            "ymin": 52.516,
            "xmax": 13.395,
            "ymax": 52.517,
            "spatialReference": {"wkt": pyproj.CRS(4326).to_wkt("WKT1_ESRI")},
        },
    ],
)
def test_esri_json_is_read_in_its_spatial_reference(store, tmp_path, document):
    (zone,) = imported(store, tmp_path, document)
    assert zone.name == "yard"
    assert degrees_of(zone) == pytest.approx((52.516, 13.394), abs=1e-3)


def test_esri_rings_nest_in_any_order_and_a_point_is_named(store, tmp_path):
    rings = [square(4, 4, 2), square(2, 2, 6), square(20, 0, 1), square(0, 0, 10)]
    shapes = {"yard": {"rings": rings}, "mast": {"x": 1, "y": 2}}
    features = [{"attributes": {"name": name}, "geometry": each} for name, each in shapes.items()]
    with pytest.warns(UserWarning, match=r"Left out: 'mast' \(a Point"):
        (zone,) = imported(store, tmp_path, {"features": features}, "map")
    assert shapely.MultiPolygon([(own[0], own[1:]) for own in zone.polygons]).area == 69


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        ({"rings": [DEGREES], "spatialReference": {"wkid": 7}}, "spatialReference.*is not known"),
        ({"curveRings": [[]]}, "straight sides"),
        ({"rings": [[[0, 0], [1, float("nan")], [1, 1]]]}, "finite numbers"),
        (
            {
                "spatialReference": {"wkid": 4326},
                "geometry": {"rings": [MERCATOR], "spatialReference": {"wkid": 3857}},
            },
            "EPSG:3857 and EPSG:4326",
        ),
        ({"type": "Polygon", "coordinates": [square(373, 52, 0.01)]}, "longitude 373.01 is beyond"),
        ({"type": "Polygon", "coordinates": [square(35, 139, 0.01)]}, "latitude 139.01 is beyond"),
    ],
)
def test_shapes_that_have_no_sure_place_are_refused(store, tmp_path, document, fault):
    with pytest.raises(InputError, match=fault):
        imported(store, tmp_path, document)
    assert not list(store.zones)


def test_longitudes_may_run_to_360(store, tmp_path):
    document = {"type": "Polygon", "coordinates": [square(285, 40, 0.001)]}
    (zone,) = imported(store, tmp_path, document, "EPSG:32618")
    assert degrees_of(zone) == pytest.approx((40, -75), abs=1e-3)


@pytest.mark.filterwarnings("error")
def test_a_zone_far_from_every_track_gets_a_warning(store):
    store.zones.add("before any track", box=(9e4, 0, 9e4 + 1, 1))
    store.write(legs((0, 5000, 0), (10, 5010, 0)), track="cart")
    store.flush()
    store.write(legs((100, 0, 0), (110, 10, 0)), track="cart")
    store.write(legs((0, 0, 0), (10, 10, 0)), track="tag", frame="uwb")
    store.frames.add("uwb", to="map", shift_m=(0, 9000))
    for x, y in (5000, 0), (0, 0), (0, 9000):
        store.zones.add("near", box=(x, y, x + 5, y + 5), frame="map")
    with pytest.warns(
        UserWarning, match="'in mm' is about 15 km from the nearest track in .*'map'"
    ):
        store.zones.add("in mm", box=(20_000, 0, 25_000, 5000), frame="map")
    store.write(Observation(track="ship", t_ns=T0 + S, x=390e3, y=5820e3, frame="EPSG:32633"))
    store.zones.add("next port", box=(440e3, 5820e3, 441e3, 5821e3), frame="EPSG:32633")
    with pytest.warns(UserWarning, match="about 5,833 km"):
        store.zones.add("in degrees", box=(13.3, 52.5, 13.4, 52.6), frame="EPSG:32633")
    assert len(list(store.zones)) == 5
