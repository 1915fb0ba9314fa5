"""CI has no systemd, so this runs the units' command lines as it would, with no sandbox."""

import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.cli import run
from tests.support.kafka import eventually
from tests.support.messages import vda_position
from tests.support.mosquitto import Mosquitto

ROOT = Path(__file__).parents[2]
SERVER, BRIDGE = (ROOT / f"infra/systemd/trackseal-{name}.service" for name in ("server", "mqtt"))


def assignments(text):
    return re.findall(r"^(\w+)=(.*)", text, re.M)


@contextmanager
def started(unit, store, variables, awaited):
    """The process, and its first line that holds `awaited`."""
    settings = assignments(unit.read_text().replace("/var/lib/trackseal", str(store)))
    pairs = [pair for key, value in settings if key == "Environment" for pair in value.split()]
    # The suite's compiled kernels serve in the place of the unit's cache.
    env = dict(pair.split("=") for pair in pairs if "/var/cache/" not in pair) | variables
    line = re.sub(r"\$\{?(\w+)}?", lambda name: env[name[1]], dict(settings)["ExecStart"])
    program, *arguments = shlex.split(line)
    assert program == "/opt/trackseal/bin/trackseal"
    with subprocess.Popen(
        [sys.executable, "-m", "pipeline.cli", *arguments],
        cwd=dict(settings)["WorkingDirectory"],
        env=env | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process, next(line for line in process.stdout if awaited in line)
        finally:
            process.kill()


def test_the_server_answers_for_what_the_bridge_stores_and_each_stops_cleanly(tmp_path):
    (store := tmp_path / "store").mkdir()
    variables = dict(assignments((ROOT / "infra/mqtt.env").read_text()))
    with (
        Mosquitto(tmp_path) as mosquitto,
        started(SERVER, store, {"SERVE_FLAGS": "--port 0"}, "serving") as (server, opening),
        started(BRIDGE, store, variables | {"MQTT_URL": mosquitto.url}, "Connected") as (bridge, _),
    ):
        (token,) = run("token", "create", "ada", "--role", "read", "--store", store, "--json").lines
        url = re.search(r"http://127.0.0.1:\d+", opening)[0] + "/v1/snapshot"
        headers = {"authorization": f"Bearer {token['token']}"}
        mosquitto.publish(vda_position(0, 20.25))
        with httpx.Client(headers=headers, timeout=60, trust_env=False) as client:
            eventually(lambda: [answer["x"] for answer in client.get(url).json()] == [20.25])

        server.terminate()
        assert "token=" not in server.stdout.read()
        assert server.wait(60) == 0
        mosquitto.publish(vda_position(1, 21.25))
        eventually(lambda: "21.250" in run("last-seen", "acme/*", "--store", store).out)
        bridge.terminate()
        assert bridge.wait(60) == 0


def test_both_units_have_the_same_user_store_and_sandbox():
    server, bridge = (unit.read_text().partition("\nUser=")[2] for unit in (SERVER, BRIDGE))
    assert "ProtectSystem=strict" in server
    assert server == bridge
