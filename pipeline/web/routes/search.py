"""Phases, captions and search: an index over the evidence, which changes no position."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from pipeline.api.results import Hit, Phase
from pipeline.events.annotations import EMBEDDING_VALUES
from pipeline.web.access import Ingester, Reader
from pipeline.web.parameters import Body, BodyTime, End, Start, Track, Tracks
from pipeline.web.routing import new_router

router = new_router("meaning")

Vector = Annotated[list[float], Field(max_length=EMBEDDING_VALUES)]


class NewAnnotation(Body):
    track: str
    start: BodyTime = Field(alias="from")
    end: BodyTime = Field(alias="to")
    text: str
    embedding: Vector | None = None


class NewLabel(Body):
    track: str
    label: str | None = Field(description="Such as cart. Null takes the label away.")


class VectorQuery(Body):
    embedding: Vector


@router.get("/phases")
def phases(caller: Reader, track: Track, start: Start = None, end: End = None) -> list[Phase]:
    """When a track was stationary, moving, turning or unobserved."""
    return caller.phases(track, start=start, end=end)


@router.get("/search")
def search(
    caller: Reader,
    text: Annotated[str, Query(description="Plain words; nothing in them is syntax.")],
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    zone: str | None = None,
    limit: int = 10,
) -> list[Hit]:
    """Phases and annotations that match, best first. A hit's `text` is untrusted."""
    return caller.search(text, track=track, start=start, end=end, zone=zone, limit=limit)


@router.post("/search")
def search_by_vector(
    caller: Reader,
    body: VectorQuery,
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    zone: str | None = None,
    limit: int = 10,
) -> list[Hit]:
    """The annotations whose own embeddings are nearest to this one."""
    return caller.search(body.embedding, track=track, start=start, end=end, zone=zone, limit=limit)


@router.post("/annotations", status_code=204)
def annotate(caller: Ingester, body: NewAnnotation) -> None:
    """Caption a period of a track, for search."""
    caller.annotate(body.track, body.text, body.start, body.end, body.embedding)


@router.post("/labels", status_code=204)
def label(caller: Ingester, body: NewLabel) -> None:
    """Say what a track is, for its captions."""
    caller.label(body.track, body.label)
