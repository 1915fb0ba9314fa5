"""Commands that seal, expire and erase."""

from typing import Annotated

import typer

from pipeline.api.store import context_of
from pipeline.cli.shell import (
    FromOption,
    ToOption,
    TrackArgument,
    command,
    emit,
    open_store,
    rough_time,
)


@command
def flush() -> None:
    """Seal every open window now, and wait for the checkpoints."""
    count = context_of(open_store()).seal()
    emit({"checkpoints": count}, f"All is checkpointed; {count} partitions had open data.")


@command
def prune(
    older_than: Annotated[
        float | None,
        typer.Option(metavar="DAYS", help="Since it was stored. Default: retention_days."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Expire old source records. Their segments still answer, and verify as signed."""
    done = open_store().prune(older_than_days=older_than, dry_run=dry_run)
    emit(
        done,
        f"{'Would expire' if dry_run else 'Expired'} {done.records:,} records stored before "
        f"{rough_time(done.before_ns)}: the source of {done.segments:,} segments.",
    )


@command
def forget(
    track: TrackArgument,
    start: FromOption = None,
    end: ToOption = None,
    whole_segments: Annotated[
        bool,
        typer.Option("--whole-segments", help="Also erase the rest of segments that it cuts."),
    ] = False,
) -> None:
    """Erase a track, or a period of it, for good."""
    done = open_store().forget(track, start=start, end=end, whole_segments=whole_segments)
    emit(
        done,
        f"Erased {done.observations:,} observations in {done.segments:,} segments, "
        f"{done.annotations:,} annotations and {done.rejects:,} rejects.\n{done.note}",
    )
