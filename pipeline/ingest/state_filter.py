"""From reports of state to the changes that are stored.

A value is stored when it differs from the one that stands at its time. While a track reports,
each field is also stated again before it is LOOKBACK_NS old, which is as far as a lookup reads.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
from cachetools import LRUCache

from pipeline.events import limits
from pipeline.events.rejects import Reject
from pipeline.events.rows import Batch, Ints
from pipeline.events.state import (
    EVERY_FIELD,
    LOOKBACK_NS,
    TRACK_FIELDS,
    Change,
    StateReport,
    Value,
    state_break,
)
from pipeline.events.times import SECOND_NS

# A track's stored changes up to a time, in time order, as far back as a lookup reads.
StoredChanges = Callable[[str, int], Sequence[Change]]

RESTATE_NS = LOOKBACK_NS - 60 * SECOND_NS
BATTERY_POINTS = 1.0
DEAD_BAND_SHARE = 0.01
# Of each field, by which a late or repeated report is judged.
_REMEMBERED_CHANGES = 16
_REMEMBERED_REPORTS = 64
_NEVER = 2**63 - 1
_TIME = attrgetter("t_ns")
_TOO_MANY = f"A track keeps at most {TRACK_FIELDS} fields of state. Set some to null first."


def differs(name: str, stored: Value, value: Value) -> bool:
    """Whether `value` lies outside the dead band round the stored one."""
    if type(stored) is not float or type(value) is not float:
        return type(stored) is not type(value) or stored != value
    if name == "battery":
        # Some sources give a share of 1 in the place of a percentage.
        band = BATTERY_POINTS if max(stored, value) > 1 else BATTERY_POINTS / 100
    elif stored.is_integer() and value.is_integer():
        band = 0.0  # a count or a code
    else:
        band = abs(stored) * DEAD_BAND_SHARE
    return value != stored and abs(value - stored) >= band * (1 - 1e-9)


@dataclass(slots=True)
class _Track:
    """`fields` has each field's last changes in time order. `latest` is the latest report.

    `reported_ns` has the times of the last reports that gave the same fields as it.
    `restated_ns` is when fields were last stated again from memory, and not from a report.
    """

    fields: dict[str, list[Change]] = field(default_factory=dict)
    latest: StateReport | None = None
    reported_ns: deque[int] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_REPORTS))
    latest_ns: int = -_NEVER
    due_ns: int = _NEVER
    restated_ns: int = _NEVER
    hidden: bool = False
    full: bool = False

    def report(self, report: StateReport) -> list[Change]:
        t_ns, values = report.t_ns, report.values
        if values is None:
            return self._hide(t_ns)
        if t_ns < self.latest_ns - LOOKBACK_NS:
            self.clear()  # a clock that was set back, or older data
        elif t_ns < self.latest_ns:
            return self._late(t_ns, values)
        same = self.latest is not None and self.latest.values == values
        if not (same or (self.latest and (self.latest.values or {}).keys() == values.keys())):
            self.reported_ns.clear()
        self.reported_ns.append(t_ns)
        self.latest, self.latest_ns, self.hidden = report, t_ns, False
        if same and t_ns < self.due_ns:
            return []
        changes = [
            Change(t_ns, name, value)
            for name, value in values.items()
            if not (known := self.fields.get(name))
            or differs(name, known[-1].value, value)
            or (value is not None and t_ns - known[-1].t_ns >= RESTATE_NS)
        ]
        return self.remember(changes) if changes else changes

    def restate(self, t_ns: int) -> list[Change]:
        if t_ns < self.due_ns:
            return []
        self.latest_ns, self.restated_ns = max(self.latest_ns, t_ns), t_ns
        return self.remember([change._replace(t_ns=t_ns) for change in self.due(t_ns)])

    def due(self, t_ns: int) -> list[Change]:
        last = (known[-1] for known in self.fields.values())
        return [c for c in last if c.value is not None and t_ns - c.t_ns >= RESTATE_NS]

    def remember(self, changes: Sequence[Change]) -> list[Change]:
        """Return those that there is room for."""
        kept = []
        for change in changes:
            if change.field == EVERY_FIELD:
                self.fields.clear()
            elif change.field in self.fields or self._has_room():
                known = self.fields.setdefault(change.field, [])
                known.insert(bisect_right(known, change.t_ns, key=_TIME), change)
                del known[:-_REMEMBERED_CHANGES]
                kept.append(change)
            else:
                self.full = True
        last = (known[-1] for known in self.fields.values())
        self.due_ns = min(
            (c.t_ns + RESTATE_NS for c in last if c.value is not None), default=_NEVER
        )
        return kept

    def clear(self) -> None:
        self.fields, self.latest, self.latest_ns, self.due_ns = {}, None, -_NEVER, _NEVER

    def _has_room(self) -> bool:
        if len(self.fields) >= TRACK_FIELDS:
            self.fields = {name: c for name, c in self.fields.items() if c[-1].value is not None}
        return len(self.fields) < TRACK_FIELDS

    def _late(self, t_ns: int, values: Mapping[str, Value]) -> list[Change]:
        """Store the values that were overtaken, so that the latest report of each still wins."""
        changes = []
        for name, value in values.items():
            known = self.fields.get(name, [])
            after = bisect_right(known, t_ns, key=_TIME)
            if not after or differs(name, known[after - 1].value, value):
                changes.append(Change(t_ns, name, value))
                if self.latest and self.latest.t_ns > t_ns and name in (self.latest.values or ()):
                    next_ns = self.reported_ns[bisect_right(self.reported_ns, t_ns)]
                    if after and (after == len(known) or next_ns < known[after].t_ns):
                        changes.append(known[after - 1]._replace(t_ns=next_ns))
                elif after == len(known) - 1 and known[-1].t_ns == self.restated_ns:
                    changes.append(Change(self.restated_ns, name, value))
                    self.latest = None
        return self.remember(changes)

    def _hide(self, t_ns: int) -> list[Change]:
        was_hidden, self.hidden = self.hidden, True
        self.clear()
        return [] if was_hidden else [state_break(max(t_ns - 1, -limits.TIME_NS))]


class StateFilter:
    """One writer's memory of what it has stored. The same batches give the same changes.

    With `stored`, a track's fields are read from the store when it is first met, and before any
    is stated again from memory, since it may have been erased or changed by another writer.
    Without `carry`, only a report's own fields are stated again.
    """

    def __init__(self, stored: StoredChanges | None = None, *, carry: bool = True) -> None:
        self._stored = stored
        self._carry = carry
        self._tracks: LRUCache[str, _Track] = LRUCache(limits.CACHED_TRACKS)

    def clear(self) -> None:
        """For when the log may not hold what we remember."""
        self._tracks.clear()

    def changes(self, batch: Batch) -> tuple[dict[str, list[Change]], list[Reject]]:
        """What to store of a screened batch's reports. Its rows only show that time has passed."""
        reports: dict[str, list[StateReport]] = {}
        for report in batch.reports:
            reports.setdefault(report.track, []).append(report)
        times = self._row_times(batch, reports) if self._carry else {}
        found, rejects = {}, []
        for name in reports | times:
            own, t_ns = reports.get(name, []), times.get(name)
            track = self._track(name, own, t_ns)
            changes = []
            for report in own:
                if t_ns is not None:
                    changes += _at_rows(track, t_ns, report.t_ns)
                changes += track.report(report)
                if self._carry and report.t_ns >= track.due_ns:
                    changes += track.restate(report.t_ns)
            if t_ns is not None:
                changes += _at_rows(track, t_ns, _NEVER)
            if changes:
                found[name] = changes
            if track.full:
                rejects.append(Reject(reason="limit", message=_TOO_MANY, track=name))
                track.full = False
        return found, rejects

    def _row_times(
        self, batch: Batch, reports: Mapping[str, Sequence[StateReport]]
    ) -> dict[str, Ints]:
        """The sorted times of the rows of each track that may have a field to state again."""
        if not len(batch) or not (reports or self._tracks):
            return {}
        last_ns = int(batch.rows.t_ns.max())

        def is_due(name: str) -> bool:
            if (track := self._tracks.get(name)) is not None and track.due_ns <= last_ns:
                return True
            return name in reports and (not track or reports[name][0].t_ns + RESTATE_NS <= last_ns)

        wanted = np.array([is_due(name) for name in batch.tracks])
        if not wanted.any():
            return {}
        some = batch.take(wanted[batch.track])
        return {name: np.sort(rows.t_ns) for name, rows in some.by_track()}

    def _track(self, name: str, reports: Sequence[StateReport], t_ns: Ints | None) -> _Track:
        track = self._tracks.get(name)
        if self._stored:
            ends = [r.t_ns for r in (*reports[:1], *reports[-1:])]
            ends += [] if t_ns is None else [int(t_ns[0]), int(t_ns[-1])]
            given = (reports[-1].values if reports else None) or {}
            due = track.due(max(ends)) if track and track.due_ns <= max(ends) else []
            if track is None or any(change.field not in given for change in due):
                changes = self._stored(name, min(ends) + LOOKBACK_NS)
                latest_ns = [track.latest_ns] if track else []
                latest_ns += [change.t_ns for change in changes[-1:]]
                track = self._tracks[name] = _Track(latest_ns=max(latest_ns, default=-_NEVER))
                track.remember(changes)
                track.full = False
        if track is None:
            track = self._tracks[name] = _Track()
        return track


def _at_rows(track: _Track, t_ns: Ints, before_ns: int) -> list[Change]:
    """State fields again at the first row after each is due."""
    changes = []
    while track.due_ns < before_ns:
        row = int(np.searchsorted(t_ns, track.due_ns))
        if row == len(t_ns) or t_ns[row] >= before_ns:
            break
        changes += track.restate(int(t_ns[row]))
    return changes
