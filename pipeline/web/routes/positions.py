"""Where tracks were."""

from dataclasses import dataclass
from typing import Annotated

import orjson
from fastapi import Query, Response
from pydantic import Field

from pipeline.api.results import Answer, Gap, Stretch, TrackSummary
from pipeline.events.json_output import to_json
from pipeline.events.rows import DEFAULT_FRAME
from pipeline.events.times import to_ns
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


@dataclass(frozen=True, slots=True)
class Line:
    """A line's columns. `t_s` counts seconds from the scene's start.

    One point before the start is where a track was last seen.
    """

    track: str
    error_m: float
    t_s: list[float]
    x: list[float]
    y: list[float]


@dataclass(frozen=True, slots=True)
class Scene:
    frame: str
    from_ns: int
    to_ns: int
    lines: list[Line]


@router.get("/tracks")
def list_tracks(caller: Reader) -> list[TrackSummary]:
    """Every track that the token covers."""
    return caller.tracks()


@router.get("/where")
def where(
    caller: Reader, track: Track, at: At, frame: Frame = None, exact: Exact = False
) -> Answer:
    """A track's position at a time, with its error bound and receipts."""
    return caller.where(track, at, frame=frame, exact=exact)


@router.post("/where")
def where_at_times(caller: Reader, body: Times) -> list[Answer]:
    """The same for many times, in the order given."""
    return caller.answers(body.track, body.times, body.frame, body.exact)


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
    return caller.last_seen(track, before=before, zone=zone, frame=frame, exact=exact)


@router.get("/snapshot")
def snapshot(caller: Reader, at: At, track: Tracks = None, frame: Frame = None) -> list[Answer]:
    """`where` for every track that had been seen by then."""
    return caller.snapshot(at, track=track, frame=frame)


@router.get("/path")
def path(
    caller: Reader, track: Track, start: Start = None, end: End = None, frame: Frame = None
) -> list[Stretch]:
    """A track's line in a period, broken at its gaps."""
    return caller.path(track, start=start, end=end, frame=frame)


@router.get("/gaps")
def gaps(
    caller: Reader, track: Tracks = None, start: Start = None, end: End = None, frame: Frame = None
) -> list[Gap]:
    """The gaps between observations that reach into the period."""
    return caller.gaps(track, start=start, end=end, frame=frame)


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
    lines, from_ns = [], to_ns(start)
    for line in caller.scene(frame, start, end, track, source):
        x, y, _ = line.rows.xyz.T.tolist()
        t_s = ((line.rows.t_ns - from_ns) / 1e9).tolist()
        lines.append(Line(line.track, line.error_m, t_s, x, y))
    head = to_json({"frame": frame, "from_ns": from_ns, "to_ns": to_ns(end)})
    # The columns skip to_json, which would visit every number.
    return Response(orjson.dumps({**head, "lines": lines}), media_type="application/json")
