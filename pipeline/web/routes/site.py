"""The site: transforms between frames, and floor plans."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Base64Bytes, Field

from pipeline.api.results import Ground
from pipeline.events.site import Map, Transform
from pipeline.web.parameters import Body, Operator, Reader
from pipeline.web.routing import new_router

router = new_router("site")

NamedFrame = Annotated[str, Query(description="The coordinate frame.")]


class NewTransform(Body):
    """Give `rotate_degrees` and `shift_m`, or `points`."""

    frame: str
    to: str
    rotate_degrees: float | None = Field(None, description="First turn anticlockwise by this.")
    shift_m: tuple[float, float] | None = Field(None, description="Then shift by x, y.")
    points: list[tuple[float, float, float, float]] | None = Field(
        None, description="Each is x and y in `frame`, then x and y in `to`."
    )
    error_m: float | None = None


class NewMap(Body):
    """Give `yaml` or `resolution_m`. The last three override what `yaml` says."""

    image: Base64Bytes = Field(description="The image file, in base64.")
    frame: str | None = None
    yaml: str | None = Field(None, max_length=16_384, description="The text of a Nav2 map.yaml.")
    resolution_m: float | None = Field(None, description="The side of a pixel.")
    origin_m: tuple[float, float] | None = Field(None, description="The lower left corner.")
    rotate_degrees: float | None = Field(None, description="Anticlockwise, about that corner.")


@router.get("/frames")
def list_frames(caller: Reader) -> list[Transform]:
    """The transforms between frames. All tokens share them."""
    return caller.frames()


@router.post("/frames")
def add_frame(caller: Operator, body: NewTransform) -> Transform:
    """Say how one frame lies in another. One that contradicts the others is refused."""
    return caller.frames().add(body.frame, **body.model_dump(exclude={"frame"}))


@router.delete("/frames")
def remove_frame(caller: Operator, frame: NamedFrame, to: str | None = None) -> list[Transform]:
    """Remove the frame's transform into `to`, or all that lead from it."""
    return caller.frames().remove(frame, to=to)


@router.get("/maps")
def list_maps(caller: Reader) -> list[Map]:
    """The floor plans. All tokens share them."""
    return caller.maps()


@router.post("/maps")
def add_map(caller: Operator, body: NewMap) -> Map:
    """Add a frame's floor plan, or replace it."""
    placing = body.model_dump(include={"resolution_m", "origin_m", "rotate_degrees"})
    return caller.add_map(body.image, body.yaml, body.frame, **placing)


@router.delete("/maps")
def remove_map(caller: Operator, frame: NamedFrame) -> Map:
    """Remove a frame's floor plan."""
    return caller.maps().remove(frame)


@router.get(
    "/maps/image",
    response_class=Response,
    responses={200: {"content": {"image/png": {}, "image/jpeg": {}}}},
)
def map_image(caller: Reader, frame: NamedFrame) -> Response:
    """The image of the floor plan that lies under a frame."""
    plan, data = caller.floor_plan(frame)
    return Response(data, media_type=plan.map.media_type)


@router.get("/ground", include_in_schema=False)  # only for the console
def ground(caller: Reader, frame: NamedFrame) -> Ground:
    """All that lies under the tracks of a frame, placed in it, for drawing."""
    return caller.ground(frame)
