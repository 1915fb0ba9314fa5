"""How soon a webhook hears of a happening, and what the watcher costs while there is no rule.

    python -m infra.broker -- python -m replay.bench.alerts [--json]

delay  1,000 robots at 10 Hz send JSON through Mosquitto and `ingest mqtt`, under 100 rules for all
       of them. It is the time from a zone's border being crossed until the webhook is called, which
       is up to a tenth of a second more than from the message. This needs `mosquitto` and Linux.
storm  The same, with sixty of the rules' zones on the robots' ways in the place of three.
idle   A worker's CPU time for a backlog with no rule, over that of one with no watcher at all.
"""

import contextlib
import os
import shutil
import socket
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import orjson

from pipeline.api.store import Store
from pipeline.events.errors import InputError
from pipeline.events.times import SECOND_NS
from replay.bench.measuring import new_parser
from replay.bench.rig import (
    ROBOTS,
    TICK_NS,
    Fleet,
    Result,
    Rig,
    figure,
    new_rig,
    run_cases,
    wait_until,
)

_TICKS, _WARM_UP_TICKS = 900, 300
_ROUNDS = 5
_WITHOUT_WATCHER = """
from pipeline.agents.app import app
from pipeline.cli.main import main
del app.agents["pipeline.agents.app.watcher"]
main()
"""


class _Receiver(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    calls: list[tuple[int, bytes]]

    def do_POST(self) -> None:
        self.calls.append((time.time_ns(), self.rfile.read(int(self.headers["content-length"]))))
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")


def _add_rules(store: Store, fleet: Fleet, busy: int) -> None:
    """`busy` of the sixty zones lie on the robots' ways. The other rules are seldom met."""
    places = np.random.default_rng(0).choice(fleet.xyz.reshape(-1, 3), 60)
    places[busy:] += 200
    for number, (x, y, _) in enumerate(places.tolist()):
        store.zones.add(f"zone-{number}", box=(x - 0.5, y - 0.5, x + 0.5, y + 0.5), frame="map")
        store.rules.add(f"enters-{number}", enters=f"zone-{number}")
    for number in range(20):
        store.rules.add(f"speed-{number}", speed_over_m_per_s=2 + number / 10)
    for number in range(10):
        store.rules.add(f"still-{number}", still_for_s=80 + number, outside=f"zone-{number}")
        store.rules.add(f"silent-{number}", silent_for_s=30 + number)


def _start_mosquitto(rig: Rig) -> int:
    if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
        raise InputError("This benchmark needs Mosquitto: apt-get install mosquitto")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    settings = rig.folder / "mosquitto.conf"
    settings.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n")
    rig.start(program, "-c", str(settings)).wait_for("running")
    return port


def _publish(port: int, fleet: Fleet) -> int:
    """In MQTT's own bytes, since a client library would take half a core. Return the start."""
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00")
        link.recv(4)
        start_ns = time.time_ns()
        for tick in range(_TICKS):
            t_ns = start_ns + tick * TICK_NS
            time.sleep(max(0, t_ns - time.time_ns()) / SECOND_NS)
            rows = zip(fleet.names, fleet.xyz[:, tick].round(3).tolist(), strict=True)
            bodies = (
                orjson.dumps({"track": n, "t_ns": t_ns, "x": x, "y": y}) for n, (x, y, _) in rows
            )
            link.sendall(b"".join(b"\x30%c\x00\x05fleet%s" % (len(b) + 7, b) for b in bodies))
    return start_ns


def delay(broker: str) -> Iterator[Result]:
    return _delays(broker, "delay", 3)


def storm(broker: str) -> Iterator[Result]:
    return _delays(broker, "storm", 60)


def _delays(broker: str, case: str, busy: int) -> Iterator[Result]:
    fleet = Fleet.of(_TICKS)
    for log in "embedded", "Kafka":
        _Receiver.calls = calls = list[tuple[int, bytes]]()
        with (
            new_rig(broker, embedded=log == "embedded") as rig,
            ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as receiver,
            contextlib.ExitStack() as stack,
        ):
            threading.Thread(target=receiver.serve_forever, daemon=True).start()
            stack.callback(receiver.shutdown)
            _add_rules(rig.store, fleet, busy)
            hook = f'url = "http://127.0.0.1:{receiver.server_port}"\nsecret = "{"A" * 32}"'
            (rig.folder / "store" / "trackseal.toml").write_text(f"[webhooks.bench]\n{hook}")
            port = _start_mosquitto(rig)
            worker = rig.worker() if log == "Kafka" else None
            source = f"mqtt://127.0.0.1:{port}", "--topic", "fleet", "--format", "json"
            bridge = rig.trackseal("Connected to", "ingest", "mqtt", *source)
            from_ns = _publish(port, fleet) + _WARM_UP_TICKS * TICK_NS
            wait_until(lambda rig=rig: rig.store.status().observations == _TICKS * ROBOTS, 1)  # type: ignore[misc]
            rig.store.flush()
            entries = {a.id for a in rig.store.alerts(start=from_ns) if a.t_ns >= from_ns}
            wait_until(lambda entries=entries: entries <= _started(_Receiver.calls).keys(), 1)  # type: ignore[misc]
            peak_mb = (worker or bridge).peak_mb()
        started = _started(calls)
        delays = [started[id_][1] for id_ in entries if started[id_][0].startswith("enters")]
        yield figure(f"{case}, {log} log: calls a second", len(calls) * 10 / _TICKS)
        yield figure(f"{case}, {log} log: median, s", statistics.median(delays))
        yield figure(f"{case}, {log} log: p95 of {len(delays)}, s", np.percentile(delays, 95), 1)
        yield figure(f"{case}, {log} log: the watcher's process, MB", peak_mb, 1000)


def _started(calls: list[tuple[int, bytes]]) -> dict[str, tuple[str, float]]:
    """The rule of each alert, and how many seconds after its start the first call came."""
    alerts = [(at_ns, orjson.loads(body)["data"]) for at_ns, body in reversed(calls)]
    return {a["id"]: (a["rule"], (at_ns - a["t_ns"]) / SECOND_NS) for at_ns, a in alerts}


def idle(broker: str) -> Iterator[Result]:
    fleet = Fleet.of(3000)
    for step, writes in (4, 750), (1, 1000):
        ratios = []
        for _ in range(_ROUNDS):
            seconds = []
            for program in None, (sys.executable, "-c", _WITHOUT_WATCHER):
                with new_rig(broker) as rig:
                    robots = np.arange(ROBOTS if step > 1 else 16)
                    for write in range(writes):
                        rig.write(fleet.batch(robots, write * step, step))
                    sealed = rig.barriers()
                    worker = rig.trackseal("Working on", "worker", program=program)
                    before_s = worker.cpu_s()
                    wait_until(sealed)
                    seconds.append(worker.cpu_s() - before_s)
            ratios.append(seconds[0] / seconds[1])
        rows = step * len(robots) // 8
        yield figure(f"idle: records of {rows} rows, CPU ratio", statistics.median(ratios), 1.05)


def main() -> int:
    cases = {case.__name__: case for case in (delay, storm, idle)}
    return run_cases(
        new_parser(__doc__), list(cases), lambda case, given: cases[case](given.broker)
    )


if __name__ == "__main__":
    raise SystemExit(main())
