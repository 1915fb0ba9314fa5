"""Where tracks were."""

from typing import Annotated

import orjson
from fastapi import Query, Response
from pydantic import Field

from pipeline.api import queries
from pipeline.api.results import Answer, Gap, Stretch, TrackSummary
from pipeline.api.scene import Scene, scene
from pipeline.api.scope import time_range
from pipeline.api.store import scope_of
from pipeline.events.json_output import to_json
from pipeline.events.rows import DEFAULT_FRAME
from pipeline.web.access import Reader
from pipeline.web.parameters import (
    At,
    Body,
    BodyTime,
    End,
    Exact,
    Frame,
    Source,
    Start,
    Track,
    Tracks,
)
from pipeline.web.routing import new_router

router = new_router("positions")


class Times(Body):
    track: str
    times: list[BodyTime] = Field(max_length=100_000)
    frame: str | None = None
    exact: bool = False


@router.get("/tracks")
def list_tracks(caller: Reader) -> list[TrackSummary]:
    """Every track that the token covers."""
    return caller.store.tracks()


@router.get("/where")
def where(
    caller: Reader, track: Track, at: At, frame: Frame = None, exact: Exact = False
) -> Answer:
    """A track's position at a time, with its error bound and receipts."""
    return caller.store.where(track, at, frame=frame, exact=exact)


@router.post("/where")
def where_at_times(caller: Reader, body: Times) -> list[Answer]:
    """The same for many times, in the order given."""
    return queries.where(scope_of(caller.store), body.track, body.times, body.frame, body.exact)


@router.get("/last-seen")
def last_seen(
    caller: Reader,
    track: Track,
    before: str | None = None,
    zone: str | None = None,
    frame: Frame = None,
    exact: Exact = False,
) -> Answer:
    """The latest position up to `before`; with `zone`, the end of the last visit there."""
    return caller.store.last_seen(track, before=before, zone=zone, frame=frame, exact=exact)


@router.get("/snapshot")
def snapshot(caller: Reader, at: At, track: Tracks = None, frame: Frame = None) -> list[Answer]:
    """`where` for every track that had been seen by then."""
    return caller.store.snapshot(at, track=track, frame=frame)


@router.get("/path")
def path(
    caller: Reader, track: Track, start: Start = None, end: End = None, frame: Frame = None
) -> list[Stretch]:
    """A track's line in a period, broken at its gaps."""
    return caller.store.path(track, start=start, end=end, frame=frame)


@router.get("/gaps")
def gaps(
    caller: Reader, track: Tracks = None, start: Start = None, end: End = None, frame: Frame = None
) -> list[Gap]:
    """The gaps between observations that reach into the period."""
    return caller.store.gaps(track, start=start, end=end, frame=frame)


@router.get("/scene", response_model=Scene)
def get_scene(
    caller: Reader,
    start: Annotated[str, Query(alias="from")],
    end: Annotated[str, Query(alias="to")],
    frame: str = DEFAULT_FRAME,
    track: Tracks = None,
    source: Source = False,
) -> Response:
    """Many tracks' lines over a period as columns, for drawing. `where` gives the receipts."""
    from_ns, to_ns = time_range(start, end)
    assert from_ns is not None and to_ns is not None
    found = scene(scope_of(caller.store), frame, from_ns, to_ns, track, source)
    head = to_json({"frame": frame, "from_ns": from_ns, "to_ns": to_ns})
    # The columns skip to_json, which would visit every number.
    body = orjson.dumps({**head, "lines": found.lines})
    return Response(body, media_type="application/json")
