"""RuView's `sensing_update` and `pose_data` messages, live or from a recording."""

import math
from contextlib import suppress
from typing import Any

from cachetools import LRUCache

from pipeline.events.errors import InputError
from pipeline.events.limits import CACHED_TRACKS
from pipeline.events.names import name_fault
from pipeline.ingest import payloads
from pipeline.ingest.decoder import Decoder, Message
from pipeline.ingest.fields import FieldMapping, as_name, as_number, as_time, step_into

_V1_COVARIANCE = [0.36, 0.0, None, 0.25, None, None]
_UNCALIBRATED = (
    "RuView's positions are peaks of a signal field, not measured places, and people may swap ids. "
    "Their uncertainty is stored as unknown."
)
_SIMULATED = "RuView says that its data is simulated. It is kept in a frame of its own."


class RuViewDecoder(Decoder):
    """Tracks are named `<name>/<id>`.

    Positions go in `frame`. Those scaled from pixels or simulated get the suffixes `-pixels` and
    `-simulated`, so that no answer mixes them with measured ones.
    """

    gap_s = 5.0

    def __init__(
        self,
        source: str = "",
        name: str = "ruview",
        frame: str | None = None,
        metres_per_pixel: float | None = None,
    ) -> None:
        super().__init__(source, FieldMapping(track=name, frame=frame or "ruview"))
        if metres_per_pixel is not None and not 0 < metres_per_pixel < math.inf:
            raise InputError("--metres-per-pixel must be a number above 0.")
        self._name = name
        self._pixel_frame = frame or "ruview-pixels"
        self._metres_per_pixel = metres_per_pixel
        self._json = payloads.JsonParser("timestamp")
        self._latest: dict[str, tuple[Any, int]] = {}
        self._seen_ns: LRUCache[str, int] = LRUCache(CACHED_TRACKS)

    def _read(self, message: Message) -> None:
        if type(body := self._json.parse(message.payload)) is not dict:
            raise InputError("A RuView message must be a JSON object.")
        kind = body.get("type")
        if kind is None and "subcarriers" in body:
            why = "This is raw radio data (CSI), with no positions. Use a sensing recording."
            self._reject(message, "no_positions", why)
        elif kind == "sensing_update":
            self._read_frame(message, body, body.get("persons"))
        elif kind == "pose_data" and type(inner := body.get("payload")) is dict:
            facts = inner.get("metadata")
            body = (facts if type(facts) is dict else {}) | body
            body.setdefault("source", inner.get("source"))
            self._read_frame(message, body, step_into(inner.get("pose"), "persons"))

    def _read_frame(self, message: Message, body: dict[str, Any], persons: Any) -> None:
        if (source := str(body.get("source"))).endswith(":offline"):
            return
        try:
            t_ns = as_time(body.get("timestamp"))
        except ValueError:
            self._reject(message, "time", "The timestamp must be epoch seconds.")
            return
        if not self._is_new(message, body["type"], body.get("tick"), t_ns) or persons is None:
            return
        if type(persons) is not list:
            raise InputError("The field persons must be an array.")
        payloads.check_rows(len(persons))
        suffix = "-simulated" if source.startswith("simulate") else ""
        if suffix:
            self._warn(_SIMULATED)
        for person in persons:
            self._read_person(message, person, t_ns, suffix)

    def _is_new(self, message: Message, kind: str, tick: Any, t_ns: int) -> bool:
        last_tick, last_ns = self._latest.get(kind, (None, t_ns - 1))
        self._latest[kind] = tick, t_ns
        if {type(tick), type(last_tick)} <= {int, float} and tick < last_tick and t_ns > last_ns:
            # The server has restarted, and will give the same ids to other people.
            while self._seen_ns:
                track, seen_ns = self._seen_ns.popitem()
                self._add(message, {"track": track, "t_ns": seen_ns + 1, "lost": True})
        return (tick, t_ns) != (last_tick, last_ns)

    def _read_person(self, message: Message, person: Any, t_ns: int, suffix: str) -> None:
        track = ""
        with suppress(ValueError):
            track = f"{self._name}/{as_name(step_into(person, 'id'))}"
        if type(person) is not dict or name_fault(track):
            self._reject(message, "track", "A person must be an object with an id.")
            return
        try:
            fields = self._place(person, suffix)
            confidence = as_number(person.get("confidence"))
        except ValueError:
            why = "A person needs a position of three numbers, a bbox or keypoints."
            self._reject(message, "position", why, track)
            return
        if fields is None:
            why = "RuView gave only pixels, which are not metres. Give --metres-per-pixel."
            self._reject(message, "pixels", why, track)
            return
        fields["confidence"] = confidence if 0 <= confidence <= 1 else None
        self._add(message, {"track": track, "t_ns": t_ns, **fields})
        self._seen_ns[track] = t_ns

    def _place(self, person: dict[str, Any], suffix: str) -> dict[str, Any] | None:
        if (position := person.get("position")) is not None:
            if type(position) is not list:
                raise ValueError
            x, height, y = map(as_number, position)
            if x == height == y == 0:
                return {"lost": True}
            fields = {"x": x, "y": y, "frame": self._mapping.frame + suffix}
            if self.as_v1:
                return fields | {"covariance": _V1_COVARIANCE}
            self.differs_from_v1 = True
            self._warn(_UNCALIBRATED)
            return fields
        x, y = _pixel(person, "x", "width"), _pixel(person, "y", "height")
        if (scale := self._metres_per_pixel) is None:
            return None
        return {"x": x * scale, "y": y * scale, "frame": self._pixel_frame + suffix}

    def _quote(self, message: Message) -> str:
        """Nothing, since a message may hold vital signs."""
        return ""


def _pixel(person: dict[str, Any], axis: str, size: str) -> float:
    if type(box := person.get("bbox")) is dict:
        return as_number(box.get(axis)) + as_number(box.get(size)) / 2
    if type(points := person.get("keypoints")) is not list or not points:
        raise ValueError
    return sum(as_number(step_into(point, axis)) for point in points) / len(points)
