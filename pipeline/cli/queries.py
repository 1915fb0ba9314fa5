"""Commands that ask about tracks: positions, paths, visits and phases."""

import json
import math
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from pipeline import Answer, Receipt
from pipeline.api.admin import Admin
from pipeline.api.results import Phase, TrackSummary, Visit
from pipeline.cli.shell import (
    TIME_HELP,
    BoxOption,
    Column,
    FrameOption,
    FromOption,
    PatternArgument,
    ToOption,
    TrackArgument,
    TrackOption,
    command,
    duration,
    emit,
    emit_table,
    numbers,
    open_store,
    rough_time,
    short_time,
    wants_json,
    warn,
)
from pipeline.events.errors import InputError
from pipeline.events.names import first_few, has_wildcard
from pipeline.events.text import read_text
from pipeline.events.times import asked_ns, with_one_now
from pipeline.queries.gaps import Gap
from pipeline.queries.placed import unplaced_note

ExactOption = Annotated[bool, typer.Option("--exact", help="Answer from the source rows.")]
ZoneOption = Annotated[str | None, typer.Option("--zone", metavar="NAME", help="A named zone.")]

_LISTED = 5
_UNBOUNDED = "* Not covered by the error bound."
_TIMES_BYTES = 64 * 2**20


@command
def tracks() -> None:
    """List the tracks."""
    store = open_store()
    emit_table(
        store.tracks(),
        ("track", lambda t: _called(t) + (f" ({t.label})" if t.label else "")),
        ("observations", lambda t: f"{t.observations:,}"),
        ("anchors", lambda t: f"{t.anchors:,}"),
        ("first", lambda t: short_time(t.first_ns)),
        ("last", lambda t: short_time(t.last_ns) + (" (provisional)" if t.provisional else "")),
        ("frames", lambda t: ", ".join(t.frames)),
        empty="No tracks yet. Add some with `trackseal replay FILE`.",
    )
    for problem in store.damage():
        warn(problem)


@command
def where(
    track: TrackArgument,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    at: Annotated[list[str] | None, typer.Option(metavar="TIME...", help=TIME_HELP)] = None,
    times: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file with a time a line; - for stdin.")
    ] = None,
    frame: FrameOption = None,
    exact: ExactOption = False,
) -> None:
    """Say where a track was, within what bound, and on which receipts."""
    if (at is None) == (times is None) or (more and times):
        raise InputError("Give either --at TIME or --times FILE.")
    wanted = (
        _read_times(times)
        if times
        else list(map(asked_ns, with_one_now([*(at or ()), *(more or ())])))
    )
    answers = open_store().answers(track, wanted, frame, exact)
    if len(answers) == 1:
        emit(answers[0], describe(answers[0]))
    else:
        _emit_answers(answers)


@command
def last_seen(
    track: PatternArgument,
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Look no later than this, such as -1h.")
    ] = None,
    zone: ZoneOption = None,
    frame: FrameOption = None,
    exact: ExactOption = False,
) -> None:
    """Say where a track was last seen, or when it was last in a zone."""
    found = open_store().last_seen(track, before=before, zone=zone, frame=frame, exact=exact)
    if isinstance(found, Answer):
        emit(found, describe(found))
    else:
        _emit_fleet(found)


@command
def snapshot(
    at: Annotated[str, typer.Option(metavar="TIME", help=TIME_HELP)] = "now",
    track: TrackOption = None,
    frame: FrameOption = None,
) -> None:
    """Say where every track was at one time, by default now."""
    store = open_store()
    _emit_fleet(found := store.snapshot(at, track=track, frame=frame))
    whole = not any(answer.damage for answer in found)
    if frame is not None and whole and (names := _unnamed(store, None, track, frame)):
        warn(f"Warning: {unplaced_note(names, frame)}")


@command
def path(
    track: TrackArgument, start: FromOption = None, end: ToOption = None, frame: FrameOption = None
) -> None:
    """Print a track's line over a period, broken at its gaps."""
    found = open_store().path(track, start=start, end=end, frame=frame)
    for stretch in found:
        proof = "provisional" if stretch.provisional else receipt_ids(stretch.receipts)
        place = f"{stretch.frame}{_by(stretch.transforms)}"
        lines = [f"{stretch.track} in {place}: error {_bound(stretch.error_m)}, {proof}"]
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
    emit_gaps(open_store().gaps(track, start=start, end=end, frame=frame))


@command
def visits(
    zone: ZoneOption = None,
    box: BoxOption = None,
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
    start, end = with_one_now([start, end])
    area = {"box": numbers(box, "--box"), "near": numbers(near, "--near")}
    found = store.visits(
        zone, **area, within_m=within, track=track, start=start, end=end, frame=frame, exact=exact
    )
    emit_table(
        found,
        "track",
        ("enter", lambda v: rough_time(v.enter_ns)),
        ("for", lambda v: duration(v.enter_ns, v.exit_ns)),
        ("at most", lambda v: duration(v.earliest_ns, v.latest_ns)),
        ("certain", lambda v: "yes" if v.certain else "likely" if v.likely else "near miss"),
        ("receipts", lambda v: "provisional" if v.provisional else receipt_ids(v.receipts)),
        *_transforms_column(found),
        empty="No visit.",
    )
    if unobserved:
        doubts = store.unobserved(zone, track=track, start=start, end=end, frame=frame)
        if wants_json():
            emit({"cannot_rule_out": doubts}, "")
        else:
            print("\nCan't rule out, since they were not observed:")
            emit_gaps(doubts)
    elif names := _unnamed(store, zone, track, frame):
        warn(
            "Warning: not checked, since they have no position in the area's frame: "
            f"{first_few(names, _LISTED)}. --unobserved lists all that can't be ruled out."
        )


@command
def phases(track: PatternArgument, start: FromOption = None, end: ToOption = None) -> None:
    """List when a track was stationary, moving, turning or unobserved."""
    named: list[Column[Phase]] = ["track"] if has_wildcard(track) else []
    emit_table(
        open_store().phases(track, start=start, end=end),
        *named,
        ("from", lambda p: rough_time(p.from_ns)),
        ("for", lambda p: duration(p.from_ns, p.to_ns)),
        "kind",
        ("caption", lambda p: p.text),
        empty="No phase. They come from checkpointed data: try `trackseal flush`.",
    )


@command
def label(
    track: TrackArgument,
    text: Annotated[str, typer.Argument(help="Such as 'cart'. Empty takes the label away.")],
) -> None:
    """Say what a track is, for its captions."""
    open_store().label(track, text)
    emit({"track": track, "label": text or None}, f"{track} is labelled {text!r}.")


def _unnamed(
    store: Admin, zone: str | None, track: list[str] | None, frame: str | None
) -> list[str]:
    """The tracks that couldn't be placed. A store that has a transform warns of them by itself."""
    return [] if store.has_transforms() else store.unplaced(zone, track, frame)


def _transforms_column(found: Sequence[Answer | Visit]) -> list[Column[Any]]:
    used = any(each.transforms for each in found)
    return [("transforms", lambda each: ", ".join(each.transforms))] if used else []


def _by(transforms: Sequence[str]) -> str:
    return f", by {', '.join(transforms)}" if transforms else ""


def _emit_fleet(answers: Sequence[Answer]) -> None:
    _emit_answers(answers)
    for answer in (answer for answer in answers if answer.damage):
        warn(f"Left out {answer.track}: {answer.damage}")


def _emit_answers(answers: Sequence[Answer]) -> None:
    emit_table(
        answers,
        ("track", _called),
        ("status", _status),
        ("time", lambda a: short_time(a.t_ns)),
        "frame",
        ("position", lambda a: _position(a) if a.frame else ""),
        ("error", lambda a: "" if a.error_m is None else _bound(a.error_m)),
        ("speed*", lambda a: "" if a.speed_m_per_s is None else f"{a.speed_m_per_s:.2f} m/s"),
        ("heading*", lambda a: "" if a.heading is None else f"{a.heading:.2f} rad"),
        ("zones*", lambda a: ", ".join(a.zones or ())),
        ("receipts", lambda a: receipt_ids(a.receipts)),
        *_transforms_column(answers),
        *(
            [("state*", lambda a: state_text(a.state))]
            if any(answer.state for answer in answers)
            else []
        ),
        empty="No track had been seen by then.",
    )
    if answers and not wants_json():
        print(_UNBOUNDED)


def describe(answer: Answer) -> str:
    if answer.frame is None or answer.error_m is None:
        text = f"{_called(answer)}: unknown. It had not been seen by {short_time(answer.at_ns)}."
        return "\n".join([text, *_details(answer)])
    also = " and the transform" if answer.transforms else ""
    lines = [
        f"{_called(answer)}: {_status(answer)} at {short_time(answer.t_ns)}",
        f"  position    {_position(answer)} in {answer.frame}{_by(answer.transforms)}",
        f"  error       {_bound(answer.error_m)} from compression{also}",
    ]
    if answer.lat is not None:
        lines.insert(2, f"  degrees     {answer.lat:.7f}, {answer.lon:.7f}")
    if answer.variance_m2 is not None:
        lines.append(f"  sensor      {math.sqrt(answer.variance_m2):.3g} m, one sigma")
    if answer.confidence is not None:
        lines.append(f"  confidence  {answer.confidence:g}")
    lines += _details(answer)
    lines += [
        f"  receipt     {r.id[:12]}: {r.count:,} rows at {r.topic}/{r.partition} offsets "
        f"{r.first_offset} to {r.last_offset}, key {r.key_id}"
        for r in answer.receipts
    ]
    return "\n".join([*lines, *([_UNBOUNDED] if answer.unbounded else [])])


def _details(answer: Answer) -> list[str]:
    lines = []
    if answer.speed_m_per_s is not None:
        lines.append(f"  speed*      {answer.speed_m_per_s:.2f} m/s")
    if answer.heading is not None:
        lines.append(f"  heading*    {answer.heading:.2f} rad from the x axis, as it travelled")
    if answer.zones:
        lines.append(f"  zones*      {', '.join(answer.zones)}")
    if answer.state and answer.stated_ns is not None:
        lines.append(
            f"  state*      {state_text(answer.state)} (stated {short_time(answer.stated_ns)})"
        )
    return lines


def state_text(state: Mapping[str, object]) -> str:
    """Values as JSON, so that text can't pass for another field or line."""
    return " ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in state.items())


def _called(found: Answer | Gap | TrackSummary) -> str:
    return f"{found.link} as {found.track}" if found.link else found.track


def _status(answer: Answer) -> str:
    return answer.status.replace("_", " ") + (" (provisional)" if answer.provisional else "")


def _position(answer: Answer) -> str:
    return f"({answer.x:.3f}, {answer.y:.3f}, {answer.z:.3f})"


def emit_gaps(found: Sequence[Gap]) -> None:
    emit_table(
        found,
        ("track", _called),
        "frame",
        ("last seen", lambda g: "never" if g.from_ns is None else short_time(g.from_ns)),
        ("next seen", lambda g: "never" if g.to_ns is None else short_time(g.to_ns)),
        (
            "for",
            lambda g: "" if g.from_ns is None or g.to_ns is None else duration(g.from_ns, g.to_ns),
        ),
        ("meanwhile seen in", lambda g: ", ".join(g.other_frames)),
        empty="No gap.",
    )


def _read_times(path: Path) -> list[int]:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
        lines = read_text(file, path, _TIMES_BYTES, "Ask in several parts.").splitlines()
    found, now_ns = [], time.time_ns()
    for number, line in enumerate(lines, 1):
        if (text := line.strip().strip('"')) and not text.startswith("#"):
            try:
                found.append(asked_ns(text, now_ns))
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
    if not found:
        raise InputError(f"{path} holds no time. Give one on each line.")
    return found


def _bound(error_m: float) -> str:
    """An error bound in words, rounded up so that it still holds."""
    return f"up to {math.ceil(round(error_m * 1000, 9)) / 1000:g} m" if error_m else "none"


def receipt_ids(receipts: Sequence[Receipt]) -> str:
    more = f" and {len(receipts) - 2} more" if len(receipts) > 2 else ""
    return " ".join(receipt.id[:12] for receipt in receipts[:2]) + more
