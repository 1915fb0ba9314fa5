"""What state adds to a VDA 5050 fleet's folder, as `du` counts it, packed and indexed.

    python -m replay.bench.state

Each robot sends `state` once a second, and `visualization` for the rest of its rate. Its order
changes each minute, its battery drains in 4 hours, and `driving` flips about every 20 s. The same
messages are stored with their state and without. `net` leaves out a fixed 1 MiB.
"""

import random
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import orjson

from pipeline.api.admin import Admin
from pipeline.api.settings import load_settings
from pipeline.api.wiring import Wiring
from pipeline.events import limits
from pipeline.events.errors import StoreError
from pipeline.events.policy import Policy, PolicyRules
from pipeline.events.rows import Batch
from pipeline.events.times import format_time
from pipeline.ingest.decoder import Message
from pipeline.ingest.vda5050 import Vda5050Decoder
from replay.bench.measuring import new_parser, print_figures
from replay.bench.storage import POLICIES, LiveFleet, disk_bytes

FLEETS = LiveFleet(20, 10, 60), LiveFleet(100, 1, 60)
_FIXED_BYTES = 2**20
_DRAIN_S = 4 * 3600
_SECONDS_A_WRITE = 10


def messages(fleet: LiveFleet, uuids: bool) -> Iterator[Message]:
    """Orders are numbered across the fleet, or with `uuids` are random."""
    batch, chance = fleet.batch(), random.Random(0)
    rows, orders = batch.rows, 0
    order, driving = [""] * fleet.robots, [True] * fleet.robots
    columns = rows.t_ns, rows.xyz[:, 0], rows.xyz[:, 1], rows.extra("yaw"), rows.extra("confidence")
    for row, (t_ns, x, y, yaw, score) in enumerate(
        zip(*(c.tolist() for c in columns), strict=True)
    ):
        tick, robot = divmod(row, fleet.robots)
        second, part = divmod(tick, fleet.hertz)
        position = {"x": x, "y": y, "theta": yaw, "localizationScore": score, "mapId": "map"}
        body: dict[str, object] = {"timestamp": format_time(t_ns), "agvPosition": position}
        if not part:
            if not second or (second + robot) % 60 == 0:
                orders += 1
                random_id = uuid.UUID(int=chance.getrandbits(128), version=4)
                order[robot] = str(random_id) if uuids else f"order-{orders:06}"
            driving[robot] ^= chance.random() < 1 / 20
            charge = round(100 - robot % 20 - 100 * second / _DRAIN_S, 2)
            body |= {"orderId": order[robot], "driving": driving[robot], "paused": False}
            body |= {"operatingMode": "AUTOMATIC", "errors": []}
            body |= {"batteryState": {"batteryCharge": charge, "charging": False}}
            body |= {"safetyState": {"eStop": "NONE", "fieldViolation": False}}
        kind = "visualization" if part else "state"
        yield Message(orjson.dumps(body), f"uagv/v2/acme/r{robot}/{kind}")


def decoded(fleet: LiveFleet, uuids: bool) -> list[Batch]:
    decoder, batches = Vda5050Decoder(), []
    for count, message in enumerate(messages(fleet, uuids), 1):
        decoder.feed(message)
        if count % (_SECONDS_A_WRITE * fleet.hertz * fleet.robots) == 0:
            batches.append(decoder.take().batch)
    return batches


def stored_bytes(batches: list[Batch], policy: Policy) -> int:
    """With a barrier every 15 minutes, as a live store has."""
    rules = PolicyRules(policy)
    policy_for = cache(lambda track: rules.for_track(track, Vda5050Decoder.gap_s))
    with tempfile.TemporaryDirectory(prefix="trackseal-") as name:
        with Admin(wiring := Wiring(load_settings(store=Path(name)))) as store:
            writer = wiring.batch_writer(policy_for, whole_state=True)
            for count, batch in enumerate(batches, 1):
                writer.write(batch)
                if count * _SECONDS_A_WRITE % limits.EPOCH_AGE_S == 0:
                    store.flush()
            store.flush()
            store.pack()
            store.visits(box=(0, 0, 5, 5))
            store.search("waited")
            if not store.verify(require="verified").passed:
                raise StoreError("The packed store doesn't verify.")
        return disk_bytes(Path(name))


def measure(batches: list[Batch], policy: Policy) -> dict[str, float]:
    bare = stored_bytes([replace(batch, reports=()) for batch in batches], policy)
    added = stored_bytes(batches, policy) - bare
    figures = {"bytes_without": bare, "bytes_added": added, "percent": 100 * added / bare}
    return figures | {"percent_net": 100 * added / max(bare - _FIXED_BYTES, 1)}


def main() -> None:
    new_parser(__doc__).parse_args()
    for fleet in FLEETS:
        for orders in ("numbered", "uuid"):
            batches = decoded(fleet, orders == "uuid")
            for name, policy in POLICIES.items():
                label = {"fleet": str(fleet), "orders": orders, "rows": name}
                print_figures(label, measure(batches, policy), digits=1)


if __name__ == "__main__":
    main()
