"""The wiring behind a Store: its settings, log, keys, views and agents."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pipeline.api.keys import Keys
from pipeline.api.settings import Settings
from pipeline.events.errors import NotFoundError, StoreError, VerificationError
from pipeline.events.policy import Policy
from pipeline.events.records import Barrier, encode_record
from pipeline.events.topics import Topic
from pipeline.ingest.writer import BatchWriter
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Entry, Log
from pipeline.views.tracks import TrackView

if TYPE_CHECKING:
    from pipeline.agents.agent import AgentSpec
    from pipeline.agents.background import BackgroundRunner

_Shared = TypeVar("_Shared")
# Long enough for a worker to take up a rotated key, or a dead worker's partitions.
_DOUBT_S = 20.0


class Context:
    """Without `create`, a store or namespace that doesn't exist is an error."""

    def __init__(self, settings: Settings, *, create: bool = True) -> None:
        self.settings = settings
        self.keys = Keys(settings)
        self.keys.trust()  # a bad key file should stop us before anything is made
        self.log = _open_log(settings, create)
        self._lock = threading.RLock()
        self._tracks: TrackView | None = None
        self._runner: BackgroundRunner | None = None
        self._runner_users = 0
        self._shared: dict[object, Any] = {}

    @property
    def tracks(self) -> TrackView:
        with self._lock:
            trust = self.keys.trust()
            if self._tracks is None or self._tracks.trust is not trust:
                self._tracks = TrackView(self.log, trust, self.view_path("tracks"))
            return self._tracks

    @property
    def specs(self) -> tuple["AgentSpec", ...]:
        from pipeline.agents.specs import all_specs

        return all_specs(self.settings.epoch_s)

    def shared(self, factory: Callable[["Context"], _Shared]) -> _Shared:
        """The one `factory(self)` of this context, closed with it if it has a `close`."""
        with self._lock:
            if factory not in self._shared:
                self._shared[factory] = factory(self)
            found: _Shared = self._shared[factory]
            return found

    def view_path(self, name: str) -> Path:
        """A file for a view of this log. One store folder may look at several logs."""
        settings = self.settings
        log = hashlib.sha256(f"{settings.broker}/{settings.namespace}".encode()).hexdigest()[:8]
        settings.store.mkdir(mode=0o700, parents=True, exist_ok=True)
        return settings.store / "views" / f"{name}-{log}.db"

    def writer(
        self, policy_for: Callable[[str], Policy], source: str = "", capture: bytes = b""
    ) -> BatchWriter:
        return BatchWriter(self.log, policy_for, source, capture, privacy=self.settings.privacy)

    @contextmanager
    def agents(self) -> Iterator[None]:
        """Make sure that the agents run while the block lasts. On Kafka, the workers do."""
        if self.settings.broker:
            yield
            return
        with self._lock:
            if self._runner is None:
                self._runner = self._start_runner()
            self._runner_users += 1
        try:
            yield
        finally:
            with self._lock:
                self._runner_users -= 1
                if not self._runner_users and self._runner:
                    self._runner.stop()
                    self._runner = None

    @property
    def agents_error(self) -> Exception | None:
        """Why this process's agents are stuck, if they are."""
        return self._runner.error if self._runner else None

    def wait(
        self,
        done: Callable[[], bool],
        what: str,
        timeout_s: float = 60,
        progress: Callable[[], object] | None = None,
    ) -> None:
        """Run until `done()`. The clock starts again whenever `progress()` gives a new value."""
        with self.agents():
            if self._runner:
                self._runner.wake.set()
            seen, deadline, pause_s = None, 0.0, 0.002
            while not done():
                if error := self.agents_error:
                    raise error
                now = (progress and progress(), self._runner and self._runner.steps)
                if now != seen:
                    seen, deadline = now, time.monotonic() + timeout_s
                # One step of our own runner may be long: the first compiles the kernels.
                elif time.monotonic() > deadline and not (self._runner and self._runner.working):
                    raise StoreError(self._stalled(what, timeout_s))
                time.sleep(pause_s)
                pause_s = min(pause_s * 1.5, 0.02)

    def seal(self, partitions: Iterable[int] | None = None, *, timed: bool = True) -> int:
        """Checkpoint all that the partitions hold now. Return how many had anything open."""
        wanted = range(self.log.partitions) if partitions is None else sorted(set(partitions))
        with self.agents():
            view = self.tracks
            view.sync(wanted)
            bounds = self.log.bounds(Topic.OBSERVATIONS)
            behind = [p for p in wanted if view.head(p).end < bounds[p].end or view.doubt(p)]
            barrier = encode_record(Barrier(time.time_ns() if timed else None))
            offsets = self.log.append([Entry(Topic.OBSERVATIONS, p, barrier) for p in behind])

            self.wait(
                _Checkpointed(self, dict(zip(behind, offsets, strict=True))),
                "a checkpoint",
                progress=lambda: self.log.bounds(Topic.SEGMENTS),
            )
        return len(behind)

    def close(self) -> None:
        while self._shared:
            if close := getattr(self._shared.popitem()[1], "close", None):
                close()
        with self._lock:
            if self._runner:
                self._runner.stop()
                self._runner = None
            if self._tracks:
                self._tracks.close()
        self.log.close()

    def _start_runner(self) -> "BackgroundRunner":
        from pipeline.agents.background import BackgroundRunner

        keys = self.keys
        _ = keys.signer  # made now, so that the views open with it trusted
        lock_path = self.settings.store / f"{self.settings.namespace}.lock"
        return BackgroundRunner(
            self.log, self.specs, lambda: (keys.signer, keys.trust()), lock_path
        )

    def _stalled(self, what: str, timeout_s: float) -> str:
        remedy = "Another process holds this store's agents and may be stuck: restart it."
        if self.settings.broker:
            remedy = "Start `trackseal worker` with the same broker, namespace and key."
        return f"Waited {timeout_s:g} s for {what}. What was written is safe in the log. {remedy}"


class _Checkpointed:
    """Says whether checkpoints have passed the barriers at `offsets`, by partition."""

    def __init__(self, context: Context, offsets: dict[int, int]) -> None:
        self._context = context
        self._offsets = offsets
        self._doubted_at: float | None = None

    def __call__(self) -> bool:
        (view := self._context.tracks).sync(self._offsets)
        waiting = [p for p, offset in self._offsets.items() if view.head(p).end <= offset]
        if not (doubts := [doubt for p in waiting if (doubt := view.doubt(p))]):
            self._doubted_at = None
        elif self._doubted_at is None:
            self._doubted_at = time.monotonic()
        elif time.monotonic() > self._doubted_at + _DOUBT_S:
            raise VerificationError(
                f"The data is stored, but the worker's output fails. {doubts[0]}"
            )
        return not waiting


def _open_log(settings: Settings, create: bool) -> Log:
    if settings.broker:
        from pipeline.log.kafka import KafkaLog

        given = settings.broker, settings.namespace, settings.partitions, settings.kafka
        return KafkaLog(*given, create=create)
    path = settings.store / "log.db"
    if not create and not path.exists():
        raise NotFoundError(
            f"There is no store in {settings.store}. Replay a capture first, or name the store "
            "with --store or TRACKSEAL_STORE."
        )
    return EmbeddedLog(path, settings.namespace, settings.partitions)
