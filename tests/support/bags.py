"""ROS messages and bags for tests, written by rosbags' own writers."""

import math

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START_NS = 1_700_000_000 * 10**9
TF = "tf2_msgs/msg/TFMessage"


def turn(yaw):
    return (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))


class Bag:
    """Collects messages, then writes them as `ros1`, `db3` or `mcap`. Times are seconds in."""

    def __init__(self, storage="db3", start_ns=START_NS):
        self.storage, self.start_ns, self.messages = storage, start_ns, []
        self.store = get_typestore(Stores.ROS1_NOETIC if storage == "ros1" else Stores.LATEST)
        if TF not in self.store.types:
            self.store.register(
                get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF)
            )

    def make(self, kind, *fields):
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def header(self, second, frame):
        t_ns = 0 if second is None else self.start_ns + round(second * 1e9)
        stamp = self.make("builtin_interfaces/Time", *divmod(t_ns, 10**9))
        return self.make("std_msgs/Header", *[0] * (self.storage == "ros1"), stamp, frame)

    def add(self, topic, message):
        self.messages.append((topic, message))
        return self

    def _pose(self, xyz, yaw):
        point = self.make("geometry_msgs/Point", *xyz)
        return self.make(
            "geometry_msgs/Pose", point, self.make("geometry_msgs/Quaternion", *turn(yaw))
        )

    def pose(self, topic, second, xyz, frame="map", yaw=0.0):
        fields = self.header(second, frame), self._pose(xyz, yaw)
        return self.add(topic, self.make("geometry_msgs/PoseStamped", *fields))

    def uncertain_pose(self, topic, second, xyz, covariance):
        pose = self.make("geometry_msgs/PoseWithCovariance", self._pose(xyz, 0), covariance)
        kind = "geometry_msgs/PoseWithCovarianceStamped"
        return self.add(topic, self.make(kind, self.header(second, "map"), pose))

    def fix(self, topic, second, lat, lon, altitude=10.0, status=0, variance=None):
        fields = (
            self.header(second, "gps"),
            self.make("sensor_msgs/NavSatStatus", status, 1),
            *(lat, lon, altitude),
            np.eye(3).ravel() * (variance or 7.0),
            2 if variance else 0,
        )
        return self.add(topic, self.make("sensor_msgs/NavSatFix", *fields))

    def tf(self, second, parent, child, xyz, rotation=(0.0, 0.0, 0.0, 1.0), topic="/tf"):
        motion = self.make(
            "geometry_msgs/Transform",
            self.make("geometry_msgs/Vector3", *xyz),
            self.make("geometry_msgs/Quaternion", *rotation),
        )
        header = self.header(second, parent)
        moved = self.make("geometry_msgs/TransformStamped", header, child, motion)
        return self.add(topic, self.make("tf2_msgs/TFMessage", [moved]))

    def write(self, path, compression=None):
        """Log times are a year off the stamps, so a reader that uses them is caught."""
        if self.storage == "ros1":
            writer, serialize = rosbag1.Writer(path), self.store.serialize_ros1
            writer.chunk_threshold = 2000
            if compression:
                writer.set_compression(writer.CompressionFormat[compression])
        else:
            plugin = rosbag2.StoragePlugin["MCAP" if self.storage == "mcap" else "SQLITE3"]
            writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
            serialize = self.store.serialize_cdr
            if compression:
                mode = rosbag2.CompressionMode[compression]
                writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
        connections = {}
        with writer:
            for number, (topic, message) in enumerate(self.messages):
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self.store)
                log_ns = START_NS + 365 * 86_400 * 10**9 + number
                writer.write(connections[topic], log_ns, serialize(message, kind))
        return path
