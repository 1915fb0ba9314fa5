"""An MCAP file of standard ROS 2 messages, which Foxglove, Rerun and `ros2 bag` read."""

import re
from collections.abc import Iterator
from typing import IO, Any, cast

import numpy as np

from pipeline.events.errors import InputError, LimitError, missing_extra
from pipeline.events.times import SECOND_NS, format_time
from pipeline.export.target import Output, Sink
from pipeline.export.text import quaternions
from pipeline.kernels.degrees import is_geographic, to_degrees
from pipeline.queries.lines import Line

try:
    from mcap.writer import Writer
    from rosbags.typesys import Stores, get_typestore
except ImportError:
    raise missing_extra("ros", "An MCAP export") from None

_POSE = "geometry_msgs/msg/PoseStamped"
_PATH = "nav_msgs/msg/Path"
_FIX = "sensor_msgs/msg/NavSatFix"
_TF = "tf2_msgs/msg/TFMessage"
_CHANNELS = 65_535
_END_NS = 2**31 * SECOND_NS


def write_mcap(output: Output) -> None:
    bag = _Bag(output.sink)
    for line in output.lines():
        for t_ns in (int(line.rows.t_ns.min()), int(line.rows.t_ns.max())):
            if not 0 <= t_ns < _END_NS:
                raise InputError(
                    f"ROS 2 stamps run from 1970 to 2038, and {line.track!r} has "
                    f"{format_time(t_ns)}. Narrow the export with --from and --to."
                )
        bag.add(line)
    bag.finish()


class _Bag:
    def __init__(self, sink: Sink) -> None:
        self._store = get_typestore(Stores.ROS2_HUMBLE)
        self._writer = Writer(cast(IO[bytes], sink))
        self._writer.start(profile="ros2")
        self._schemas: dict[str, int] = {}
        self._channels: dict[str, int] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()
        self._stretch = 0

    def add(self, line: Line) -> None:
        """A pose and a transform for each row, and a path for the whole line at its start."""
        name = self._name(line)
        about = {"track": line.track, "frame": line.frame}
        poses = list(self._poses(line))
        times = line.rows.t_ns.tolist()
        path = self._make(_PATH, poses[0].header, poses)
        self._send(f"/{name}/path", about, times[0], path)
        fixes = list(self._fixes(line, poses, name)) if is_geographic(line.frame) else []
        # A further part of a stretch starts on a row that was already sent.
        first, self._stretch = int(line.stretch == self._stretch), line.stretch
        for row in range(first, len(poses)):
            self._send(f"/{name}/pose", about, times[row], poses[row])
            self._send("/tf", {}, times[row], self._transform(poses[row], name))
            if fixes:
                self._send(f"/{name}/fix", about, times[row], fixes[row])

    def finish(self) -> None:
        self._writer.finish()  # type: ignore[no-untyped-call]

    def _name(self, line: Line) -> str:
        """A legal ROS name, different for each track and frame, and from the frames so far."""
        key = line.track, line.frame
        if key not in self._names:
            self._taken.add(line.frame)
            parts = [re.sub("[^A-Za-z0-9]+", "_", p).strip("_") for p in line.track.split("/")]
            name = base = "/".join(p if p[:1].isalpha() else f"t{p}" for p in parts)
            number = 1
            while name in self._taken:
                number += 1
                name = f"{base}_{number}"
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]

    def _poses(self, line: Line) -> Iterator[Any]:
        rows, make = line.rows, self._make
        columns = rows.t_ns.tolist(), rows.xyz.tolist(), quaternions(rows).tolist()
        for t_ns, xyz, turn in zip(*columns, strict=True):
            stamp = make("builtin_interfaces/msg/Time", *divmod(t_ns, SECOND_NS))
            pose = make(
                "geometry_msgs/msg/Pose",
                make("geometry_msgs/msg/Point", *xyz),
                make("geometry_msgs/msg/Quaternion", *turn),
            )
            yield make(_POSE, make("std_msgs/msg/Header", stamp, line.frame), pose)

    def _transform(self, pose: Any, child: str) -> Any:
        at, make = pose.pose.position, self._make
        shift = make("geometry_msgs/msg/Vector3", at.x, at.y, at.z)
        moved = make("geometry_msgs/msg/Transform", shift, pose.pose.orientation)
        return make(_TF, [make("geometry_msgs/msg/TransformStamped", pose.header, child, moved)])

    def _fixes(self, line: Line, poses: list[Any], child: str) -> Iterator[Any]:
        x, y, z = line.rows.xyz.T
        status = self._make("sensor_msgs/msg/NavSatStatus", 0, 0)
        places = np.column_stack([*to_degrees(line.frame, x, y), z]).tolist()
        for pose, place in zip(poses, places, strict=True):
            header = self._make("std_msgs/msg/Header", pose.header.stamp, child)
            yield self._make(_FIX, header, status, *place, np.zeros(9), 0)

    def _make(self, kind: str, *fields: Any) -> Any:
        return self._store.types[kind](*fields)

    def _send(self, topic: str, about: dict[str, str], t_ns: int, message: Any) -> None:
        kind = message.__msgtype__
        if kind not in self._schemas:
            text, _ = self._store.generate_msgdef(kind, ros_version=2)
            self._schemas[kind] = self._writer.register_schema(kind, "ros2msg", text.encode())
        if topic not in self._channels:
            if len(self._channels) == _CHANNELS:
                raise LimitError(f"An MCAP holds {_CHANNELS} topics. Choose tracks with --track.")
            metadata = {"offered_qos_profiles": "", **about}
            schema = self._schemas[kind]
            self._channels[topic] = self._writer.register_channel(topic, "cdr", schema, metadata)
        data = bytes(self._store.serialize_cdr(message, kind))
        self._writer.add_message(self._channels[topic], t_ns, data, t_ns)
