"""What `where`, `last-seen` and `snapshot` add to a position: its zones and the track's state."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from pipeline.tracks.answers import Answer, changed
from pipeline.views.tracks.state import State
from pipeline.views.tracks.view import TrackView

_UNBOUNDED = "speed_m_per_s", "heading", "zones", "state"


def with_details(view: TrackView, answers: list[Answer], states: Sequence[State]) -> list[Answer]:
    return [
        answer
        if answer.damage or not (answer.frame or state.values)
        else _with(answer, zones, state)
        for answer, zones, state in zip(answers, _zones_of(view, answers), states, strict=True)
    ]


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


def _with(answer: Answer, zones: tuple[str, ...] | None, state: State) -> Answer:
    receipts = state.receipts
    if answer.receipts:
        cited = {receipt.id for receipt in answer.receipts}
        receipts = (*answer.receipts, *(r for r in receipts if r.id not in cited))
    speed, heading = answer.speed_m_per_s, answer.heading
    given = speed is not None, heading is not None, zones is not None, state.values
    return changed(
        answer,
        zones=zones,
        state=dict(state.values),  # the view keeps its own
        stated_ns=state.stated_ns,
        unbounded=tuple(compress(_UNBOUNDED, given)),
        receipts=receipts,
        provisional=answer.provisional or state.provisional,
    )
