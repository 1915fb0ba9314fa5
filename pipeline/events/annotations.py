"""The `annotations` topic: zones, labels, captions, images and links. None is signed evidence."""

import hashlib
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from pipeline.events import wire
from pipeline.events.errors import InputError
from pipeline.events.limits import Count, Metres, Stamp
from pipeline.events.names import Name

CAPTION_CHARS = 2000
CAPTIONS_PER_TRACK = 10_000
EMBEDDING_VALUES = 4096
IMAGE_BYTES = 128 * 2**10
LINK_MEMBERS = 2000
LINKED_TRACKS = 100_000
ZONES = 10_000
ZONE_CORNERS = 2000

Ring = Annotated[tuple[tuple[Metres, Metres], ...], Field(min_length=3, max_length=ZONE_CORNERS)]


class _Annotation(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Zone(_Annotation):
    """A named area of one frame. Each polygon is its outline, then its holes.

    On the topic, a zone with no polygon removes the one of that name and frame.
    """

    name: Name
    frame: Name
    polygons: tuple[tuple[Ring, ...], ...] = Field(max_length=ZONE_CORNERS)

    @property
    def rings(self) -> list[Ring]:
        return [ring for polygon in self.polygons for ring in polygon]

    @model_validator(mode="after")
    def _check_corners(self) -> Self:
        if not all(self.polygons) or sum(map(len, self.rings)) > ZONE_CORNERS:
            raise ValueError(f"a zone has 3 to {ZONE_CORNERS} corners; simplify its outline")
        return self


class Label(_Annotation):
    """What captions call a track. None takes the label away."""

    track: Name
    label: Name | None


class Caption(_Annotation):
    """Outside text about a period. `embedding` is empty, or a unit vector of float32."""

    track: Name
    from_ns: Stamp
    to_ns: Stamp
    text: str = Field(min_length=1, max_length=CAPTION_CHARS)
    embedding: bytes = Field(default=b"", max_length=4 * EMBEDDING_VALUES, strict=True)

    @model_validator(mode="after")
    def _check_contents(self) -> Self:
        if self.from_ns > self.to_ns or not self.text.strip():
            raise ValueError("a caption needs some text, and a period that doesn't end first")
        values = np.frombuffer(self.embedding, "<f4")
        if len(values) and not (np.abs(values) <= 1.001).all():
            raise ValueError("the embedding is not a unit vector")
        return self


class Image(Caption):
    """A caption with a small camera frame."""

    jpeg: bytes = Field(max_length=IMAGE_BYTES, strict=True)

    @property
    def id(self) -> str:
        fields = wire.pack("image", self.model_dump(), DECODERS, 1)
        return hashlib.sha256(fields).hexdigest()[:32]


class Member(_Annotation):
    """A track is in the link of that name.

    Each has a record of its own, so that erasing a track leaves the rest of its link as it is.
    """

    track: Name
    link: Name


class Removal(_Annotation):
    """Tells views that the tracks' annotations at these offsets were taken out of the log."""

    offsets: tuple[Count, ...]


OfTrack = Label | Caption | Member
Annotation = Zone | OfTrack | Removal
DECODERS: dict[str, wire.Decoders[Annotation]] = {
    "zone": {1: Zone.model_validate},
    "label": {1: Label.model_validate},
    "caption": {1: Caption.model_validate},
    "image": {1: Image.model_validate},
    "member": {1: Member.model_validate},
    "removal": {1: Removal.model_validate},
}


def unit_vector(values: Any) -> bytes:
    try:
        vector = np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        vector = np.empty(0)
    usable = vector.ndim == 1 and 0 < len(vector) <= EMBEDDING_VALUES
    if not (usable and np.isfinite(vector).all() and vector.any()):
        raise InputError(
            f"An embedding is a list of 1 to {EMBEDDING_VALUES} finite numbers, not all zero."
        )
    vector /= np.abs(vector).max()
    return bytes((vector / np.linalg.norm(vector)).astype("<f4").data)


def encode_annotation(annotation: Annotation) -> bytes:
    return wire.pack(type(annotation).__name__.lower(), annotation.model_dump(), DECODERS)


def decode_annotation(data: bytes) -> Annotation:
    return wire.unpack_model(data, DECODERS)
