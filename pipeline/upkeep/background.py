"""The upkeep that a running server, worker, bridge or writer does by itself."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipeline.events.errors import VerificationError
from pipeline.events.topics import Topic
from pipeline.queries.checks import recorded_steps
from pipeline.tracks.verify import Findings
from pipeline.upkeep.backend import UPKEEP_LOCK, Backend
from pipeline.upkeep.packing import Tally, pack_steps
from pipeline.upkeep.removal import remove_erased
from pipeline.upkeep.retention import apply_retention
from pipeline.views.tracks.epochs import to_remove

POLL_S = 2.0
RETENTION_S = 600.0
CHECK_S = 20.0
_DAY_S = 86_400.0
# A check works a tenth of the time while it lasts, and a hundredth in the long run.
_STEP_REST, _PASS_REST = 9, 100
_JOIN_S = 5.0


class Upkeep:
    """`failed(job, error)` hears of each failure. Nothing is done while `active()` is false."""

    def __init__(
        self,
        backend: Backend,
        failed: Callable[[str, Exception], None],
        active: Callable[[], bool] = lambda: True,
    ) -> None:
        self._backend, self._failed, self._active = backend, failed, active
        self._stopping = threading.Event()
        self._packed_at: tuple[object, float] = None, 0.0

    @contextmanager
    def running(self, *jobs: Callable[[], float]) -> Iterator[None]:
        """Repeat each job in a thread of its own. A job returns the seconds until its next turn."""
        threads = [
            threading.Thread(target=self._repeat, args=[job], name=job.__name__, daemon=True)
            for job in jobs
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            # One that waits for a lock is left behind, which is as safe as a crash.
            deadline = time.monotonic() + _JOIN_S
            for thread in threads:
                thread.join(deadline - time.monotonic())

    def packing(self) -> float:
        backend = self._backend
        ends = backend.log.bounds(Topic.SEGMENTS), backend.log.bounds(Topic.WATCHED)
        packed_ends, packed_at = self._packed_at
        if ends != packed_ends or time.monotonic() > packed_at + 60:
            for _ in pack_steps(backend, Tally(), keep_raw_s=backend.raw_retention_s):
                if self._stopping.is_set():
                    break
            self._packed_at = ends, time.monotonic()
        return POLL_S

    def retention(self, *, tracks: bool = True) -> float:
        """It also finishes a removal that was cut off."""
        backend, view = self._backend, self._backend.tracks
        apply_retention(backend, tracks=tracks)
        view.sync()
        if to_remove(view.database):
            with backend.log.lock(UPKEEP_LOCK):
                remove_erased(backend)
        view.drop_traces(older_than_s=_DAY_S)
        return min(RETENTION_S, backend.epoch_s)

    def source_retention(self) -> float:
        """For a process whose key others may not trust, so that it must sign no erasure."""
        return self.retention(tracks=False)

    def checking(self) -> float:
        findings, worked_s = Findings(self._backend.keys.trust(), each=False), 0.0
        began = time.thread_time()
        for _ in recorded_steps(self._backend.tracks, findings):
            step_s = time.thread_time() - began - worked_s
            worked_s += step_s
            if self._stopping.wait(step_s * _STEP_REST):
                return 0
        if findings.faults or findings.problems:
            self._failed("Checking", VerificationError("The log fails. Run `trackseal verify`."))
        return min(max(CHECK_S, worked_s * _PASS_REST), _DAY_S)

    def _repeat(self, job: Callable[[], float]) -> None:
        wait_s = POLL_S / 2
        while not self._stopping.wait(wait_s):
            try:
                wait_s = job() if self._active() else POLL_S / 2
            except Exception as error:
                wait_s = 60.0
                if not self._stopping.is_set():
                    self._failed(job.__name__.capitalize().replace("_", " "), error)
