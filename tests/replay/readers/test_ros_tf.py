import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from pipeline.events.errors import InputError
from pipeline.events.rows import QUATERNION
from replay.readers.ros import tf
from tests.support.bags import Bag, turn
from tests.support.reading import read


def robot(storage="db3", prefix="", topic="/tf", bag=None):
    """It drives along odom's x, which the map sees turned a quarter and drifting from x = 10."""
    bag = bag or Bag(storage)
    base, foot = f"{prefix}base_link", f"{prefix}base_footprint"
    bag.tf(0, foot, base, (0.0, 0.0, 0.1), topic=f"{topic}_static")
    bag.tf(0, base, f"{prefix}laser", (0.5, 0.0, 0.0), topic=f"{topic}_static")
    for second in range(5):
        bag.tf(second, f"{prefix}odom", foot, (float(second), 0.0, 0.0), topic=topic)
        bag.tf(second, base, f"{prefix}wheel", (0.0, 0.2, 0.0), turn(second), topic)
    for second in (0, 4):
        bag.tf(second, "map", f"{prefix}odom", (10.0 + second, 0.0, 0.0), turn(math.pi / 2), topic)
    return bag


@pytest.mark.parametrize("storage", ["ros1", "db3", "mcap"])
def test_default_track_is_the_base_in_the_map_and_not_a_wheel(tmp_path, storage):
    found = read(robot(storage).write(tmp_path / "run"))
    assert found.counts == {"run/tf/base_link": 5}
    assert found.only.frames == ("map",)
    np.testing.assert_allclose(found.only.xyz, [(10 + s, s, 0.1) for s in range(5)], atol=1e-12)
    assert [found.only.extras[q][2] for q in QUATERNION] == pytest.approx(turn(math.pi / 2))


@pytest.mark.parametrize(
    ("options", "frame", "last"),
    [
        ({"frame": "odom"}, "odom", (4, 0, 0.1)),
        ({"topics": ["/tf:laser"]}, "map", (14, 4.5, 0.1)),
        ({"topics": ["/tf:odom.laser"]}, "odom", (4.5, 0, 0.1)),
        ({"topics": ["/tf:map"], "frame": "laser"}, "laser", (-4.5, 14, -0.1)),
    ],
)
def test_any_frame_can_be_followed_in_any_other(tmp_path, options, frame, last):
    path = robot().write(tmp_path / "run")
    rows = read(path, **options).only
    assert rows.frames == (frame,)
    np.testing.assert_allclose(rows.xyz[-1], last, atol=1e-12)


def test_each_robot_and_each_motion_capture_body_is_a_track(tmp_path):
    bag = robot(prefix="r2/", bag=robot(prefix="r1/"))
    robot(topic="/r3/tf", bag=bag)
    for second in range(3):
        bag.tf(second, "/world", "/drone", (float(second), 0.0, 1.0))
        bag.tf(second, "/world", "/camera", (0.0, 0.0, 3.0))
    names = ["tf/drone", "tf/r1/base_link", "tf/r2/base_link", "r3/tf/base_link"]
    assert list(read(bag.write(tmp_path / "run")).tracks) == [f"run/{name}" for name in names]


def test_pose_is_never_extrapolated_or_bridged_over_a_long_silence(tmp_path):
    bag = robot().tf(30, "map", "odom", (0.0, 0.0, 0.0))
    for second in (-1, 15, 30, 31):
        bag.tf(second, "odom", "base_footprint", (9.0, 0.0, 0.0))
    found = read(path := bag.write(tmp_path / "run"))
    assert (len(found.only), found.only.xyz[-1, 0]) == (6, 9)
    assert [reject.reason for reject in found.rejects] == ["no_transform"] * 3
    assert "--frame odom keeps every pose" in found.rejects[0].message
    assert len(read(path, frame="odom").only) == 9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frame": "mars"}, "no frame 'mars'. Its frames: .*base_link.* map"),
        ({"frame": "island"}, "nothing in /tf joins"),
        ({"topics": ["/tf:base_link.laser"]}, "is fixed in 'base_link'"),
        ({"topics": ["/tf:a"]}, "is fixed in"),
    ],
)
def test_frames_that_give_no_track_are_refused(tmp_path, options, cause):
    bag = robot().tf(0, "island", "palm", (0.0, 0.0, 0.0))
    bag.tf(0, "a", "b", (1.0, 0.0, 0.0)).tf(0, "b", "a", (1.0, 0.0, 0.0))
    with pytest.raises(InputError, match=cause):
        read(bag.write(tmp_path / "run"), **options)


def test_rigid_motions_agree_with_scipy():
    rng = np.random.default_rng(0)
    a, b = (Rotation.from_quat(rng.normal(size=(50, 4))) for _ in range(2))
    p, q, share = rng.normal(size=(50, 3)), rng.normal(size=(50, 3)), rng.random(50)
    first, second = np.hstack([p, a.as_quat()]), np.hstack([q, b.as_quat()])
    pairs = zip(a.as_quat(), b.as_quat(), share, strict=True)
    between = Rotation.concatenate(
        [Slerp([0, 1], Rotation.from_quat(ends))(s) for *ends, s in pairs]
    )
    for found, position, rotation in (
        (tf.compose(first, second), p + a.apply(q), a * b),
        (tf.invert(first), -a.inv().apply(p), a.inv()),
        (tf.blend(first, second, share), p + share[:, None] * (q - p), between),
    ):
        np.testing.assert_allclose(found[:, :3], position, atol=1e-12)
        assert (Rotation.from_quat(found[:, 3:]) * rotation.inv()).magnitude().max() < 1e-9


def test_real_tf_pose_in_the_map_is_where_amcl_says(shared):
    found = read(shared / "data/ros/nav2_turtlebot.mcap")
    tf, amcl = (found.tracks[f"nav2_turtlebot/{name}"] for name in ("tf/base_link", "amcl_pose"))
    # The map's first correction comes a second after the first odometry.
    assert (len(tf), len(found.rejects)) == (2639 - 28, 28)
    off = [np.interp(amcl.t_ns, tf.t_ns, tf.xyz[:, axis]) - amcl.xyz[:, axis] for axis in (0, 1)]
    assert np.median(np.hypot(*off)) < 0.05
