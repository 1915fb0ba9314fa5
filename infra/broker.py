"""Start a Kafka broker on loopback for tests and trials, from whatever is at hand.

python -m infra.broker                 # until Ctrl-C
python -m infra.broker -- pytest       # for as long as a command runs
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from infra import conda_kafka
from infra.launchers import Broker, DockerBroker, JavaBroker, LaunchError

ADDRESS_VARIABLE = "TRACKSEAL_TEST_BROKER"
SOURCE_VARIABLE = "TRACKSEAL_TEST_BROKER_SOURCE"


class NoBrokerError(LaunchError):
    """Nothing here can run Kafka."""


def new_broker(folder: Path, port: int | None = None) -> Broker:
    """A broker of the caller's own, not yet started, that keeps its files in `folder`."""
    match os.environ.get(SOURCE_VARIABLE) or _source_at_hand():
        case "home":
            return JavaBroker(Path(os.environ.get("KAFKA_HOME", ".")), _java(), folder, port)
        case "conda":
            try:
                home = conda_kafka.install()
            except (OSError, subprocess.CalledProcessError) as error:
                raise LaunchError(f"Can't install Kafka from conda-forge: {error}") from None
            return JavaBroker(home, str(home / "jdk/bin/java"), folder, port)
        case "docker":
            return DockerBroker(port)
        case other:
            raise LaunchError(f"{SOURCE_VARIABLE} is {other!r}; use home, conda or docker.")


@contextmanager
def running_broker(port: int | None = None, folder: Path | None = None) -> Iterator[str]:
    """The address in TRACKSEAL_TEST_BROKER, or else that of a broker started for the block."""
    if address := os.environ.get(ADDRESS_VARIABLE):
        yield address
        return
    with (
        tempfile.TemporaryDirectory(prefix="trackseal-kafka-") as scratch,
        new_broker(folder or Path(scratch), port) as broker,
    ):
        yield broker.address


def _source_at_hand() -> str:
    if os.environ.get("KAFKA_HOME"):
        return "home"
    if conda_kafka.at_hand():
        return "conda"
    docker = shutil.which("docker")
    if docker and not subprocess.run([docker, "info"], capture_output=True).returncode:
        return "docker"
    raise NoBrokerError(
        f"No Kafka at hand: set {ADDRESS_VARIABLE} or KAFKA_HOME, or install micromamba or Docker."
    )


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    if java := shutil.which("java", path=f"{home}/bin" if home else None):
        return java
    raise LaunchError("KAFKA_HOME needs Java: put it on PATH, or set JAVA_HOME.")


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m infra.broker", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--port", type=int, help="default: a free one")
    parser.add_argument("--data", type=Path, help="keep the data here (default: thrown away)")
    parser.add_argument(
        "--optional", action="store_true", help="run the command even if no broker is at hand"
    )
    parser.add_argument("command", nargs="*", help=f"run this with {ADDRESS_VARIABLE} set")
    options = parser.parse_args()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with running_broker(options.port, options.data) as address:
            if options.command:
                environment = os.environ | {ADDRESS_VARIABLE: address}
                return subprocess.run(options.command, env=environment).returncode
            print(f"export TRACKSEAL_BROKER={address} {ADDRESS_VARIABLE}={address}", flush=True)
            signal.pause()
    except (LaunchError, OSError) as error:
        print(error, file=sys.stderr)
        if options.optional and options.command and isinstance(error, NoBrokerError):
            return subprocess.run(options.command).returncode
        return 2
    except KeyboardInterrupt:
        return 130 if options.command else 0
    return 0


if __name__ == "__main__":
    sys.exit(main())
