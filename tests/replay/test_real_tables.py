"""Real captures. Their counts are those of their lines."""

import numpy as np
import pytest
from evo.tools import file_interface

import replay
from pipeline.api.store import Store
from tests.support.tables import read_path

INDOOR = {"unit": "mm", "timezone": "+02:00"}


@pytest.mark.parametrize(
    ("name", "options", "format", "rows", "tracks", "frame"),
    [
        ("uwb-indoor/raw_uwbtags.csv", INDOOR, "csv", 827, 1, "map"),
        ("uwb-outdoor/LS.csv", {}, "csv", 2512, 1, "map"),
        ("uwb-outdoor/ESKF.csv", {}, "csv", 3180, 1, "map"),
        ("uwb-outdoor/pose.csv", {}, "csv", 2375, 1, "map"),
        ("uwb-outdoor/trajectory.csv", {}, "csv", 2515, 1, "map"),
        ("uwb-outdoor/gnss.csv", {}, "csv", 2516, 1, "EPSG:32652"),
        ("ais/NYHarbor_2020_06_30_first_hour.csv", {}, "csv", 8689, 295, "EPSG:32618"),
        ("bus/route14_outbound.csv", {}, "csv", 1533, 8, "EPSG:32630"),
        ("poses/udel_arl.txt", {}, "tum", 35436, 1, "map"),
        ("poses/neighborhood_02.txt", {}, "tum", 4465, 1, "map"),
        ("poses/freiburg1_xyz-groundtruth.txt", {}, "tum", 3000, 1, "map"),
        ("poses/V102_groundtruth.csv", {}, "euroc", 16702, 1, "map"),
        ("poses/KITTI_00_gt.txt", {}, "kitti", 4541, 1, "map"),
    ],
)
def test_a_capture_replays_whole(shared, tmp_path, name, options, format, rows, tracks, frame):
    with Store(tmp_path) as store:
        result = replay.replay(store, shared / "data" / name, **options)
        assert (result.read, result.accepted, result.tracks) == (rows, rows, tracks)
        assert result.captures[0].format == format and "m/s" not in "".join(result.warnings)
        assert sum(track.observations for track in store.tracks()) == rows
        assert {track.frames for track in store.tracks()} == {(frame,)}
        assert store.verify().verified == result.segments


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("udel_arl.txt", file_interface.read_tum_trajectory_file),
        ("V102_groundtruth.csv", file_interface.read_euroc_csv_trajectory),
    ],
)
def test_poses_equal_those_that_evo_reads(shared, name, reader):
    rows, theirs = read_path(path := shared / "data/poses" / name).rows, reader(path)
    turns = np.column_stack([rows.extras[name] for name in ("qw", "qx", "qy", "qz")])
    assert np.array_equal(rows.xyz, theirs.positions_xyz)
    assert np.array_equal(turns, theirs.orientations_quat_wxyz)
    assert np.allclose(rows.t_ns / 1e9, theirs.timestamps, rtol=0, atol=1e-6)


def test_millimetres_taken_for_metres_warn(shared):
    assert "--unit" in read_path(shared / "data/uwb-indoor/raw_uwbtags.csv").warnings


def test_a_fix_a_minute_is_not_all_gaps(shared, tmp_path):
    lines = (shared / "data/ais/NYHarbor_2020_06_30_first_hour.csv").read_text().splitlines()
    ferry = [lines[0], *(line for line in lines if ",367000140," in line)]
    (tmp_path / "ferry.csv").write_text("\n".join(ferry))
    with Store(tmp_path / "store") as store:
        replay.replay(store, tmp_path / "ferry.csv")
        answer = store.where("367000140", "2020-06-30T00:00:30Z")
    assert answer.status == "interpolated"
    assert (answer.lat, answer.lon) == pytest.approx((40.6441, -74.0716), abs=1e-3)
