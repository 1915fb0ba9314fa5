"""Commands that hand tracks to other tools, and draw them."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.shell import (
    TIME_HELP,
    FrameOption,
    FromOption,
    ToOption,
    TrackOption,
    command,
    counted,
    emit,
    open_store,
    seconds_option,
    short_time,
    warn,
)
from pipeline.events.errors import InputError
from pipeline.export.bundle import Reach
from pipeline.export.files import FORMATS, Exported, format_for
from pipeline.export.incident import AROUND_S, write_empty_page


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
    reach = f"\n{_reach(done.reach)}" if done.reach and (start or end) else ""
    if target is output:
        by = f", placed by {', '.join(done.transforms)}," if done.transforms else ""
        wrote = f"Wrote {_contents(done, source)}{by} to {done.path} ({done.bytes:,} bytes)."
        emit(done, wrote + reach)
    else:
        sys.stdout.buffer.flush()
        if reach:
            warn(reach.strip())


@command
def incident(
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"When it happened. {TIME_HELP}")
    ] = None,
    around: Annotated[float, seconds_option("How long before and after.")] = AROUND_S,
    track: Annotated[
        list[str] | None,
        typer.Option(help="A track or a pattern. May be repeated. Default: all observed."),
    ] = None,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.html")] = Path(
        "incident.html"
    ),
    empty: Annotated[
        bool,
        typer.Option("--empty", help="Write the page with no data, to check other files with."),
    ] = False,
) -> None:
    """Write one web page that replays a moment and checks its own proof, offline."""
    if empty:
        if at is not None or track:
            raise InputError("--empty writes a page with no data. Drop it, or --at and --track.")
        size = write_empty_page(output)
        text = f"Wrote {output}. Open it, and drop on it a file to check and a public key."
        emit({"path": output, "bytes": size}, text)
        return
    if at is None:
        raise InputError("Say when it happened, as in --at 2026-01-01T08:30:00Z or --at -5m.")
    done = open_store().incident(output, at=at, around_s=around, track=track or None)
    for warning in done.warnings:
        warn(f"Warning: {warning}")
    lines = [
        f"Wrote {done.path} ({done.bytes:,} bytes), {done.verdict}: {', '.join(done.tracks)}.",
        _reach(done.reach),
        "Give the reader the key's fingerprint by another route than the file:",
        *(f"  {fingerprint}" for fingerprint in done.fingerprints),
    ]
    emit(done, "\n".join(lines))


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
    drawn = f"{counted(done.anchors, 'anchor')} of {counted(done.tracks, 'track')}"
    emit(done, f"Drew {drawn} in {done.path}.")


def _contents(done: Exported, source: bool) -> str:
    tracks = counted(done.tracks, "track")
    if done.rows is None:
        return f"{counted(done.segments or 0, 'segment')}{' with their source' * source}"
    return f"{counted(done.rows, 'observation' if source else 'anchor')} of {tracks}"


def _reach(reach: Reach) -> str:
    held = f"{short_time(reach.first_ns)} to {short_time(reach.last_ns)}"
    if not (reach.before_s or reach.after_s):
        return f"It holds {held}, and nothing outside the period."
    return (
        f"Segments are whole, so it holds {held}: {reach.before_s:,.1f} s before the period, and "
        f"{reach.after_s:,.1f} s after it."
    )
