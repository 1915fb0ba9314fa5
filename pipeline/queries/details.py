"""What `where`, `last-seen` and `snapshot` add to a position: its zones and the track's state."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.tracks.answers import Answer
from pipeline.views.tracks.state import State
from pipeline.views.tracks.view import TrackView


def with_details(view: TrackView, answers: list[Answer], states: Sequence[State]) -> list[Answer]:
    found = []
    for answer, zones, state in zip(answers, _zones(view, answers), states, strict=True):
        if answer.damage or not (answer.frame or state.values):
            found.append(answer)
            continue
        cited = {receipt.id for receipt in answer.receipts}
        given = {
            "speed_m_per_s": answer.speed_m_per_s is not None,
            "heading": answer.heading is not None,
            "zones": zones is not None,
            "state": bool(state.values),
        }
        found.append(
            replace(
                answer,
                zones=zones,
                state=state.values,
                stated_ns=state.stated_ns,
                unbounded=tuple(name for name in given if given[name]),
                receipts=(
                    *answer.receipts,
                    *(r for r in state.receipts if r.id not in cited),
                ),
                provisional=answer.provisional or state.provisional,
            )
        )
    return found


def _zones(view: TrackView, answers: list[Answer]) -> list[tuple[str, ...] | None]:
    found: list[tuple[str, ...] | None] = [None] * len(answers)
    by_frame = defaultdict(list)
    for place, answer in enumerate(answers):
        if answer.frame:
            by_frame[answer.frame].append(place)
    if by_frame and (shapes := view.zone_shapes()):
        for frame, places in by_frame.items():
            xy = np.array([(answers[place].x, answers[place].y) for place in places])
            for place, names in zip(places, shapes.names_at(frame, xy), strict=True):
                found[place] = names
    return found
