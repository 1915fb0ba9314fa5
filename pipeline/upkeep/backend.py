"""A store's open parts, which upkeep, exports and review work on, and flushing them."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from pipeline.agents.hosting.agent import Task
from pipeline.agents.hosting.runner import Agents
from pipeline.events.errors import TracksealError, VerificationError
from pipeline.events.records import Barrier, encode_record
from pipeline.events.topics import Topic
from pipeline.events.webhooks import Webhook
from pipeline.keys.keyring import Keyring
from pipeline.log.interface import Entry, Log
from pipeline.log.watching import watched_until
from pipeline.memory.profiles import Profile
from pipeline.tracks.frames import FrameRules
from pipeline.views.alerts import AlertView
from pipeline.views.tracks.view import TrackView

# Held by whoever packs, prunes, erases or repairs, since each acts on what it has just read.
UPKEEP_LOCK = "upkeep"
_Part = TypeVar("_Part")
# Long enough for a worker to take up a rotated key, or a dead worker's partitions.
_DOUBT_S = 20.0


@dataclass
class Backend:
    """`folder` is the store's. `broker` is None on the embedded log."""

    folder: Path
    broker: str | None
    epoch_s: float
    retention_days: float | None
    track_retention_days: float | None
    raw_retention_s: float
    robots: Mapping[str, Profile]
    webhooks: Mapping[str, Webhook]
    frames: FrameRules
    log: Log
    keys: Keyring
    agents: Agents

    def __post_init__(self) -> None:
        self.tracks = TrackView(self.log, self.keys.trust, self.view_path("tracks"), self.frames)
        self._lock = threading.RLock()
        self._parts: dict[object, Any] = {}

    @property
    def alerts(self) -> AlertView:
        return self.part(_alert_view)

    def view_path(self, name: str) -> Path:
        """A file for a view of this log. One store folder may look at several logs."""
        log = hashlib.sha256(f"{self.broker}/{self.log.namespace}".encode()).hexdigest()[:8]
        return self.folder / "views" / f"{name}-{log}.db"

    def part(self, factory: Callable[[Self], _Part]) -> _Part:
        """The one `factory(self)`, made on first use. Its `close`, if any, is called with ours."""
        with self._lock:
            if factory not in self._parts:
                self._parts[factory] = factory(self)
            found: _Part = self._parts[factory]
            return found

    def flush(self, partitions: Iterable[int] | None = None, *, timed: bool = True) -> int:
        """Checkpoint and watch all that the partitions hold now. Return how many had any open."""
        wanted = range(self.log.partitions) if partitions is None else sorted(set(partitions))
        with self.agents.running():
            (view := self.tracks).sync(wanted)
            bounds = self.log.bounds(Topic.OBSERVATIONS)
            done_until = {p: self.processed_until(p, view.head(p).end) for p in wanted}
            behind = [p for p in wanted if done_until[p] < bounds[p].end or view.doubt(p)]
            barrier = encode_record(Barrier(time.time_ns() if timed else None))
            offsets = self.log.append([Entry(Topic.OBSERVATIONS, p, barrier) for p in behind])
            ends, stuck = partial(self.log.bounds, Topic.SEGMENTS), []
            for partition, offset in zip(behind, offsets, strict=True):
                tasks, done = [Task("compactor", partition)], _Checkpointed(view, partition, offset)
                try:
                    self.agents.wait(tasks, done, "a checkpoint", progress=ends)
                except TracksealError as error:
                    if not self.agents.failure(tasks):
                        raise
                    stuck.append(error)  # the other partitions are still to be sealed
            for partition, offset in zip(behind, offsets, strict=True):
                try:
                    self.wait_for_watcher(partition, offset)
                except Exception:
                    if not self.agents.failure([Task("watcher", partition)]):
                        raise  # else all is sealed, and `status` tells of the watcher
        if stuck:
            raise stuck[0]
        return len(behind)

    def processed_until(self, partition: int, sealed_until: int) -> int:
        """The offset of `observations` below which no agent needs the raw records."""
        watched = watched_until(self.log, partition)
        return sealed_until if watched is None else min(watched, sealed_until)

    def wait_for_watcher(self, partition: int, offset: int) -> None:
        """Return once it has stored a snapshot past the barrier or tick at `offset`."""
        until = partial(self.processed_until, partition, offset + 1)
        ends = partial(self.log.bounds, Topic.WATCHED)
        if until() <= offset:
            self.agents.wait([Task("watcher", partition)], lambda: until() > offset, "alerts", ends)

    def close(self) -> None:
        while self._parts:
            if close := getattr(self._parts.popitem()[1], "close", None):
                close()
        self.agents.close()
        self.tracks.close()
        self.log.close()


def _alert_view(backend: Backend) -> AlertView:
    return AlertView(backend.log, backend.view_path("alerts"))


class _Checkpointed:
    """Says whether a partition's checkpoints have passed the barrier at `offset`."""

    def __init__(self, view: TrackView, partition: int, offset: int) -> None:
        self._view, self._partition, self._offset = view, partition, offset
        self._doubted_at: float | None = None

    def __call__(self) -> bool:
        self._view.sync([self._partition])
        if self._view.head(self._partition).end > self._offset:
            return True
        if not (doubt := self._view.doubt(self._partition)):
            self._doubted_at = None
        elif self._doubted_at is None:
            self._doubted_at = time.monotonic()
        elif time.monotonic() > self._doubted_at + _DOUBT_S:
            raise VerificationError(f"The data is stored, but the worker's output fails. {doubt}")
        return False
