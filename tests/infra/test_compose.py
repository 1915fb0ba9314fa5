"""No Docker engine runs in CI, so these hold the files to the product as far as reading can."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from infra.launchers import IMAGE
from tests.support.cli import run

INFRA = Path(__file__).parents[2] / "infra"
SERVICES = yaml.safe_load((INFRA / "compose.yaml").read_text())["services"]


def test_every_published_port_is_on_loopback():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert [port.split(":")[0] for port in ports] == ["127.0.0.1"] * 2


def test_the_launcher_and_compose_use_one_kafka():
    assert SERVICES["kafka"]["image"] == IMAGE


@pytest.mark.parametrize("name", ["worker", "server"])
def test_a_services_flags_exist_and_its_health_check_asks_its_port(name):
    service = SERVICES[name]
    command = shlex.split(service["command"])
    # A bad setting is found only once every flag has been parsed, and before anything starts.
    (failure,) = run(*command, "--namespace", "not valid", "--json").lines
    assert (failure["error"], "namespace" in failure["message"]) == ("invalid_input", True)
    assert re.search(r":(\d+)/healthz", service["healthcheck"]["test"])[1] in command
    broker = service["environment"]["TRACKSEAL_BROKER"]
    assert f"//{broker}," in SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_the_bridge_takes_every_variable_of_the_example_file():
    given = dict(re.findall(r"^(\w+)=(.*)", (INFRA / "mqtt.env").read_text(), re.M))
    bridge, variable = SERVICES["bridge"], r"\$\{(\w+):-}"
    assert set(re.findall(variable, str(bridge))) == set(given)
    assert bridge["environment"].items() >= SERVICES["worker"]["environment"].items()
    command = shlex.split(re.sub(variable, lambda name: given[name[1]], bridge["command"]))
    (failure,) = run(*command, "--namespace", "not valid", "--json").lines
    assert (failure["error"], "namespace" in failure["message"]) == ("invalid_input", True)
