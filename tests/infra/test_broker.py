"""The launcher: what it picks, and what it says when it can't."""

import subprocess
import sys
from pathlib import Path

import pytest

from infra import broker, conda_kafka, launchers
from infra.broker import NoBrokerError, new_broker
from infra.launchers import DockerBroker, LaunchError

ROOT = Path(__file__).parents[2]


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with nothing. `bare(name, script)` gives it a program that logs its calls."""
    for name in ("KAFKA_HOME", "JAVA_HOME", broker.ADDRESS_VARIABLE, broker.SOURCE_VARIABLE):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def install(name, script=""):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >> "{tmp_path}/calls"\n{script}\n')
        (tmp_path / name).chmod(0o755)

    return install


def launch(*command, flags=()):
    arguments = [sys.executable, "-m", "infra.broker", *flags, "--", *command]
    return subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)


def test_with_nothing_at_hand_one_line_says_what_would_do(bare):
    done = launch("true")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert all(word in done.stderr for word in ("KAFKA_HOME", "micromamba", "Docker"))


def test_an_optional_broker_lets_the_command_run_without_one(bare):
    done = launch("/bin/sh", "-c", "exit 7", flags=["--optional"])
    assert (done.returncode, "No Kafka at hand" in done.stderr) == (7, True)


def test_a_given_address_reaches_the_command_and_its_exit_code_comes_back(bare, monkeypatch):
    monkeypatch.setenv(broker.ADDRESS_VARIABLE, "127.0.0.1:1")
    done = launch("/bin/sh", "-c", f"echo ${broker.ADDRESS_VARIABLE}; exit 7")
    assert (done.returncode, done.stdout) == (7, "127.0.0.1:1\n")


def test_a_docker_client_with_no_engine_does_not_count(bare, tmp_path):
    bare("docker", "exit 1")
    with pytest.raises(NoBrokerError):
        new_broker(tmp_path)


def test_a_container_is_published_on_loopback_only_and_removed_afterwards(
    bare, tmp_path, monkeypatch
):
    bare("docker", "echo c0ffee")
    monkeypatch.setattr(launchers.Broker, "_await_answer", lambda *_: None)
    with new_broker(tmp_path, 4242) as started:
        assert isinstance(started, DockerBroker)
    _, create, start, remove = (tmp_path / "calls").read_text().splitlines()
    assert "--publish=127.0.0.1:4242:4242" in create
    assert "KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://127.0.0.1:4242" in create
    assert (start, remove) == ("start c0ffee", "rm --force --volumes c0ffee")


def test_kafka_4_is_formatted_for_kraft_and_a_failed_start_shows_its_output(
    bare, tmp_path, monkeypatch
):
    bare("java", 'case "$*" in *kafka.Kafka*) echo "out of heap"; exit 1;; esac')
    monkeypatch.setenv("KAFKA_HOME", str(tmp_path))
    with pytest.raises(LaunchError, match="holds no libs"):
        new_broker(tmp_path / "data")
    (tmp_path / "libs").mkdir()
    (tmp_path / "libs/kafka_2.13-4.1.0.jar").touch()
    with pytest.raises(LaunchError, match="out of heap"), new_broker(tmp_path / "data"):
        pass
    assert "StorageTool format" in (tmp_path / "calls").read_text().splitlines()[0]
    properties = (tmp_path / "data/server.properties").read_text()
    assert "process.roles=broker,controller" in properties
    assert "zookeeper" not in properties


def test_a_failed_install_is_not_taken_for_a_whole_one(bare, tmp_path):
    bare("micromamba", 'case "$*" in *presto*) exit 1;; esac')
    with pytest.raises(LaunchError, match="conda-forge"):
        new_broker(tmp_path)
    assert [path.name for path in conda_kafka.home().iterdir()] == ["install.lock"]
