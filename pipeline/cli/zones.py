"""`trackseal zones`: named areas of a frame."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.shell import (
    BoxOption,
    FrameOption,
    Group,
    command,
    current_context,
    emit,
    emit_table,
    numbers,
    open_store,
)
from pipeline.events.annotations import Zone

app = Group(help="Name areas, for visits, last-seen and captions.")

NameArgument = Annotated[str, typer.Argument(help="The zone's name.")]


@app.callback(invoke_without_command=True)
@command
def default() -> None:
    if current_context().invoked_subcommand is None:
        list_zones()


@app.command("list")
def list_zones() -> None:
    """List the zones."""
    _emit_zones(open_store().zones)


@app.command()
def add(
    name: NameArgument,
    box: BoxOption = None,
    polygon: Annotated[
        str | None, typer.Option(metavar="'X,Y X,Y X,Y ...'", help="Its corners, in order.")
    ] = None,
    frame: FrameOption = None,
) -> None:
    """Add a zone, or give it a new shape."""
    flat = numbers(polygon, "--polygon") or []
    corners = [flat[start : start + 2] for start in range(0, len(flat), 2)]
    zones = open_store(create=True).zones
    _emit_zones([zones.add(name, box=numbers(box, "--box"), polygon=corners or None, frame=frame)])


@app.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(help="GeoJSON, Esri JSON, or a RuView WorldGraph.")],
    frame: FrameOption = None,
) -> None:
    """Add the polygons or rooms of a file."""
    _emit_zones(open_store(create=True).zones.import_file(file, frame=frame))


@app.command()
def remove(name: NameArgument, frame: FrameOption = None) -> None:
    """Remove a zone."""
    for zone in open_store().zones.remove(name, frame=frame):
        emit(zone, f"Removed {zone.name} from {zone.frame}.")


def _emit_zones(zones: Iterable[Zone]) -> None:
    def extent(zone: Zone) -> str:
        xs, ys = zip(*(corner for ring in zone.rings for corner in ring), strict=True)
        return ",".join(f"{value:.10g}" for value in (min(xs), min(ys), max(xs), max(ys)))

    emit_table(
        zones,
        ("zone", lambda zone: zone.name),
        "frame",
        ("extent", extent),
        empty="No zone yet. Add one with `trackseal zones add NAME --box X0,Y0,X1,Y1`.",
    )
