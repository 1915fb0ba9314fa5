"""Messages as VDA 5050 robots and RuView servers send them."""

import json

from pipeline.events.times import format_time
from pipeline.ingest.decoder import Message

START_S = 1_735_725_600


def at_ns(second):
    return START_S * 10**9 + round(second * 10**9)


def vda_position(second, x, serial="r1", *, version=2, valid=True, **more):
    name, flag = ("agvPosition", "positionInitialized")
    if version == 3:
        name, flag = "mobileRobotPosition", "localized"
    position = {"x": x, "y": 0.0, "theta": 0.5, "mapId": "L1", flag: valid, **more}
    return _vda(second, serial, version, "visualization", {name: position})


def vda_connection(state, serial="r1", *, version=2, second=-7200):
    return _vda(second, serial, version, "connection", {"connectionState": state})


def ruview_update(second, tick, *persons, source="esp32"):
    body = {"type": "sensing_update", "timestamp": START_S + second, "source": source, "tick": tick}
    body |= {"nodes": [{"position": [2, 0, 1.5]}], "vital_signs": {"heart_rate_bpm": 71}}
    return json.dumps(body | {"persons": persons})


def _vda(second, serial, version, kind, fields):
    header = {"manufacturer": "acme", "serialNumber": serial, "version": f"{version}.0.0"}
    if second is not None:
        header["timestamp"] = format_time(at_ns(second))
    root = "uagv/v2" if version == 2 else "vda5050/v3"
    return Message(json.dumps(header | fields).encode(), f"{root}/acme/{serial}/{kind}")


def vda_state(second, x=None, serial="r1", *, version=2, battery=80.0, stop="NONE", **more):
    """With no `x`, the message has no position."""
    power = {"batteryState": {"batteryCharge": battery, "charging": False}}
    safety = {"eStop": stop, "fieldViolation": False}
    if version == 3:
        power = {"powerSupply": {"stateOfCharge": battery, "charging": False}}
        safety = {"activeEmergencyStop": stop, "fieldViolation": False}
    body = {"orderId": "o1", "driving": True, "operatingMode": "AUTOMATIC", "errors": []}
    if x is not None:
        body = json.loads(vda_position(second, x, serial, version=version).payload) | body
    return _vda(second, serial, version, "state", body | power | {"safetyState": safety} | more)
