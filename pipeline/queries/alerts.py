"""Alerts as users get them: listed, or followed as they come."""

import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pipeline.events.alerts import Start
from pipeline.events.errors import InputError
from pipeline.events.names import encodable, matches
from pipeline.log.watching import read_rules
from pipeline.queries.rules import find_rule, stored_patterns
from pipeline.queries.scope import Period, Scope, Tracks
from pipeline.views.alerts import AlertView, Choice, Found, Indexed
from pipeline.views.tracks.epochs import live_segments
from pipeline.views.tracks.view import TrackView

POLL_S = 0.05
_FEED_RECORDS = 1024


@dataclass(frozen=True, slots=True)
class Alert:
    """One happening, from `t_ns` until `ended_ns`, which is None while it lasts.

    Those two are by the track's clock, and `raised_ns` by the log's. `value` is the speed or the
    state that met the rule. The offsets of `observations` hold the rows that show it, and
    `receipts` lists their segments' ids once they are sealed.
    """

    id: str
    rule: str
    track: str
    frame: str | None
    t_ns: int
    x: float | None
    y: float | None
    ended_ns: int | None
    value: bool | float | str | None
    raised_ns: int | None
    partition: int
    first_offset: int
    last_offset: int
    receipts: tuple[str, ...]


class AlertEvent(NamedTuple):
    """An alert's start or end, as it was then. `offset` is its place in `alerts`."""

    offset: int
    alert: Alert

    @property
    def kind(self) -> str:
        return "alert.started" if self.alert.ended_ns is None else "alert.ended"


def choose(scope: Scope, view: AlertView, rule: str | None, tracks: Tracks) -> Choice:
    view.sync()
    if rule is not None and not view.has_rule(encodable(rule)):
        find_rule(read_rules(view.log).rules.values(), rule)
    patterns = stored_patterns(scope, tracks) or ["*"]

    def wanted(name: str) -> bool:
        return scope.visible(name) and matches(name, patterns)

    return Choice(
        None if rule is None else [rule], wanted if tracks or not scope.sees_all else None
    )


def find_alerts(
    scope: Scope,
    view: AlertView,
    rule: str | None,
    tracks: Tracks,
    period: Period,
    limit: int | None,
) -> list[Alert]:
    if limit is not None and limit < 1:
        raise InputError("The limit must be 1 or more.")
    rows = view.during(choose(scope, view, rule, tracks), *period, min(limit or -1, 2**31))
    if tracks and not rows:
        scope.many(tracks, strict=False)  # a misspelt track must not read as an all-clear
    found = list(view.read(rows))
    if len(found) < len(rows):
        message = f"{len(rows) - len(found):,} alerts can't be read. Run `trackseal verify`."
        warnings.warn(message, stacklevel=2)
    return _with_receipts(scope.view, found)


class Feed:
    """The starts and ends from the offset `position` of `alerts` on. By default, those to come."""

    def __init__(
        self, tracks: TrackView, view: AlertView, choice: Choice, position: int | None = None
    ) -> None:
        self._tracks, self._view, self._choice = tracks, view, choice
        end = view.sync()
        self.position = end if position is None else min(position, end)

    def take(self) -> list[AlertEvent]:
        """The next ones, if there are any yet."""
        end, rows, start = self._view.sync(), list[Indexed](), self.position
        while not rows and self.position < end:
            start, self.position = self.position, min(end, self.position + _FEED_RECORDS)
            rows = self._view.changed(self._choice, start, self.position)
        found, events = list(self._view.read(rows)), []
        for (row, _, _), alert in zip(found, _with_receipts(self._tracks, found), strict=True):
            if row.offset >= start:
                events.append(AlertEvent(row.offset, replace(alert, ended_ns=None)))
            if row.end_offset is not None and row.end_offset < self.position:
                events.append(AlertEvent(row.end_offset, alert))
        return sorted(events, key=lambda event: event.offset)

    def __iter__(self) -> Iterator[Alert]:
        while True:
            if not (events := self.take()):
                time.sleep(POLL_S)
            yield from (event.alert for event in events)


def _with_receipts(view: TrackView, found: Sequence[Found]) -> list[Alert]:
    if found:
        view.sync({each.start.partition for each in found} & {*range(view.log.partitions)})
    alerts = []
    for row, start, raised_ns in found:
        shown = start.track, start.from_ns, start.to_ns, start.first_offset
        alerts.append(
            new_alert(start, row.ended_ns, raised_ns, live_segments(view.database, *shown))
        )
    return alerts


def new_alert(start: Start, ended_ns: int | None, raised_ns: int | None, ids: list[bytes]) -> Alert:
    return Alert(
        **start.model_dump(exclude={"from_ns", "to_ns"}),
        ended_ns=ended_ns,
        raised_ns=raised_ns,
        receipts=tuple(id_.hex() for id_ in ids),
    )
