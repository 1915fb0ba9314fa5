"""Writing observations, and asking about tracks: positions, zones and visits, and search."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import orjson
from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Base64Bytes, Field, StrictBool
from starlette.exceptions import HTTPException

from pipeline.api.results import (
    MEDIA_TYPES,
    MOST_STEPS,
    REQUEST_REJECTS,
    Answer,
    Gap,
    Hit,
    Phase,
    PhaseKind,
    Pick,
    Stretch,
    TrackSummary,
    Visit,
    Written,
)
from pipeline.events.annotations import EMBEDDING_VALUES, ZONE_CORNERS, Zone
from pipeline.events.errors import InputError
from pipeline.events.json_output import to_json
from pipeline.events.notices import warn_caller
from pipeline.events.observation import Observation
from pipeline.events.rows import DEFAULT_FRAME
from pipeline.events.times import asked_ns, with_one_now
from pipeline.web.parameters import (
    At,
    Body,
    BodyTime,
    End,
    Exact,
    Frame,
    Ingester,
    Operator,
    Pattern,
    Reader,
    Source,
    Start,
    Track,
    Tracks,
)
from pipeline.web.routing import new_router

observations = new_router("observations")
positions = new_router("positions")
places = new_router("places")
meaning = new_router("meaning")

Length = Annotated[str | None, Query(description="Seconds, or with a unit, as in 5m.")]

_ROW = Observation.model_json_schema()
_ROW["properties"]["t"] = {
    "type": ["string", "number"],
    "description": "RFC 3339 or epoch seconds, in the place of t_ns.",
}
_ROW["required"] = ["track"]
_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"anyOf": [{"type": "array", "items": _ROW}, _ROW]}},
        "application/jsonl": {"schema": {"type": "string", "description": "An object a line."}},
        "application/msgpack": {"schema": {"type": "string", "description": "As in JSON."}},
    },
}

Vector = Annotated[list[float], Field(max_length=EMBEDDING_VALUES)]


@dataclass(frozen=True, slots=True)
class WriteReply(Written):
    """`rejected` counts the rows that were refused, and `rejects` lists the first 100 of them."""

    rejected: int = 0


@observations.post("/observations", openapi_extra={"requestBody": _BODY})
async def write_observations(caller: Ingester, request: Request) -> WriteReply:
    """Append observations. The reply comes once they are durable."""
    media_type = request.headers.get("content-type", "application/json")
    if media_type.partition(";")[0].strip().lower() not in MEDIA_TYPES:
        known = "application/json, application/jsonl or application/msgpack"
        raise HTTPException(415, f"Set Content-Type to {known}.")
    written = await run_in_threadpool(caller.write, await request.body(), media_type)
    request.app.state.metrics.count_write(written)
    listed = written.rejects[:REQUEST_REJECTS]
    return WriteReply(
        written.accepted, written.offsets, listed, written.repeats, len(written.rejects)
    )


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
    transforms: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Scene:
    """`unplaced` names the tracks that no transform brings into the frame."""

    frame: str
    from_ns: int
    to_ns: int
    lines: list[Line]
    left_out: dict[str, str]
    unplaced: list[str]


@positions.get("/tracks")
def list_tracks(caller: Reader) -> list[TrackSummary]:
    """Every track that the token covers."""
    return caller.tracks()


@positions.get("/where")
def where(
    caller: Reader, track: Track, at: At, frame: Frame = None, exact: Exact = False
) -> Answer:
    """A track's position at a time, with its error bound and receipts."""
    return caller.where(track, at, frame=frame, exact=exact)


@positions.post("/where")
def where_at_times(caller: Reader, body: Times) -> list[Answer]:
    """The same for many times, in the order given."""
    return caller.answers(body.track, body.times, body.frame, body.exact)


@positions.get("/last-seen")
def last_seen(
    caller: Reader,
    track: Pattern,
    before: str | None = None,
    zone: str | None = None,
    frame: Frame = None,
    exact: Exact = False,
) -> Answer | list[Answer]:
    """The latest position up to `before`; with `zone`, the end of the last visit there.

    A name gives one answer, and a pattern a list.
    """
    return caller.last_seen(track, before=before, zone=zone, frame=frame, exact=exact)


@positions.get("/snapshot")
def snapshot(
    caller: Reader, at: At = "now", track: Tracks = None, frame: Frame = None
) -> list[Answer]:
    """`where` for every track that had been seen by then."""
    return caller.snapshot(at, track=track, frame=frame)


@positions.get("/path")
def path(
    caller: Reader, track: Track, start: Start = None, end: End = None, frame: Frame = None
) -> list[Stretch]:
    """A track's line in a period, broken at its gaps."""
    return caller.path(track, start=start, end=end, frame=frame)


@positions.get("/gaps")
def gaps(
    caller: Reader, track: Tracks = None, start: Start = None, end: End = None, frame: Frame = None
) -> list[Gap]:
    """The gaps that reach into the period, with any silence in which `from` or `to` lies."""
    return caller.gaps(track, start=start, end=end, frame=frame)


@positions.get("/scene", response_model=Scene)
def get_scene(
    caller: Reader,
    start: Annotated[str, Query(alias="from")],
    end: Annotated[str, Query(alias="to")],
    frame: str = DEFAULT_FRAME,
    track: Tracks = None,
    source: Source = False,
    binary: Annotated[bool, Query(include_in_schema=False)] = False,  # only for the console
) -> Response:
    """Many tracks' lines over a period as columns, for drawing. `where` gives the receipts."""
    start, end = with_one_now([start, end])
    from_ns, scene = asked_ns(start), caller.scene(frame, start, end, track, source)
    period = to_json({"frame": frame, "from_ns": from_ns, "to_ns": asked_ns(end)})
    lines, tables = [], []
    for line in scene.lines:
        table = np.array([(line.rows.t_ns - from_ns) / 1e9, *line.rows.xyz.T[:2]], "<f8")
        tables.append(table)
        columns = (
            {"points": len(line.rows)}
            if binary
            else dict(zip(("t_s", "x", "y"), table, strict=True))
        )
        about = {"track": line.track, "error_m": line.error_m}
        lines.append({**about, **columns, "transforms": line.transforms})
    # The columns skip to_json, which would visit every number.
    text = orjson.dumps(
        {**period, **scene._asdict(), "lines": lines}, option=orjson.OPT_SERIALIZE_NUMPY
    )
    if not binary:
        return Response(text, media_type="application/json")
    # The JSON's length in 8 bytes, the JSON, then each line's columns as little-endian float64.
    text += b" " * (-len(text) % 8)  # so that a browser can use the numbers where they lie
    body = b"".join([len(text).to_bytes(8, "little"), text, *(table.data for table in tables)])
    return Response(body, media_type="application/octet-stream")


class NewZone(Body):
    """Give `box` or `polygon`. With no `frame`, it is the tracks' only one, or else `map`."""

    name: str
    box: tuple[float, float, float, float] | None = Field(None, description="x0, y0, x1, y1")
    polygon: list[tuple[float, float]] | None = Field(None, max_length=ZONE_CORNERS)
    frame: str | None = None
    replace: StrictBool = Field(True, description="If false, a name that is taken is a 409.")


@places.get("/visits")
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
    area = {"box": _numbers("box", box), "near": _numbers("near", near)}
    return caller.visits(
        zone, **area, within_m=within_m, track=track, start=start, end=end, frame=frame, exact=exact
    )


@places.get("/unobserved")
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


@places.get("/zones")
def list_zones(caller: Reader) -> list[Zone]:
    """The zones of every frame. All tokens share them."""
    return caller.zones()


@places.post("/zones")
def add_zone(caller: Operator, body: NewZone) -> Zone:
    """Name an area. A name that its frame has already gets the new shape."""
    return caller.zones().add(
        body.name, box=body.box, polygon=body.polygon, frame=body.frame, replace=body.replace
    )


@places.post("/zones/import")
def import_zones(caller: Operator, body: dict[str, Any], frame: Frame = None) -> list[Zone]:
    """Add the polygons of a GeoJSON document, or the rooms of a RuView WorldGraph: all or none."""
    zones, notes = caller.import_zones(body, frame)
    for note in notes:
        warn_caller(note)
    return zones


@places.delete("/zones")
def remove_zone(caller: Operator, name: str, frame: Frame = None) -> list[Zone]:
    """Remove a name from one frame, or from all. The reply is what was removed."""
    return caller.zones().remove(name, frame=frame)


def _numbers(name: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"Write {name} as numbers and commas, such as 0,0,2.5.") from None


class NewAnnotation(Body):
    track: str
    start: BodyTime = Field(alias="from")
    end: BodyTime = Field(alias="to")
    text: str | None = None
    embedding: Vector | None = None
    image: Base64Bytes | None = Field(None, description="A PNG, JPEG or WebP file, in base64.")


class NewLabel(Body):
    track: str
    label: str | None = Field(description="Such as cart. Null takes the label away.")


class VectorQuery(Body):
    embedding: Vector


@meaning.get("/phases")
def phases(caller: Reader, track: Pattern, start: Start = None, end: End = None) -> list[Phase]:
    """When a track was stationary, moving, turning or unobserved."""
    return caller.phases(track, start=start, end=end)


@dataclass(frozen=True)
class Explained:
    """`notes` name what is not known, and what could not be checked."""

    understood: str
    notes: tuple[str, ...]
    hits: list[Hit]


@meaning.get("/search")
def search(
    caller: Reader,
    text: Annotated[str, Query(description="Plain words; nothing in them is syntax.")] = "",
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    zone: str | None = None,
    phase: PhaseKind | None = None,
    route: Annotated[
        list[str] | None, Query(max_length=MOST_STEPS, description="Zones, in a trip's order.")
    ] = None,
    after_zone: Annotated[str | None, Query(description="What came next after it.")] = None,
    before_zone: Annotated[str | None, Query(description="What came just before it.")] = None,
    longer_than_s: Length = None,
    shorter_than_s: Length = None,
    pick: Annotated[Pick | None, Query(description="Only that hit of each track.")] = None,
    limit: int = 10,
    explain: Annotated[bool, Query(description="Also say how it was understood.")] = False,
) -> list[Hit] | Explained:
    """Phases, trips and annotations that answer, best first. A hit's `text` is untrusted."""
    hits = caller.search(
        text,
        track=track,
        start=start,
        end=end,
        zone=zone,
        phase=phase,
        route=route,
        after_zone=after_zone,
        before_zone=before_zone,
        longer_than_s=longer_than_s,
        shorter_than_s=shorter_than_s,
        pick=pick,
        limit=limit,
    )
    if explain:
        return Explained(hits.understood.text, hits.understood.notes, hits)
    for note in hits.understood.notes:
        warn_caller(note)
    return hits


@meaning.post("/search")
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


@meaning.post("/annotations", status_code=204)
def annotate(caller: Ingester, body: NewAnnotation) -> None:
    """Caption a period of a track, for search."""
    caller.annotate(body.track, body.text, body.start, body.end, body.embedding, body.image)


@meaning.post("/labels", status_code=204)
def label(caller: Ingester, body: NewLabel) -> None:
    """Say what a track is, for its captions."""
    caller.label(body.track, body.label)
