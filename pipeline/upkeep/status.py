"""How a store is doing, and what it refused."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from pipeline.events.errors import InputError, StoreError
from pipeline.events.names import first_few, matches
from pipeline.events.topics import Topic
from pipeline.log.interface import Log
from pipeline.queries.scope import Scope
from pipeline.upkeep.backend import Backend
from pipeline.upkeep.disk_use import disk_use
from pipeline.upkeep.webhooks import WebhookStatus, webhook_status
from pipeline.views.rejects import LoggedReject, RejectCounts, newest_rejects
from pipeline.views.tracks.damage import REMEDY, failed_segments, known_faults
from pipeline.views.tracks.epochs import last_checkpoint
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.summaries import Sizes, sizes_by_track, store_totals
from pipeline.views.tracks.view import TrackView

_OVERDUE_S = 120
_NAMES_SHOWN = 10
_MEMORY_TOPICS = (Topic.DRAFTS, Topic.DECISIONS)


@dataclass(frozen=True, slots=True)
class PartitionStatus:
    """`head` is the last checkpoint's id. `lag` records follow it, the oldest `lag_s` old."""

    partition: int
    end_offset: int
    lag: int
    lag_s: float
    head: str | None
    checkpoint_ns: int | None


@dataclass(frozen=True, slots=True)
class Status:
    """`observations` includes the `provisional` ones; the sizes count only what is checkpointed.

    `coverage` is the share of segments that are not known to be damaged or lost. `disk_bytes` is
    the sum of the five sizes after it. What concerns all tracks (lag, checkpoints, erasures,
    partitions, the disk) is None or empty for a scoped token.
    """

    log: str
    namespace: str
    tracks: int
    observations: int
    provisional: int
    open_windows: int
    segments: int
    anchors: int
    dense_bytes: int
    compact_bytes: int
    saved_bytes: int
    coverage: float
    erased: int | None
    lag: int | None
    lag_s: float | None
    last_checkpoint_ns: int | None
    rejects: dict[str, int]
    partitions: tuple[PartitionStatus, ...]
    problems: tuple[str, ...]
    lost: int | None = None
    disk_bytes: int | None = None
    raw_bytes: int | None = None
    packed_bytes: int | None = None
    segment_bytes: int | None = None
    view_bytes: int | None = None
    other_bytes: int | None = None
    growth_bytes_per_day: int | None = None
    advice: tuple[str, ...] = ()
    webhooks: tuple[WebhookStatus, ...] = ()


def status(backend: Backend, scope: Scope) -> Status:
    view, whole = backend.tracks, scope.sees_all
    problems = []
    try:
        reader = view.reader(strict=False)
        problems += damage_problems(scope, reader)
        starts = [reader.tails[partition].start for partition in range(backend.log.partitions)]
        live = {
            track: sum(span[3] for span in tail.spans(track))
            for tail in reader.tails.values()
            for track in filter(scope.visible, tail.tracks())
        }
    except StoreError as error:
        # The backlog is too long to read. Report the rest all the same, if the view works.
        view.open()
        starts, live = [view.head(p).end for p in range(backend.log.partitions)], {}
        if whole:
            problems.append(str(error))
    sealed = {t: s for t, s in sizes_by_track(view.database, starts).items() if scope.visible(t)}
    sums = [sum(getattr(sizes, name) for sizes in sealed.values()) for name in Sizes._fields]
    segments, observations, anchors, dense_bytes, compact_bytes, _ = sums
    erased, lost, checkpoint_bytes = store_totals(view.database) if whole else (None, None, 0)
    failed, absent = failed_segments(view.database, lambda t: scope.visible(t) if t else whole)
    expected = segments + absent + (lost or 0)
    compact_bytes += checkpoint_bytes
    partitions = _partitions(backend, view) if whole else ()
    lag_s = max((partition.lag_s for partition in partitions), default=None)
    sealed_at = [p.checkpoint_ns for p in partitions if p.checkpoint_ns is not None]
    webhooks, unsent = webhook_status(backend) if whole else ((), [])
    return Status(
        log="kafka" if backend.broker else "embedded",
        namespace=backend.log.namespace,
        tracks=len(sealed.keys() | live.keys()),
        observations=observations + sum(live.values()),
        provisional=sum(live.values()),
        open_windows=len(live),
        segments=segments,
        anchors=anchors,
        dense_bytes=dense_bytes,
        compact_bytes=compact_bytes,
        saved_bytes=dense_bytes - compact_bytes,
        coverage=(segments - failed) / expected if expected else 1.0,
        erased=erased,
        lag=sum(partition.lag for partition in partitions) if whole else None,
        lag_s=lag_s,
        last_checkpoint_ns=max(sealed_at, default=None),
        rejects=_rejects_by_reason(backend, scope),
        partitions=partitions,
        problems=(*problems, *(_problems(backend, partitions) if whole else ()), *unsent),
        webhooks=webhooks,
        lost=lost,
        **(disk_use(backend)._asdict() if whole else {}),
    )


def damage_problems(scope: Scope, reader: TrackReader) -> list[str]:
    """A scoped token hears only of damage that may touch its tracks, and not of its cause."""
    faults = known_faults(reader.database)
    holes = [(hole.suspect.track, hole.partition, hole.reason) for hole in reader.holes]
    found = [*((f.track, f.partition, f.reason) for f in faults), *holes]
    if found and not scope.sees_all:
        mine = scope.partitions(reader)
        found = [(f.track, f.partition, "") for f in faults if f.concerns(scope.visible, mine)]
        found += [(t, p, "") for t, p, _ in holes if (scope.visible(t) if t else p in mine)]
    if not found:
        return []
    tracks = sorted({track for track, _, _ in found if track})
    whose = f", among them records of {first_few(tracks, _NAMES_SHOWN)}" if tracks else ""
    parts = f"Stored records fail their checks{whose}.", found[0][2], REMEDY
    return [" ".join(filter(None, parts))]


def rejects(
    scope: Scope,
    reason: str | None = None,
    track: str | None = None,
    limit: int = 100,
    *,
    of_memory: bool = True,
) -> list[LoggedReject]:
    """The newest first. `track` is a name or a pattern. Memory's may quote any robot's drafts."""
    if limit < 1:
        raise InputError("The limit must be 1 or more.")
    patterns = [track or ""]
    linked = scope.links() if track else {}
    members = {name for link in linked if matches(link, patterns) for name in linked[link]}

    def wanted(reject: LoggedReject) -> bool:
        if not of_memory and reject.source in _MEMORY_TOPICS:
            return False
        name = reject.track or ""
        named = track in (None, name) or name in members or (bool(name) and matches(name, patterns))
        return named and reason in (None, reject.reason) and _shows(scope, reject.track)

    return list(islice(filter(wanted, newest_rejects(scope.view.log)), min(limit, 2**31)))


def _shows(scope: Scope, track: str | None) -> bool:
    """A reject with no track may quote anyone's data."""
    return scope.sees_all if track is None else scope.visible(track)


def _reject_counts(backend: Backend) -> RejectCounts:
    return RejectCounts(backend.log)


def _rejects_by_reason(backend: Backend, scope: Scope) -> dict[str, int]:
    reasons: Counter[str] = Counter()
    for (reason, track), count in backend.part(_reject_counts).count().items():
        if _shows(scope, track):
            reasons[reason] += count
    return dict(reasons.most_common())


def _partitions(backend: Backend, view: TrackView) -> tuple[PartitionStatus, ...]:
    log, found = backend.log, []
    for partition, (_, end) in enumerate(log.bounds(Topic.OBSERVATIONS)):
        last = last_checkpoint(view.database, partition)
        done, head, sealed_ns = (
            (last.end, last.id.hex(), last.barrier_ns) if last else (0, None, None)
        )
        if last and sealed_ns is None:  # a replay's barrier has no time
            sealed_ns = _appended_ns(log, Topic.SEGMENTS, partition, last.cursor - 1, last.cursor)
        oldest_ns = _appended_ns(log, Topic.OBSERVATIONS, partition, done, end)
        lag_s = max(0.0, (time.time_ns() - oldest_ns) / 1e9) if oldest_ns else 0.0
        lag = max(0, end - done)
        found.append(PartitionStatus(partition, end, lag, round(lag_s, 3), head, sealed_ns))
    return tuple(found)


def _appended_ns(log: Log, topic: Topic, partition: int, start: int, stop: int) -> int | None:
    records = log.read(topic, partition, start, stop, 1) if start < stop else []
    return records[0].appended_ms * 1_000_000 if records else None


def _clock_behind_s(log: Log, partitions: Sequence[PartitionStatus]) -> float:
    """How far this machine's clock is behind the records that wait for a checkpoint."""
    waiting = ((p.partition, p.end_offset - p.lag, p.end_offset) for p in partitions)
    appended = [_appended_ns(log, Topic.OBSERVATIONS, *offsets) for offsets in waiting]
    return (max(filter(None, appended), default=0) - time.time_ns()) / 1e9


def _unwatched_s(backend: Backend, partitions: Sequence[PartitionStatus]) -> float:
    ends = ((each.partition, each.end_offset) for each in partitions)
    waiting = ((p, backend.processed_until(p, end), end) for p, end in ends)
    appended = [_appended_ns(backend.log, Topic.OBSERVATIONS, *offsets) for offsets in waiting]
    return (time.time_ns() - min(filter(None, appended), default=time.time_ns())) / 1e9


def _problems(backend: Backend, partitions: Sequence[PartitionStatus]) -> list[str]:
    problems = backend.log.problems()
    lag_s = max(partition.lag_s for partition in partitions)
    if (behind_s := _clock_behind_s(backend.log, partitions)) > _OVERDUE_S:
        problems.append(
            f"This machine's clock is {behind_s / 60:,.0f} min behind the log's records, so it may "
            "have stepped back, and live rows may be refused as `future`. Check the clock."
        )
    if isinstance(error := backend.agents.failure(), StoreError):
        problems.append(f"The agents are stuck. {error}")
    elif error:
        problems.append(f"The agents are stuck on a {type(error).__name__}. Run `trackseal flush`.")
    if lag_s > backend.epoch_s + _OVERDUE_S:
        remedy = "Start `trackseal worker`" if backend.broker else "Run `trackseal flush`"
        problems.append(f"Records have waited {lag_s / 60:,.0f} min for a checkpoint. {remedy}.")
    elif (lag_s := _unwatched_s(backend, partitions)) > backend.epoch_s + _OVERDUE_S:
        problems.append(
            f"Records have waited {lag_s / 60:,.0f} min for the watcher, so alerts may be missing. "
            "Check that every worker is of this release, and its log."
        )
    return problems
