"""Erasing and expiring alerts, and what the watcher remembers. Callers hold the upkeep lock."""

from collections.abc import Sequence

from pipeline.events.alerts import Withdrawal, encode
from pipeline.events.names import track_tag
from pipeline.events.records import Tick, encode_record
from pipeline.events.topics import Topic, partition_of
from pipeline.log.interface import Entry
from pipeline.log.watching import drop_old_snapshots, first_alert_after, rules_end
from pipeline.queries.scope import Period
from pipeline.upkeep.backend import Backend

_IDS_IN_A_RECORD = 500  # each record is one call of a webhook


def forget_alerts(backend: Backend, track: str, period: Period) -> int:
    """Remove the track's alerts that reach into the period, and return their count."""
    log = backend.log
    if not rules_end(log):
        return 0
    _tell_watcher(
        backend, [partition_of(track, log.partitions)], Tick(forget=(track_tag(track), *period))
    )
    (view := backend.alerts).sync()
    found = view.of_track(track, *period)
    for start in range(0, len(found), _IDS_IN_A_RECORD):
        rows = found[start : start + _IDS_IN_A_RECORD]
        ends = [row.end_offset for row in rows if row.end_offset is not None]
        log.remove(Topic.ALERTS, 0, [*(row.offset for row in rows), *ends, *view.repeats(rows)])
        withdrawal = Withdrawal(ids=tuple(row.id.hex() for row in rows))
        log.append([Entry(Topic.ALERTS, 0, encode(withdrawal))])
    view.sync()
    return len(found)


def expire_alerts(backend: Backend, before_ms: int, *, tracks_went: bool) -> None:
    """Remove the alerts raised by then. If any segments went too, so do the tracks' last fixes."""
    log = backend.log
    if not rules_end(log):
        return
    if tracks_went:
        _tell_watcher(backend, range(log.partitions), Tick(expire_ms=before_ms))
    if (cut := first_alert_after(log, before_ms)) > log.bounds(Topic.ALERTS)[0].start:
        log.expire(Topic.ALERTS, 0, cut)
        backend.alerts.sync()


def _tell_watcher(backend: Backend, partitions: Sequence[int], tick: Tick) -> None:
    """Return once the only snapshots left are from after the tick."""
    log = backend.log
    offsets = log.append([Entry(Topic.OBSERVATIONS, p, encode_record(tick)) for p in partitions])
    with backend.agents.running():
        for partition, offset in zip(partitions, offsets, strict=True):
            backend.wait_for_watcher(partition, offset)
            drop_old_snapshots(log, partition)
            if tick.forget and not backend.broker:
                log.rewrite(Topic.OBSERVATIONS, partition, {offset: encode_record(Tick())})
