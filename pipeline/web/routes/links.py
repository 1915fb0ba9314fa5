"""Links, and the images that come with captions."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from pipeline.api.results import GAP_S, WITHIN_M, Link, Suggestion
from pipeline.events.annotations import LINK_MEMBERS
from pipeline.events.notices import collecting_warnings, warn_caller
from pipeline.web.parameters import Body, BodyTime, End, Operator, Reader, Start, Tracks
from pipeline.web.routing import new_router

links = new_router("links")
images = new_router("meaning")

_JPEG = {"content": {"image/jpeg": {"schema": {"type": "string", "format": "binary"}}}}


class NewLink(Body):
    """A period chooses among the tracks those that were seen in it. A link takes whole tracks."""

    name: str
    tracks: list[str] = Field(max_length=LINK_MEMBERS, description="Names or patterns.")
    start: BodyTime | None = Field(None, alias="from")
    end: BodyTime | None = Field(None, alias="to")


@dataclass(frozen=True, slots=True)
class LinkReply(Link):
    """`warnings` has the signs that the members are not one and the same."""

    warnings: tuple[str, ...]


@links.get("/links")
def list_links(caller: Reader) -> list[Link]:
    """The links whose names the token covers."""
    return caller.links()


@links.post("/links")
def add_link(caller: Operator, body: NewLink) -> LinkReply:
    """Join tracks under one name, or add them to the link of that name."""
    with collecting_warnings() as warned:
        made = caller.link(body.tracks, body.name, body.start, body.end)
    for warning in warned:
        warn_caller(warning)
    return LinkReply(made.name, made.members, tuple(warned))


@links.delete("/links")
def undo_links(
    caller: Operator,
    track: Annotated[list[str], Query(max_length=256, description="Links, or members of links.")],
) -> list[Link]:
    """Undo links, or take members out. The reply is what was taken out of each link."""
    return caller.unlink(track)


@links.get("/links/suggestions")
def suggest_links(
    caller: Reader,
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    within_m: Annotated[float, Query(description="The most distance.")] = WITHIN_M,
    gap_s: Annotated[str, Query(description="The longest silence.")] = f"{GAP_S:g}",
) -> list[Suggestion]:
    """Pairs in which one track ends, and the other starts soon after and nearby."""
    return caller.suggest_links(track, start=start, end=end, within_m=within_m, gap_s=gap_s)


@images.get("/images/{id}", response_class=Response, responses={200: _JPEG})
def get_image(caller: Reader, id: str) -> Response:
    """An image whose id a search hit lists. Like a caption, it is not evidence."""
    headers = {"content-disposition": 'attachment; filename="image.jpg"'}
    return Response(caller.image(id), headers=headers, media_type="image/jpeg")
