"""Warnings for whoever asked a question.

They are Python warnings, unless a server collects them for its reply. `warnings.catch_warnings`
can't do that, since all threads share its state.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("notices", default=None)


def warn_caller(message: str, category: type[Warning] = UserWarning, stacklevel: int = 1) -> None:
    if (collected := _collected.get()) is None:
        warnings.warn(message, category, stacklevel=stacklevel + 1)
    elif message not in collected:
        collected.append(message)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Those of this thread or task, and of the threads that it hands its context to."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
