"""JSON with its rows inside, and GeoJSON."""

import json

import pytest

import replay
from pipeline import InputError, Store
from pipeline.events.errors import LimitError
from replay.readers import json_lines, source
from tests.support.cli import run
from tests.support.tables import CASES, read_path, read_text

ROWS = [{"time": t, "x": t, "y": 2} for t in range(3)]
XYZ = [[t, 2, 0] for t in range(3)]


@pytest.fixture
def read(tmp_path):
    def read(*values, indent=None, **options):
        text = "\n".join(json.dumps(value, indent=indent) for value in values)
        return read_text(tmp_path, text, "a.json", **options)

    return read


def feature(kind, coordinates, **properties):
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def collection(*features, **members):
    return {"type": "FeatureCollection", "name": "layer", "features": features, **members}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"result": {"page": {"items": ROWS}}, "links": [{"rel": "next"}]},
        {"timestamp": 1741946400, "origin": {"x": 9, "y": 9}, "data": ROWS},
        {"pages": [{"rows": ROWS[:1]}, {"rows": []}, {"rows": ROWS[1:]}]},
        {"anchors": [{"id": 1, "x": 9, "y": 9}], "fixes": ROWS},
        {"time": [0, 1, 2], "x": [0, 1, 2], "y": [2, 2, 2]},
        {name: {str(i): row[name] for i, row in enumerate(ROWS)} for name in ROWS[0]},
        {"series": [{"columns": list(ROWS[0]), "values": [list(r.values()) for r in ROWS]}]},
    ],
)
def test_rows_are_found_wherever_they_are(read, document, indent):
    table = read(document, indent=indent)
    assert (table.times, table.tracks["a"].xyz.tolist()) == ([0, 10**9, 2 * 10**9], XYZ)


@pytest.mark.parametrize(
    "values",
    [
        [{"tracks": [{"id": name, "points": ROWS} for name in "jk"]}],
        [{"device_id": name, "points": [row | {"id": 1} for row in ROWS]} for name in "jk"],
        [{"j": ROWS, "k": ROWS}],
        [{"time": t, "fleet": {n: {"x": t, "y": 2} for n in "jk"}} for t in range(3)],
        [{"time": 9, "persons": []}]
        + [
            {"time": t, "device_id": "cam", "persons": [{"id": n, "x": t, "y": 2} for n in "jk"]}
            for t in range(3)
        ],
    ],
)
def test_each_object_is_a_track(read, values):
    table = read(*values)
    assert {name: rows.xyz.tolist() for name, rows in table.tracks.items()} == {"j": XYZ, "k": XYZ}


@pytest.mark.parametrize("form", ["// exported\n{}", "```json\n{}\n```"])
def test_a_comment_or_a_fence_may_stand_around_it(tmp_path, form):
    assert read_text(tmp_path, form.format(json.dumps({"data": ROWS}))).xyz == XYZ


def test_a_row_that_also_lists_objects_stays_a_row_and_says_so(read):
    values = [row | {"seen": [{"id": "j", "x": 7, "y": 7}]} for row in ROWS]
    assert read(*values).xyz == XYZ and "--table" in read(*values).warnings
    assert read(*values, table="seen").counts == {"j": 3}


def test_a_document_may_be_longer_than_a_line_may_and_has_a_limit(read, monkeypatch):
    monkeypatch.setattr(source, "LINE_BYTES", 2**20)
    document = {"data": [{"time": t, "x": 1, "y": 2, "note": "n" * 1000} for t in range(5000)]}
    assert len(read(document).rows) == 5000
    monkeypatch.setattr(json_lines, "VALUE_BYTES", 2**20)
    with pytest.raises(LimitError, match="JSON Lines"):
        read(document)


@pytest.mark.parametrize(
    "line",
    [
        feature("LineString", [[11.5, 48.1], [11.5, 48.2]], coordTimes=[0, 600], time=5),
        feature("LineString", [[11.5, 48.1, 0, 0], [11.5, 48.2, 0, 600]]),
        feature(
            "MultiLineString",
            [[[11.5, 48.1], [11.5, 48.2]]],
            coordinateProperties={"times": [[0, 600]]},
        ),
    ],
)
def test_a_line_with_a_time_for_each_point(read, line):
    for table in (read(line), read(collection(line))):
        assert (table.times, table.degrees) == ([0, 600 * 10**9], [(48.1, 11.5), (48.2, 11.5)])


def test_a_crs_is_honoured_and_what_has_no_time_is_named(read):
    point = feature("Point", [1491000, 6894000], time=0)
    crs = {"type": "name", "properties": {"name": "EPSG:3857"}}
    table = read(collection(point, feature("LineString", [[0, 0], [1, 1]]), crs=crs))
    assert table.degrees == [(52.516175, 13.393881)] and "lines with no time" in table.warnings
    with pytest.raises(InputError, match="zones import"):
        read_path(CASES / "depot.geojson")


@pytest.mark.parametrize("header", ["x,y", "lat,lon"])
def test_our_own_export_reads_back_with_its_gaps(tmp_path, header):
    rows = [("j", t) for t in (0, 1, 2, 60, 61, 200)] + [("k", 5)]
    text = "".join(f"{name},{t},{48 + t % 2 / 1e4},11\n" for name, t in rows)
    before = read_text(tmp_path, f"robot,time,{header}\n{text}")
    with Store(tmp_path / "store") as store:
        replay.replay(store, tmp_path / "a.csv", compress=False, max_gap_s=5)
    exported = run("export", "--format", "geojson", "--store", tmp_path / "store").out
    after = read_text(tmp_path, exported, "a.geojson")
    for name, own in before.tracks.items():
        seen = after.tracks[name].take(after.tracks[name].frame >= 0)
        assert (seen.t_ns.tolist(), seen.xyz.tolist()) == (own.t_ns.tolist(), own.xyz.tolist())
        assert seen.frames == own.frames
    with Store(tmp_path / "copy") as store:
        replay.replay(store, tmp_path / "a.geojson", max_gap_s=1000)
        statuses = [store.where("j", t).status for t in (1.5, 2.0, 30.0)]
        assert statuses == ["interpolated", "observed", "last_seen"]
