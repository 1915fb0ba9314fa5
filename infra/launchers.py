"""One Kafka broker on loopback, from local jars or from Docker. Its data outlives a restart."""

import asyncio
import base64
import logging
import re
import signal
import socket
import subprocess
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaError

IMAGE = "apache/kafka:4.1.0"
_START_S = 120
_ZOOKEEPER_SESSION_S = 6
_ONE_NODE = {
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "auto.create.topics.enable": "false",
    # Short waits, so that a trial sees groups form and records go within seconds.
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "log.cleaner.backoff.ms": "1000",
    "log.retention.check.interval.ms": "2000",
    "log.segment.delete.delay.ms": "1000",
    "log.cleaner.dedupe.buffer.size": str(16 * 2**20),
    "log.index.size.max.bytes": str(2**20),
}


class LaunchError(Exception):
    """No broker is at hand, or it didn't start."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Quorum:
    """What the brokers of a cluster share. Without KRaft, node 1 runs ZooKeeper on its port."""

    ports: Mapping[int, int]
    id: bytes = field(default_factory=lambda: uuid.uuid4().bytes)


class Broker(ABC):
    """`start` returns once the broker answers, and may follow `kill` or `stop`."""

    def __init__(self, port: int | None) -> None:
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def kill(self) -> None:
        """End the broker as a power cut would."""

    @abstractmethod
    def stop(self) -> None:
        """End everything that `start` began."""

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _await_answer(self, running: Callable[[], bool], output: Callable[[], str]) -> None:
        deadline = time.monotonic() + _START_S
        while not asyncio.run(_answers(self.address)):
            if not running() or time.monotonic() > deadline:
                raise LaunchError(f"Kafka didn't start. Its output ends:\n{output()[-3000:]}")
            time.sleep(0.2)


class JavaBroker(Broker):
    """Runs the jars in `home`/libs: in KRaft mode from Kafka 3.5 on, else beside a ZooKeeper.

    Before `start`, add to `settings`, and to `listeners` (a port for each security protocol).
    `advertised` gives a listener another port to tell clients of. PROXIED is a second plain one.
    """

    def __init__(self, home: Path, java: str, folder: Path, port: int | None = None) -> None:
        super().__init__(port)
        self.settings = dict(_ONE_NODE)
        self.listeners = {"PLAINTEXT": self.port}
        self.advertised: dict[str, int] = {}
        self._kraft = _version(home) >= (3, 5)
        self._java = [java, "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", f"{home}/libs/*"]
        self._java += ["-Djava.net.preferIPv4Stack=true", "-Dzookeeper.jmx.log4j.disable=true"]
        self._folder = folder.resolve()
        self._quorum, self._node = Quorum({1: free_port()}), 1
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._session_ends = 0.0

    def join(self, quorum: Quorum, node: int) -> None:
        """Before `start`, make it one broker of several."""
        self._quorum, self._node = quorum, node
        self._java.append("-XX:TieredStopAtLevel=1")  # several compilers would starve two cores
        self.settings["offsets.topic.replication.factor"] = str(len(quorum.ports))

    def start(self) -> None:
        self.launch()
        self.await_start()

    def launch(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        properties = self._write("server", self._properties() | self.settings)
        if self._kraft:
            self._format(properties)
        else:
            self._start_zookeeper()
        self._spawn("kafka", "-Xmx768m", "kafka.Kafka", properties)

    def await_start(self) -> None:
        self._await_answer(
            lambda: all(process.poll() is None for process in self._processes.values()),
            lambda: (self._folder / "kafka.out").read_text(errors="replace"),
        )

    def kill(self) -> None:
        self._end("kafka", grace_s=0)
        self._session_ends = time.monotonic() + _ZOOKEEPER_SESSION_S

    def freeze(self) -> None:
        """It keeps its connections open, and answers nothing until `thaw`."""
        self._processes["kafka"].send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._processes["kafka"].send_signal(signal.SIGCONT)

    def stop(self) -> None:
        self._end("kafka", grace_s=20)
        self._end("zookeeper", grace_s=5)

    def add_scram_user(self, name: str, password: str) -> None:
        target = ["--zookeeper", f"127.0.0.1:{self._quorum.ports[1]}"]
        if self._kraft:
            target = ["--bootstrap-server", self.address]
        user = ["--entity-type", "users", "--entity-name", name]
        change = ["--alter", "--add-config", f"SCRAM-SHA-512=[password={password}]"]
        self._tool("kafka.admin.ConfigCommand", *target, *user, *change)

    def _properties(self) -> dict[str, str]:
        listeners, advertised = (
            ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())
            for ports in (self.listeners, self.listeners | self.advertised)
        )
        common = {"log.dirs": str(self._folder / "log"), "advertised.listeners": advertised}
        protocols = ",".join(f"{n}:{n.replace('PROXIED', 'PLAINTEXT')}" for n in self.listeners)
        if self._kraft:
            return common | _kraft(listeners, protocols, self._quorum.ports, self._node)
        return common | {
            "broker.id": str(self._node),
            "listeners": listeners,
            "listener.security.protocol.map": protocols,
            "zookeeper.connect": f"127.0.0.1:{self._quorum.ports[1]}",
            "zookeeper.connection.timeout.ms": "60000",
            "zookeeper.session.timeout.ms": str(_ZOOKEEPER_SESSION_S * 1000),
        }

    def _format(self, properties: str) -> None:
        if not (self._folder / "log/meta.properties").exists():
            cluster = base64.urlsafe_b64encode(self._quorum.id).decode().rstrip("=")
            self._tool(
                "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c", properties
            )

    def _start_zookeeper(self) -> None:
        if "zookeeper" in self._processes or self._node != 1:
            # A killed broker's id stays taken until its session runs out.
            time.sleep(max(0.0, self._session_ends + 1 - time.monotonic()))
            return
        settings = {
            "dataDir": str(self._folder / "zookeeper"),
            "clientPortAddress": "127.0.0.1",
            "clientPort": str(self._quorum.ports[1]),
            "tickTime": "500",
            "maxSessionTimeout": "60000",
            "forceSync": "no",
            "admin.enableServer": "false",
        }
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        properties = self._write("zookeeper", settings)
        self._spawn("zookeeper", "-Xmx256m", "-XX:TieredStopAtLevel=1", main, properties)

    def _write(self, name: str, settings: Mapping[str, str]) -> str:
        path = self._folder / f"{name}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return str(path)

    def _spawn(self, name: str, *arguments: str) -> None:
        with (self._folder / f"{name}.out").open("ab") as output:
            # In its own session, Ctrl-C reaches only us, and we stop Kafka before its ZooKeeper.
            self._processes[name] = subprocess.Popen(
                [*self._java, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _tool(self, *arguments: str) -> None:
        _run(*self._java, "-XX:TieredStopAtLevel=1", *arguments)

    def _end(self, name: str, grace_s: float) -> None:
        if process := self._processes.pop(name, None):
            if grace_s:
                process.terminate()
            try:
                process.wait(grace_s)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


class DockerBroker(Broker):
    """Runs Apache's image. The data lives in the container, and goes with `stop`."""

    def __init__(self, port: int | None = None) -> None:
        super().__init__(port)
        self._container = ""

    def start(self) -> None:
        if not self._container:
            listener = f"PLAINTEXT://:{self.port}"
            settings = _ONE_NODE | _kraft(listener, "PLAINTEXT:PLAINTEXT", {1: 1093}, 1)
            settings["advertised.listeners"] = f"PLAINTEXT://{self.address}"
            options = [
                f"--env=KAFKA_{k.upper().replace('.', '_')}={v}" for k, v in settings.items()
            ]
            options.append(f"--publish={self.address}:{self.port}")
            self._container = _run("docker", "create", *options, IMAGE)
        _run("docker", "start", self._container)
        self._await_answer(
            lambda: (
                _run("docker", "inspect", "-f", "{{.State.Running}}", self._container) == "true"
            ),
            lambda: _run("docker", "logs", self._container),
        )

    def kill(self) -> None:
        _run("docker", "kill", self._container)

    def stop(self) -> None:
        if self._container:
            _run("docker", "rm", "--force", "--volumes", self._container)
            self._container = ""


def _kraft(listeners: str, protocols: str, ports: Mapping[int, int], node: int) -> dict[str, str]:
    return {
        "node.id": str(node),
        "process.roles": "broker,controller",
        "listeners": f"{listeners},CONTROLLER://127.0.0.1:{ports[node]}",
        "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{at}" for n, at in ports.items()),
    }


def _version(home: Path) -> tuple[int, int]:
    for jar in home.glob("libs/kafka_*.jar"):
        if found := re.match(r"kafka_[\d.]+-(\d+)\.(\d+)", jar.name):
            return int(found[1]), int(found[2])
    raise LaunchError(f"{home} holds no libs/kafka_*.jar. Set KAFKA_HOME to an unpacked Kafka.")


def _run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise LaunchError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout.strip()


async def _answers(address: str) -> bool:
    client = AIOKafkaClient(bootstrap_servers=address, request_timeout_ms=3000)
    logger = logging.getLogger("aiokafka")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        await client.bootstrap()
        return client.cluster.controller is not None
    except KafkaError:
        return False
    finally:
        await client.close()
        logger.setLevel(level)
