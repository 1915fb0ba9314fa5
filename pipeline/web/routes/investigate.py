"""Encounters, and reports as files or as flat tables for dashboards."""

import io
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Query, Response

from pipeline.api.results import REPORT_TYPES, Encounter, Gap, TrackReport
from pipeline.events import limits
from pipeline.events.errors import LimitError
from pipeline.events.times import SECOND_NS
from pipeline.web.parameters import Exact, Frame, Reader, Tracks
from pipeline.web.routing import json_reply, new_router

ENCOUNTERS = 50_000

router = new_router("investigate")

_TIME = "Epoch milliseconds or seconds, RFC 3339, now, or an age such as -7d."
Start = Annotated[str | None, Query(alias="from", description=_TIME)]
End = Annotated[str | None, Query(alias="to", description="The end of the period, included.")]
Side = Annotated[list[str], Query(max_length=256, description="Names, or patterns.")]
By = Annotated[Literal["day"] | None, Query(description="A row for each day.")]
Timezone = Annotated[str, Query(description="For days and bare dates, such as Europe/Berlin.")]


@dataclass(frozen=True, slots=True)
class Row:
    """`from_ms` and `to_ms` are epoch milliseconds."""

    track: str
    day: str | None
    timezone: str
    from_ms: int
    to_ms: int


@dataclass(frozen=True, slots=True)
class ActivityRow(Row):
    distance_m: float
    moving_s: float
    idle_s: float
    unobserved_s: float
    alerts: int
    error_m: float
    from_anchors: bool
    provisional: bool


@dataclass(frozen=True, slots=True)
class ZoneRow(Row):
    zone: str
    dwell_s: float


@dataclass(frozen=True, slots=True)
class AlertRow(Row):
    rule: str
    alerts: int


@dataclass(frozen=True, slots=True)
class HeatRow:
    """`x` and `y` are the centre of a square whose side is `cell_m`."""

    frame: str
    x: float
    y: float
    cell_m: float
    seconds: float


@router.get("/encounters")
def encounters(
    caller: Reader,
    track: Side,
    other: Side,
    within_m: Annotated[float, Query(description="The distance, ignoring height.")],
    start: Start = None,
    end: End = None,
    frame: Frame = None,
    exact: Exact = False,
    limit: Annotated[int | None, Query(le=ENCOUNTERS, description="The first so many.")] = None,
) -> list[Encounter]:
    """When tracks came within a distance. None that the dense data shows is missed."""
    most = ENCOUNTERS + 1 if limit is None else limit
    found = caller.encounters(
        track, other, within_m=within_m, frame=frame, exact=exact, limit=most, **_period(start, end)
    )
    if len(found) > ENCOUNTERS:
        raise LimitError(
            f"That is over {ENCOUNTERS:,} encounters. Choose a shorter period, or give a limit."
        )
    return found


@router.get("/encounters/unobserved")
def unobserved_between(
    caller: Reader,
    track: Side,
    other: Side,
    start: Start = None,
    end: End = None,
    frame: Frame = None,
) -> list[Gap]:
    """When each of the tracks was not observed, so that an encounter can't be ruled out."""
    return caller.unobserved_between(track, other, frame=frame, **_period(start, end))


@router.get("/report", response_model=list[ActivityRow])
def report(
    caller: Reader,
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    by: By = None,
    timezone: Timezone = "UTC",
    source: Annotated[bool, Query(description="If false, a quick distance from anchors.")] = True,
    format: Literal["json", "csv", "html"] = "json",
) -> Response:
    """Each track's distance, its time moving, idle and unobserved, and its alerts."""
    asked = {"by": by, "timezone": timezone, "source": source, **_period(start, end)}
    if format != "json":
        caller.report(track, output=(file := io.BytesIO()), format=format, **asked)
        headers = {"Content-Disposition": f'attachment; filename="report.{format}"'}
        return Response(file.getvalue(), media_type=REPORT_TYPES[format], headers=headers)
    return json_reply(
        [
            ActivityRow(
                *_head(row),
                distance_m=row.distance_m,
                moving_s=row.moving_s,
                idle_s=row.idle_s,
                unobserved_s=row.unobserved_s,
                alerts=row.alerts,
                error_m=row.error_m,
                from_anchors=row.from_anchors,
                provisional=row.provisional,
            )
            for row in caller.report(track, **asked)
        ]
    )


@router.get("/report/zones")
def report_zones(
    caller: Reader,
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    by: By = None,
    timezone: Timezone = "UTC",
) -> list[ZoneRow]:
    """Each track's time in each zone that it entered."""
    rows = caller.report(track, by=by, timezone=timezone, source=False, **_period(start, end))
    return [ZoneRow(*_head(row), *item) for row in rows for item in row.dwell_s.items()]


@router.get("/report/alerts")
def report_alerts(
    caller: Reader,
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    by: By = None,
    timezone: Timezone = "UTC",
) -> list[AlertRow]:
    """How many alerts each rule raised for each track."""
    rows = caller.report(track, by=by, timezone=timezone, source=False, **_period(start, end))
    return [AlertRow(*_head(row), *item) for row in rows for item in row.alerts_by_rule.items()]


@router.get("/report/heat")
def report_heat(
    caller: Reader, track: Tracks = None, start: Start = None, end: End = None
) -> list[HeatRow]:
    """The time that the tracks together spent in each square."""
    return [
        HeatRow(heat.frame, x, y, heat.cell_m, seconds)
        for heat in caller.heat_maps(track, **_period(start, end))
        for (x, y), seconds in zip(heat.xy.tolist(), heat.seconds.tolist(), strict=True)
    ]


def _head(row: TrackReport) -> tuple[str, str | None, str, int, int]:
    return row.track, row.day, row.timezone, row.from_ns // 10**6, row.to_ns // 10**6


def _period(start: str | None, end: str | None) -> dict[str, Any]:
    """Grafana sends milliseconds. A whole number that is too large for seconds is read as those."""

    def in_seconds(text: str | None) -> str | None:
        whole = text is not None and re.fullmatch(r"\d{10,13}", text, re.ASCII)
        return f"{text}e-3" if whole and int(whole[0]) > limits.TIME_NS // SECOND_NS else text

    return {"start": in_seconds(start), "end": in_seconds(end)}
