"""Commands that seal, expire and erase."""

from pipeline.api.store import context_of
from pipeline.cli.shell import command, emit, open_store


@command
def flush() -> None:
    """Seal every open window now, and wait for the checkpoints."""
    count = context_of(open_store()).seal()
    emit({"checkpoints": count}, f"All is checkpointed; {count} partitions had open data.")
