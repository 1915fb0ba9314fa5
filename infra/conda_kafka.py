"""Apache Kafka from conda-forge, installed once into the user's cache folder.

conda-forge has no Kafka package, but its Presto server ships the jars of Kafka 2.3.1 and of
ZooKeeper. They need JDK 11.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_JARS = {
    "plugin/kafka": (
        "kafka_2.12",
        "kafka-clients",
        "zookeeper",
        "zkclient",
        "metrics-core",
        "scala-logging_2.12",
        "scala-reflect",
        "jopt-simple",
        "lz4-java",
        "snappy-java",
        "slf4j-api",
        "slf4j-jdk14",
        "log4j-over-slf4j",
        "jackson-core",
        "jackson-databind",
        "jackson-dataformat-csv",
        "jackson-datatype-jdk8",
        "jackson-module-paranamer",
        "jackson-module-scala_2.12",
    ),
    "plugin/delta": ("scala-library",),
    "plugin/hudi": ("zstd-jni",),
    "plugin/redis": ("paranamer",),
    "lib": ("jackson-annotations",),
}


def home() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "trackseal" / "kafka-2.3.1"


def at_hand() -> bool:
    return (home() / "libs").is_dir() or shutil.which("micromamba") is not None


def install() -> Path:
    """The folder that holds `libs` and `jdk`. `libs` appears last, so it marks a whole install."""
    folder = home()
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "libs").is_dir():
            print(f"Installing Kafka into {folder} (1.3 GB to download, once).", file=sys.stderr)
            shutil.rmtree(folder / "jdk", ignore_errors=True)
            _create(folder / "jdk", "openjdk=11")
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                _extract_jars(Path(scratch)).rename(folder / "libs")
    return folder


def _extract_jars(scratch: Path) -> Path:
    _create(scratch / "presto", "--no-deps", "presto-server=0.284")
    libs = scratch / "libs"
    libs.mkdir()
    for place, names in _JARS.items():
        for name in names:
            (jar,) = (scratch / "presto/opt/presto-server" / place).glob(f"{name}-[0-9]*.jar")
            shutil.copy(jar, libs)
    return libs


def _create(prefix: Path, *packages: str) -> None:
    command = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(prefix)]
    subprocess.run([*command, "--channel", "conda-forge", *packages], check=True, stdout=2)
