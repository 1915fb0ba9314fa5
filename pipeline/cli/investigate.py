"""Commands that look into what happened: `encounters` and `report`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from pipeline.api.results import Encounter, TrackReport
from pipeline.cli.queries import ExactOption, emit_gaps, receipt_ids, state_text
from pipeline.cli.shell import (
    Column,
    FrameOption,
    FromOption,
    PatternArgument,
    ToOption,
    TrackOption,
    command,
    duration,
    emit,
    emit_table,
    open_store,
    rough_time,
    wants_json,
    whole_second,
)
from pipeline.events.names import first_few, printable
from pipeline.events.times import SECOND_NS, with_one_now

_ZONES_LISTED = 3


@command
def encounters(
    track: PatternArgument,
    other: Annotated[str, typer.Argument(help="The other track or pattern. It may be the same.")],
    within: Annotated[
        float, typer.Option(metavar="M", help="The distance in metres, ignoring height.")
    ],
    start: FromOption = None,
    end: ToOption = None,
    frame: FrameOption = None,
    exact: ExactOption = False,
    unobserved: Annotated[
        bool, typer.Option("--unobserved", help="Also list when one of them was not observed.")
    ] = False,
    limit: Annotated[int | None, typer.Option(help="List only the first so many.")] = None,
) -> None:
    """List when tracks came close to each other. None that the dense data shows is missed."""
    store = open_store()
    start, end = with_one_now([start, end])
    found = store.encounters(
        track, other, within_m=within, start=start, end=end, frame=frame, exact=exact, limit=limit
    )

    def sureness(each: Encounter) -> str:
        return "yes" if each.certain else "likely" if each.distance_m <= within else "possible"

    columns: list[Column[Encounter]] = [
        "track",
        "other",
        ("closest at", lambda e: rough_time(e.closest_ns)),
        ("distance", _distance),
        ("at most", lambda e: duration(e.earliest_ns, e.latest_ns)),
        ("certain", sureness),
        ("speeds*", _speeds),
        ("frame", lambda e: e.frame + (f" by {', '.join(e.transforms)}" if e.transforms else "")),
        ("receipts", lambda e: "provisional" if e.provisional else receipt_ids(e.receipts)),
    ]
    if any(each.state or each.other_state for each in found):
        columns += [
            ("state*", lambda e: state_text(e.state)),
            ("other's state*", lambda e: state_text(e.other_state)),
        ]
    hint = "" if unobserved else " --unobserved lists the other times."
    emit_table(found, *columns, empty=f"No encounter while both were observed.{hint}")
    if found and not wants_json():
        print("* At the closest approach, and not covered by the error bound.")
    if unobserved:
        doubts = store.unobserved_between(track, other, start=start, end=end, frame=frame)
        if wants_json():
            emit({"cannot_rule_out": doubts}, "")
        else:
            print("\nCan't rule out, since they were not observed:")
            emit_gaps(doubts)


@command
def report(
    track: TrackOption = None,
    start: FromOption = None,
    end: ToOption = None,
    by: Annotated[str | None, typer.Option(metavar="day", help="A line for each day.")] = None,
    timezone: Annotated[
        str, typer.Option(metavar="NAME", help="For days and bare dates, such as Europe/Berlin.")
    ] = "UTC",
    source: Annotated[
        bool, typer.Option(help="Measure distance on the source rows. Anchors are quicker.")
    ] = True,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Also write a .html or .csv file."),
    ] = None,
) -> None:
    """Sum up each track: distance, time moving, idle and unobserved, zones and alerts."""
    rows = open_store().report(
        track or None, start=start, end=end, by=by, timezone=timezone, source=source, output=output
    )
    period: list[Column[TrackReport]] = [
        ("from", lambda row: whole_second(row.from_ns)),
        ("for", lambda row: duration(row.from_ns, row.to_ns)),
    ]
    if by:
        period[0] = f"day ({timezone})", lambda row: row.day or ""
    emit_table(
        rows,
        "track",
        *period,
        ("distance", lambda row: f"{row.distance_m:,.1f} m"),
        ("moving", lambda row: _length(row.moving_s)),
        ("idle", lambda row: _length(row.idle_s)),
        ("unobserved", lambda row: _length(row.unobserved_s)),
        "alerts",
        ("longest in", lambda row: _longest(row.dwell_s)),
        empty="No tracks yet. Add some with `trackseal replay FILE`.",
    )
    if output and not wants_json():
        print(printable(f"Wrote {output}."))


def _distance(each: Encounter) -> str:
    """The bound is rounded up, so that it still holds."""
    bound = f" ± {math.ceil(each.error_m * 100) / 100:.2f}" if each.error_m else ""
    return f"{each.distance_m:.2f}{bound} m"


def _speeds(each: Encounter) -> str:
    speeds = each.speed_m_per_s, each.other_speed_m_per_s
    return ", ".join("unknown" if speed is None else f"{speed:.2f} m/s" for speed in speeds)


def _length(seconds: float) -> str:
    return duration(0, round(seconds * SECOND_NS))


def _longest(dwell_s: Mapping[str, float]) -> str:
    zones = sorted(dwell_s, key=lambda zone: -dwell_s[zone])
    return first_few([f"{zone} {_length(dwell_s[zone])}" for zone in zones], _ZONES_LISTED)
