"""The topics, and which partition a track belongs to."""

from enum import StrEnum
from functools import lru_cache


class Topic(StrEnum):
    OBSERVATIONS = "observations"
    PACKED = "packed"
    PACKS = "packs"
    SEGMENTS = "segments"
    REJECTS = "rejects"
    ANNOTATIONS = "annotations"
    SITE = "site"
    MAPS = "maps"
    RULES = "rules"
    ALERTS = "alerts"
    WATCHED = "watched"
    DELIVERIES = "deliveries"
    DRAFTS = "drafts"
    INBOX_GLOBAL = "inbox.global"
    INBOX_TASK_FAMILY = "inbox.task-family"
    INBOX_TASK_SPECIFIC = "inbox.task-specific"
    DECISIONS = "decisions"
    MEMORY = "memory"
    RUNS = "runs"
    # Only the log on Kafka uses these two, for what SQLite and a file system do by themselves.
    RESTORED = "restored"
    LOCKS = "locks"

    @property
    def expires(self) -> bool:
        """Whether its oldest records leave."""
        return self in _EXPIRING

    @property
    def compacted(self) -> bool:
        """Whether single records can be removed from it on Kafka."""
        return self in (Topic.PACKED, Topic.ALERTS) or not self.expires

    def partitions(self, track_partitions: int) -> int:
        """Tracks are spread out. The other topics are small, and one order keeps them simple."""
        return track_partitions if self in _OF_TRACKS else 1


_OF_TRACKS = {Topic.OBSERVATIONS, Topic.PACKED, Topic.PACKS, Topic.SEGMENTS, Topic.WATCHED}
_EXPIRING = {
    Topic.OBSERVATIONS,
    Topic.PACKED,
    Topic.REJECTS,
    Topic.ALERTS,
    Topic.WATCHED,
    Topic.DELIVERIES,
    Topic.DRAFTS,
    Topic.LOCKS,
}


def topic_name(namespace: str, topic: Topic) -> str:
    return f"{namespace}.{topic}"


def partition_of(track: str, partitions: int) -> int:
    """The partition that Kafka's default partitioner gives the track's name as a key."""
    return (_murmur2(track) & 0x7FFFFFFF) % partitions


@lru_cache(maxsize=65_536)
def _murmur2(name: str) -> int:
    # aiokafka has this too, but importing it would triple the start-up time of a query.
    data, factor, word = name.encode(errors="replace"), 0x5BD1E995, 0xFFFFFFFF
    state = 0x9747B28C ^ len(data)
    whole = len(data) & ~3
    for start in range(0, whole, 4):
        mixed = int.from_bytes(data[start : start + 4], "little") * factor & word
        state = (state * factor ^ (mixed ^ mixed >> 24) * factor) & word
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * factor & word
    state = (state ^ state >> 13) * factor & word
    return state ^ state >> 15
