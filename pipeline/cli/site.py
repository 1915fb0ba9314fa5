"""`trackseal frames` and `trackseal maps`: how frames lie in each other, and their floor plans."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.shell import (
    FrameOption,
    Group,
    command,
    current_context,
    emit,
    emit_table,
    numbers,
    open_store,
)
from pipeline.events.site import Map, Transform

frames = Group(help="Join frames, so that one question covers the tracks of all.")
maps = Group(help="Put a floor plan under the console's map and plots.")

FrameArgument = Annotated[str, typer.Argument(help="The frame's name, such as uwb.")]


@frames.callback(invoke_without_command=True)
@command
def default_frames() -> None:
    if current_context().invoked_subcommand is None:
        list_frames()


@frames.command("list")
def list_frames() -> None:
    """List the transforms between frames."""
    _emit_transforms(open_store().frames)


@frames.command("add")
def add_frame(
    name: FrameArgument,
    to: Annotated[str, typer.Option(metavar="FRAME", help="The frame that it leads into.")],
    rotate: Annotated[
        float | None, typer.Option(metavar="DEGREES", help="First turn anticlockwise by this.")
    ] = None,
    shift: Annotated[
        str | None, typer.Option(metavar="X,Y", help="Then shift by this, in metres.")
    ] = None,
    points: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Or fit to a table: x, y in NAME, then x, y in --to."),
    ] = None,
    error: Annotated[
        float | None, typer.Option(metavar="M", help="How far off it may be. Adds to error_m.")
    ] = None,
) -> None:
    """Say how one frame lies in another, or correct that."""
    shift_m = numbers(shift, "--shift")
    added = open_store(create=True).frames.add(
        name, to=to, rotate_degrees=rotate, shift_m=shift_m, points=points, error_m=error
    )
    _emit_transforms([added])


@frames.command("remove")
def remove_frame(
    name: FrameArgument,
    to: Annotated[str | None, typer.Option(metavar="FRAME", help="Only the one into this.")] = None,
) -> None:
    """Remove the transforms that lead from a frame."""
    for transform in open_store().frames.remove(name, to=to):
        emit(transform, f"Removed {transform.name}.")


@maps.callback(invoke_without_command=True)
@command
def default_maps() -> None:
    if current_context().invoked_subcommand is None:
        list_maps()


@maps.command("list")
def list_maps() -> None:
    """List the floor plans."""
    _emit_maps(open_store().maps)


@maps.command("add")
def add_map(
    file: Annotated[Path, typer.Argument(help="A Nav2 map.yaml, or an image.")],
    frame: FrameOption = None,
    resolution: Annotated[
        float | None,
        typer.Option("--resolution", "--scale", metavar="M", help="The metres of one pixel."),
    ] = None,
    origin: Annotated[
        str | None, typer.Option(metavar="X,Y", help="Its lower left corner. Default: 0,0.")
    ] = None,
    rotate: Annotated[
        float | None, typer.Option(metavar="DEGREES", help="Anticlockwise, about that corner.")
    ] = None,
) -> None:
    """Add a frame's floor plan, or replace it."""
    origin_m = numbers(origin, "--origin")
    added = open_store(create=True).maps.add(
        file, frame=frame, resolution_m=resolution, origin_m=origin_m, rotate_degrees=rotate
    )
    _emit_maps([added])


@maps.command("remove")
def remove_map(frame: FrameArgument) -> None:
    """Remove a frame's floor plan."""
    emit(open_store().maps.remove(frame), f"Removed the map of {frame}.")


def _emit_transforms(transforms: Iterable[Transform]) -> None:
    emit_table(
        transforms,
        "frame",
        "to",
        ("rotate", lambda t: f"{_plain(t.rotate_degrees)} deg"),
        ("shift", lambda t: ",".join(map(_plain, t.shift_m))),
        ("error", lambda t: f"{_plain(t.error_m)} m"),
        ("fitted to", lambda t: f"{t.points:,} points" if t.points else ""),
        empty="No transform yet. Add one with `trackseal frames add NAME --to FRAME ...`.",
    )


def _emit_maps(plans: Iterable[Map]) -> None:
    emit_table(
        plans,
        "frame",
        ("pixels", lambda m: f"{m.width} x {m.height}"),
        ("metres", lambda m: " x ".join(_plain(n * m.resolution_m) for n in (m.width, m.height))),
        ("origin", lambda m: ",".join(map(_plain, m.origin_m))),
        ("rotate", lambda m: f"{_plain(m.rotate_degrees)} deg"),
        ("bytes", lambda m: f"{m.size_bytes:,}"),
        empty="No map yet. Add one with `trackseal maps add map.yaml --frame map`.",
    )


def _plain(number: float) -> str:
    return f"{round(number, 4) + 0.0:.14g}"
