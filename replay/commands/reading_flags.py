"""The flags that say how to read a capture, for every command that takes one."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

_PANEL = "Reading (worked out from the file if left out)"
_FORMATS = "csv, xlsx, jsonl, parquet, tum, euroc, kitti, gpx, nmea, ros, ruview or mqtt-log."
_COLUMNS = "Columns by name or number, such as t=stamp,x=east,y=north,track=tag. Also z, lat, lon."
_TOPIC = "A ROS topic, /tf:FRAME or an MQTT filter. Repeat it for more."
_SCALE = "The scale of positions in pixels."


def _flag(name: str, kind: Any, flag: str, metavar: str, text: str) -> inspect.Parameter:
    option = typer.Option(
        flag, metavar=metavar, help=text, rich_help_panel=_PANEL, show_default=False
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


# Each is named for its field of ReadOptions.
_FLAGS = (
    _flag("format", str, "--format", "F", _FORMATS),
    _flag("track", str, "--track", "NAME", "The track's name."),
    _flag("frame", str, "--frame", "F", "The frame of the coordinates."),
    _flag("topics", list[str], "--topic", "T", _TOPIC),
    _flag("columns", list[str], "--columns", "ROLE=C,...", _COLUMNS),
    _flag("keep", list[str], "--keep", "FIELD", "A column or field to keep as state. Repeatable."),
    _flag("unit", str, "--unit", "U", "Of lengths: m, cm, mm, km, ft or in."),
    _flag("metres_per_pixel", float, "--metres-per-pixel", "M", _SCALE),
    _flag("timezone", str, "--timezone", "Z", "Of times with no zone: Europe/Berlin or +02:00."),
    _flag("time_unit", str, "--time-unit", "U", "s, ms, us, ns, excel or gps."),
    _flag("date_order", str, "--date-order", "O", "day-first, month-first or year-first."),
    _flag("decimal", str, "--decimal", "MARK", "point or comma."),
    _flag("encoding", str, "--encoding", "E", "Such as utf-8 or cp1250."),
    _flag("times", Path, "--times", "FILE", "KITTI's file of times."),
    _flag("rate_hz", float, "--rate", "HZ", "Frames a second, for frame numbers and KITTI."),
    _flag("degrees", str, "--degrees", "N", "decimal, minutes (ddmm.mm), e7, e6, e5, semicircles."),
    _flag("table", str, "--table", "NAME", "The sheet, or the JSON key, that holds the rows."),
)


def with_reading_flags(function: Callable[..., None]) -> Callable[..., None]:
    """Put the flags in the place of the parameter `reading`, and pass it their ReadOptions."""

    @functools.wraps(function)
    def run(**arguments: Any) -> None:
        from replay.readers.formats import read_options  # pyarrow would slow `--help`

        given = {flag.name: arguments.pop(flag.name) for flag in _FLAGS}
        given["columns"] = ",".join(given["columns"] or ())
        function(reading=read_options(given), **arguments)

    parameters: list[inspect.Parameter] = []
    for own in inspect.signature(function).parameters.values():
        parameters += _FLAGS if own.name == "reading" else [own.replace(kind=own.KEYWORD_ONLY)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
