"""Trackseal: the memory of a robot fleet. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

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
from pipeline.tracks.answers import Answer
from pipeline.tracks.timeline import Receipt
from pipeline.tracks.verify import Report

if TYPE_CHECKING:
    from pipeline.review.operators import Choice, VerdictChoice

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


def __getattr__(name: str) -> object:
    """Exploration memory loads on first use, so that a query about tracks needn't wait for it."""
    if name not in ("Choice", "VerdictChoice"):
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module("pipeline.review.operators"), name)
