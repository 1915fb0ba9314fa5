"""Bags in parts, and static transforms that change."""

import shutil

import pytest

from pipeline import InputError
from replay.engine.driver import read_files
from replay.readers.interface import ReadOptions
from tests.support.bags import Bag
from tests.support.tables import CASES, read_path


def write(folder, starts):
    for name, start in starts.items():
        bag = Bag("ros1")
        for second in range(start, start + 5):
            bag.pose("/pose", second, (float(second), 0.0, 0.0))
        bag.write(folder / f"{name}.bag")
    return [folder / f"{name}.bag" for name in starts]


@pytest.mark.parametrize(
    ("starts", "tracks"),
    [
        ({"run_10": 10, "run_8": 0, "run_9": 5}, ["run"]),
        ({"2025-03-14-10-00-00_0": 0, "2025-03-14-10-00-05_1": 5}, ["2025-03-14-10-00-00"]),
        ({"robot_1": 0, "robot_2": 1}, ["robot_1", "robot_2"]),
        ({"trial_1": 0, "trial_2": 600}, ["trial_1", "trial_2"]),
        ({"a_0": 0, "b_1": 5}, ["a_0", "b_1"]),
    ],
)
def test_only_files_that_go_on_from_each_other_are_joined(tmp_path, starts, tracks):
    with read_files(write(tmp_path, starts), ReadOptions()) as captures:
        assert [name for c in captures for name in c.survey.tracks] == [f"{t}/pose" for t in tracks]


def test_a_missing_part_is_named(tmp_path):
    write(tmp_path, {"run_0": 0, "run_2": 10})
    assert "part 1 is missing" in read_path(tmp_path).warnings


def test_a_folder_of_several_recordings_is_refused(tmp_path):
    write(tmp_path, {"robot_1": 0, "robot_2": 0})
    with pytest.raises(InputError, match="several recordings"):
        read_path(tmp_path)


@pytest.mark.parametrize(
    "metadata", ["", "rosbag2_bagfile_information: {relative_file_paths: [killed_run_0.mcap]}"]
)
def test_what_a_killed_recorder_leaves_is_read(tmp_path, metadata):
    folder = shutil.copytree(CASES / "killed_run", tmp_path / "run")
    (folder / "metadata.yaml").write_text(metadata)
    (folder / "killed_run_2.mcap").touch()
    table = read_path(folder)
    assert [x for x, _, _ in table.xyz] == list(range(100, 110)) and "cut short" in table.warnings


def test_a_static_transform_with_no_stamp_holds_from_where_it_was_sent(tmp_path):
    bag = Bag("ros1")
    for second in range(4):
        bag.tf(None, "map", "odom", (second // 2 * 10.0, 0.0, 0.0), topic="/tf_static")
        bag.tf(second, "odom", "base_link", (float(second), 0.0, 0.0))
    assert [x for x, _, _ in read_path(bag.write(tmp_path / "a.bag")).xyz] == [0, 1, 12, 13]
