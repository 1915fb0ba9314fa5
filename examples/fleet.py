"""Two made-up VDA 5050 robots, for docs/walk-fleet.md. They meet at a crossing, and one brakes.

python examples/fleet.py PORT
"""

import json
import sys
import time
from datetime import UTC, datetime

from paho.mqtt import client as mqtt

RATE_HZ = 10
SECONDS = 8
BRAKES_S, DRIVES_ON_S = 3, 6


def state(serial: str, step: int, x: float, y: float, theta: float, *, stopped: bool) -> str:
    position = {"x": x, "y": y, "theta": theta, "mapId": "hall", "positionInitialized": True}
    return json.dumps(
        {
            "headerId": step,
            "timestamp": datetime.now(UTC).isoformat(),
            "version": "2.0.0",
            "manufacturer": "acme",
            "serialNumber": serial,
            "agvPosition": position,
            "driving": not stopped,
            "batteryState": {"batteryCharge": 80, "charging": False},
            "safetyState": {"eStop": "NONE", "fieldViolation": stopped},
        }
    )


def main(port: int) -> None:
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", port)
    client.loop_start()
    start = time.monotonic()
    for step in range(SECONDS * RATE_HZ):
        second = step / RATE_HZ
        time.sleep(max(0, start + second - time.monotonic()))
        driven_m = min(second, BRAKES_S) + max(0, second - DRIVES_ON_S)
        stopped = BRAKES_S <= second < DRIVES_ON_S
        messages = {
            "agv-1": state("agv-1", step, 6.2 + driven_m, 5, 0, stopped=stopped),
            "agv-2": state("agv-2", step, 10, 1 + second, 1.571, stopped=False),
        }
        for serial, message in messages.items():
            client.publish(f"uagv/v2/acme/{serial}/state", message).wait_for_publish()
    client.disconnect()
    client.loop_stop()


if __name__ == "__main__":
    main(int(sys.argv[1]))
