"""Zones, and who was in them."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from pipeline.api.results import Gap, Visit
from pipeline.events.annotations import ZONE_CORNERS, Zone
from pipeline.events.errors import InputError
from pipeline.web.access import Operator, Reader
from pipeline.web.parameters import Body, End, Exact, Frame, Start, Tracks
from pipeline.web.routing import new_router

router = new_router("places")


class NewZone(Body):
    """Give `box` or `polygon`. With no `frame`, it is the tracks' only one, or else `map`."""

    name: str
    box: tuple[float, float, float, float] | None = Field(None, description="x0, y0, x1, y1")
    polygon: list[tuple[float, float]] | None = Field(None, max_length=ZONE_CORNERS)
    frame: str | None = None


@router.get("/visits")
def visits(
    caller: Reader,
    zone: str | None = None,
    box: Annotated[str | None, Query(description="X0,Y0,X1,Y1")] = None,
    near: Annotated[str | None, Query(description="X,Y,R")] = None,
    within_m: Annotated[float, Query(description="Count this distance around it too.")] = 0.0,
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    frame: Frame = None,
    exact: Exact = False,
) -> list[Visit]:
    """Visits to a zone, a box or a circle. None that the dense data shows is missed."""
    return caller.visits(
        zone,
        box=_numbers("box", box),
        near=_numbers("near", near),
        within_m=within_m,
        track=track,
        start=start,
        end=end,
        frame=frame,
        exact=exact,
    )


@router.get("/unobserved")
def unobserved(
    caller: Reader,
    zone: str | None = None,
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    frame: Frame = None,
) -> list[Gap]:
    """The tracks that `visits` can't rule out, since they went unseen in its frame."""
    return caller.unobserved(zone, track=track, start=start, end=end, frame=frame)


@router.get("/zones")
def list_zones(caller: Reader) -> list[Zone]:
    """The zones of every frame. All tokens share them."""
    return caller.zones()


@router.post("/zones")
def add_zone(caller: Operator, body: NewZone) -> Zone:
    """Name an area. A name that its frame has already gets the new shape."""
    return caller.zones().add(body.name, box=body.box, polygon=body.polygon, frame=body.frame)


@router.post("/zones/import")
def import_zones(caller: Operator, body: dict[str, Any], frame: Frame = None) -> list[Zone]:
    """Add the polygons of a GeoJSON document, or the rooms of a RuView WorldGraph: all or none."""
    return caller.import_zones(body, frame)


@router.delete("/zones")
def remove_zone(caller: Operator, name: str, frame: Frame = None) -> list[Zone]:
    """Remove a name from one frame, or from all. The reply is what was removed."""
    return caller.zones().remove(name, frame=frame)


def _numbers(name: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"Write {name} as numbers and commas, such as 0,0,2.5.") from None
