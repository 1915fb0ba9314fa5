"""A track's state at a time, read from the few segments and provisional changes before it."""

from operator import attrgetter, itemgetter
from typing import NamedTuple

from pipeline.events.state import LOOKBACK_NS, Change, Value, time_order
from pipeline.tracks.changes import SortedChanges
from pipeline.tracks.timeline import Receipt
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.tables import STATE_FRAME

# An offset that gives the log's order, and the receipt unless the changes are provisional.
_Part = tuple[int, SortedChanges, Receipt | None]


class State(NamedTuple):
    """`stated_ns` is when the latest of `values` was stored. `receipts` hold them."""

    values: dict[str, Value]
    stated_ns: int | None = None
    receipts: tuple[Receipt, ...] = ()
    provisional: bool = False


def state_at(reader: TrackReader, track: str, at_ns: int) -> State:
    """The latest state is kept until the track changes it, since most questions are about now."""
    sealed, live = reader.sealed_of(track), reader.tail(track).sorted_changes(track)
    if not (live or STATE_FRAME in sealed.frames):
        return State({})
    if (kept := sealed.state) and kept[0] is live and kept[1] <= at_ns and not reader.holes:
        return kept[2]
    state = _read_state(reader, track, at_ns)
    if not live or live.last_ns <= at_ns:
        # One more, since a break counts from just after its time.
        ends = [span.last_ns + 1 for span in reader.last_spans(track, STATE_FRAME)]
        if (from_ns := max([*ends, live.last_ns if live else -(2**63)])) <= at_ns:
            sealed.state = live, from_ns, state
    return state


def _read_state(reader: TrackReader, track: str, at_ns: int) -> State:
    parts, from_ns = _stretch(reader, track, at_ns)
    for _, changes, _ in parts:
        from_ns = changes.unbroken_from(from_ns, at_ns)
    latest: dict[str, Change] = {}
    receipts: dict[str, int] = {}
    for place, (_, changes, _) in enumerate(parts):
        for change in changes.last_of_each(from_ns, at_ns):
            if change.t_ns >= latest.get(name := change.field, change).t_ns:
                latest[name], receipts[name] = change, place
    if not latest:
        return State({})
    cited = [parts[place][2] for place in sorted(set(receipts.values()))]
    return State(
        {name: value for name in sorted(latest) if (value := latest[name].value) is not None},
        max(map(attrgetter("t_ns"), latest.values())),
        tuple(filter(None, cited)),
        cited[-1] is None,
    )


def recent_changes(
    reader: TrackReader, track: str, at_ns: int
) -> list[tuple[Change, Receipt | None]]:
    """The last change up to `at_ns` and those within LOOKBACK_NS before it, in time order."""
    parts, from_ns = _stretch(reader, track, at_ns)
    found = [(c, receipt) for _, own, receipt in parts for c in own.between(from_ns, at_ns)]
    return sorted(found, key=lambda item: time_order(item[0]))


def _stretch(reader: TrackReader, track: str, at_ns: int) -> tuple[list[_Part], int]:
    """Whatever may hold the state at that time, in log order, and how far back it counts."""
    parts: list[_Part] = []
    from_ns = -(2**63)
    if (live := reader.tail(track).sorted_changes(track)) and (
        last_ns := live.last_by(at_ns)
    ) is not None:
        parts, from_ns = [(2**63, live, None)], last_ns - LOOKBACK_NS
    for span in sorted(reader.state_spans(track, at_ns), key=attrgetter("last_ns"), reverse=True):
        if span.last_ns >= from_ns:
            evidence = reader.segments.evidence(span.id)
            if (last_ns := evidence.changes.last_by(at_ns)) is not None:
                parts.append((span.last_offset, evidence.changes, evidence.receipt))
                from_ns = max(from_ns, last_ns - LOOKBACK_NS)
    if parts and reader.holes:
        reader.require_whole(track, from_ns, at_ns)
    return sorted(parts, key=itemgetter(0)), from_ns
