"""What a store takes on disk, by tier, and how fast that grows. Nothing here reads all history."""

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pipeline.events.errors import TracksealError
from pipeline.events.topics import Topic
from pipeline.log.disk import MIB, used_bytes
from pipeline.log.source import Source
from pipeline.tracks.resolution import rounding_saves
from pipeline.upkeep.backend import Backend
from pipeline.views.tracks import summaries

_HOUR_MS = 3_600_000
_DAY_MS = 24 * _HOUR_MS
# The folder may be one that holds the user's own files too.
_OWN_FILES = ("log.*", "tokens.db*", "folders.db*", "key.pem", "trusted", "*.lock")


class DiskUse(NamedTuple):
    """On Kafka the tiers count every replica, and are None if the brokers won't say."""

    view_bytes: int
    growth_bytes_per_day: int
    disk_bytes: int | None = None
    raw_bytes: int | None = None
    packed_bytes: int | None = None
    segment_bytes: int | None = None
    other_bytes: int | None = None
    advice: tuple[str, ...] = ()


def disk_use(backend: Backend) -> DiskUse:
    folder, sizes = backend.folder, backend.log.stored_bytes()
    views = _at_rest(folder / "views")
    growth = _growth(backend, views)
    if sizes is None:
        return DiskUse(view_bytes=views, growth_bytes_per_day=growth)
    files = {path for pattern in _OWN_FILES for path in folder.glob(pattern)}
    total = views + sum(map(_at_rest, files)) + (folder.stat().st_blocks * 512)
    total += sum(sizes.values()) if backend.broker else 0
    raw, packed = sizes[Topic.OBSERVATIONS], sizes[Topic.PACKED] + sizes[Topic.PACKS]
    segments = sizes[Topic.SEGMENTS]
    other = max(0, total - views - raw - packed - segments)
    total = views + raw + packed + segments + other
    advice = _advice(backend) if raw + packed >= MIB else ()
    return DiskUse(
        disk_bytes=total,
        raw_bytes=raw,
        packed_bytes=packed,
        segment_bytes=segments,
        view_bytes=views,
        other_bytes=other,
        growth_bytes_per_day=growth,
        advice=advice,
    )


def _at_rest(path: Path) -> int:
    """Without SQLite's shared memory, whose files last only while someone, like us, reads."""
    return used_bytes(path, but="*-shm")


def _growth(backend: Backend, view_bytes: int) -> int:
    """What the last day's epochs take, but for the tiers in which retention now frees as much."""
    database, now_ms = backend.tracks.database, time.time_ns() // 10**6
    compact = source_bytes = 0
    first_ms = now_ms
    for partition in range(backend.log.partitions):
        first_ms = min(first_ms, summaries.first_appended_ms(database, partition) or now_ms)
        start = summaries.last_checkpoint_by(database, partition, now_ms - _DAY_MS)
        compact += summaries.bytes_since(database, partition, start)[0]
        source = Source(backend.log, partition)
        if (last := source.last_pack()) and last.checkpoint.end > start:
            before = source.last_pack(lambda pack: pack.checkpoint.end <= start)  # noqa: B023
            source_bytes += last.total_bytes - (before.total_bytes if before else 0)
            start = last.checkpoint.end
        source_bytes += summaries.bytes_since(database, partition, start)[1]

    def is_kept(days: float | None) -> bool:
        return days is None or now_ms - first_ms < days * _DAY_MS

    if not is_kept(backend.track_retention_days):
        return 0
    all_compact = max(compact, summaries.compact_bytes(database), 1)
    added = compact + view_bytes * compact / all_compact
    added += source_bytes if is_kept(backend.retention_days) else 0
    if summaries.has_live_segments(database):  # a young fleet goes on at its rate so far
        added *= _DAY_MS / min(max(now_ms - first_ms + backend.epoch_s * 1000, _HOUR_MS), _DAY_MS)
    return round(added)


def _advice(backend: Backend) -> tuple[str, ...]:
    id_ = summaries.recent_large_segment(backend.tracks.database)
    if id_ is None or (saves := backend.part(_savings)(id_)) < 0.5:
        return ()
    return (
        f"Rounding new rows to 1 mm would save about {saves:.0%} of their packed bytes. "
        "To do so, set resolution_m = 0.001 under [policy] in trackseal.toml.",
    )


def _savings(backend: Backend) -> Callable[[bytes], float]:
    @lru_cache(1)
    def of(id_: bytes) -> float:
        try:
            reader = backend.tracks.reader([], strict=False)
            return max(rounding_saves(r) for _, r in reader.source([reader.segments.load(id_)]))
        except TracksealError:  # it was pruned or is damaged, which `status` says elsewhere
            return 0.0

    return of
