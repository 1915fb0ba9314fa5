"""Commands that hand tracks to other tools, and draw them."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.shell import (
    FrameOption,
    FromOption,
    ToOption,
    TrackOption,
    command,
    emit,
    open_store,
    warn,
)
from pipeline.events.errors import InputError
from pipeline.export.files import FORMATS, Exported, format_for


@command
def export(
    format: Annotated[
        str | None,
        typer.Option(help=f"One of {', '.join(FORMATS)}. By default as -o's suffix says, or csv."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="By default, standard output."),
    ] = None,
    track: TrackOption = None,
    frame: FrameOption = None,
    start: FromOption = None,
    end: ToOption = None,
    source: Annotated[
        bool, typer.Option("--source", help="The exact observations, not only the anchors.")
    ] = False,
) -> None:
    """Write tracks for other tools, or as a signed bundle that anyone can verify."""
    target = sys.stdout.buffer if output is None or str(output) == "-" else output
    format = format_for(target, format)
    if target is not output and FORMATS[format].binary and sys.stdout.isatty():
        raise InputError(f"{format} is binary. Give a file: -o tracks{FORMATS[format].suffix}")
    done = open_store().export(
        target, format, track=track or None, start=start, end=end, frame=frame, source=source
    )
    for warning in done.warnings:
        warn(f"Warning: {warning}")
    if target is output:
        emit(done, f"Wrote {_contents(done, source)} to {done.path} ({done.bytes:,} bytes).")
    else:
        sys.stdout.buffer.flush()


@command
def plot(
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="A .png, .svg or .pdf file.")
    ] = Path("tracks.png"),
    track: TrackOption = None,
    frame: FrameOption = None,
    start: FromOption = None,
    end: ToOption = None,
    source: Annotated[
        bool, typer.Option("--source", help="Draw the exact observations underneath.")
    ] = False,
    title: Annotated[str | None, typer.Option(help="The heading of the picture.")] = None,
) -> None:
    """Draw tracks from above, with their anchors and gaps."""
    done = open_store().plot(
        output, track=track or None, start=start, end=end, frame=frame, source=source, title=title
    )
    for warning in done.warnings:
        warn(f"Warning: {warning}")
    drawn = f"{_count(done.anchors, 'anchor')} of {_count(done.tracks, 'track')}"
    emit(done, f"Drew {drawn} in {done.path}.")


def _contents(done: Exported, source: bool) -> str:
    tracks = _count(done.tracks, "track")
    if done.rows is None:
        return f"{_count(done.segments or 0, 'segment')}{' with their source' * source}"
    return f"{_count(done.rows, 'observation' if source else 'anchor')} of {tracks}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
