"""The capture formats, and how each is recognised from its content."""

import importlib
import re

from replay.readers.interface import Reader, ReadOptions
from replay.readers.source import Source

# Readers load on demand: several need a heavy library or an extra.
FORMATS = {
    "csv": "delimited",
    "tum": "delimited",
    "euroc": "delimited",
    "kitti": "kitti",
    "jsonl": "json_lines",
    "parquet": "parquet",
    "gpx": "gpx",
    "ros": "ros",
    "ruview": "ruview",
    "mqtt-log": "mqtt_log",
}
ALIASES = {"tsv": "csv", "rostopic": "csv", "json": "jsonl", "ndjson": "jsonl"}
ALIASES |= {"bag": "ros", "db3": "ros", "mcap": "ros", "vda5050": "mqtt-log"}

_TABLES = "csv", "tum", "euroc", "jsonl", "parquet"
# The options that only some formats have a use for, with their flags.
_USES = {
    ("topics", "--topic"): ("ros", "mqtt-log"),
    ("columns", "--columns"): _TABLES,
    ("unit", "--unit"): (*_TABLES, "kitti"),
    ("time_unit", "--time-unit"): (*_TABLES, "kitti"),
    ("metres_per_pixel", "--metres-per-pixel"): (*_TABLES, "ruview"),
    ("times", "--times"): ("kitti",),
    ("rate_hz", "--rate"): ("kitti",),
}

_MAGIC = {b"PAR1": "parquet", b"#ROSBAG": "ros", b"\x89MCAP": "ros", b"SQLite format 3\0": "ros"}
_UNREAD = {
    b"PK\3\4": "a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"BZh9": "compressed with bzip2. Unpack it first",
    b"\x1f\x8b": "gzipped twice. Unpack it first",
}
_RUVIEW = re.compile(r'"type"\s*:\s*"(sensing_update|pose_data)"|"(subcarriers|persons)"\s*:\s*\[')
_VDA_5050 = re.compile(
    r"^[^{\n]{0,600}/(state|visualization|connection)\s+\{"
    r'|"(agvPosition|mobileRobotPosition|connectionState)\\?"\s*:'
    r'|"headerId\\?"\s*:[^\0]{0,600}"serialNumber\\?"\s*:',
    re.MULTILINE,
)
_NUMBER = r"[-+]?[\d.,]{1,40}(?:[eE][-+]?\d{1,3})?"
_POSE_MATRIX = re.compile(rf"(?:{_NUMBER}[ \t]+){{11}}{_NUMBER}")


def reader_for(name: str) -> Reader:
    reader: Reader = importlib.import_module(f"replay.readers.{FORMATS[name]}").read
    return reader


def unused_flags(name: str, options: ReadOptions) -> list[str]:
    return [
        flag
        for (field, flag), users in _USES.items()
        if getattr(options, field) and name not in users
    ]


def detect(source: Source) -> str:
    if source.path.is_dir():
        if (source.path / "metadata.yaml").is_file():
            return "ros"
        raise source.error("this is a folder, and not a ROS 2 bag. Name the files in it.")
    for magic, name in _MAGIC.items():
        if source.head.startswith(magic):
            return name
    for magic, what in _UNREAD.items():
        if source.head.startswith(magic):
            raise source.error(f"the file is {what}.")
    return _text_format(source)


def _text_format(source: Source) -> str:
    text = source.head_text.lstrip()
    if not text:
        raise source.error("the file is empty.")
    if text[:4096].count("\0") > 4:
        raise source.error(f"the file is in none of the formats {', '.join(FORMATS)}.")
    if text.startswith("<"):
        if re.search(r"<(\w{1,40}:)?gpx\b", text):
            return "gpx"
        raise source.error("the file is XML or HTML, and the only XML that is read is GPX.")
    if "{" in text and _VDA_5050.search(text[:65_536]):
        return "mqtt-log"
    lines = [line.strip() for line in text.split("\n", 200)[:200]]
    lines = [line for line in lines if line and not line.startswith(("#", "//"))][:20]
    objects = sum(line.startswith("{") for line in lines)
    if re.match(r"\[?\s*\{", text) or 2 * objects >= len(lines) > 0:
        return "ruview" if _RUVIEW.search(text) else "jsonl"
    return "kitti" if lines and _is_pose_matrix(lines[0]) else "csv"


def _is_pose_matrix(line: str) -> bool:
    """Twelve numbers whose first three have length 1, as a row of a rotation has."""
    if not _POSE_MATRIX.fullmatch(line):
        return False
    try:
        row = [float(field.replace(",", ".")) for field in line.split()[:3]]
    except ValueError:
        return False
    return abs(sum(value * value for value in row) - 1) < 0.02
