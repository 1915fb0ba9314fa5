"""What a server does between requests."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.api.store import Store, context_of
from pipeline.web.failures import log_fault

RETENTION_EVERY_S = 600.0


@contextmanager
def upkeep(store: Store) -> Iterator[None]:
    """Catch the views up, so that the first request needn't, and then apply the retention."""
    stopping = threading.Event()

    def run() -> None:
        while not stopping.is_set():
            try:
                context_of(store).tracks.sync()
            except Exception as error:
                log_fault("Upkeep", error)
            stopping.wait(RETENTION_EVERY_S)

    thread = threading.Thread(target=run, name="upkeep", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
