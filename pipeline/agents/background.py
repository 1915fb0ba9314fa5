"""Runs the embedded runner in a thread, in whichever process of the machine gets there first."""

import fcntl
import logging
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline.agents.agent import AgentSpec
from pipeline.agents.runner import Runner
from pipeline.events.envelope import Signer, Trust
from pipeline.events.errors import TracksealError
from pipeline.log.interface import Log

_POLL_S = 0.05
_TICK_S = 1.0
_RETRY_S = 1.0

logger = logging.getLogger(__name__)


class BackgroundRunner:
    """`error` is why the last step failed. The thread keeps trying, since a full disk can clear."""

    def __init__(
        self,
        log: Log,
        specs: Sequence[AgentSpec],
        keys: Callable[[], tuple[Signer, Trust]],
        lock_path: Path,
    ) -> None:
        self.error: Exception | None = None
        self.steps = 0
        self.working = False
        self.wake = threading.Event()
        self._log = log
        self._specs = specs
        self._keys = keys
        # Two runners would be right too, but would do all the work twice.
        self._lock_file = lock_path.open("a")
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="agents", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self.wake.set()
        self._thread.join()
        self._lock_file.close()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._stopping.wait(_POLL_S)
                continue
            try:
                self._run_with_present_keys()
            except Exception as error:
                if str(error) != str(self.error):
                    known = isinstance(error, TracksealError)
                    logger.info("The agents stopped: %s", error, exc_info=not known)
                self.error = error
                self._stopping.wait(_RETRY_S)

    def _run_with_present_keys(self) -> None:
        signer, trust = self._keys()
        runner = Runner(self._log, signer, trust, self._specs)
        tick_at = time.monotonic() + _TICK_S
        while not self._stopping.is_set():
            now_signer, now_trust = self._keys()
            if now_signer is not signer or now_trust is not trust:
                return
            self.wake.clear()
            self.working = True
            try:
                moved = runner.step()
            finally:
                self.working = False
            if time.monotonic() >= tick_at:
                runner.tick(time.time_ns())
                tick_at = time.monotonic() + _TICK_S
            self.error = None
            self.steps += moved
            if not moved:
                self.wake.wait(_POLL_S)
