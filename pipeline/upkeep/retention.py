"""Expiring source records. Their segments stay, and become `signed`."""

import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.events.errors import InputError
from pipeline.events.times import SECOND_NS
from pipeline.events.topics import Topic
from pipeline.log.interface import Log
from pipeline.upkeep.backend import Backend
from pipeline.views.tracks.summaries import checkpoints_after, segments_from

_DAY_NS = 86_400 * SECOND_NS


@dataclass(frozen=True, slots=True)
class Pruned:
    """`segments` lost their source. `records` counts those of observations, drafts and rejects."""

    before_ns: int
    segments: int
    records: int
    dry_run: bool


def apply_retention(backend: Backend) -> Pruned | None:
    """Prune as the `retention_days` setting says, if it is set."""
    days = backend.retention_days
    return None if days is None else prune(backend, days)


def prune(backend: Backend, older_than_days: float | None, *, dry_run: bool = False) -> Pruned:
    """Expire what was appended before then, in whole epochs, and never what is unprocessed."""
    from pipeline.agents.router import routed_offset  # a query shouldn't wait for YAML to load

    days = backend.retention_days if older_than_days is None else older_than_days
    if days is None or not 0 <= days <= 36_500:
        raise InputError(
            "Say how old the source must be: --older-than DAYS (0 for all that is checkpointed), "
            "or retention_days in trackseal.toml."
        )
    log, before_ns = backend.log, time.time_ns() - round(days * _DAY_NS)
    reader = backend.tracks.reader()
    cuts, segments = [], 0
    for partition, (start, _) in enumerate(log.bounds(Topic.OBSERVATIONS)):
        ends = [
            checkpoint.end for checkpoint in checkpoints_after(reader.database, partition, start)
        ]
        cut = _last_old(log, Topic.OBSERVATIONS, partition, ends, before_ns) or start
        for id_ in segments_from(reader.database, partition, start, cut):
            # This raises for a damaged segment, whose source is all that could replace it.
            reader.segments.envelope(id_)
            segments += 1
        cuts.append((Topic.OBSERVATIONS, partition, start, cut))
    routed = routed_offset(log, backend.keys.trust())
    for topic in (Topic.DRAFTS, Topic.REJECTS):
        start, end = log.bounds(topic)[0]
        stop = min(end, routed) if topic is Topic.DRAFTS else end
        cut = _last_old(log, topic, 0, range(start + 1, stop + 1), before_ns) or start
        cuts.append((topic, 0, start, cut))
    for topic, partition, start, cut in cuts:
        if cut > start and not dry_run:
            log.expire(topic, partition, cut)
    return Pruned(before_ns, segments, sum(cut - start for *_, start, cut in cuts), dry_run)


def _last_old(
    log: Log, topic: Topic, partition: int, ends: Sequence[int], before_ns: int
) -> int | None:
    """The last of `ends` whose record just before was appended by `before_ns`."""

    def is_recent(end: int) -> bool:
        records = log.read(topic, partition, end - 1, end)
        return any(record.appended_ms * 1_000_000 > before_ns for record in records)

    count = bisect_left(ends, True, key=is_recent)
    return ends[count - 1] if count else None
