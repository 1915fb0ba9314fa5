"""A track's state at a time, read from the few segments and provisional changes before it."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from pipeline.events.state import EVERY_FIELD, LOOKBACK_NS, Change, Value, in_time_order, time_order
from pipeline.tracks.timeline import Receipt
from pipeline.views.tracks.reader import TrackReader

# Changes in time order, and the receipt of their segment unless they are provisional.
_Part = tuple[Sequence[Change], Receipt | None]


class State(NamedTuple):
    """`stated_ns` is when the latest of `values` was stored. `receipts` hold them."""

    values: dict[str, Value]
    stated_ns: int | None = None
    receipts: tuple[Receipt, ...] = ()
    provisional: bool = False


def state_at(reader: TrackReader, track: str, at_ns: int) -> State:
    latest: dict[str, tuple[Change, Receipt | None]] = {}
    for item in recent_changes(reader, track, at_ns):
        if item[0].field == EVERY_FIELD:
            latest.clear()
        else:
            latest[item[0].field] = item
    if not latest:
        return State({})
    values: dict[str, Value]
    values = {f: c.value for f, (c, _) in sorted(latest.items()) if c.value is not None}
    receipts = {receipt and receipt.id: receipt for _, receipt in latest.values()}
    stated_ns = max(change.t_ns for change, _ in latest.values())
    return State(values, stated_ns, tuple(filter(None, receipts.values())), None in receipts)


def recent_changes(
    reader: TrackReader, track: str, at_ns: int
) -> list[tuple[Change, Receipt | None]]:
    """The last change up to `at_ns` and those within LOOKBACK_NS before it, in time order."""
    parts: dict[int, _Part] = {}
    from_ns = -(2**63)

    def take(offset: int, changes: Sequence[Change], receipt: Receipt | None) -> int:
        """Keep those that count at `at_ns`, and return where the stretch now starts."""
        if not (end := bisect_right(changes, (at_ns, False), key=time_order)):
            return from_ns
        start_ns = max(from_ns, changes[end - 1].t_ns - LOOKBACK_NS)
        parts[offset] = (
            changes[bisect_left(changes, (start_ns, False), key=time_order) : end],
            receipt,
        )
        return start_ns

    if live := reader.tail(track).changes(track):
        from_ns = take(2**63, in_time_order(live), None)
    for span in sorted(reader.state_spans(track, at_ns), key=lambda span: -span.last_ns):
        if span.last_ns >= from_ns:
            evidence = reader.segments.evidence(span.id)
            from_ns = take(span.last_offset, evidence.changes, evidence.receipt)
    if parts and reader.holes:
        reader.require_whole(track, from_ns, at_ns)
    found = [
        (change, receipt)
        for _, (changes, receipt) in sorted(parts.items(), key=itemgetter(0))
        for change in changes
        if change.t_ns >= from_ns
    ]
    return sorted(found, key=lambda item: time_order(item[0])) if len(parts) > 1 else found
