"""A worker: the agents, hosted by Faust on Kafka, and the upkeep that goes with them."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from pipeline.agents.app import app
from pipeline.agents.hosting.host import Host, logger
from pipeline.agents.hosting.metrics import serving_metrics
from pipeline.api.store import Store
from pipeline.api.wiring import Wiring
from pipeline.events.errors import TracksealError
from pipeline.events.topics import Topic
from pipeline.log.kafka import KafkaLog
from pipeline.tracks.segment import warm_up
from pipeline.upkeep.background import RETENTION_S, Upkeep
from pipeline.upkeep.webhooks import sending_webhooks

SHUTDOWN_S = 8.0


def run_worker(
    store: Store, stopping: threading.Event, metrics: tuple[str, int] | None = None
) -> None:
    """Work on a Kafka log until `stopping` is set or a part fails, then end within SHUTDOWN_S.

    A part that hangs is left behind, which loses nothing: the log holds all the state.
    """
    wiring = store._wiring
    log, keys = wiring.log, wiring.keys
    assert isinstance(log, KafkaLog)
    host = Host(wiring.environment)
    feed = partial(app.run, host, log.live_brokers(), log.namespace, wiring.settings.kafka)
    with ExitStack() as resources:
        if metrics:
            resources.enter_context(serving_metrics(host, *metrics))
        key = keys.signer.key_id.hex()
        logger.info(
            "Joining the workers of '%s' at %s, with key %s.", log.namespace, log.broker, key
        )
        _run_together([host.run, feed, partial(_upkeep, wiring, log, host)], stopping)
    logger.info("Stopped.")


def _run_together(
    parts: list[Callable[[threading.Event], None]], stopping: threading.Event
) -> None:
    failures: list[BaseException] = []

    def run(part: Callable[[threading.Event], None]) -> None:
        try:
            part(stopping)
        except BaseException as error:
            failures.append(error)
        finally:
            stopping.set()

    threads = [threading.Thread(target=run, args=[part], daemon=True) for part in parts]
    for thread in threads:
        thread.start()
    # Not `stopping.wait`: a signal handler that sets it here could deadlock on its lock.
    while not stopping.is_set():
        time.sleep(0.1)
    deadline = time.monotonic() + SHUTDOWN_S
    for thread in threads:
        thread.join(deadline - time.monotonic())
    if failures:
        raise failures[0]


def _upkeep(wiring: Wiring, log: KafkaLog, host: Host, stopping: threading.Event) -> None:
    """One worker does the upkeep for all: that of partition 0."""
    warm_up()  # while the group forms, and not when a window is waiting

    def failed(job: str, error: Exception) -> None:
        # Its text may name a track, and logs never do.
        cause = error.code if isinstance(error, TracksealError) else type(error).__name__
        logger.warning("%s failed (%s). `trackseal status` or `prune` shows why.", job, cause)

    def compaction() -> float:
        for topic in (
            Topic.SEGMENTS,
            Topic.PACKED,
            Topic.RESTORED,
            Topic.ANNOTATIONS,
            Topic.ALERTS,
            Topic.MAPS,
        ):
            log.nudge_compaction(topic)
        return RETENTION_S

    def active() -> bool:
        return (Topic.OBSERVATIONS, 0) in host.settled

    upkeep = Upkeep(wiring, failed, lambda: active() and not host.is_catching_up)
    jobs = upkeep.packing, upkeep.retention, upkeep.checking, compaction
    with upkeep.running(*jobs), sending_webhooks(wiring, failed, active):
        stopping.wait()
