"""The watcher: `observations` in, with `rules` as a side input; `alerts` out.

Ticks in `observations` say from where each edit of the rules applies, and when a silence is judged,
so the same log gives the same alerts. Its clock is the time at which the log took each record.
It resumes from its last snapshot, and raw records are kept until a snapshot has passed them.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from pipeline.agents.hosting.agent import Agent, Environment
from pipeline.events.alerts import Snapshot, encode
from pipeline.events.errors import FormatError
from pipeline.events.names import track_tag
from pipeline.events.records import Barrier, Slices, Tick, decode_record, encode_record
from pipeline.events.topics import Topic
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.interface import APPEND_BYTES, Entry, Log, Record
from pipeline.log.watching import last_snapshot, read_rules, rules_end, watched_until

SNAPSHOT_MS = 300_000
# If a silence fell while no watcher ran, rows that were only held up get this long to arrive.
GRACE_MS = 10_000
_SHORT_BYTES = 100  # no barrier or tick is longer
_WRITTEN_RECORDS = 100_000


class Watcher(Agent):
    """`written` holds alerts that an earlier run appended after the snapshot."""

    name = "watcher"
    reads = Topic.OBSERVATIONS

    def __init__(
        self, log: Log, partition: int, snapshot: Snapshot, written: frozenset[bytes] = frozenset()
    ) -> None:
        with IMPORT_LOCK:
            from pipeline.tracks.watch import Watch  # shapely is slow to import

        self._log, self._partition, self._written = log, partition, written
        rules = read_rules(log, snapshot.rules)
        self._watch = Watch(log.namespace, partition, rules, snapshot.tracks)
        self._next_offset, self._appended_ms = snapshot.offset, snapshot.appended_ms
        self._asked_rules = snapshot.rules
        self._resumed_ms = 2**63

    @classmethod
    def is_needed(cls, log: Log) -> bool:
        return rules_end(log) > 0

    @classmethod
    def resume(cls, environment: Environment, partition: int) -> Self:
        log = environment.log
        # Only where a snapshot was lost can the log start after it.
        start = log.bounds(cls.reads)[partition].start
        start = max(start, watched_until(log, partition) or 0)
        if found := last_snapshot(log, partition):
            snapshot = found[1].model_copy(update={"offset": max(start, found[1].offset)})
            with suppress(ValueError):
                return cls(log, partition, snapshot, _alerts_since(log, snapshot.appended_ms))
        first = Snapshot(offset=start, rules=0, appended_ms=0, tracks=b"")
        return cls(log, partition, first, _alerts_since(log, 0))

    @property
    def next_offset(self) -> int:
        return self._next_offset

    def feed(self, records: Sequence[Record]) -> list[Entry]:
        entries = []
        for offset, appended_ms, value in records:
            before_ms, self._next_offset = self._appended_ms, offset + 1
            self._appended_ms = max(appended_ms, 0) or before_ms  # a damaged record has no time
            keep = self._take(offset, value)
            keep |= self._appended_ms // SNAPSHOT_MS != before_ms // SNAPSHOT_MS
            snapshot = [Entry(Topic.WATCHED, self._partition, self._snapshot())] if keep else []
            values, self._watch.found = map(encode, self._watch.found), []
            entries += [Entry(Topic.ALERTS, 0, v) for v in values if v not in self._written]
            entries += snapshot
        return entries

    def due(self, now_ns: int) -> list[Entry]:
        """A tick for a silence, or for an edit whose writer died before it had ticked."""
        self._resumed_ms = min(self._resumed_ms, now_ms := now_ns // 10**6)
        if (end := rules_end(self._log)) > max(self._asked_rules, self._watch.rules.end):
            tick, self._asked_rules = Tick(rules=end), end
        elif self._watch.silence_is_due(now_ms) and not self._in_grace(now_ms):
            tick = Tick()
        else:
            return []
        return [Entry(self.reads, self._partition, encode_record(tick))]

    def _in_grace(self, now_ms: int) -> bool:
        since_ms = self._resumed_ms
        return now_ms < since_ms + GRACE_MS and self._watch.silence_is_due(since_ms - 2000)

    def _take(self, offset: int, value: bytes) -> bool:
        """Return whether the record calls for a snapshot."""
        if len(value) > _SHORT_BYTES and not self._watch.rules.rules:
            return False
        try:
            record = decode_record(value, self._partition, self._log.partitions)
        except FormatError:
            return False  # the compactor rejects it
        if isinstance(record, Tick):
            return self._take_tick(record)
        if isinstance(record, Slices) and not (record.capture or record.rewritten):
            self._watch.take(record, offset, self._appended_ms)
        return isinstance(record, Barrier)

    def _take_tick(self, tick: Tick) -> bool:
        watch = self._watch
        if tick.rules and tick.rules > watch.rules.end:
            watch.change_rules(read_rules(self._log, tick.rules, watch.rules))
        if tick.forget:
            tag, from_ns, to_ns = tick.forget
            times = {n: t.times_ns() for n, t in watch.tracks.items() if track_tag(n) == tag}
            watch.drop(
                name
                for name, held in times.items()
                if not held or (min(held) <= to_ns and max(held) >= from_ns)
            )
        if before_ms := tick.expire_ms:
            watch.drop(name for name, track in watch.tracks.items() if track.heard_ms < before_ms)
        if tick == Tick():
            watch.judge_silence(self._appended_ms)
        return bool(tick.forget or tick.expire_ms)

    def _snapshot(self) -> bytes:
        watch = self._watch
        watch.drop_idle(self._appended_ms)
        while len(tracks := watch.stored()) > APPEND_BYTES - 256:
            by_age = sorted(watch.tracks, key=lambda name: watch.tracks[name].heard_ms)
            watch.drop(by_age[: len(by_age) // 4 + 1])
        snapshot = Snapshot(
            offset=self._next_offset,
            rules=watch.rules.end,
            appended_ms=self._appended_ms,
            tracks=tracks,
        )
        return encode(snapshot)


def _alerts_since(log: Log, since_ms: int) -> frozenset[bytes]:
    """One that this misses is written twice, which views and webhooks allow for."""
    start, stop = log.bounds(Topic.ALERTS)[0]
    start, found, step = max(start, stop - _WRITTEN_RECORDS), set(), 16
    while stop > start:
        records = list(log.scan(Topic.ALERTS, 0, max(start, stop - step), stop))
        found |= {record.value for record in records}
        if records and records[0].appended_ms < since_ms:
            break
        stop, step = stop - step, min(step * 4, 4096)
    return frozenset(found)
