"""What `where`, `last-seen` and `snapshot` add to a position: its zones and the track's state."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.tracks.answers import Answer
from pipeline.views.tracks.state import State
from pipeline.views.tracks.view import TrackView


def with_details(view: TrackView, answers: list[Answer], states: Sequence[State]) -> list[Answer]:
    found, zones_at = [], view.zones_at()
    for answer, state in zip(answers, states, strict=True):
        if answer.damage or not (answer.frame or state.values):
            found.append(answer)
            continue
        zones = None
        if zones_at and answer.frame and answer.x is not None and answer.y is not None:
            zones = zones_at.names(answer.frame, answer.x, answer.y)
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
