"""The messages of a bag, whether it is one file or a ROS 2 folder of them."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml
import zstandard

from replay.readers.ros import db3, mcap_file, ros1
from replay.readers.ros.storage import ZSTD_MAGIC, Message, Scan, Topic
from replay.readers.source import Source

_METADATA_BYTES = 16 * 2**20
_STORAGES = {
    ros1.MAGIC: ("ROS 1 bag", ros1.messages),
    mcap_file.MAGIC: ("MCAP", mcap_file.messages),
    db3.MAGIC: ("ROS 2 db3", db3.messages),
}


def messages(source: Source, wanted: Callable[[Topic], bool]) -> Iterator[Message]:
    paths = _listed(source) if source.path.is_dir() else [source.plain_path]
    for index, path in enumerate(paths):
        where = f"{path.name}: " if source.path.is_dir() else ""

        def warn(text: str, where: str = where) -> None:
            source.warn(where + text)

        def progress(share: float, done: int = index) -> None:
            source.progress((done + share) / len(paths))

        try:
            yield from _file(path, Scan(wanted, warn, progress), source)
        except (ValueError, zstandard.ZstdError) as error:
            raise source.error(f"{where}this can't be read as a ROS bag: {error}.") from None
        except OSError as error:
            raise source.error(f"{where}the file can't be read: {error.strerror}.") from None


def _file(path: Path, scan: Scan, source: Source, *, unpacked: bool = False) -> Iterator[Message]:
    with path.open("rb") as stream:
        head = stream.read(4096)
    if head.startswith(ZSTD_MAGIC) and not unpacked:
        with zstandard.open(path, "rb") as packed, tempfile.NamedTemporaryFile() as plain:
            shutil.copyfileobj(packed, plain)
            plain.flush()
            yield from _file(Path(plain.name), scan, source, unpacked=True)
        return
    if head.startswith(ros1.MAGIC) and b"encryptor=rosbag/Aes" in head:
        raise ValueError("it is encrypted. Run `rosbag decrypt` on it first")
    for magic, (name, read) in _STORAGES.items():
        if head.startswith(magic):
            source.details["storage"] = name
            yield from read(path, scan)
            return
    raise ValueError("it is not a ROS 1 bag of version 2.0, a db3 file or an MCAP file")


def _listed(source: Source) -> list[Path]:
    """The folder's files in recording order. Older bags put the folder's name before each."""
    try:
        with (source.path / "metadata.yaml").open("rb") as stream:
            bag = yaml.safe_load(stream.read(_METADATA_BYTES))["rosbag2_bagfile_information"]
        names = dict.fromkeys(Path(name).name for name in bag["relative_file_paths"])
        present = [source.path / name for name in names if (source.path / name).is_file()]
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError):
        raise source.error(
            "its metadata.yaml is missing, or is not a ROS 2 bag's. Name the .db3 or .mcap files."
        ) from None
    if not present:
        raise source.error("none of the files that its metadata.yaml lists is in the folder.")
    for name in sorted(names.keys() - {path.name for path in present}):
        source.warn(f"{name} is listed in metadata.yaml but missing, so a part is left out.")
    return present
