"""Zone files: their `crs`, their collections and shapes, and what is left out."""

import json

import numpy as np
import pytest
import shapely

from pipeline import InputError, Store
from pipeline.kernels.degrees import to_degrees
from tests.support.tables import CASES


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
