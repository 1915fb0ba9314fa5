"""The Faust app, through Faust's own command."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from pipeline import Store
from pipeline.api.wiring import all_agents
from pipeline.log.kafka import KafkaLog
from tests.support.agents import counted
from tests.support.kafka import eventually
from tests.support.memory import CELL, note
from tests.support.web import walk

ROOT = Path(__file__).parents[2]


def faust(*arguments, app="pipeline.agents.app"):
    return [sys.executable, "-m", "faust", "-A", app, *arguments]


def test_the_agents_are_listed_with_no_broker_and_are_those_of_the_embedded_log(tmp_path):
    done = subprocess.run(faust("--json", "agents"), cwd=tmp_path, capture_output=True, check=True)
    listed = {
        row["name"].rpartition(".")[2].lstrip("@"): row["topic"] for row in json.loads(done.stdout)
    }
    assert listed == {agent.name: agent.reads for agent in all_agents()}
    assert list(listed) == ["compactor", "merger", "router", "watcher"]
    assert list(tmp_path.iterdir()) == []


def test_with_no_broker_fausts_worker_says_what_to_set(tmp_path):
    done = subprocess.run(faust("worker"), cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "set TRACKSEAL_BROKER" in done.stderr) == (2, True)
    assert "Traceback" not in done.stderr


@pytest.mark.kafka
def test_fausts_worker_runs_every_agent_and_a_further_one_and_listens_nowhere(
    broker, namespace, tmp_path
):
    place = {"BROKER": broker, "NAMESPACE": namespace, "STORE": str(tmp_path / "store")}
    env = os.environ | {f"TRACKSEAL_{name}": value for name, value in place.items()}
    command = faust("worker", "-l", "info", app="tests.support.app_with_counter")
    with (
        closing(KafkaLog(broker, namespace, 1)) as log,
        Store(tmp_path / "store", broker=broker, namespace=namespace) as store,
        subprocess.Popen(command, env=env, cwd=ROOT, stderr=subprocess.PIPE, text=True) as worker,
    ):
        try:
            assert any("Working on" in line for line in worker.stderr)
            store.write(walk("cart", range(50)))
            store.flush()
            memory = store.memory("arm")
            memory.approve(memory.exploration(CELL).submit(note()).id)
            assert (store.verify().verified, len(memory.notes())) == (1, 1)
            eventually(lambda: counted(log) == [0, 1])
            sockets = psutil.Process(worker.pid).net_connections()
            assert sockets and not [each for each in sockets if each.status == psutil.CONN_LISTEN]
            worker.send_signal(signal.SIGTERM)
            assert worker.wait(60) == 0
        finally:
            worker.kill()
