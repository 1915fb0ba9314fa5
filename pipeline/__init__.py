"""Trackseal: the memory of a robot fleet. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

from pipeline.late_imports import IMPORT_LOCK

if TYPE_CHECKING:
    from pipeline.api.store import Store
    from pipeline.events.errors import (
        AccessError,
        InputError,
        NotFoundError,
        StaleError,
        StoreError,
        TracksealError,
        VerificationError,
    )
    from pipeline.events.observation import Observation
    from pipeline.events.policy import Policy
    from pipeline.queries.verification import verify_bundle
    from pipeline.review.operators import Choice, VerdictChoice
    from pipeline.tracks.answers import Answer
    from pipeline.tracks.timeline import Receipt
    from pipeline.tracks.verify import Report

__all__ = [
    "AccessError",
    "Answer",
    "Choice",
    "InputError",
    "NotFoundError",
    "Observation",
    "Policy",
    "Receipt",
    "Report",
    "StaleError",
    "Store",
    "StoreError",
    "TracksealError",
    "VerdictChoice",
    "VerificationError",
    "verify_bundle",
]

# Each name loads on first use, so that a program or a command waits only for what it needs.
_MODULES = {
    "Answer": "tracks.answers",
    "Choice": "review.operators",
    "Observation": "events.observation",
    "Policy": "events.policy",
    "Receipt": "tracks.timeline",
    "Report": "tracks.verify",
    "Store": "api.store",
    "VerdictChoice": "review.operators",
    "verify_bundle": "queries.verification",
} | {name: "events.errors" for name in __all__ if name.endswith("Error")}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    with IMPORT_LOCK:
        return getattr(import_module(f"pipeline.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
