"""Trackseal: the memory of a robot fleet. The names in `__all__` are the whole public API."""

from pipeline.api.bundles import verify_bundle
from pipeline.api.results import Answer, Receipt, Report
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

__all__ = [
    "AccessError",
    "Answer",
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
    "VerificationError",
    "verify_bundle",
]
