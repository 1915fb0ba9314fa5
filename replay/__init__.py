"""Captures into a store. The names in `__all__` are the whole public API."""

from replay.api import inspect, replay, undo
from replay.engine.results import Inspection, Replayed, Undone

__all__ = ["Inspection", "Replayed", "Undone", "inspect", "replay", "undo"]
