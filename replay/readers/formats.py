"""The capture formats: how each is recognised, and checks on the options that it takes."""

import codecs
import re
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from pipeline.events.errors import InputError
from pipeline.events.names import name_fault
from pipeline.ingest.keep import parse_keep
from replay.readers.columns import LENGTH_UNITS, ROLES, looks_like_header, unit_named
from replay.readers.degrees import NOTATIONS
from replay.readers.interface import Reader, ReadOptions, check_positive
from replay.readers.ros.parts import bag_files
from replay.readers.source import Source
from replay.readers.times import DATE_ORDERS, zone_named

# Each format's module, and its function if not `read`. Several need a heavy library or an extra,
# so they load on demand.
FORMATS = {
    "csv": "delimited",
    "tum": "delimited",
    "euroc": "delimited",
    "kitti": "kitti",
    "jsonl": "json_lines",
    "parquet": "parquet",
    "xlsx": "workbooks",
    "gpx": "gpx",
    "nmea": "nmea",
    "ros": "ros",
    "ruview": "message_logs:read_ruview",
    "mqtt-log": "message_logs:read_mqtt",
}
ALIASES = {"tsv": "csv", "rostopic": "csv", "json": "jsonl", "ndjson": "jsonl"}
ALIASES |= {"geojson": "jsonl", "bag": "ros", "db3": "ros", "mcap": "ros", "vda5050": "mqtt-log"}

_TABLES = "csv", "tum", "euroc", "jsonl", "parquet", "xlsx"
# The options that only some formats have a use for, with their flags.
_USES = {
    ("topics", "--topic"): ("ros", "mqtt-log"),
    ("columns", "--columns"): _TABLES,
    ("unit", "--unit"): (*_TABLES, "kitti"),
    ("time_unit", "--time-unit"): (*_TABLES, "kitti"),
    ("metres_per_pixel", "--metres-per-pixel"): (*_TABLES, "ruview"),
    ("times", "--times"): ("kitti",),
    ("rate_hz", "--rate"): (*_TABLES, "kitti"),
    ("degrees", "--degrees"): _TABLES,
    ("keep", "--keep"): (*_TABLES, "mqtt-log"),
    ("table", "--table"): ("jsonl", "xlsx"),
}

_MAGIC = {
    b"PAR1": "parquet",
    b"#ROSBAG": "ros",
    b"\x89MCAP": "ros",
    b"SQLite format 3\0": "ros",
    b"PK\3\4": "xlsx",
}
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as .xlsx with no password",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"BZh9": "compressed with bzip2. Unpack it first",
    b"\x1f\x8b": "gzipped twice. Unpack it first",
}
_RUVIEW = re.compile(r'"type"\s*:\s*"(sensing_update|pose_data)"|"subcarriers"\s*:\s*\[')
_PERSONS = re.compile(r'"persons"\s*:\s*\[')
_RUVIEW_PERSON = re.compile(r'"(bbox|keypoints)"\s*:|"position"\s*:\s*\[')
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19]")
_SENTENCE = re.compile(r"[$!][A-Z]{4,6},")
_VDA_5050 = re.compile(
    r"^[^{\n]{0,600}/(state|visualization|connection)\s+\{"
    r'|"(agvPosition|mobileRobotPosition|connectionState)\\?"\s*:'
    r'|"headerId\\?"\s*:[^\0]{0,600}"serialNumber\\?"\s*:',
    re.MULTILINE,
)
_NUMBER = r"[-+]?[\d.,]{1,40}(?:[eE][-+]?\d{1,3})?"
_POSE_MATRIX = re.compile(rf"(?:{_NUMBER}[ \t]+){{11}}{_NUMBER}")
_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_ROLE_ALIASES = {"time": "t", "id": "track", "latitude": "lat", "longitude": "lon", "alt": "z"}


def reader_for(name: str) -> Reader:
    module, _, function = FORMATS[name].partition(":")
    reader: Reader = getattr(import_module(f"replay.readers.{module}"), function or "read")
    return reader


def unused_flags(name: str, options: ReadOptions) -> list[str]:
    return [
        flag
        for (field, flag), users in _USES.items()
        if getattr(options, field) and name not in users
    ]


def detect(source: Source) -> str:
    if source.path.is_dir():
        if (source.path / "metadata.yaml").is_file() or bag_files(source.path):
            return "ros"
        raise source.error("this is a folder, and not a ROS bag. Name the files in it.")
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
    if (
        source.unpadded(text[:4096].encode()).count(b"\0") > 4
        or len(_CONTROL.findall(text[:4096])) > 64
    ):
        raise source.error(f"the file is in none of the formats {', '.join(FORMATS)}.")
    if text.startswith("<"):
        if re.search(r"<(\w{1,40}:)?gpx\b", text):
            return "gpx"
        raise source.error("the file is XML or HTML, and the only XML that is read is GPX.")
    if "{" in text and _VDA_5050.search(text[:65_536]):
        return "mqtt-log"
    lines = [line.strip() for line in text.split("\n", 200)[:200]]
    lines = [line for line in lines if line and not line.startswith(("#", "//", "```"))][:20]
    objects = sum(line.startswith("{") for line in lines)
    if re.match(r"\[?\s*\{", text) or 2 * objects >= len(lines) > 0:
        has_persons = _PERSONS.search(text) and (source.as_v1 or _RUVIEW_PERSON.search(text))
        return "ruview" if has_persons or _RUVIEW.search(text) else "jsonl"
    if re.match(r"\[\s*\[\s*[-\d\"]", text):
        raise source.error("the JSON lists have no names. Save the rows as objects, or as CSV.")
    others = [line for line in lines if not _SENTENCE.search(line)]
    # A table may keep each raw sentence in a column.
    is_table = any(looks_like_header(re.split("[,;\t]", line), {}) > 1 for line in others)
    if len(lines) - len(others) >= max(1, len(lines) / 4) and not (is_table or source.as_v1):
        return "nmea"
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


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    """The options in the form that readers take. `columns` may be text, as on the command line."""
    known = [field.name for field in fields(ReadOptions)]
    if unknown := sorted(given.keys() - set(known)):
        raise InputError(f"{unknown[0]!r} is not an option. They are: {', '.join(known)}.")
    options = ReadOptions(**{name: value for name, value in given.items() if value is not None})
    for flag, name in (("--track", options.track), ("--frame", options.frame)):
        if name is not None and (fault := name_fault(name)):
            raise InputError(f"The name given to {flag} {fault}.")
    check_positive("--metres-per-pixel", options.metres_per_pixel)
    check_positive("--rate", options.rate_hz)
    _check_encoding(options.encoding)
    if options.timezone is not None:
        zone_named(options.timezone)
    name = _choice("--format", options.format, FORMATS | ALIASES)
    mark = _choice("--decimal", options.decimal, _MARKS)
    return replace(
        options,
        format=name and ALIASES.get(name, name),
        topics=[options.topics] if isinstance(options.topics, str) else options.topics,
        keep=parse_keep(options.keep),
        columns=_columns(options.columns),
        unit=_choice("--unit", options.unit, LENGTH_UNITS),
        time_unit=_choice(
            "--time-unit", options.time_unit, ("s", "ms", "us", "ns", "excel", "gps")
        ),
        date_order=_choice("--date-order", options.date_order, DATE_ORDERS),
        degrees=_choice("--degrees", options.degrees, NOTATIONS),
        decimal=mark and _MARKS[mark],
        times=options.times and Path(options.times),
    )


def _choice(flag: str, value: str | None, choices: Collection[str]) -> str | None:
    if value is None:
        return None
    if (choice := unit_named(value) or value.strip().lower()) not in choices:
        words = ", ".join(word for word in choices if word[0].isalpha())
        raise InputError(f"{flag} must be one of {words}; not {value[:60]!r}.")
    return choice


def _check_encoding(encoding: str | None) -> None:
    try:
        if encoding is not None:
            codecs.getincrementaldecoder(encoding)
            "".encode(encoding)  # refuses codecs that are not for text, such as base64
    except (LookupError, ValueError):
        raise InputError(
            f"--encoding {str(encoding)[:60]!r} is not known. Give one such as utf-8 or cp1250."
        ) from None


def _columns(given: Mapping[str, str] | str) -> dict[str, str]:
    if isinstance(given, str):
        pairs: list[list[str]] = []
        for part in filter(str.strip, given.split(",")):
            if "=" in part:
                pairs.append(part.split("=", 1))
            elif pairs and pairs[-1][1]:
                pairs[-1][1] += f",{part}"  # A heading may hold a comma.
            else:
                raise InputError("--columns takes ROLE=NAME pairs, such as t=stamp,x=east,y=north.")
    else:
        pairs = [[role, str(name)] for role, name in given.items()]
    columns: dict[str, str] = {}
    for role, name in pairs:
        role = _ROLE_ALIASES.get(role := role.strip().lower(), role)
        if role not in ROLES or role in columns:
            raise InputError(
                f"--columns can't take {role[:60]!r} here. Give each of these once at most: "
                f"{', '.join(ROLES)}."
            )
        columns[role] = name.strip()
    if {"x", "y"} & set(columns) and {"lat", "lon"} & set(columns):
        raise InputError("--columns takes x and y, or lat and lon, but not both.")
    return columns
