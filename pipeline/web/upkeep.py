"""What a server does between requests: it builds the indexes, and applies the retention."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from pipeline.api.context import Context
from pipeline.api.indexing import index_steps
from pipeline.api.retention import apply_retention
from pipeline.web.failures import log_fault

INDEX_EVERY_S = 30.0
RETENTION_EVERY_S = 600.0
# Indexing slows every request, so a step waits for a quiet moment, but not for ever.
_QUIET_S = 0.5
_PATIENCE_S = 10.0


@contextmanager
def upkeep(context: Context, quiet_s: Callable[[], float]) -> Iterator[None]:
    stopping = threading.Event()

    def index() -> None:
        started = time.monotonic()
        for _ in index_steps(context):
            deadline = time.monotonic() + _PATIENCE_S
            # Whoever started the server is about to open the console.
            stopping.wait(started + _PATIENCE_S - time.monotonic())
            while quiet_s() < _QUIET_S and time.monotonic() < deadline and not stopping.wait(0.1):
                pass
            if stopping.is_set():
                return

    def repeat(what: str, every_s: float, work: Callable[[], object]) -> None:
        while not stopping.is_set():
            try:
                work()
            except Exception as error:
                log_fault(what, error)
            stopping.wait(every_s)

    with ExitStack() as stack:
        for job in (
            ("Indexing", INDEX_EVERY_S, index),
            ("Retention", RETENTION_EVERY_S, lambda: apply_retention(context)),
        ):
            thread = threading.Thread(target=repeat, args=job, name=job[0], daemon=True)
            thread.start()
            stack.callback(thread.join)
        stack.callback(stopping.set)
        yield
