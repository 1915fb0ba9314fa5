"""Each export is read back with its format's own library."""

import csv
import io
import json
import math
import os
import sys
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
from evo.tools.file_interface import read_tum_trajectory_file
from matplotlib.image import imread
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader

from pipeline.api.store import Store
from pipeline.events.errors import InputError, LimitError, NotFoundError
from pipeline.events.observation import Observation
from pipeline.export import plot
from pipeline.export.files import FORMATS
from replay.engine.capture import read_capture
from tests.support.cli import run

T0 = 1_700_000_000_000_000_099
S = 10**9
AWKWARD = [0.1 + 0.2, -0.0, 5e-324, 1 / 3, 123456789.12345679, -1e-7]
HOSTILE = ["=SUM(A1)", "+1", "-2", "@cmd", ' "=x', "a;=b", 'plain, "quoted"', r"_$\frac{$ 倉庫"]
# Along x, a corner, a silence of a minute, a line, a lost marker, then one observation.
ROUTE = [(s, min(s, 10), max(s - 10, 0)) for s in range(21)]
ROUTE += [(s, s - 50, 20) for s in range(80, 84)] + [(85, 40, 40)]
STRETCHES = [[(0, 0), (10, 0), (10, 10)], [(30, 20), (33, 20)], [(40, 40)]]


def seen(track, second, x, y=0.0, **more):
    return Observation(track=track, t_ns=T0 + second * S, x=x, y=y, **more)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("export") / "store"


@pytest.fixture(scope="module")
def store(folder):
    with Store(folder) as store:
        route = [seen("r1", *row, yaw=math.pi / 2, confidence=0.5) for row in ROUTE]
        store.write(route[:11])
        store.flush()  # so that the first stretch spans two segments
        store.write([*route[11:], Observation(track="r1", t_ns=T0 + 84 * S, lost=True)])
        store.write([seen("floats", s, x, z=-x) for s, x in enumerate(AWKWARD)])
        store.write([seen(name, 0, 1.0, frame=name) for name in HOSTILE])
        store.write([seen("bus", s, 500_000.0, 1000.0 * s, frame="EPSG:32633") for s in (0, 1)])
        store.write([seen("two", 0, 1.0, frame=frame) for frame in ("map", "odom")])
        store.write(Observation(track="old", t_ns=-S // 4, x=0, y=0))
        store.flush()
        store.write(seen("live", 0, 1.0))
        yield store


def table(store, **choice):
    store.export(stream := io.BytesIO(), **choice)
    return list(csv.DictReader(io.StringIO(stream.getvalue().decode())))


def test_csv_numbers_each_unbroken_stretch_across_segments(store):
    rows = table(store, track="r1")
    assert list(rows[0])[:6] == ["track", "frame", "t_ns", "x", "y", "z"]
    places = [(row["stretch"], float(row["x"]), float(row["y"])) for row in rows]
    assert places == [
        *(("1", *xy) for xy in [(0, 0), (10, 0), (10, 1), (10, 10)]),
        *(("2", 30, 20), ("2", 33, 20), ("3", 40, 40)),
    ]
    first = rows[0]
    assert (first["t_ns"], first["time"]) == (str(T0), "2023-11-14T22:13:20.000000099Z")
    assert (first["confidence"], first["qw"]) == ("0.5", "")
    assert first["receipt"] == store.where("r1", T0).receipts[0].id != rows[2]["receipt"]


def test_source_gives_every_observation_within_the_period(store):
    rows = table(store, track="r1", source=True, start=T0 + 5 * S, end=T0 + 81 * S)
    assert [(int(r["t_ns"]), float(r["x"]), float(r["y"])) for r in rows] == [
        (T0 + s * S, x, y) for s, x, y in ROUTE[5:23]
    ]


def test_rows_not_yet_sealed_have_no_receipt(store):
    assert [row["receipt"] for row in table(store, track="live")] == [""]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "tum", "mcap"])
def test_export_replays_as_the_same_bits(store, tmp_path, suffix):
    store.export(path := tmp_path / f"out.{suffix}", track="floats", source=True)
    found = read_capture(path)
    assert len(found) == (2 if suffix == "mcap" else 1)  # a pose topic, and /tf
    for rows in found.values():
        assert rows.t_ns.tolist() == [T0 + s * S for s in range(len(AWKWARD))]
        assert rows.xyz.tobytes() == np.array([(x, 0.0, -x) for x in AWKWARD]).tobytes()


@pytest.mark.parametrize("separator", ",;")
def test_no_csv_cell_is_a_formula(store, tmp_path, separator):
    store.export(path := tmp_path / "out.csv", track=HOSTILE)
    with path.open(encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=separator))
    assert len(rows) == 1 + len(HOSTILE)
    cells = [cell.lstrip(' "') for row in rows for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert {row["track"].replace("'", "") for row in table(store, track=HOSTILE)} == set(HOSTILE)


def test_parquet_has_the_csvs_rows_and_exact_names(store, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.export.parquet._GROUP_ROWS", 5)
    done = store.export(path := tmp_path / "out.parquet")
    found, text = pq.read_table(path), table(store)
    assert found.column_names == list(text[0])
    for name, kind in (("t_ns", int), ("stretch", int), ("x", float), ("confidence", float)):
        assert found[name].to_pylist() == [kind(row[name]) if row[name] else None for row in text]
    assert found["time"].cast("int64").equals(found["t_ns"])
    assert set(found["track"].to_pylist()) > set(HOSTILE)
    assert (done.rows, done.bytes) == (found.num_rows, path.stat().st_size)
    assert pq.ParquetFile(path).num_row_groups > 1


def test_evo_accepts_tum_with_gaps_marked_and_yaw_as_a_quaternion(store, tmp_path):
    store.export(path := tmp_path / "r1.txt", track="r1", source=True)
    trajectory = read_tum_trajectory_file(path)
    assert trajectory.check()[0]
    assert trajectory.positions_xyz[:, :2].tolist() == [[x, y] for _, x, y in ROUTE]
    assert trajectory.get_orientations_euler()[:, 2] == pytest.approx(math.pi / 2)
    lines = path.read_text().splitlines()
    after = [lines[n + 1].split()[0] for n, line in enumerate(lines) if line == "# gap"]
    assert after == ["1700000080.000000099", "1700000085.000000099"]


def test_tum_time_before_1970_keeps_its_sign(store, tmp_path):
    store.export(tmp_path / "old.tum", track="old")
    assert read_tum_trajectory_file(tmp_path / "old.tum").timestamps.tolist() == [-0.25]


def test_geojson_of_a_projected_frame_is_in_degrees(store, tmp_path):
    done = store.export(path := tmp_path / "bus.geojson", track="bus")
    (line,) = shapely.from_geojson(path.read_text()).geoms
    # The zone's central meridian, and 1 km of it at UTM's scale of 0.9996.
    np.testing.assert_allclose(line.coords, [(15, 0, 0), (15, 1000 / 0.9996 / 110_574.3, 0)], 1e-6)
    assert "crs" not in json.loads(path.read_text())
    assert not done.warnings


def test_geojson_of_a_local_frame_says_metres_and_breaks_at_gaps(store, tmp_path):
    done = store.export(path := tmp_path / "r1.geojson", track="r1")
    shapes = shapely.from_geojson(path.read_text()).simplify(0).geoms
    assert [list(map(tuple, shapely.get_coordinates(shape))) for shape in shapes] == STRETCHES
    first = json.loads(path.read_text())["features"][0]["properties"]
    assert (first["units"], len(first["times"]), len(first["receipts"])) == ("metres", 4, 2)
    assert "not degrees" in done.warnings[0]


def test_long_stretch_is_split_without_a_hole_or_a_repeated_pose(store, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.export.target.LINE_ROWS", 5)
    store.export(path := tmp_path / "r1.geojson", track="r1", source=True)
    first, second, *_ = shapely.from_geojson(path.read_text()).geoms
    assert (first.coords[-1], first.length + second.length) == (second.coords[0], 20)
    store.export(path := tmp_path / "r1.mcap", track="r1", source=True)
    assert len(read_capture(path)["r1/r1/pose"]) == len(ROUTE)


def test_mcap_holds_ros2_messages_that_its_own_schemas_decode(store, tmp_path):
    store.export(path := tmp_path / "out.mcap", track=["r1", "bus", "two", *HOSTILE])
    found = {}
    with AnyReader([path]) as bag:
        for connection, log_ns, data in bag.messages():
            message = bag.deserialize(data, connection.msgtype)
            found.setdefault(connection.topic, []).append((log_ns, message))
    paths = [
        [(p.pose.position.x, p.pose.position.y) for p in m.poses] for _, m in found["/r1/path"]
    ]
    assert [[xy for xy in path if xy != (10, 1)] for path in paths] == STRETCHES
    log_ns, pose = found["/r1/pose"][0]
    assert (log_ns, pose.header.stamp.nanosec, pose.header.frame_id) == (T0, 99, "map")
    assert found["/bus/fix"][0][1].longitude == pytest.approx(15)
    with path.open("rb") as file:
        channels = make_reader(file, validate_crcs=True).get_summary().channels.values()
    poses = {c.topic: c.metadata["track"] for c in channels if c.topic.endswith("/pose")}
    assert sorted(poses.values()) == sorted(["r1", "bus", "two", "two", *HOSTILE])
    assert all(part.isidentifier() and part.isascii() for t in poses for part in t.split("/")[1:])


def test_mcap_messages_are_what_rosbags_encodes_for_names_of_any_length(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.export.target.LINE_ROWS", 2)
    names = [("r" * (1 + n // 2), "f" * (1 + n)) for n in range(8)] + [("bus", "EPSG:32633")]
    with Store(tmp_path / "store") as store:
        for part in (range(3), range(3, 5)):
            store.write(
                [seen(t, s, s, 2, z=3, frame=f, yaw=math.pi) for t, f in names for s in part]
            )
            store.flush()
        store.export(path := tmp_path / "out.mcap", source=True)
    poses, moves, fixes, paths = [], [], [], []
    with AnyReader([path]) as bag:
        for connection, _, data in bag.messages():
            message = bag.deserialize(data, connection.msgtype)
            assert bytes(bag.typestore.serialize_cdr(message, connection.msgtype)) == data
            kind = connection.topic.rpartition("/")[2]
            {"pose": poses, "tf": moves, "fix": fixes, "path": paths}[kind].append(message)
    moves = [move for message in moves for move in message.transforms]
    wanted = sorted((f, T0 // S + s, 99, s, 2, 3, 1) for _, f in names for s in range(5))

    def row(header, at, turn):
        return header.frame_id, header.stamp.sec, header.stamp.nanosec, at.x, at.y, at.z, turn.z

    assert sorted(row(m.header, m.pose.position, m.pose.orientation) for m in poses) == wanted
    placed = [(m.header, m.transform.translation, m.transform.rotation) for m in moves]
    assert sorted(row(*each) for each in placed) == wanted
    assert [[p.pose.position.x for p in m.poses] for m in paths] == [[0, 1, 2]] * 9 + [
        [2, 3, 4]
    ] * 9
    assert [(m.header.frame_id, m.altitude) for m in fixes] == [("bus", 3)] * 5


def test_bundle_verifies_with_its_source(store, tmp_path):
    done = store.export(path := tmp_path / "r1.bundle", track="r1", source=True)
    report = store.verify(path, require="verified")
    assert (report.passed, report.verified, done.segments) == (True, 2, 2)


@pytest.mark.parametrize(
    ("name", "choice", "cause"),
    [
        ("a.tum", {"track": ["r1", "bus"]}, "one track.*--track"),
        ("a.tum", {"track": "two"}, "one frame.*--frame"),
        ("a.geojson", {"track": ["r1", "bus"]}, "both degrees.*and local metres"),
        ("a.mcap", {"track": ["bus", "old"]}, "1970 to 2038"),
        ("a.bundle", {"frame": "map"}, "Drop --frame"),
        ("a.xlsx", {}, "names no format"),
        ("a.csv", {"format": "kml"}, "no format 'kml'"),
    ],
)
def test_refused_export_leaves_the_old_file_and_nothing_else(store, tmp_path, name, choice, cause):
    (tmp_path / name).write_text("before")
    with pytest.raises(InputError, match=cause):
        store.export(tmp_path / name, **choice)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [(name, "before")]


@pytest.mark.parametrize(("name", "cause"), [("no/a.csv", "folder doesn't"), (".", "a directory")])
def test_unwritable_target_is_named(store, tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        store.export(tmp_path / name, "csv")


def test_link_and_permissions_of_the_old_file_survive(store, tmp_path):
    (tmp_path / "private.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("private.csv")
    store.export(tmp_path / "link.csv")
    assert (tmp_path / "private.csv").read_text().startswith("track,")
    assert (tmp_path / "private.csv").stat().st_mode & 0o777 == 0o600


def test_named_pipe_is_written_to_and_not_replaced(store, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        store.export(pipe, "parquet", track="bus")
        assert pq.read_table(io.BytesIO(reader.read())).num_rows == 2


@pytest.mark.parametrize("format", [name for name in FORMATS if name != "bundle"])
def test_empty_period_gives_an_empty_export_and_a_warning(store, format):
    done = store.export(io.BytesIO(), format, track="r1", start=T0 + 500 * S)
    assert (done.rows, done.tracks, done.bytes > 0) == (0, 0, True)
    assert "Nothing matches" in done.warnings[0]


def test_mcap_without_the_extra_gives_the_install_command(store, monkeypatch):
    for module in ("mcap", "mcap_file"):
        monkeypatch.delitem(sys.modules, f"pipeline.export.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "mcap.writer", None)
    with pytest.raises(InputError, match=r"pip install .*\[ros\]"):
        store.export(io.BytesIO(), "mcap")


def test_command_prints_csv_or_reports_its_file(store, folder, tmp_path):
    printed = run("export", "--store", folder, "--track", "r*", "--from", "1700000080", "--source")
    assert [line.split(",")[3] for line in printed.out.splitlines()[:3]] == ["x", "30.0", "31.0"]
    saved = run(
        "export", "--store", folder, "--track", "r1", "-o", tmp_path / "a.geojson", "--json"
    )
    assert saved.lines[0].items() >= {"format": "geojson", "rows": 7, "stretches": 3}.items()
    assert "not degrees" in saved.err
    missing = run("export", "--store", folder, "--track", "r2", "--json")
    assert (missing.code, missing.lines[0]["error"]) == (2, "not_found")


def test_plot_has_a_panel_with_equal_axes_for_each_frame_and_no_line_over_a_gap(
    store, tmp_path, monkeypatch
):
    drawn, draw = [], plot.draw
    monkeypatch.setattr(plot, "draw", lambda *given: drawn.append(draw(*given)) or drawn[0])
    done = store.plot(tmp_path / "a.png", track=["r1", "bus"], source=True)
    assert (done.frames, done.anchors, done.observations) == (("EPSG:32633", "map"), 9, 28)
    assert [axes.get_aspect() for axes in drawn[0].axes] == [1, 1]
    source, anchors, ends = drawn[0].axes[1].lines
    np.testing.assert_equal(anchors.get_xdata(), [0, 10, 10, 10, np.nan, 30, 33, np.nan, 40])
    assert ends.get_xdata().tolist() == [0, 10, 30, 33, 40]
    assert len(source.get_xdata()) == len(ROUTE) + 2
    assert imread(tmp_path / "a.png").std() > 0.02


def test_plot_shows_names_as_they_are(store, tmp_path):
    store.plot(tmp_path / "a.svg", track=[HOSTILE[-1], "bus"], title="<b>$x^$</b>")
    texts = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert texts >= {HOSTILE[-1], f"frame {HOSTILE[-1]}", "<b>$x^$</b>"}


def test_plot_command_writes_pdf_and_names_what_it_left_out(store, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.export.plot.PANELS", 1)
    result = run("plot", "--store", folder, "-o", tmp_path / "a.pdf", "--json")
    assert result.lines[0]["frames"] == ["map"]
    assert "fullest of 11 frames" in result.err
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_plot_of_nothing_or_of_too_much_is_refused(store, tmp_path, monkeypatch):
    with pytest.raises(NotFoundError):
        store.plot(tmp_path / "a.png", frame="mars")
    monkeypatch.setattr("pipeline.export.plot.POINTS", 5)
    with pytest.raises(LimitError):
        store.plot(tmp_path / "a.png")
    assert not list(tmp_path.iterdir())
