"""Commands about periods: a track's path, its gaps, and visits to an area."""

from collections.abc import Sequence
from typing import Annotated

import typer

from pipeline.cli.shell import (
    ExactOption,
    FrameOption,
    FromOption,
    ToOption,
    TrackArgument,
    TrackOption,
    ZoneOption,
    bound,
    command,
    duration,
    emit,
    emit_table,
    numbers,
    open_store,
    receipt_ids,
    rough_time,
    short_time,
    wants_json,
)
from pipeline.queries.visits import Gap


@command
def path(
    track: TrackArgument, start: FromOption = None, end: ToOption = None, frame: FrameOption = None
) -> None:
    """Print a track's line over a period, broken at its gaps."""
    found = open_store().path(track, start=start, end=end, frame=frame)
    for stretch in found:
        proof = "provisional" if stretch.provisional else receipt_ids(stretch.receipts)
        lines = [f"{stretch.track} in {stretch.frame}: error {bound(stretch.error_m)}, {proof}"]
        lines += [
            f"  {short_time(p.t_ns):31}{p.x:.3f}, {p.y:.3f}, {p.z:.3f}" for p in stretch.points
        ]
        emit(stretch, "\n".join(lines))
    if not found and not wants_json():
        print("The track was not observed in that period.")


@command
def gaps(
    track: Annotated[str | None, typer.Argument(help="A track or pattern. Default: all.")] = None,
    start: FromOption = None,
    end: ToOption = None,
    frame: FrameOption = None,
) -> None:
    """List the periods in which tracks were not observed."""
    _emit_gaps(open_store().gaps(track, start=start, end=end, frame=frame))


@command
def visits(
    zone: ZoneOption = None,
    box: Annotated[str | None, typer.Option(metavar="X0,Y0,X1,Y1", help="In metres.")] = None,
    near: Annotated[str | None, typer.Option(metavar="X,Y,R", help="A circle, in metres.")] = None,
    within: Annotated[
        float, typer.Option(metavar="M", help="Count this many metres round the area too.")
    ] = 0.0,
    track: TrackOption = None,
    start: FromOption = None,
    end: ToOption = None,
    frame: FrameOption = None,
    exact: ExactOption = False,
    unobserved: Annotated[
        bool, typer.Option("--unobserved", help="Also list the tracks that can't be ruled out.")
    ] = False,
) -> None:
    """List the visits to a zone, a box or a circle. None that the dense data shows is missed."""
    store = open_store()
    area = {"box": numbers(box, "--box"), "near": numbers(near, "--near")}
    found = store.visits(
        zone, **area, within_m=within, track=track, start=start, end=end, frame=frame, exact=exact
    )
    emit_table(
        found,
        {
            "track": lambda v: v.track,
            "enter": lambda v: rough_time(v.enter_ns),
            "for": lambda v: duration(v.enter_ns, v.exit_ns),
            "at most": lambda v: duration(v.earliest_ns, v.latest_ns),
            "certain": lambda v: "yes" if v.certain else "likely" if v.likely else "near miss",
            "receipts": lambda v: "provisional" if v.provisional else receipt_ids(v.receipts),
        },
        empty="No visit.",
    )
    if unobserved:
        doubts = store.unobserved(zone, track=track, start=start, end=end, frame=frame)
        if wants_json():
            emit({"cannot_rule_out": doubts}, "")
        else:
            print("\nCan't rule out, since they were not observed:")
            _emit_gaps(doubts)


def _emit_gaps(found: Sequence[Gap]) -> None:
    emit_table(
        found,
        {
            "track": lambda g: g.track,
            "frame": lambda g: g.frame,
            "last seen": lambda g: "never" if g.from_ns is None else short_time(g.from_ns),
            "next seen": lambda g: "never" if g.to_ns is None else short_time(g.to_ns),
            "for": lambda g: (
                "" if g.from_ns is None or g.to_ns is None else duration(g.from_ns, g.to_ns)
            ),
        },
        empty="No gap.",
    )
