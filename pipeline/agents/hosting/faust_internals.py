"""The places where we reach inside Faust. pyproject.toml bounds its version for them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import faust
from faust.types import TP


async def commit(app: faust.App, offsets: Mapping[TP, int]) -> bool:
    """Commit the offsets of those partitions that are still ours. False if Kafka declined.

    Faust's public commit covers acknowledged events, and passes those that aren't. Ours names the
    offset. It only tells Faust where to start reading: agents resume from their own output.
    """
    assigned = app.consumer.assignment()
    ours = {place: offset for place, offset in offsets.items() if place in assigned}
    if not ours or app.rebalancing:
        return False
    return bool(await app.consumer._commit(ours))  # type: ignore[attr-defined]


def deliver_directly(app: faust.App, room: Callable[[], Awaitable[None]]) -> None:
    """Halve Faust's cost for each record, and hold its consumer back with `room`.

    It starts four tasks to race each delivery against a rebalance, so that no record arrives late.
    The host checks every offset, so a late one does no harm. And Faust's own back-pressure sleeps
    for a whole second whenever a stream's queue fills.
    """
    consumer: Any = app.consumer
    race = consumer.wait_first

    async def wait_first(*waits: Any, **options: Any) -> Any:
        # Only a delivery waits for two things, the second being the rebalance.
        if len(waits) != 2 or options:
            return await race(*waits, **options)
        waits[1].close()
        await waits[0]
        return await room()

    consumer.wait_first = wait_first


def shorten_polls(app: faust.App) -> None:
    """Faust lets a poll of idle partitions last 1.5 s, and the busy ones wait behind it."""
    consumer: Any = app.consumer
    fetcher = consumer._thread._ensure_consumer()._fetcher
    # Read first, so that a renamed field stops every worker test, and isn't silently added.
    fetcher._fetch_max_wait_ms = min(fetcher._fetch_max_wait_ms, 100)


def crash_quietly(app: faust.App) -> None:
    """Faust's consumer thread prints two tracebacks for a failure that it also hands to the app."""
    consumer: Any = app.consumer
    thread = consumer._thread
    start = thread._start_thread

    def start_quietly() -> None:
        with suppress(Exception, asyncio.CancelledError):
            start()

    thread._start_thread = start_quietly
    thread.on_crash = lambda *_, **__: None
