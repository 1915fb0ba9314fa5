"""`trackseal replay`, and what it prints for people."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from pipeline.api.captures import CaptureStore
from pipeline.cli.shell import (
    command,
    counted,
    current_settings,
    emit,
    open_store,
    seconds_option,
    warn,
)
from pipeline.events.names import printable
from pipeline.events.policy import make_policy
from pipeline.events.times import SECOND_NS, format_time
from replay.commands.reading_flags import with_reading_flags
from replay.engine.results import Inspection, Replayed, Undone
from replay.readers.interface import ReadOptions, check_positive

_Number = float | None
_BOUNDS = "Bounds"
_LISTED = 5
_SIZEABLE_ROWS = 5000


def _bound(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(
        flag, metavar=metavar, help=text, rich_help_panel=_BOUNDS, show_default=False
    )


@command
@with_reading_flags
def replay(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Captures, gzip too.")],
    reading: ReadOptions,
    max_error: Annotated[
        _Number, _bound("--max-error", "M", "Metres from any observation. Default: 0.1.")
    ] = None,
    max_error_s: Annotated[
        _Number, seconds_option("Seconds from any observation. Default: 30.", _BOUNDS)
    ] = None,
    max_gap: Annotated[
        _Number, seconds_option("Never interpolate over more. Default: by the rate.", _BOUNDS)
    ] = None,
    compress: Annotated[
        bool | None, _bound("--compress/--no-compress", None, "Off keeps every observation.")
    ] = None,
    resolution: Annotated[
        _Number, _bound("--resolution", "M", "Round positions to a power of ten, such as 0.001.")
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
    from replay.engine import driver  # pyarrow would slow `--help`

    if dry_run and undo:
        raise typer.BadParameter("give --dry-run or --undo, not both.")
    check_positive("--speed", speed)
    flags = make_policy(
        max_error_m=max_error,
        max_error_s=max_error_s,
        max_gap_s=max_gap,
        compress=compress,
        resolution_m=resolution,
    )
    rules = current_settings().policy_rules(flags)
    if not (dry_run or undo or current_settings().broker):
        driver.preload_kernels(files)
    with ExitStack() as stack:
        with _progress_bar() as progress:
            captures = stack.enter_context(
                driver.read_files(files, reading, progress, to_undo=undo)
            )
        if dry_run:
            for found in (driver.inspection_of(capture, rules) for capture in captures):
                _report(found, _inspection_text(found), found.warnings)
        elif undo:
            undone = driver.undo_captures(CaptureStore(open_store()), captures)
            emit(undone, _undone_text(undone))
        else:
            store = CaptureStore(open_store(create=True))
            with _progress_bar() as progress:
                result = driver.replay_captures(store, captures, flags, speed, progress)
            _report(result, _replayed_text(result), result.warnings)


def _report(value: object, text: str, warnings: tuple[str, ...]) -> None:
    for warning in warnings:
        warn(f"Warning: {warning}")
    emit(value, text)


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    if not sys.stderr.isatty():
        yield lambda _doing, _share: None
        return
    from rich import console, progress  # slow to import, and only a terminal needs it

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda doing, share: bar.update(task, description=printable(doing), completed=share)


def _inspection_text(found: Inspection) -> str:
    span_s = (found.last_ns - found.first_ns) / SECOND_NS
    rows = [
        ("format", found.format),
        *found.details.items(),
        ("rows", _counts(found)),
        ("tracks", f"{found.tracks:,}: {_tracks(found)}"),
        ("from", format_time(found.first_ns)),
        ("to", f"{format_time(found.last_ns)} ({span_s:,.1f} s)"),
        *(("extent", _extent(frame, *box)) for frame, box in list(found.extent.items())[:_LISTED]),
        ("gap limit", _gap(found)),
    ]
    if reject := found.first_reject:
        rows.append(("first reject", f"{_line(reject.line)}{reject.message}"))
    width = max(len(name) for name, _ in rows)
    lines = [f"  {name:<{width}}  {printable(text)}" for name, text in rows]
    lines += _rounding_advice([found], "Add")
    return "\n".join([f"{printable(found.source)} (dry run: nothing is stored)", *lines])


def _replayed_text(result: Replayed) -> str:
    lines = []
    for found in result.captures:
        lines.append(f"{found.source} ({found.format}): {_counts(found)}.")
        lines.append(
            f"  {counted(found.tracks, 'track')}: {_tracks(found)}. Gap limit: {_gap(found)}."
        )
        if reject := found.first_reject:
            where = _line(reject.line)
            lines.append(f"  First reject: {where}{reject.message} See `trackseal rejects`.")
    if result.added < result.accepted:
        added = f"{result.added:,} were added" if result.added else "nothing was added"
        reason = "The store already had"
        if current_settings().privacy.zones:
            reason = "Privacy zones withheld, or the store already had,"
        lines.append(f"{reason} {result.accepted - result.added:,} of these; {added}.")
    ratio = result.dense_bytes / max(result.compact_bytes, 1)
    lines.append(
        f"{counted(result.anchors, 'anchor')} in {counted(result.segments, 'signed segment')}: "
        f"{result.compact_bytes:,} bytes, against {result.dense_bytes:,} dense"
        + (f" ({ratio:,.1f} times smaller)." if ratio > 1 else ".")
    )
    if result.added:
        lines += _rounding_advice(result.captures, "Replay with --undo, and then with")
    return "\n".join(map(printable, lines))


def _rounding_advice(captures: Iterable[Inspection], how: str) -> list[str]:
    counts = [(found.accepted, found.rounding_saves) for found in captures]
    rows = sum(count for count, _ in counts)
    saved = sum(count * share for count, share in counts) / rows
    if rows < _SIZEABLE_ROWS or saved < 0.5:
        return []
    return [
        f"Rounded to 1 mm, the source rows would take about {saved:.0%} less space. "
        f"{how} --resolution 0.001."
    ]


def _undone_text(undone: Undone) -> str:
    return (
        f"Erased {counted(undone.rows, 'row')} of {counted(undone.tracks, 'track')}, "
        f"in {counted(undone.segments, 'segment')}."
    )


def _line(line: int | None) -> str:
    return "" if line is None else f"line {line}: "


def _counts(found: Inspection) -> str:
    text = f"{found.read:,} read, {found.accepted:,} accepted, {found.rejected:,} rejected"
    return f"{text}, {counted(found.lost, 'lost marker')}" if found.lost else text


def _tracks(found: Inspection) -> str:
    return ", ".join(found.track_names[:_LISTED]) + (" and more" if found.tracks > _LISTED else "")


def _gap(found: Inspection) -> str:
    low, high = found.max_gap_s
    return f"{low:g} s" if low == high else f"{low:g} to {high:g} s, by track"


def _extent(frame: str, low: tuple[float, ...], high: tuple[float, ...]) -> str:
    axes = (f"{axis} {a:.3f} to {b:.3f}" for axis, a, b in zip("xyz", low, high, strict=True))
    return f"{', '.join(axes)} m in {frame}"
