"""`trackseal status` and `trackseal rejects`."""

from typing import Annotated

import typer

from pipeline.api import status as health
from pipeline.api.store import scope_of
from pipeline.cli.shell import command, emit, emit_table, open_store, short_time, wants_json, warn
from pipeline.events.times import SECOND_NS


@command
def status() -> None:
    """Show lag, open windows, the last checkpoint, bytes saved, coverage and rejects."""
    found = health.status(scope_of(open_store()))
    ratio = f" ({found.dense_bytes / found.compact_bytes:,.1f} to 1)" if found.segments else ""
    waited = f", the oldest for {found.lag_s:,.0f} s" if found.lag else ""
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in found.rejects.items())
    lines = {
        "Log": f"{found.log}, namespace {found.namespace}, {len(found.partitions)} partitions",
        "Tracks": f"{found.tracks:,}",
        "Observations": f"{found.observations:,}, of which {found.provisional:,} provisional",
        "Open windows": f"{found.open_windows:,}",
        "Lag": f"{found.lag:,} records await a checkpoint{waited}",
        "Last checkpoint": _second(found.last_checkpoint_ns),
        "Bytes": f"{found.dense_bytes:,} dense, {found.compact_bytes:,} compact{ratio}",
        "Bytes saved": f"{found.saved_bytes:,}",
        "Coverage": f"{int(found.coverage * 1000) / 10:g}% of {found.segments:,} segments",
        "Rejects": f"{reasons} (see `trackseal rejects`)" if reasons else "none",
    }
    rows = [*lines.items(), *(("Problem", problem) for problem in found.problems)]
    emit(found, "\n".join(f"{name:<17}{text}" for name, text in rows))


@command
def rejects(
    reason: Annotated[str | None, typer.Option(help="Only this reason, as status lists.")] = None,
    track: Annotated[str | None, typer.Option(help="Only a track, or a pattern.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 1000,
) -> None:
    """List the rows and records that couldn't be used, newest first."""
    found = health.rejects(scope_of(open_store()), reason, track, limit + 1)
    emit_table(
        found[:limit],
        {
            "logged": lambda reject: _second(reject.logged_ns),
            "reason": lambda reject: reject.reason,
            "source": lambda r: r.source if r.line is None else f"{r.source}:{r.line}",
            "track": lambda reject: reject.track or "",
            "message": lambda reject: reject.message,
        },
        empty="No rejects match." if reason or track else "Nothing was rejected.",
    )
    if len(found) > limit:
        warn(f"These are the newest {limit:,}. Raise --limit for more.")
    elif found and not wants_json():
        warn("--json adds the refused text.")


def _second(t_ns: int | None) -> str:
    return "none yet" if t_ns is None else short_time(t_ns - t_ns % SECOND_NS)
