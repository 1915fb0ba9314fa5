"""Opening a store's parts as its settings say."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial

from pipeline.agents.hosting.agent import Agent, Environment
from pipeline.agents.hosting.runner import Agents, LocalAgents
from pipeline.api.settings import Settings
from pipeline.events import limits
from pipeline.events.errors import NotFoundError, VerificationError
from pipeline.events.policy import Policy
from pipeline.events.rows import Rows
from pipeline.events.state import Change
from pipeline.ingest.intake import Intake
from pipeline.ingest.live import Writer
from pipeline.ingest.state_filter import StateFilter
from pipeline.ingest.writer import BatchWriter
from pipeline.kernels.degrees import convert_ring
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Log
from pipeline.queries.lines import rows_around
from pipeline.upkeep.backend import Backend
from pipeline.upkeep.background import Upkeep
from pipeline.upkeep.webhooks import sending_webhooks
from pipeline.views.tracks.state import recent_changes


class Wiring(Backend):
    """Without `create`, a store or namespace that doesn't exist is an error."""

    def __init__(self, settings: Settings, *, create: bool = True) -> None:
        self.settings = settings
        self._writers: set[Writer] = set()
        keys = settings.keyring()
        keys.trust()  # a bad key file should stop us before anything is made
        lock = settings.store / f"{settings.namespace}.lock"
        super().__init__(
            folder=settings.store,
            broker=settings.broker,
            epoch_s=settings.epoch_s,
            retention_days=settings.retention_days,
            track_retention_days=settings.track_retention_days,
            raw_retention_s=settings.raw_retention_s,
            robots=settings.robots,
            webhooks=settings.webhooks,
            frames=settings.frames,
            log=_open_log(settings, create),
            keys=keys,
            agents=Agents() if settings.broker else LocalAgents(all_agents, self.environment, lock),
        )

    def environment(self) -> Environment:
        cache = None if self.broker else self.view_path("merger").with_suffix(".snapshot")
        return Environment(self.log, self.keys.signer, self.keys.trust(), self.epoch_s, cache)

    def batch_writer(
        self,
        policy_for: Callable[[str], Policy],
        source: str = "",
        capture: bytes = b"",
        *,
        whole_state: bool = False,
    ) -> BatchWriter:
        """With `whole_state`, every report has all of its track's fields."""
        privacy = self.settings.privacy

        def stored(track: str, from_ns: int, to_ns: int) -> Rows:
            return rows_around(self.tracks, privacy.stored_name(track), (from_ns, to_ns))

        def stored_changes(track: str, at_ns: int) -> list[Change]:
            name = privacy.stored_name(track)
            try:
                reader = self.tracks.reader([name], strict=False)
                return [
                    change for change, _ in recent_changes(reader, name, min(at_ns, limits.TIME_NS))
                ]
            except VerificationError:
                return []

        # What a capture stores must follow from the file alone.
        recall = None if capture or whole_state else stored_changes
        state = StateFilter(recall, carry=not whole_state)
        return BatchWriter(
            self.log, policy_for, source, capture, privacy, stored, convert_ring, state
        )

    def intake(
        self,
        flags: Policy | None = None,
        gap_s: float | None = None,
        *,
        retry: bool = False,
        whole_state: bool = False,
    ) -> Intake:
        """`gap_s` is the gap limit that suits the source."""
        policy_for = partial(self.settings.policy_rules(flags).for_track, source_gap_s=gap_s)
        cached = lru_cache(limits.CACHED_TRACKS)(policy_for)
        return Intake(self.batch_writer(cached, whole_state=whole_state), retry=retry)

    def live_writer(self, policy: Policy | None, timeout_s: float) -> Writer:
        writer = self.batch_writer(self.settings.policy_rules(policy).for_track)
        return Writer(writer, timeout_s, self._while_open)

    @contextmanager
    def working(self, *, retention: bool = False) -> Iterator[None]:
        """Do for the embedded log what workers do on Kafka: run agents, pack and send alerts."""
        upkeep = Upkeep(self, _warn)
        jobs = [upkeep.packing, upkeep.retention] if retention else [upkeep.packing]
        with ExitStack() as stack:
            stack.enter_context(self.agents.running())
            if not self.broker:
                stack.enter_context(upkeep.running(*jobs))
                stack.enter_context(sending_webhooks(self, _warn))
            yield

    def close(self) -> None:
        for writer in list(self._writers):  # first, so that nothing buffered is lost
            writer.close()
        super().close()

    @contextmanager
    def _while_open(self, writer: Writer) -> Iterator[None]:
        with self.working():
            self._writers.add(writer)
            try:
                yield
            finally:
                self._writers.discard(writer)


def _warn(job: str, error: Exception) -> None:
    logging.getLogger(__name__).warning("%s failed, and will be tried again. %s", job, error)


def all_agents() -> Sequence[type[Agent]]:
    """The agents of `agents/app.py`, for the embedded log, which must not wait for Faust."""
    with IMPORT_LOCK:
        from pipeline.agents import compactor, merger, router, watcher  # no query needs them

    return compactor.Compactor, watcher.Watcher, router.Router, merger.Merger


def _open_log(settings: Settings, create: bool) -> Log:
    if settings.broker:
        with IMPORT_LOCK:
            from pipeline.log.kafka import KafkaLog  # aiokafka is slow to import

        return KafkaLog(
            settings.broker,
            settings.namespace,
            settings.partitions,
            settings.kafka,
            create=create,
            replicas=settings.replicas,
        )
    path = settings.store / "log.db"
    if not create and not path.exists():
        raise NotFoundError(
            f"There is no store in {settings.store}. Replay a capture first, or name the store "
            "with --store or TRACKSEAL_STORE."
        )
    return EmbeddedLog(path, settings.namespace, settings.partitions)
