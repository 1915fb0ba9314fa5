"""VDA 5050 2.x and 3.0: positions from `state` and `visualization`, breaks from `connection`.
`state` also gives what the robot was doing.

A last will is stamped when its robot connects, and a broker may hand it over late, so neither its
stamp nor its time of receipt says where it belongs. Its place in the stream does: the break goes
just after the robot's latest position or, if none has been seen, just before its earliest to come.
Nothing orders `state` against `visualization`, so those are by their stamps, not by their arrival.
A position may also arrive after the will. If it is stamped before the robot's `ONLINE`, the outage
lies after it, and gets a second break.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from pipeline.events.errors import InputError
from pipeline.events.limits import CACHED_TRACKS
from pipeline.events.names import name_fault
from pipeline.events.rows import DEFAULT_FRAME
from pipeline.events.state import TRACK_FIELDS, StateReport, Value, as_value
from pipeline.events.times import SECOND_NS
from pipeline.ingest.decoder import Decoder, Message
from pipeline.ingest.fields import FieldMapping, as_flag, as_number, as_time
from pipeline.ingest.keep import kept_values
from pipeline.ingest.payloads import JsonParser

TOPICS = ("state", "visualization", "connection")
SUBSCRIPTIONS = tuple(f"{root}/+/+/+/{name}" for root in ("uagv", "vda5050") for name in TOPICS)

_OTHER_TOPICS = ("order", "instantActions", "factsheet", "zoneSet", "responses")
_GONE = ("CONNECTIONBROKEN", "CONNECTION_BROKEN", "OFFLINE")
_STATE_KEYS = frozenset((
    "orderId", "driving", "paused", "operatingMode", "batteryState", "powerSupply", "errors",
    "safetyState",
))  # fmt: skip
_VERSION_LEVEL = re.compile(r"[vV]?\d+(\.\d+)*")
# A stamp that is further behind another may come from a clock that was set back.
_LATE_NS = 45 * SECOND_NS
_BAD_STAMP = "The timestamp must be an ISO 8601 time."


@dataclass(slots=True)
class _Robot:
    """`last_ns` is the stamp that came last. `back_ns` is the earliest after a `break_due`.

    `after_will_ns` is the first position past a will's break, and `online_ns` the end of that
    outage. Both count only while `in_outage`, which lasts until the second break is placed.
    """

    last_ns: int | None = None
    latest_ns: int | None = None
    back_ns: int | None = None
    break_due: bool = False
    retained_will: bool = False
    last_will: int | None = None
    in_outage: bool = False
    after_will_ns: int | None = None
    online_ns: int | None = None


class Vda5050Decoder(Decoder):
    """Tracks are named `<manufacturer>/<serial>`. `frame` serves when there is no `mapId`.

    `keep` gives the paths in `state` messages of fields to keep beside the usual ones.
    """

    # A robot at rest may send `state` only every 30 s.
    gap_s = 45.0
    whole_state = True

    def __init__(
        self, source: str = "", frame: str = DEFAULT_FRAME, keep: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(source, FieldMapping(frame=frame))
        self._keep = keep or {}
        if len(usual := _usual_state({})) + len(self._keep.keys() - usual.keys()) > TRACK_FIELDS:
            raise InputError(
                f"--keep may add at most {TRACK_FIELDS - len(usual)} fields to VDA 5050's."
            )
        self._json = JsonParser("timestamp")
        self._robots: LRUCache[str, _Robot] = LRUCache(CACHED_TRACKS)

    def _read(self, message: Message) -> None:
        levels = message.topic.split("/")
        if not message.payload or levels[-1] in _OTHER_TOPICS:
            return
        if type(body := self._json.parse(message.payload)) is not dict:
            raise InputError("A VDA 5050 message must be a JSON object.")
        maker, serial = self._names(levels, body.get("manufacturer"), body.get("serialNumber"))
        if maker is None or serial is None or name_fault(track := f"{maker}/{serial}"):
            why = "Not VDA 5050: no usable manufacturer and serialNumber. Map other JSON by fields."
            self._reject(message, "track", why)
            return
        if (robot := self._robots.get(track)) is None:
            robot = self._robots[track] = _Robot()
        if "connectionState" in body:
            self._read_connection(message, track, robot, body["connectionState"])
            if body["connectionState"] == "ONLINE" and not message.retained:
                self._read_online(message, track, robot, body.get("timestamp"))
            return
        if (position := body.get("agvPosition") or body.get("mobileRobotPosition")) is not None:
            self._read_position(message, track, robot, body.get("timestamp"), position)
        if levels[-1] != "visualization" and not _STATE_KEYS.isdisjoint(body):
            self._read_state(message, track, body, placed=position is not None)

    def _read_state(
        self, message: Message, track: str, body: dict[str, Any], *, placed: bool
    ) -> None:
        """A `state` message is whole, so a field that it lacks is no longer set."""
        if (stamp := body.get("timestamp")) is None and message.retained:
            return
        try:
            t_ns = _time_of(message, stamp)
        except ValueError:
            if not placed:  # else its position was refused for the same reason
                self._reject(message, "time", _BAD_STAMP, track)
            return
        values = _usual_state(body)
        if self._keep:
            kept = dict.fromkeys(self._keep) | kept_values(body, self._keep)
            values |= self._usable(message, track, kept)
        self._reports.append(StateReport(track, t_ns, values, message.line))

    def _names(self, levels: list[str], maker: Any, serial: Any) -> tuple[Any, Any]:
        """The topic's if it has the standard layout, since a broker's access rules cover topics.

        Cloud brokers lay topics out in their own ways, and then only the payload names the robot.
        """
        if len(levels) < 5 or levels[-1] not in TOPICS:
            return maker, serial
        standard = _VERSION_LEVEL.fullmatch(levels[-4])
        if self.as_v1 or standard or maker in (None, "") or serial in (None, ""):
            return levels[-3], levels[-2]
        self.differs_from_v1 |= [str(maker), str(serial)] != levels[-3:-1]
        return maker, serial

    def _read_connection(self, message: Message, track: str, robot: _Robot, state: Any) -> None:
        if message.retained:
            # It may be from long ago. It is believed only if the robot then comes back online.
            robot.retained_will = state in _GONE
            return
        if state in _GONE:
            broken = robot.last_will != hash(message.payload)
            robot.last_will = hash(message.payload)
        else:
            broken, robot.last_will = robot.retained_will, None
        robot.retained_will = False
        if not broken:
            return
        robot.in_outage, robot.after_will_ns, robot.online_ns = True, None, None
        if robot.last_ns is None or robot.latest_ns is None:
            robot.break_due = True
            return
        self.differs_from_v1 |= robot.latest_ns != robot.last_ns
        if robot.latest_ns - robot.last_ns > _LATE_NS:
            self._break_at(message, track, robot.latest_ns + 1)
            robot.latest_ns = robot.last_ns
        self._break_at(message, track, robot.latest_ns + 1)

    def _read_online(self, message: Message, track: str, robot: _Robot, stamp: Any) -> None:
        if robot.in_outage and robot.online_ns is None:
            try:
                robot.online_ns = as_time(stamp)
            except ValueError:  # then all that came before it lies before it
                robot.online_ns = None if robot.latest_ns is None else robot.latest_ns + 1
            self._break_after_stragglers(message, track, robot)

    def _break_after_stragglers(self, message: Message, track: str, robot: _Robot) -> None:
        if robot.after_will_ns is None or robot.online_ns is None or robot.latest_ns is None:
            return
        if robot.after_will_ns < robot.online_ns:
            robot.in_outage, self.differs_from_v1 = False, True
            if not self.as_v1:
                # Just before ONLINE, so that it also lies after any that are still on their way.
                self._break_at(message, track, robot.online_ns - 1)

    def _break_at(self, message: Message, track: str, t_ns: int) -> None:
        self._add(message, {"track": track, "t_ns": t_ns, "lost": True})

    def _read_position(
        self, message: Message, track: str, robot: _Robot, stamp: Any, position: Any
    ) -> None:
        if stamp is None and message.retained:
            return
        try:
            t_ns = _time_of(message, stamp)
        except ValueError:
            self._reject(message, "time", _BAD_STAMP, track)
            return
        try:
            fields = _position_fields(position)
        except ValueError:
            why = "The position must be an object, with a true or false flag and a numeric range."
            self._reject(message, "position", why, track)
            return
        earlier = robot.back_ns is not None and 0 < robot.back_ns - t_ns <= _LATE_NS
        self.differs_from_v1 |= earlier
        if robot.break_due or (earlier and not self.as_v1):
            self._break_at(message, track, t_ns - 1)
            robot.back_ns = t_ns
        past_break = robot.latest_ns is None or t_ns > robot.latest_ns
        if past_break or self.as_v1:
            robot.latest_ns = t_ns
        self._add(message, {"track": track, "t_ns": t_ns, **fields})
        robot.last_ns, robot.break_due, robot.retained_will = t_ns, False, False
        if robot.in_outage and past_break and robot.after_will_ns is None:
            robot.after_will_ns = t_ns
            self._break_after_stragglers(message, track, robot)


def _time_of(message: Message, stamp: Any) -> int:
    return as_time(message.received_ns, 0) if stamp is None else as_time(stamp)


def _usual_state(body: dict[str, Any]) -> dict[str, Value]:
    """By the names of 2.x, or else 3.0. A value of the wrong form counts as not set."""
    power = _object(body.get("batteryState") or body.get("powerSupply"))
    safety, errors = _object(body.get("safetyState")), body.get("errors")
    types = [_object(e).get("errorType", e) for e in errors] if type(errors) is list else None
    return {
        "order": _value(body.get("orderId")),
        "driving": _value(body.get("driving")),
        "paused": _value(body.get("paused")),
        "operating_mode": _value(body.get("operatingMode")),
        "battery": _number(power.get("batteryCharge", power.get("stateOfCharge"))),
        "errors": _value(types and [_value(each) or "unknown" for each in types]),
        "e_stop": _value(safety.get("eStop", safety.get("activeEmergencyStop"))),
        "field_violation": _value(safety.get("fieldViolation")),
    }


def _object(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}


def _value(value: Any) -> Value:
    try:
        return as_value(value)
    except ValueError:
        return None


def _number(value: Any) -> Value:
    try:
        return as_value(as_number(value))
    except ValueError:
        return None


def _position_fields(position: Any) -> dict[str, Any]:
    if type(position) is not dict:
        raise ValueError
    valid = position.get("positionInitialized", position.get("localized"))
    if valid is not None and not as_flag(valid):
        return {"lost": True}
    fields = {
        "x": position.get("x"),
        "y": position.get("y"),
        "yaw": position.get("theta"),
        "frame": None if position.get("mapId") == "" else position.get("mapId"),
        "confidence": position.get("localizationScore"),
    }
    # The range has no stated confidence level, so it is read cautiously as one sigma.
    if (sigma := as_number(position.get("deviationRange"))) > 0:
        fields["covariance"] = [sigma * sigma, 0.0, None, sigma * sigma, None, None]
    return fields
