"""Commands that show how a store is doing, and that seal, pack, expire, erase and repair."""

from typing import Annotated

import typer
from rich.filesize import decimal

from pipeline.api.results import Status
from pipeline.cli.shell import (
    FromOption,
    ToOption,
    TrackArgument,
    command,
    days_option,
    emit,
    emit_table,
    open_store,
    rough_time,
    wants_json,
    warn,
    whole_second,
)


@command
def status() -> None:
    """Show lag, open windows, the last checkpoint, the disk, coverage and rejects."""
    found = open_store().status()
    ratio = f" ({found.dense_bytes / found.compact_bytes:,.1f} to 1)" if found.segments else ""
    waited = f", the oldest for {found.lag_s:,.0f} s" if found.lag else ""
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in found.rejects.items())
    lines = {
        "Log": f"{found.log}, namespace {found.namespace}, {len(found.partitions)} partitions",
        "Tracks": f"{found.tracks:,}",
        "Observations": f"{found.observations:,}, of which {found.provisional:,} provisional",
        "Open windows": f"{found.open_windows:,}",
        "Lag": f"{found.lag:,} records await a checkpoint{waited}",
        "Last checkpoint": whole_second(found.last_checkpoint_ns, "none yet"),
        "Bytes": f"{found.dense_bytes:,} dense, {found.compact_bytes:,} compact{ratio}",
        "Bytes saved": f"{found.saved_bytes:,}",
        "On disk": _on_disk(found),
        "Growth": f"{_size(found.growth_bytes_per_day)} a day",
        "Coverage": f"{int(found.coverage * 1000) / 10:g}% of {found.segments:,} segments",
        "Rejects": f"{reasons} (see `trackseal rejects`)" if reasons else "none",
    }
    rows = [*lines.items(), *(("Advice", advice) for advice in found.advice)]
    rows += [("Lost", f"{found.lost:,} segments were given up")] if found.lost else []
    rows += [("Problem", problem) for problem in found.problems]
    emit(found, "\n".join(f"{name:<17}{text}" for name, text in rows))


def _on_disk(found: Status) -> str:
    if found.disk_bytes is None:
        return f"{_size(found.view_bytes)} of views. Kafka's sizes need Describe on the cluster"
    return (
        f"{_size(found.disk_bytes)}: {_size(found.raw_bytes)} raw, {_size(found.packed_bytes)} "
        f"packed, {_size(found.segment_bytes)} segments, {_size(found.view_bytes)} views, "
        f"{_size(found.other_bytes)} other"
    )


def _size(count: int | None) -> str:
    return decimal(count or 0)


@command
def rejects(
    reason: Annotated[str | None, typer.Option(help="Only this reason, as status lists.")] = None,
    track: Annotated[str | None, typer.Option(help="Only a track, or a pattern.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 1000,
) -> None:
    """List the rows and records that couldn't be used, newest first."""
    found = open_store().rejects(reason=reason, track=track, limit=limit + 1)
    emit_table(
        found[:limit],
        ("logged", lambda reject: whole_second(reject.logged_ns, "none yet")),
        "reason",
        ("source", lambda r: r.source if r.line is None else f"{r.source}:{r.line}"),
        "track",
        "message",
        empty="No rejects match." if reason or track else "Nothing was rejected.",
    )
    if len(found) > limit:
        warn(f"These are the newest {limit:,}. Raise --limit for more.")
    elif found and not wants_json():
        warn("--json adds the refused text.")


@command
def flush() -> None:
    """Seal every open window now, and wait for the checkpoints."""
    store = open_store()
    count, damage = store.checkpoint(), store.damage()
    emit(
        {"checkpoints": count, "left_out": damage},
        "\n".join([f"All is checkpointed; {count} partitions had open data.", *damage]),
    )


@command
def pack() -> None:
    """Pack the source of all that is checkpointed, and free its raw records. Nothing is lost."""
    done = open_store().pack()
    summary = f"Packed {done.segments:,} segments, which freed {_size(done.freed_bytes)}."
    emit(done, "\n".join([summary, *done.left_out]))


@command
def repair(
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Give up what can't be rebuilt, for good.")
    ] = False,
) -> None:
    """Rebuild damaged segments, checkpoints and views. Exits 1 if anything still fails."""
    done = open_store().repair(accept_loss=accept_loss)
    lines = [f"Repaired {done.repaired:,} records or views, and gave up {done.lost:,}."]
    if not done.problems:
        lines.append("The store passes `verify`.")
    elif not accept_loss:
        lines.append(
            "These can't be rebuilt. Restore a backup, or give them up with --accept-loss:"
        )
    emit(done, "\n".join([*lines, *done.problems]))
    if done.problems:
        raise typer.Exit(1)


@command
def prune(
    older_than: Annotated[
        float | None,
        days_option("Since it was stored: days, or as in 12h or 4w. Default: retention_days."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Expire old source records. Their segments still answer, and verify as signed."""
    done = open_store().prune(older_than_days=older_than, dry_run=dry_run)
    lines = [
        f"{'Would expire' if dry_run else 'Expired'} {done.records:,} records stored before "
        f"{rough_time(done.before_ns)}: the source of {done.segments:,} segments."
    ]
    if done.damaged:
        lines.append(
            f"{done.damaged:,} of those records {'are' if dry_run else 'were'} damaged. Once they "
            "are gone, `verify` no longer fails on them. Check the disk."
        )
    if done.erased:
        verb = "Would erase" if dry_run else "Erased"
        lines.append(f"{verb} {done.erased:,} segments, as track_retention_days says.")
    emit(done, "\n".join([*lines, *done.left_out]))


@command
def forget(
    track: TrackArgument,
    start: FromOption = None,
    end: ToOption = None,
    whole_segments: Annotated[
        bool, typer.Option("--whole-segments", help="Also erase the rest of segments that it cuts.")
    ] = False,
) -> None:
    """Erase a track or all the members of a link, or a period of them, for good."""
    done = open_store().forget(track, start=start, end=end, whole_segments=whole_segments)
    alerts = f"{done.alerts:,} alerts, " if done.alerts else ""
    emit(
        done,
        f"Erased {done.observations:,} observations in {done.segments:,} segments, {alerts}"
        f"{done.annotations:,} annotations and {done.rejects:,} rejects.\n{done.note}",
    )
