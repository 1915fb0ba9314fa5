"""`trackseal replay`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from pipeline.api.captures import CaptureStore
from pipeline.cli.shell import command, current_settings, emit, open_store, warn
from pipeline.events.names import printable
from pipeline.events.policy import make_policy
from replay.commands.replay_text import inspection_text, replayed_text, undone_text


def _option(panel: str, flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _reading(flag: str, metavar: str, text: str) -> Any:
    return _option("Reading (worked out from the file if left out)", flag, metavar, text)


def _bound(flag: str, metavar: str | None, text: str) -> Any:
    return _option("Bounds", flag, metavar, text)


_FORMATS = "csv, jsonl, parquet, tum, euroc, kitti, gpx, ros, ruview or mqtt-log."
_COLUMNS = "Columns by name or number, such as t=stamp,x=east,y=north,track=tag. Also z, lat, lon."
_TOPIC = "A ROS topic, /tf:FRAME or an MQTT filter. Repeat it for more."
_Text = str | None
_Number = float | None


@command
def replay(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Captures, gzip too.")],
    format: Annotated[_Text, _reading("--format", "F", _FORMATS)] = None,
    track: Annotated[_Text, _reading("--track", "NAME", "The track's name.")] = None,
    frame: Annotated[_Text, _reading("--frame", "F", "The frame of the coordinates.")] = None,
    topics: Annotated[list[str] | None, _reading("--topic", "T", _TOPIC)] = None,
    columns: Annotated[list[str] | None, _reading("--columns", "ROLE=C,...", _COLUMNS)] = None,
    unit: Annotated[_Text, _reading("--unit", "U", "Of lengths: m, cm, mm, km, ft or in.")] = None,
    metres_per_pixel: Annotated[
        _Number, _reading("--metres-per-pixel", "M", "The scale of positions in pixels.")
    ] = None,
    timezone: Annotated[
        _Text, _reading("--timezone", "Z", "Of times with no zone: Europe/Berlin or +02:00.")
    ] = None,
    time_unit: Annotated[_Text, _reading("--time-unit", "U", "s, ms, us, ns or excel.")] = None,
    date_order: Annotated[_Text, _reading("--date-order", "O", "day-first or month-first.")] = None,
    decimal: Annotated[_Text, _reading("--decimal", "MARK", "point or comma.")] = None,
    encoding: Annotated[_Text, _reading("--encoding", "E", "Such as utf-8 or cp1250.")] = None,
    times: Annotated[Path | None, _reading("--times", "FILE", "KITTI's file of times.")] = None,
    rate: Annotated[_Number, _reading("--rate", "HZ", "KITTI's poses a second.")] = None,
    max_error: Annotated[
        _Number, _bound("--max-error", "M", "Metres from any observation. Default: 0.1.")
    ] = None,
    max_error_s: Annotated[
        _Number, _bound("--max-error-s", "S", "Seconds from any observation. Default: 30.")
    ] = None,
    max_gap: Annotated[
        _Number, _bound("--max-gap", "S", "Never interpolate over more. Default: by the rate.")
    ] = None,
    compress: Annotated[
        bool | None, _bound("--compress/--no-compress", None, "Off keeps every observation.")
    ] = None,
    speed: Annotated[
        _Number, typer.Option(metavar="X", help="Keep pace with the capture; 1 is real time.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show how the files would be read. Store nothing.")
    ] = False,
    undo: Annotated[
        bool, typer.Option("--undo", help="Erase what these files and flags stored.")
    ] = False,
) -> None:
    """Replay captures into signed, compact segments. Running it again adds only what is new."""
    from replay.engine import driver
    from replay.engine.spool import Scratch
    from replay.readers.formats import check_positive, read_options

    if dry_run and undo:
        raise typer.BadParameter("give --dry-run or --undo, not both.")
    check_positive("--speed", speed)
    flags = make_policy(
        max_error_m=max_error, max_error_s=max_error_s, max_gap_s=max_gap, compress=compress
    )
    given: dict[str, Any] = {"format": format, "track": track, "frame": frame, "topics": topics}
    given |= {"columns": ",".join(columns or ()), "unit": unit, "timezone": timezone}
    given |= {"metres_per_pixel": metres_per_pixel, "time_unit": time_unit, "decimal": decimal}
    given |= {"date_order": date_order, "encoding": encoding, "times": times, "rate_hz": rate}
    options, rules = read_options(given), current_settings().policy_rules(flags)
    if not (dry_run or undo or current_settings().broker):
        driver.load_kernel_meanwhile(files)
    with closing(Scratch()) as scratch:
        with _progress_bar() as progress:
            captures = driver.read_files(files, options, scratch, progress)
        if dry_run:
            for found in (driver.inspection_of(capture, rules) for capture in captures):
                _report(found, inspection_text(found), found.warnings)
        elif undo:
            undone = driver.undo_captures(CaptureStore(open_store()), captures)
            emit(undone, undone_text(undone))
        else:
            store = CaptureStore(open_store(create=True))
            with _progress_bar() as progress:
                result = driver.replay_captures(store, captures, flags, speed, scratch, progress)
            _report(result, replayed_text(result), result.warnings)


def _report(value: object, text: str, warnings: tuple[str, ...]) -> None:
    for warning in warnings:
        warn(f"Warning: {warning}")
    emit(value, text)


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    if not sys.stderr.isatty():
        yield lambda _doing, _share: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda doing, share: bar.update(task, description=printable(doing), completed=share)
