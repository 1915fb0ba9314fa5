"""Commands that say where tracks were."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from pipeline import Answer
from pipeline.cli.shell import (
    ExactOption,
    FrameOption,
    TrackArgument,
    TrackOption,
    ZoneOption,
    bound,
    command,
    emit,
    emit_table,
    open_store,
    receipt_ids,
    short_time,
)
from pipeline.events.errors import InputError
from pipeline.events.text import read_text
from pipeline.events.times import to_ns

_TIMES_BYTES = 64 * 2**20


@command
def tracks() -> None:
    """List the tracks."""
    emit_table(
        open_store().tracks(),
        {
            "track": lambda t: t.track + (f" ({t.label})" if t.label else ""),
            "observations": lambda t: f"{t.observations:,}",
            "anchors": lambda t: f"{t.anchors:,}",
            "first": lambda t: short_time(t.first_ns),
            "last": lambda t: short_time(t.last_ns) + (" (provisional)" if t.provisional else ""),
            "frames": lambda t: ", ".join(t.frames),
        },
        empty="No tracks yet. Add some with `trackseal replay FILE`.",
    )


@command
def where(
    track: TrackArgument,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    at: Annotated[
        list[str] | None, typer.Option(metavar="TIME...", help="RFC 3339, or epoch seconds.")
    ] = None,
    times: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file with a time a line; - for stdin.")
    ] = None,
    frame: FrameOption = None,
    exact: ExactOption = False,
) -> None:
    """Say where a track was, within what bound, and on which receipts."""
    if (at is None) == (times is None) or (more and times):
        raise InputError("Give either --at TIME or --times FILE.")
    wanted = _read_times(times) if times else [to_ns(text) for text in (*(at or ()), *(more or ()))]
    answers = open_store().answers(track, wanted, frame, exact)
    if len(answers) == 1:
        emit(answers[0], describe(answers[0]))
    else:
        _emit_answers(answers)


@command
def last_seen(
    track: TrackArgument,
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Look no later than this.")
    ] = None,
    zone: ZoneOption = None,
    frame: FrameOption = None,
    exact: ExactOption = False,
) -> None:
    """Say where a track was last seen, or when it was last in a zone."""
    answer = open_store().last_seen(track, before=before, zone=zone, frame=frame, exact=exact)
    emit(answer, describe(answer))


@command
def snapshot(
    at: Annotated[str, typer.Option(metavar="TIME", help="RFC 3339, or epoch seconds.")],
    track: TrackOption = None,
    frame: FrameOption = None,
) -> None:
    """Say where every track was at one time."""
    _emit_answers(open_store().snapshot(at, track=track, frame=frame))


def _emit_answers(answers: Sequence[Answer]) -> None:
    emit_table(
        answers,
        {
            "track": lambda a: a.track,
            "status": _status,
            "time": lambda a: short_time(a.t_ns),
            "frame": lambda a: a.frame or "",
            "position": lambda a: _position(a) if a.frame else "",
            "error": lambda a: "" if a.error_m is None else bound(a.error_m),
            "receipts": lambda a: receipt_ids(a.receipts),
        },
        empty="No track had been seen by then.",
    )


def describe(answer: Answer) -> str:
    if answer.frame is None or answer.error_m is None:
        return f"{answer.track}: unknown. It had not been seen by {short_time(answer.at_ns)}."
    lines = [
        f"{answer.track}: {_status(answer)} at {short_time(answer.t_ns)}",
        f"  position    {_position(answer)} in {answer.frame}",
        f"  error       {bound(answer.error_m)} from compression",
    ]
    if answer.lat is not None:
        lines.insert(2, f"  degrees     {answer.lat:.7f}, {answer.lon:.7f}")
    if answer.variance_m2 is not None:
        lines.append(f"  sensor      {math.sqrt(answer.variance_m2):.3g} m, one sigma")
    if answer.confidence is not None:
        lines.append(f"  confidence  {answer.confidence:g}")
    lines += [
        f"  receipt     {r.id[:12]}: {r.count:,} rows at {r.topic}/{r.partition} offsets "
        f"{r.first_offset} to {r.last_offset}, key {r.key_id}"
        for r in answer.receipts
    ]
    return "\n".join(lines)


def _status(answer: Answer) -> str:
    return answer.status.replace("_", " ") + (" (provisional)" if answer.provisional else "")


def _position(answer: Answer) -> str:
    return f"({answer.x:.3f}, {answer.y:.3f}, {answer.z:.3f})"


def _read_times(path: Path) -> list[int]:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
        lines = read_text(file, path, _TIMES_BYTES, "Ask in several parts.").splitlines()
    found = []
    for number, line in enumerate(lines, 1):
        if (text := line.strip().strip('"')) and not text.startswith("#"):
            try:
                found.append(to_ns(text))
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
    if not found:
        raise InputError(f"{path} holds no time. Give one on each line.")
    return found
