import gzip
import math
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from mcap.exceptions import McapError
from mcap.reader import NonSeekingReader, make_reader
from mcap.writer import CompressionType, Writer
from rosbags.highlevel import AnyReader

from pipeline.events.errors import InputError
from pipeline.events.rows import COVARIANCE, LOST
from replay.readers.interface import DEGREES
from tests.support.bags import START_NS, Bag
from tests.support.reading import read, same_rows

STORAGES = ["ros1", "db3", "mcap"]


def drive(storage, poses=100):
    bag = Bag(storage)
    for step in range(poses):
        bag.pose("/pose", step / 10, (step / 4, 1.0, 0.0))
        bag.add("/chatter", bag.make("std_msgs/String", "hello"))
    return bag


def chunked_mcap(path, compression=CompressionType.ZSTD, **options):
    bag = drive("mcap")
    with path.open("wb") as stream:
        writer = Writer(stream, chunk_size=1000, compression=compression, **options)
        writer.start()
        schema = writer.register_schema("geometry_msgs/msg/PoseStamped", "ros2msg", b"")
        channel = writer.register_channel("/pose", "cdr", schema)
        for _, message in bag.messages[::2]:
            data = bytes(bag.store.serialize_cdr(message, message.__msgtype__))
            writer.add_message(channel, 0, data, 0)
        writer.finish()
    return path


def test_real_mcap_gives_every_pose_that_rosbags_gives(shared):
    path = shared / "data/ros/nav2_turtlebot.mcap"
    found = read(path)
    assert list(found.tracks) == [
        f"nav2_turtlebot/{name}" for name in ("odom", "amcl_pose", "tf/base_link")
    ]
    with AnyReader([path]) as bag:
        for topic, frame in (("/odom", "odom"), ("/amcl_pose", "map")):
            raw = bag.messages(bag.topics[topic].connections)
            messages = [bag.deserialize(data, kind.msgtype) for kind, _, data in raw]
            rows = found.tracks[f"nav2_turtlebot{topic}"]
            assert len(rows) == bag.topics[topic].msgcount
            assert rows.frames == (frame,)
            stamps = [m.header.stamp.sec * 10**9 + m.header.stamp.nanosec for m in messages]
            assert rows.t_ns.tolist() == stamps
            assert rows.xyz[:, 0].tolist() == [m.pose.pose.position.x for m in messages]
    assert not found.warnings


def test_real_ros1_bag_and_db3_agree_as_file_and_folder(shared):
    names = ["tf_example.bag", "tf_example", "tf_example/tf_example.db3"]
    first, *others = (read(shared / "data/ros" / name) for name in names)
    with AnyReader([shared / "data/ros/tf_example.bag"]) as bag:
        assert first.counts == {"tf_example/tf/base_link": bag.topics["/tf"].msgcount}
    for other in others:
        assert other.counts == first.counts
        assert same_rows(other.only, first.only)
        assert not other.warnings + first.warnings


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        *[(storage, None) for storage in STORAGES],
        *[("ros1", "BZ2"), ("ros1", "LZ4"), ("db3", "FILE"), ("db3", "MESSAGE")],
        *[("mcap", "FILE"), ("mcap", "STORAGE")],
    ],
)
def test_every_storage_gives_the_poses_at_their_header_stamps(tmp_path, storage, compression):
    found = read(drive(storage).write(tmp_path / "run", compression))
    assert found.counts == {"run/pose": 100}
    assert found.only.t_ns.tolist() == [START_NS + step * 10**8 for step in range(100)]
    assert found.only.xyz.tolist() == [[step / 4, 1, 0] for step in range(100)]
    assert not found.warnings


def test_gzipped_bag_with_no_telling_name_is_read(tmp_path):
    plain = drive("ros1").write(tmp_path / "run.bag")
    (tmp_path / "run.gz").write_bytes(gzip.compress(plain.read_bytes()))
    assert read(tmp_path / "run.gz").counts == {"run/pose": 100}


@pytest.mark.parametrize("storage", STORAGES)
def test_position_covariance_is_the_corner_of_the_pose_covariance(tmp_path, storage):
    bag = Bag(storage).uncertain_pose("/amcl", 0, (1.0, 2.0, 3.0), np.arange(1.0, 37.0))
    rows = read(bag.write(tmp_path / "run")).only
    assert [rows.extras[name][0] for name in COVARIANCE] == [1, 2, 3, 8, 9, 15]


@pytest.mark.parametrize("storage", STORAGES)
def test_navsatfix_without_a_fix_is_lost(tmp_path, storage):
    bag = Bag(storage).fix("/fix", 0, 52.0, 4.0, variance=0.25)
    bag.fix("/fix", 1, 0.0, 0.0, status=-1).fix("/fix", 2, math.nan, math.nan)
    rows = read(bag.fix("/fix", 3, 52.1, 4.1, math.nan).write(tmp_path / "run")).only
    assert rows.frames == (DEGREES,)
    assert rows.frame.tolist() == [0, LOST, LOST, 0]
    assert rows.xyz[[0, 3]].tolist() == [[4.0, 52.0, 10.0], [4.1, 52.1, 10.0]]
    np.testing.assert_equal(rows.extras["cov_xx"], [0.25, np.nan, np.nan, np.nan])


def test_unset_stamp_is_refused_but_a_clock_may_start_at_zero(tmp_path):
    bag = Bag().pose("/a", None, (0.0, 0.0, 0.0)).pose("/a", 1, (1.0, 0.0, 0.0))
    bag.start_ns = 0
    bag.pose("/sim", 0, (0.0, 0.0, 0.0)).pose("/sim", 0.1, (1.0, 0.0, 0.0))
    found = read(bag.write(tmp_path / "run"))
    assert found.counts == {"run/a": 1, "run/sim": 2}
    assert [(r.reason, r.line, r.track) for r in found.rejects] == [("time", 1, "run/a")]


def test_topic_and_track_flags_choose_and_name_without_merging(tmp_path):
    path = drive("db3").pose("/other/pose", 0, (0.0, 0.0, 0.0)).write(tmp_path / "run")
    assert read(path, topics=["other/pose"]).counts == {"run/other/pose": 1}
    assert read(path, topics=["/pose"], track="r1").counts == {"r1": 100}
    assert read(path, track="r1").counts == {"r1/pose": 100, "r1/other/pose": 1}


def test_frame_flag_never_relabels_a_pose(tmp_path):
    bag = Bag().pose("/odom", 0, (0.0, 0.0, 0.0), "odom").pose("/bare", 0, (0.0, 0.0, 0.0), "")
    found = read(bag.write(tmp_path / "run"), frame="hall")
    assert [rows.frames for rows in found.tracks.values()] == [("odom",), ("hall",)]
    assert "/odom stays in its own frame" in found.warnings


@pytest.mark.parametrize(
    ("topic", "cause"), [("/nope", "is not in the bag"), ("/chatter", "holds no poses")]
)
def test_wrong_topic_is_refused_with_the_right_ones(tmp_path, topic, cause):
    with pytest.raises(InputError, match=f"{topic} {cause}.*: /pose"):
        read(drive("mcap").write(tmp_path / "run"), topics=[topic])


def test_bag_without_poses_is_refused_with_what_it_has(tmp_path):
    bag = Bag()
    bag.add("/chatter", bag.make("std_msgs/String", "hello"))
    with pytest.raises(InputError, match=r"no poses.*/chatter \(std_msgs/msg/String"):
        read(bag.write(tmp_path / "run"))


def test_other_sqlite_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        database.execute("CREATE TABLE users (name)")
    with pytest.raises(InputError, match="no `topics` and `messages` tables"):
        read(tmp_path / "app.db")


def test_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    path = drive("db3").write(tmp_path / "run")
    monkeypatch.setattr("replay.readers.ros.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install .*\[ros\]"):
        read(path)


def test_undecodable_message_is_one_reject(tmp_path):
    path = drive("db3").write(tmp_path / "run")
    with closing(sqlite3.connect(path / "run.db3")) as database, database:
        database.execute("UPDATE messages SET data = substr(data, 1, 30) WHERE id = 3")
    found = read(path)
    assert found.counts == {"run/pose": 99}
    assert [(reject.reason, reject.line) for reject in found.rejects] == [("malformed", 2)]


def test_messages_left_in_a_killed_recorders_write_ahead_log_are_read(tmp_path):
    path = drive("db3").write(tmp_path / "run")
    with closing(sqlite3.connect(path / "run.db3", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("INSERT INTO messages SELECT NULL, topic_id, 0, data FROM messages")
        shutil.copytree(path, tmp_path / "killed")
    assert read(tmp_path / "killed").counts == {"killed/pose": 200}


def test_split_bag_is_read_in_order_and_a_missing_part_is_named(tmp_path):
    path = drive("db3").write(tmp_path / "run")
    shutil.copy(path / "run.db3", path / "run_2.db3")
    listing = "[run/run.db3, run_1.db3, run_2.db3]"
    (path / "metadata.yaml").write_text(
        f"rosbag2_bagfile_information: {{relative_file_paths: {listing}}}"
    )
    found = read(path)
    assert found.counts == {"run/pose": 200}
    assert "run_1.db3 is listed in metadata.yaml but missing" in found.warnings


def test_real_mcap_less_its_last_bytes_gives_every_chunk_and_a_warning(shared, tmp_path):
    whole = shared / "data/ros/nav2_turtlebot.mcap"
    (cut := tmp_path / whole.name).write_bytes(whole.read_bytes()[:-100])
    found = read(cut, topics=["/odom", "/amcl_pose"])
    assert found.counts == {"nav2_turtlebot/odom": 2639, "nav2_turtlebot/amcl_pose": 135}
    assert "cut short" in found.warnings


@pytest.mark.parametrize("compression", list(CompressionType))
def test_mcap_cut_anywhere_gives_exactly_its_whole_chunks(tmp_path, compression):
    data = (path := chunked_mcap(tmp_path / "run.mcap", compression)).read_bytes()
    with path.open("rb") as stream:
        chunks = make_reader(stream).get_summary().chunk_indexes
    for size in range(len(data) // 5, len(data), len(data) // 17):
        ends = [chunk.chunk_start_offset + chunk.chunk_length for chunk in chunks]
        path.write_bytes(data[: max(end for end in ends if end <= size)])
        expected = 0
        with path.open("rb") as stream, pytest.raises(McapError):
            for _ in NonSeekingReader(stream).iter_messages(log_time_order=False):
                expected += 1
        path.write_bytes(data[:size])
        found = read(path)
        assert found.counts == {"run/pose": expected}
        assert "cut short" in found.warnings


def test_damaged_mcap_chunk_costs_only_itself(tmp_path):
    path = chunked_mcap(tmp_path / "run.mcap", CompressionType.NONE)
    path.write_bytes(path.read_bytes().replace(np.float64(12.25).tobytes(), bytes(8)))
    found = read(path)
    xs = found.only.xyz[:, 0].tolist()
    assert 85 < len(xs) < 100
    assert (xs.count(0), xs[-1]) == (1, 99 / 4)
    assert "is damaged" in found.warnings


@pytest.mark.parametrize(("storage", "name"), [("ros1", "run"), ("db3", "run/run.db3")])
def test_cut_bag_gives_its_start_and_a_warning(tmp_path, storage, name):
    drive(storage, 1000).write(tmp_path / "run")
    data, counts = (tmp_path / name).read_bytes(), []
    for size in (len(data) // 8192 * 4096, len(data) * 3 // 4, len(data) - 1):
        (tmp_path / "cut").write_bytes(data[:size])
        found = read(tmp_path / "cut")
        assert found.only.xyz[:, 0].tolist() == [step / 4 for step in range(len(found.only))]
        assert set(found.only.extras["qw"]) == {1}
        assert "cut short" in found.warnings
        counts.append(len(found.only))
    assert 300 < counts[0] < counts[1] < counts[2]
