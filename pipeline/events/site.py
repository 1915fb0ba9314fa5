"""The `site` and `maps` topics: transforms between frames, and floor plans. They are unsigned.

Images have a topic of their own, so that a question that needs a transform reads none.
"""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pipeline.events import limits, wire
from pipeline.events.limits import Count, Metres
from pipeline.events.names import Name

TRANSFORMS = 1000
MAPS = 1000
IMAGE_BYTES = 7 * 2**20
IMAGE_SIDE = 16_384

# A turn can carry a coordinate that is at its limit to well beyond it.
_Shift = Annotated[float, Field(ge=-4 * limits.COORDINATE_M, le=4 * limits.COORDINATE_M)]
_Degrees = Annotated[float, Field(ge=-360, le=360)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Transform(_Record):
    """A position in `frame`, turned anticlockwise about the origin and then shifted, is in `to`.

    `error_m` is how far from the truth that may put it. `points` counts the pairs that it was
    fitted to, and is 0 if it was given as an angle and a shift.
    """

    frame: Name
    to: Name
    rotate_degrees: _Degrees
    shift_m: tuple[_Shift, _Shift]
    error_m: float = Field(0.0, ge=0, le=limits.COORDINATE_M)
    points: int = Field(0, ge=0, lt=2**31)

    @property
    def name(self) -> str:
        """What answers call it."""
        return f"{self.frame}->{self.to}"

    @model_validator(mode="after")
    def _check_frames(self) -> Self:
        if self.frame == self.to:
            raise ValueError("it must lead from one frame into another")
        return self


class Map(_Record):
    """The floor plan of a frame. `origin_m` is the lower left corner of its image.

    The image is turned anticlockwise about that corner. `sha256` is that of the stored image.
    """

    frame: Name
    width: int = Field(ge=1, le=IMAGE_SIDE)
    height: int = Field(ge=1, le=IMAGE_SIDE)
    resolution_m: float = Field(ge=1e-6, le=1e4)
    origin_m: tuple[Metres, Metres]
    rotate_degrees: _Degrees
    media_type: Literal["image/png", "image/jpeg"]
    size_bytes: int = Field(ge=1, le=IMAGE_BYTES)
    sha256: str = Field(pattern="^[0-9a-f]{64}$")


class StoredMap(_Record):
    """`offset` is that of its image in `maps`."""

    map: Map
    offset: Count


class Removal(_Record):
    """Takes away the transform from `frame` into `to`, or with no `to` the frame's map."""

    frame: Name
    to: Name | None = None


class Image(_Record):
    data: bytes = Field(max_length=IMAGE_BYTES, strict=True)


SiteEdit = Transform | StoredMap | Removal
DECODERS: dict[str, wire.Decoders[SiteEdit]] = {
    "transform": {1: Transform.model_validate},
    "map": {1: StoredMap.model_validate},
    "site_removal": {1: Removal.model_validate},
}
IMAGE_DECODERS: dict[str, wire.Decoders[Image]] = {"map_image": {1: Image.model_validate}}
_KINDS = {Transform: "transform", StoredMap: "map", Removal: "site_removal"}


def encode_site_edit(edit: SiteEdit) -> bytes:
    return wire.pack(_KINDS[type(edit)], edit.model_dump(), DECODERS)


def decode_site_edit(data: bytes) -> SiteEdit:
    return wire.unpack_model(data, DECODERS, "edit of the site")


def encode_image(data: bytes) -> bytes:
    return wire.pack("map_image", {"data": data}, IMAGE_DECODERS)


def decode_image(record: bytes) -> bytes:
    return wire.unpack_model(record, IMAGE_DECODERS).data
