"""How a store is doing, and what it refused."""

import time
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice

from pipeline.api.context import Context
from pipeline.api.scope import Scope
from pipeline.events.errors import InputError, StoreError
from pipeline.events.topics import Topic
from pipeline.views.rejects import LoggedReject, RejectCounts, newest_rejects
from pipeline.views.tracks import TrackView

__all__ = ["LoggedReject", "PartitionStatus", "Status", "rejects", "status"]

_OVERDUE_S = 120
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

    `coverage` is the share of segments whose signature and checkpoint hold. What concerns all
    tracks (lag, checkpoints, erasures, partitions) is None or empty for a scoped token.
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


def status(scope: Scope) -> Status:
    context, whole = scope.context, scope.sees_all
    view = context.tracks
    problems = []
    try:
        reading = view.reading(strict=False)
        starts = [reading.tails[partition].start for partition in range(context.log.partitions)]
        live = {
            track: sum(span[3] for span in tail.spans(track))
            for tail in reading.tails.values()
            for track in filter(scope.visible, tail.tracks())
        }
    except StoreError as error:
        # A backlog too long to read is just when the rest is wanted.
        starts, live = [view.head(p).end for p in range(context.log.partitions)], {}
        problems.append(str(error))
    sealed = {row[0]: row[1:] for row in _sealed(view, starts) if scope.visible(row[0])}
    sums = [sum(row[column] for row in sealed.values()) for column in range(5)]
    segments, observations, anchors, dense_bytes, compact_bytes = sums
    erased, failed, checkpoint_bytes = _totals(view) if whole else (None, 0, 0)
    compact_bytes += checkpoint_bytes
    partitions = _partitions(context, view) if whole else ()
    lag_s = max((partition.lag_s for partition in partitions), default=None)
    sealed_at = [p.checkpoint_ns for p in partitions if p.checkpoint_ns is not None]
    return Status(
        log="kafka" if context.settings.broker else "embedded",
        namespace=context.log.namespace,
        tracks=len(sealed.keys() | live.keys()),
        observations=observations + sum(live.values()),
        provisional=sum(live.values()),
        open_windows=len(live),
        segments=segments,
        anchors=anchors,
        dense_bytes=dense_bytes,
        compact_bytes=compact_bytes,
        saved_bytes=dense_bytes - compact_bytes,
        coverage=segments / (segments + failed) if failed else 1.0,
        erased=erased,
        lag=sum(partition.lag for partition in partitions) if whole else None,
        lag_s=lag_s,
        last_checkpoint_ns=max(sealed_at, default=None),
        rejects=_rejects_by_reason(scope),
        partitions=partitions,
        problems=(*problems, *_problems(context, view, failed, lag_s or 0)) if whole else (),
    )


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

    def wanted(reject: LoggedReject) -> bool:
        if not of_memory and reject.source in _MEMORY_TOPICS:
            return False
        name = reject.track or ""
        named = track in (None, name) or (bool(name) and fnmatchcase(name, track or ""))
        return named and reason in (None, reject.reason) and _shows(scope, reject.track)

    return list(islice(filter(wanted, newest_rejects(scope.context.log)), min(limit, 2**31)))


def _shows(scope: Scope, track: str | None) -> bool:
    """A reject with no track may quote anyone's data."""
    return scope.sees_all if track is None else scope.visible(track)


def _reject_counts(context: Context) -> RejectCounts:
    return RejectCounts(context.log)


def _rejects_by_reason(scope: Scope) -> dict[str, int]:
    reasons: Counter[str] = Counter()
    for (reason, track), count in scope.context.shared(_reject_counts).count().items():
        if _shows(scope, track):
            reasons[reason] += count
    return dict(reasons.most_common())


def _sealed(view: TrackView, starts: list[int]) -> list[tuple[str, int, int, int, int, int]]:
    """Each track's segments, observations, anchors, dense and compact bytes before `starts`."""
    return view.database.query(
        "SELECT track, count(*), sum(observations), sum(anchors), sum(dense_bytes), sum(bytes) "
        "FROM segments JOIN (SELECT id, sum(observations) AS observations FROM spans GROUP BY id) "
        "USING (id) WHERE last_offset < json_extract(?, '$[' || partition || ']') GROUP BY track",
        (str(starts),),
    )


def _totals(view: TrackView) -> tuple[int | None, int, int]:
    erased, failed, checkpoint_bytes = view.database.query(
        "SELECT (SELECT count(*) FROM erased), (SELECT count(*) FROM missing), "
        "(SELECT total(length(envelope)) FROM checkpoints)"
    )[0]
    return erased, failed, int(checkpoint_bytes)


def _partitions(context: Context, view: TrackView) -> tuple[PartitionStatus, ...]:
    log, found = context.log, []
    for partition, (_, end) in enumerate(log.bounds(Topic.OBSERVATIONS)):
        rows = view.database.query(
            "SELECT end, lower(hex(id)), cursor, barrier_ns FROM checkpoints WHERE partition = ? "
            "ORDER BY start DESC LIMIT 1",
            (partition,),
        )
        done, head, cursor, sealed_ns = rows[0] if rows else (0, None, 0, None)
        if head and sealed_ns is None:  # a replay's barrier has no time
            sealed_ns = _appended_ns(context, Topic.SEGMENTS, partition, cursor - 1, cursor)
        oldest_ns = _appended_ns(context, Topic.OBSERVATIONS, partition, done, end)
        lag_s = max(0.0, (time.time_ns() - oldest_ns) / 1e9) if oldest_ns else 0.0
        lag = max(0, end - done)
        found.append(PartitionStatus(partition, end, lag, round(lag_s, 3), head, sealed_ns))
    return tuple(found)


def _appended_ns(
    context: Context, topic: Topic, partition: int, start: int, stop: int
) -> int | None:
    records = context.log.read(topic, partition, start, stop, 1) if start < stop else []
    return records[0].appended_ms * 1_000_000 if records else None


def _problems(context: Context, view: TrackView, failed: int, lag_s: float) -> list[str]:
    problems = []
    if failed or any(map(view.doubt, range(context.log.partitions))):
        problems.append("Some segments or checkpoints fail their checks. Run `trackseal verify`.")
    if isinstance(error := context.agents_error, StoreError):
        problems.append(f"The agents are stuck. {error}")
    elif error:
        problems.append(f"The agents are stuck on a {type(error).__name__}. Run `trackseal flush`.")
    if lag_s > context.settings.epoch_s + _OVERDUE_S:
        remedy = "Start `trackseal worker`" if context.settings.broker else "Run `trackseal flush`"
        problems.append(f"Records have waited {lag_s / 60:,.0f} min for a checkpoint. {remedy}.")
    return problems
