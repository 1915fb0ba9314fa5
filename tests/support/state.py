"""Observations with state, and the changes that a store holds."""

from pipeline import Observation
from pipeline.events.state import Change
from tests.support.messages import at_ns


def seen(second, x=None, track="a", **state):
    """With no `x`, it has only state."""
    y = None if x is None else 0.0
    return Observation(track=track, t_ns=at_ns(second), x=x, y=y, state=state)


def state_at(store, second, track="a"):
    return store.where(track, at_ns(second)).state


def change(second, field, value):
    return Change(at_ns(second), field, value)


def stored_changes(store, track="a"):
    """Those of its segments and then its provisional ones, in log order."""
    reader = store._wiring.tracks.reader([track])
    segments = map(reader.segments.load, reader.segments_of([track], -(2**62), 2**62))
    return [c for segment in segments for c in segment.changes] + reader.tail(track).changes(track)


def files_with(folder, text):
    return [p.name for p in folder.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]
