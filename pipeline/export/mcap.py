"""An MCAP file of standard ROS 2 messages, which Foxglove, Rerun and `ros2 bag` read."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.events.errors import InputError, LimitError, missing_extra
from pipeline.events.times import SECOND_NS, format_time
from pipeline.export.target import Output, Sink
from pipeline.export.text import quaternions
from pipeline.kernels.degrees import is_geographic, to_degrees
from pipeline.queries.lines import Line

try:
    from rosbags.typesys import Stores, get_typestore

    from pipeline.export.mcap_file import McapFile, Messages
except ImportError:
    raise missing_extra("ros", "An MCAP export") from None

_POSE = "geometry_msgs/msg/PoseStamped"
_PATH = "nav_msgs/msg/Path"
_FIX = "sensor_msgs/msg/NavSatFix"
_TF = "tf2_msgs/msg/TFMessage"
_CHANNELS = 65_535
_END_NS = 2**31 * SECOND_NS
_LITTLE_ENDIAN_CDR = np.array([0, 1, 0, 0], np.uint8)

# Values of one type in a message: a row for each message, or a single row that all of them share.
_Field = NDArray[Any]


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
        self._file = McapFile(sink, "ros2")
        self._schemas: dict[str, int] = {}
        self._channels: dict[str, int] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()
        self._stretch = 0

    def add(self, line: Line) -> None:
        """A pose and a transform for each row, and a path for the whole line at its start."""
        name = self._name(line)
        about = {"track": line.track, "frame": line.frame}
        t_ns, xyz = line.rows.t_ns, line.rows.xyz
        stamps = np.column_stack(np.divmod(t_ns, SECOND_NS)).astype("<u4")
        poses = np.column_stack([xyz, quaternions(line.rows)]).astype("<f8")
        frame, child = _string(line.frame), _string(name)
        path = self._channel(f"/{name}/path", _PATH, about)
        self._file.add_messages(t_ns[:1], {path: _path(stamps, frame, poses)})
        fields = {
            self._channel(f"/{name}/pose", _POSE, about): [stamps, *frame, poses],
            self._channel("/tf", _TF, {}): [_count(1), stamps, *frame, *child, poses],
        }
        if is_geographic(line.frame):
            fields[self._channel(f"/{name}/fix", _FIX, about)] = [stamps, *child, *_fix(line)]
        # A further part of a stretch starts on a row that was already sent.
        first, self._stretch = int(line.stretch == self._stretch), line.stretch
        messages = {channel: _cdr(len(t_ns), own)[first:] for channel, own in fields.items()}
        self._file.add_messages(t_ns[first:], messages)

    def finish(self) -> None:
        self._file.finish()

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

    def _channel(self, topic: str, kind: str, about: dict[str, str]) -> int:
        if kind not in self._schemas:
            text, _ = self._store.generate_msgdef(kind, ros_version=2)
            self._schemas[kind] = self._file.add_schema(kind, "ros2msg", text.encode())
        if topic not in self._channels:
            if len(self._channels) == _CHANNELS:
                raise LimitError(f"An MCAP holds {_CHANNELS} topics. Choose tracks with --track.")
            metadata = {"offered_qos_profiles": "", **about}
            schema = self._schemas[kind]
            self._channels[topic] = self._file.add_channel(topic, "cdr", schema, metadata)
        return self._channels[topic]


def _path(stamps: _Field, frame: list[_Field], poses: _Field) -> Messages:
    """The first pose is aligned after the header. Each later one starts on a multiple of 8."""
    head = _cdr(1, [stamps[0], *frame, _count(len(poses)), stamps[0], *frame, poses[0]])
    later = _cdr(len(poses) - 1, [stamps[1:], *frame, poses[1:]])[:, len(_LITTLE_ENDIAN_CDR) :]
    return np.concatenate([head, later.reshape(1, -1)], axis=1)


def _fix(line: Line) -> list[_Field]:
    """A NavSatFix after its header: a plain fix, of no stated service and unknown covariance."""
    x, y, z = line.rows.xyz.T
    status, service = np.zeros(1, "i1"), np.zeros(1, "<u2")
    place = np.column_stack([*to_degrees(line.frame, x, y), z]).astype("<f8")
    return [status, service, place, np.zeros(9, "<f8"), np.zeros(1, "u1")]


def _count(count: int) -> _Field:
    return np.array([count], "<u4")


def _string(text: str) -> list[_Field]:
    data = text.encode() + b"\0"
    return [_count(len(data)), np.frombuffer(data, np.uint8)]


def _cdr(count: int, fields: list[_Field]) -> Messages:
    """`count` messages in ROS 2's encoding, where a value starts on a multiple of its size."""
    starts, size = [], 0
    for field in fields:
        starts.append(size := size + -size % field.itemsize)
        size += field.shape[-1] * field.itemsize
    messages = np.zeros((count, len(_LITTLE_ENDIAN_CDR) + size), np.uint8)
    head, body = messages[:, : len(_LITTLE_ENDIAN_CDR)], messages[:, len(_LITTLE_ENDIAN_CDR) :]
    head[:] = _LITTLE_ENDIAN_CDR
    for start, field in zip(starts, fields, strict=True):
        data = np.ascontiguousarray(field).view(np.uint8)
        body[:, start : start + data.shape[-1]] = data
    return messages
