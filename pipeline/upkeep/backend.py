"""A store's open parts, which upkeep, exports and review work on, and flushing them."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pipeline.agents.hosting.agent import Task
from pipeline.agents.hosting.runner import Agents
from pipeline.events.errors import VerificationError
from pipeline.events.records import Barrier, encode_record
from pipeline.events.topics import Topic
from pipeline.keys.keyring import Keyring
from pipeline.log.interface import Entry, Log
from pipeline.memory.profiles import Profile
from pipeline.views.tracks.view import TrackView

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
    robots: Mapping[str, Profile]
    log: Log
    keys: Keyring
    agents: Agents

    def __post_init__(self) -> None:
        self.tracks = TrackView(self.log, self.keys.trust, self.view_path("tracks"))
        self._lock = threading.RLock()
        self._parts: dict[object, Any] = {}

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
        """Checkpoint all that the partitions hold now. Return how many had anything open."""
        wanted = range(self.log.partitions) if partitions is None else sorted(set(partitions))
        with self.agents.running():
            (view := self.tracks).sync(wanted)
            bounds = self.log.bounds(Topic.OBSERVATIONS)
            behind = [p for p in wanted if view.head(p).end < bounds[p].end or view.doubt(p)]
            barrier = encode_record(Barrier(time.time_ns() if timed else None))
            offsets = self.log.append([Entry(Topic.OBSERVATIONS, p, barrier) for p in behind])
            self.agents.wait(
                [Task("compactor", partition) for partition in behind],
                _Checkpointed(view, dict(zip(behind, offsets, strict=True))),
                "a checkpoint",
                progress=lambda: self.log.bounds(Topic.SEGMENTS),
            )
        return len(behind)

    def close(self) -> None:
        while self._parts:
            if close := getattr(self._parts.popitem()[1], "close", None):
                close()
        self.agents.close()
        self.tracks.close()
        self.log.close()


class _Checkpointed:
    """Says whether checkpoints have passed the barriers at `offsets`, by partition."""

    def __init__(self, view: TrackView, offsets: dict[int, int]) -> None:
        self._view = view
        self._offsets = offsets
        self._doubted_at: float | None = None

    def __call__(self) -> bool:
        (view := self._view).sync(self._offsets)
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
