"""JSON Lines, Parquet and the pose formats."""

import json
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from evo.core.transformations import quaternion_from_matrix, rotation_matrix
from pyarrow import parquet

from pipeline.events.errors import InputError
from pipeline.events.rows import COVARIANCE, LOST, QUATERNION
from replay.readers import json_lines
from tests.support.tables import read_path, read_text

ODOMETRY = {
    "header": {"stamp": {"sec": 1700000000, "nanosec": 7}, "frame_id": "odom"},
    "child_frame_id": "base_link",
    "pose": {
        "pose": {
            "position": {"x": 1.0, "y": 2.0, "z": 3.0},
            "orientation": {"x": 0.0, "y": 0.0, "z": 0.6, "w": 0.8},
        },
        "covariance": [float(i + 1) for i in range(36)],
    },
    "twist": {"twist": {"linear": {"x": 9.0, "y": 9.0, "z": 9.0}}, "covariance": [9.0] * 36},
}


@pytest.fixture
def read(tmp_path):
    return partial(read_text, tmp_path)


@pytest.fixture
def read_arrow(tmp_path):
    def read(table, **options):
        parquet.write_table(table, tmp_path / "a.parquet")
        return read_path(tmp_path / "a.parquet", **options)

    return read


def test_nested_fields_read_alike_from_json_and_parquet(read, read_arrow):
    for table in (read(json.dumps(ODOMETRY)), read_arrow(pa.Table.from_pylist([ODOMETRY]))):
        assert (table.times, table.xyz) == ([1700000000_000000007], [[1, 2, 3]])
        assert table.rows.frames == ("odom",)
        assert [table.rows.extras[name][0] for name in COVARIANCE] == [1, 2, 3, 8, 9, 15]
        assert [table.rows.extras[name][0] for name in QUATERNION] == [0, 0, 0.6, 0.8]


def test_json_keeps_every_digit_of_a_time_and_reads_lists(read):
    table = read('{"t": 1700000000.000000001, "position": [1, 2, 3], "quaternion": [0, 0, 0, 1]}')
    assert (table.times, table.xyz) == ([1700000000_000000001], [[1, 2, 3]])
    assert table.rows.extras["qw"] == [1]


def test_geojson_points_are_degrees(read):
    text = '{"properties": {"time": 5}, "geometry": {"type": "Point", "coordinates": [9, 1]}}'
    assert read(text).rows.frames == ("EPSG:32632",)


def test_broken_json_lines_are_rejects_with_their_lines(read):
    good = '{"t": 1, "x": 0, "y": 0}'
    lines = [
        '0, "y": 0}',
        good,
        "",
        "[" * 100_000,
        good,
        "7",
        '{"t": 2, "x": {}}',
        good,
        '{"t": 3,',
    ]
    table = read("\n".join(lines), format="jsonl")
    assert table.refused == [(1, "json"), (4, "json"), (6, "json"), (7, "position"), (9, "json")]
    assert len(table.rows) == 3


def test_fields_that_first_come_late_are_taken_up(read, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_ROWS", 2)
    rows = [{"t": t, "x": 1, "y": 2} for t in range(4)]
    rows += [{"t": 4, "lost": True}, {"t": 5, "x": 1, "y": 2, "z": 3, "confidence": 0.5}]
    table = read("\n".join(map(json.dumps, rows)))
    assert table.rows.frame[4] == LOST and table.xyz[5] == [1, 2, 3]
    assert table.rows.extras["confidence"][5] == 0.5


def test_a_broken_json_array_names_the_line(read):
    with pytest.raises(InputError, match="line 3: the JSON is broken"):
        read('[\n{"t": 1, "x": 0, "y": 0},\n{"t": 2, "x": }\n]')


@pytest.mark.parametrize(
    "times",
    [
        pa.array([1700000000_250000000, None]),
        pa.array([1700000000.25, float("nan")]),
        pa.array([1700000000_250, None], pa.timestamp("ms", "Europe/Berlin")),
        pa.array(
            [datetime(2023, 11, 14, 22, 13, 20, 250000, UTC).isoformat(), "?"], pa.large_string()
        ),
        pa.array([1700000000_250000, None], pa.duration("us")),
    ],
)
def test_parquet_types_of_time(read_arrow, times):
    x = pa.array([0.5, 1], pa.float32())
    table = read_arrow(pa.table({"time": times, "x": x, "y": [2, 3], "tag": pa.array([7, 7])}))
    assert (table.times, table.xyz) == ([1700000000_250000000], [[0.5, 2, 0]])
    assert list(table.tracks) == ["7"] and table.refused == [(2, "time")]


def test_tum_with_covariance_and_euroc_need_no_header(read):
    tum = read("1.5 1 2 3 0 0 0.6 0.8 9 9 9 9 9 9 1 2 3 4 5 6\n")
    assert [tum.rows.extras[name][0] for name in COVARIANCE] == [1, 2, 3, 4, 5, 6]
    euroc = read("1403715524907143168,1,2,3,0.8,0,0,0.6,0,0,0,0,0,0,0,0,0\n")
    assert (euroc.found.format, euroc.times) == ("euroc", [1403715524907143168])
    for table in (tum, euroc):
        assert [table.rows.extras[name][0] for name in QUATERNION] == [0, 0, 0.6, 0.8]


def test_eight_numbers_that_are_no_pose_are_not_taken_for_tum(read):
    with pytest.raises(InputError, match="--columns"):
        read("1 2 3 4 5 6 7 8\n")


def _kitti(poses):
    return "".join(" ".join(f"{v:e}" for v in pose[:3].ravel()) + "\n" for pose in poses)


def test_kitti_is_turned_to_z_up(read):
    rng = np.random.default_rng(0)
    poses = [rotation_matrix(angle, rng.normal(size=3)) for angle in np.linspace(0, 6.2, 40)]
    for pose in poses:
        pose[:3, 3] = 1, 2, 3  # right, down, ahead
    table = read(_kitti(poses), rate_hz=10)
    assert table.xyz == [[3, -1, -2]] * 40 and table.times[:2] == [0, 10**8]
    turn = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    wanted = np.array([quaternion_from_matrix(turn @ pose @ turn.T) for pose in poses])
    found = np.column_stack([table.rows.extras[name] for name in ("qw", "qx", "qy", "qz")])
    assert np.allclose(np.abs((wanted * found).sum(axis=1)), 1, atol=1e-6)


def test_kitti_times_stay_with_their_poses_past_a_bad_row(read, tmp_path):
    row = _kitti([np.eye(4)])
    with pytest.raises(InputError, match="--times FILE, or --rate"):
        read(row)
    (tmp_path / "a_times.txt").write_text("0\n1.0e-1\n0.2\n0.3\n")
    table = read(row + "1 2 3\n\n" + row.replace("1.0", "x") + row)
    assert (table.times, table.refused) == ([0, 3 * 10**8], [(2, "fields"), (4, "position")])
    with pytest.raises(InputError, match="5 poses and 4 times"):
        read(row * 5)
