"""Upkeep in a process that kills itself."""

import os
import signal
from contextlib import contextmanager, suppress

from pipeline import NotFoundError, Store
from pipeline.log.sqlite import Database
from tests.support.fleet import at


def forget(store):
    with suppress(NotFoundError):
        store.forget("zelda")


OPERATIONS = {
    "pack": Store.pack,
    "prune": lambda store: store.prune(older_than_days=0),
    "forget": forget,
    "forget a period": lambda store: store.forget("a", start=at(1, 15), end=at(2, 5)),
    "repair": Store.repair,
}


def killed_at(_reports, folder, name, commits):
    """Die with that many of the log's transactions done, and the next about to be committed."""
    transaction = Database.transaction

    @contextmanager
    def dying(self):
        nonlocal commits
        with transaction(self) as db:
            yield db
            if self.path.name == "log.db" and (commits := commits - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)

    Database.transaction = dying
    with Store(folder) as store:
        OPERATIONS[name](store)
