"""Which topics of a bag are tracks, and the rows that their messages hold."""

import math
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from pipeline.events.errors import InputError
from pipeline.events.rejects import Reject
from pipeline.events.rows import DEFAULT_FRAME
from pipeline.events.times import SECOND_NS
from replay.readers.interface import DEGREES, Chunk, ReadOptions, Row, gather
from replay.readers.ros.bags import ZSTD_MAGIC, Message, Topic, inflate, messages
from replay.readers.ros.tf import Transforms, tf_tracks
from replay.readers.source import Source

_FIX = "sensor_msgs/msg/NavSatFix"
_TF = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_POSES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
    "geometry_msgs/msg/PointStamped",
    _FIX,
)
_MESSAGE_BYTES = 2**20
_UNDECODABLE = (SerdeError, ValueError, AssertionError, IndexError, OverflowError)
# A clock that starts at zero, as a simulator's does, reaches its next stamp within this time.
_FIRST_STEP_NS = 60 * SECOND_NS


def read_topics(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    """Tracks are named by topic, without its first slash, or `tf/<frame>`."""
    with _kept_transforms(source) as transforms:
        bag = _Bag(source, options, transforms)
        yield from gather(_without_unset_stamps(bag.rows(), source))
        bag.check_choice()
        if source.as_v1:
            transforms.keep_only_last_statics()
        source.differs_from_v1 |= transforms.has_changed_statics
        for topic, tree in transforms.trees.items():
            yield from tf_tracks(source, tree, bag.frames_of(topic), options.frame)
            bag.counts.update(tree.used)
        if not bag.counts:
            raise source.error(f"it holds no poses. {bag.listing()}")
    source.details["topics"] = ", ".join(f"{name} ({n})" for name, n in sorted(bag.counts.items()))


def spans_of(path: Path) -> dict[str, tuple[int, int]]:
    """The stamps of the first and the last message of each topic that moves."""
    ends: dict[str, tuple[Message, Message]] = {}
    spans = {}
    with Source(path) as source, suppress(InputError):  # Reading it names the fault.
        for message in messages(source, _is_readable):
            first_message, _ = ends.get(message.topic.name, (message, message))
            ends[message.topic.name] = first_message, message
    for name, both in ends.items():
        with suppress(*_UNDECODABLE):
            first, last = (getattr(m, "transforms", [m])[0] for m in map(_decode, both))
            if not name.endswith("_static") and _stamp(last):
                spans[name] = _stamp(first), _stamp(last)
    return spans


@contextmanager
def _kept_transforms(source: Source) -> Iterator[Transforms]:
    try:
        with closing(Transforms()) as transforms:
            yield transforms
    except sqlite3.OperationalError as error:
        text = f"its transforms can't be kept ({error}). Set TMPDIR to a folder with more room."
        raise source.error(text) from None


class _Bag:
    def __init__(self, source: Source, options: ReadOptions, transforms: Transforms) -> None:
        self.counts: Counter[str] = Counter()
        self._source, self._frame, self._transforms = source, options.frame, transforms
        self._seen: dict[str, Topic] = {}
        self._heights: dict[str, float] = {}
        self._chosen: dict[str, list[str]] = {}
        for choice in options.topics:
            name, _, frame = choice.partition(":")
            self._chosen.setdefault("/" + name.strip("/"), []).append(frame.strip("/"))

    def rows(self) -> Iterator[Row | Reject]:
        """A row's `line` is its message's number in its topic."""
        numbers: Counter[str] = Counter()
        for message in messages(self._source, self._wanted):
            name, kind, _ = message.topic
            numbers[name] += 1
            self.counts.update([] if kind in _TF else [name])
            try:
                decoded = _decode(message)
            except _UNDECODABLE:
                text = f"The message on {name} is not a whole {kind}."
                yield self._source.reject(numbers[name], "malformed", text, message.data[:64].hex())
                continue
            if kind in _TF:
                for moved in decoded.transforms:
                    self._add_transform(name, numbers[name], moved)
            else:
                yield self._row(numbers[name], message.topic, decoded)

    def frames_of(self, topic: str) -> list[str] | None:
        """The frames asked for on a transform topic; None when no topic was chosen at all."""
        if not self._chosen:
            return None
        return self._chosen.get(topic, []) + self._chosen.get(f"{topic}_static", [])

    def check_choice(self) -> None:
        for name, frames in self._chosen.items():
            topic = self._seen.get(name)
            if topic is None or not _is_readable(topic):
                fault = "is not in the bag" if topic is None else "holds no poses"
                raise self._source.error(f"the topic {name} {fault}. {self.listing()}")
            if any(frames) and topic.kind not in _TF:
                raise self._source.error(f"only a transform topic takes a frame: give {name}.")
            if (
                name not in self.counts
                and name.removesuffix("_static") not in self._transforms.trees
            ):
                self._source.warn(f"the topic {name} has no messages.")

    def listing(self) -> str:
        if usable := sorted(name for name, topic in self._seen.items() if _is_readable(topic)):
            return f"The topics of a type that is read: {', '.join(usable[:30])}."
        others = [f"{name} ({kind}, {code})" for name, kind, code in sorted(self._seen.values())]
        kinds = ", ".join(kind.rpartition("/")[2] for kind in (*_POSES, _TF[0]))
        return f"Its topics: {', '.join(others[:30]) or 'none'}. The types that are read: {kinds}."

    def _wanted(self, topic: Topic) -> bool:
        self._seen[topic.name] = topic
        names = {topic.name}
        if topic.kind in _TF:
            names = {(moving := topic.name.removesuffix("_static")), f"{moving}_static"}
        return _is_readable(topic) and (not self._chosen or not names.isdisjoint(self._chosen))

    def _add_transform(self, topic: str, number: int, moved: Any) -> None:
        pose = (*_xyz(moved.transform.translation), *_xyzw(moved.transform.rotation))
        parent, child = moved.header.frame_id.lstrip("/"), moved.child_frame_id.lstrip("/")
        self._transforms.add(topic, parent, child, _stamp(moved), number, pose)

    def _row(self, number: int, topic: Topic, message: Any) -> Row:
        start = number, topic.name[1:], _stamp(message)
        if topic.kind == _FIX:
            if message.status.status < 0 or math.isnan(message.latitude + message.longitude):
                return Row(*start)
            if not math.isnan(message.altitude):
                self._heights[topic.name] = message.altitude
            place = message.longitude, message.latitude, self._heights.get(topic.name, 0.0)
            known = message.position_covariance_type != 0
            covariance = _upper(message.position_covariance, 3) if known else None
            return Row(*start, DEGREES, place, None, covariance)
        frame = message.header.frame_id.lstrip("/") or self._frame or DEFAULT_FRAME
        if self._frame not in (None, frame):
            self._source.warn(
                f"{topic.name} stays in its own frame, {frame!r}. --frame applies to poses from "
                "/tf, and to messages that name no frame."
            )
        return Row(*start, frame, *_pose(message))


def _without_unset_stamps(found: Iterator[Row | Reject], source: Source) -> Iterator[Row | Reject]:
    """A stamp of zero was never set, unless the topic's next stamp shows a clock starting there."""
    waiting: dict[str, Row] = {}

    def refused(row: Row) -> Reject:
        text = f"The header of the message on /{row.track} has no time stamp."
        return source.reject(row.line, "time", text, f"xyz={tuple(row.xyz)}", row.track)

    for item in found:
        if isinstance(item, Row):
            if zero := waiting.pop(item.track, None):
                yield zero if 0 < item.t_ns <= _FIRST_STEP_NS else refused(zero)
            if item.t_ns == 0:
                waiting[item.track] = item
                continue
        yield item
    yield from map(refused, waiting.values())


def _is_readable(topic: Topic) -> bool:
    return topic.encoding in ("cdr", "ros1") and topic.kind in (*_POSES, *_TF)


def _decode(message: Message) -> Any:
    _, kind, encoding = message.topic
    kind, data = _TF[0] if kind in _TF else kind, message.data
    if encoding == "ros1":
        return _types(Stores.ROS1_NOETIC).deserialize_ros1(data, kind)
    if data.startswith(ZSTD_MAGIC):
        data = inflate("zstd", data, _MESSAGE_BYTES)
    return _types(Stores.ROS2_HUMBLE).deserialize_cdr(data, kind)


@cache
def _types(release: Stores) -> Typestore:
    """These messages are the same in every release, so a bag's own definitions aren't needed."""
    store = get_typestore(release)
    if _TF[0] not in store.types:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", _TF[0]))
    return store


def _pose(message: Any) -> tuple[Any, ...]:
    """The position and, where the type has them, the quaternion and the covariance."""
    if hasattr(message, "point"):
        return (_xyz(message.point),)
    if hasattr(message, "transform"):
        return _xyz(message.transform.translation), _xyzw(message.transform.rotation)
    pose, covariance = message.pose, None
    if hasattr(pose, "covariance"):
        pose, covariance = pose.pose, _upper(pose.covariance, 6)
    turn = _xyzw(pose.orientation)
    return _xyz(pose.position), turn if any(turn) else None, covariance


def _upper(matrix: Any, width: int) -> list[float]:
    values: list[float] = matrix.tolist()
    return [*values[:3], *values[width + 1 : width + 3], values[2 * width + 2]]


def _stamp(message: Any) -> int:
    stamp = message.header.stamp
    return int(stamp.sec * SECOND_NS + stamp.nanosec)


def _xyz(value: Any) -> tuple[float, float, float]:
    return value.x, value.y, value.z


def _xyzw(value: Any) -> tuple[float, float, float, float]:
    return value.x, value.y, value.z, value.w
