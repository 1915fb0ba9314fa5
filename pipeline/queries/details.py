"""What `where`, `last-seen` and `snapshot` add to a position: its zones and the track's state."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np

from pipeline.tracks.answers import Answer
from pipeline.views.tracks.state import State
from pipeline.views.tracks.view import TrackView


def with_details(view: TrackView, answers: list[Answer], states: Sequence[State]) -> list[Answer]:
    copies = [replace(answer) for answer in answers]
    add_details(view, copies, states)
    return copies


def add_details(view: TrackView, answers: list[Answer], states: Sequence[State]) -> None:
    """Complete new answers in place, though they are frozen: copies slow a snapshot by a fifth."""
    put = object.__setattr__
    for answer, zones, state in zip(answers, _zones_of(view, answers), states, strict=True):
        if answer.damage or not (answer.frame or state.values):
            continue
        receipts = state.receipts
        if answer.receipts:
            cited = {receipt.id for receipt in answer.receipts}
            receipts = (*answer.receipts, *(r for r in receipts if r.id not in cited))
        speed, heading = answer.speed_m_per_s is not None, answer.heading is not None
        put(answer, "zones", zones)
        put(answer, "state", dict(state.values))  # the view keeps its own
        put(answer, "stated_ns", state.stated_ns)
        put(answer, "unbounded", _unbounded(speed, heading, zones is not None, bool(state.values)))
        put(answer, "receipts", receipts)
        put(answer, "provisional", answer.provisional or state.provisional)


@cache
def _unbounded(*given: bool) -> tuple[str, ...]:
    return tuple(compress(("speed_m_per_s", "heading", "zones", "state"), given))


def _zones_of(view: TrackView, answers: list[Answer]) -> list[tuple[str, ...] | None]:
    """None for an answer with no position, and for all while a zone may be out of date."""
    found: list[tuple[str, ...] | None] = [None] * len(answers)
    if zones_at := view.zones_at():
        by_frame = defaultdict(list)
        for place, answer in enumerate(answers):
            if answer.frame and answer.x is not None and answer.y is not None:
                by_frame[answer.frame].append(place)
        for frame, places in by_frame.items():
            xy = np.array([[answers[p].x for p in places], [answers[p].y for p in places]]).T
            for place, names in zip(places, zones_at.names(frame, xy), strict=True):
                found[place] = names
    return found
