"""Trying a rule on a past period, with the watcher's own code."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pipeline.events.alerts import End, Start
from pipeline.events.errors import LimitError, validated
from pipeline.events.records import Slices
from pipeline.events.rules import CONDITIONS, Rule, RuleEdit, RuleSet, watches
from pipeline.events.state import LOOKBACK_NS
from pipeline.events.topics import partition_of
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.watching import read_rules
from pipeline.queries.alerts import Alert, new_alert
from pipeline.queries.rules import (
    Definition,
    find_rule,
    new_rule,
    shapes_of,
    stored_patterns,
    warn_if_blind,
)
from pipeline.queries.scope import Period, Scope
from pipeline.views.tracks.epochs import segment_row
from pipeline.views.tracks.reader import TrackReader

if TYPE_CHECKING:
    from pipeline.tracks.watch import Watch

TRIED_ROWS = 20_000_000
TRIED_ALERTS = 100_000


def try_rule(scope: Scope, name: str | None, given: Definition, period: Period) -> list[Alert]:
    """What the rule would have raised, had each row of the period arrived at its own time."""
    with IMPORT_LOCK:
        from pipeline.tracks.watch import Watch  # shapely is slow to import

    rules, log, rule = RuleSet(), scope.view.log, _rule_to_try(scope, name, given)
    rules.apply(RuleEdit(added=rule, zones=shapes_of(scope, rule)))
    reader, names = scope.many(None, strict=False)
    names = [each for each in names if watches(rule, each)]
    early = period[0] - LOOKBACK_NS if rule.state else period[0]
    ids = {name: reader.segments_of([name], early, period[1]) for name in names}
    rows = sum(segment_row(reader.database, i).observations for own in ids.values() for i in own)
    if rows > TRIED_ROWS:
        raise LimitError(
            f"That is {rows:,} observations, and a rule is tried on at most {TRIED_ROWS:,}. "
            "Narrow it with --from, --to or --track."
        )
    alerts: list[Alert] = []
    for name in names:
        reader.require_whole(name, *period)
        watch, lasts = Watch(log.namespace, partition_of(name, log.partitions), rules), {}
        for record, offsets in _records(reader, name, ids[name], period):
            lasts[offsets.start] = offsets[-1]
            _replay(watch, record, offsets.start, rule.silent_for_s)
            if len(alerts) + len(watch.found) // 2 > TRIED_ALERTS:
                raise LimitError(f"It would raise over {TRIED_ALERTS:,} alerts. Narrow it.")
        if (track := watch.tracks.get(name)) and track.last:
            track.heard_ms = track.last.t_ns // 10**6
            watch.judge_silence(min(period[1], time.time_ns()) // 10**6)
        ends = {each.id: each.t_ns for each in watch.found if isinstance(each, End)}
        for start in (each for each in watch.found if isinstance(each, Start)):
            if ends.get(start.id, period[0]) >= period[0]:
                ids_ = reader.segments_of([name], start.from_ns, start.to_ns)
                alert = new_alert(start, ends.get(start.id), None, ids_)
                alerts.append(replace(alert, last_offset=lasts[alert.last_offset]))
    if not alerts:
        warn_if_blind(scope, rule, period[1])
    return sorted(alerts, key=lambda alert: alert.t_ns)


def _rule_to_try(scope: Scope, name: str | None, given: Definition) -> Rule:
    """With no condition given, the stored rule of that name, narrowed as `given` says."""
    if tracks := given.get("track"):
        scope.many(tracks, strict=False)  # a misspelt track must not read as an all-clear
    if name is None or any(given.get(each) is not None for each in CONDITIONS):
        return new_rule(scope, name or "test", given)
    stored = find_rule(read_rules(scope.view.log).rules.values(), name)
    narrowed = {key: value for key, value in given.items() if value is not None and key != "track"}
    narrowed["tracks"] = stored_patterns(scope, tracks) or stored.tracks
    return validated(Rule, "The rule", **stored.model_dump() | narrowed)


def _records(
    reader: TrackReader, track: str, ids: Sequence[bytes], period: Period
) -> Iterator[tuple[Slices, range]]:
    """The track's windows in the period, each in order of time, with their offsets."""

    def windows() -> Iterator[tuple[Slices, range]]:
        for id_ in sorted(ids, key=lambda id_: segment_row(reader.database, id_).from_ns):
            segment = reader.segments.load(id_)
            if segment.receipt.last_offset < reader.tail(track).start:
                ((_, rows),) = reader.source([segment])
                state = {track: segment.changes}
                record = Slices([track], [len(rows)], [segment.policy], rows, changes=state)
                yield record, segment.receipt.offsets
        for window, _ in reader.tail(track).windows(track):
            rows, changes = reader.tail(track).contents(window)
            record = Slices([track], [len(rows)], [window.policy], rows, changes={track: changes})
            yield record, range(window.first_offset, window.last_offset + 1)

    for record, offsets in windows():
        t_ns = record.rows.t_ns
        order = np.argsort(t_ns, kind="stable")
        rows = record.rows.take(order[(t_ns[order] >= period[0]) & (t_ns[order] <= period[1])])
        changes = {track: [c for c in record.changes[track] if c.t_ns <= period[1]]}
        yield replace(record, counts=[len(rows)], rows=rows, changes=changes), offsets


def _replay(watch: "Watch", record: Slices, offset: int, silent_for_s: float | None) -> None:
    """Rows after a silence arrive on their own, at their own time."""
    t_ns = record.rows.t_ns
    cuts = (np.flatnonzero(np.diff(t_ns) >= (silent_for_s or np.inf) * 1e9) + 1).tolist()
    for start, stop in zip([0, *cuts], [*cuts, len(t_ns)], strict=True):
        part = replace(record, counts=[stop - start], rows=record.rows.take(slice(start, stop)))
        watch.take(part, offset, -(-int(t_ns[start]) // 10**6) if stop > start else 0)
