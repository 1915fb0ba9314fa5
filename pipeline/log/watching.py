"""The watcher's topics. A record that can't be read is passed over."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress

from pipeline.events.alerts import Deliveries, Snapshot, decode
from pipeline.events.errors import FormatError
from pipeline.events.records import Tick, encode_record
from pipeline.events.rules import RuleEdit, RuleSet, decode_edit, encode_edit
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log

# Held while rules or zones are edited, since each edit depends on the other's.
RULES_LOCK = "rules"
# A paused worker may wake and write an old record, so a topic's last needn't be the latest.
_LAST_RECORDS = 4


def rules_end(log: Log) -> int:
    """It is 0 until the first rule, and until then the watcher doesn't run."""
    return log.bounds(Topic.RULES)[0].end


def read_rules(log: Log, end: int | None = None, since: RuleSet | None = None) -> RuleSet:
    """The rules as of the offset `end`. `since` is an earlier result, to go on from."""
    found = RuleSet(since.end, dict(since.rules), dict(since.shapes)) if since else RuleSet()
    end = rules_end(log) if end is None else min(end, rules_end(log))
    for edit in _edits(log, found.end, end):
        found.apply(edit)
    found.end = max(found.end, end)
    return found


def append_edit(log: Log, edit: RuleEdit) -> None:
    """Store the edit, and tell each partition's watcher. The caller holds RULES_LOCK."""
    if not rules_end(log):
        ends = tuple(end for _, end in log.bounds(Topic.OBSERVATIONS))
        edit = edit.model_copy(update={"ends": ends})
    (offset,) = log.append([Entry(Topic.RULES, 0, encode_edit(edit))])
    tick = encode_record(Tick(rules=offset + 1))
    log.append([Entry(Topic.OBSERVATIONS, partition, tick) for partition in range(log.partitions)])


def last_snapshot(log: Log, partition: int) -> tuple[int, Snapshot] | None:
    """The watcher's latest snapshot, and its offset in `watched`."""
    start, end = log.bounds(Topic.WATCHED)[partition]
    records = log.scan(Topic.WATCHED, partition, max(start, end - _LAST_RECORDS), end)
    found = []
    for offset, _, value in records:
        with suppress(FormatError):
            found.append((offset, decode(value, Snapshot)))
    return max(found, key=lambda pair: (pair[1].offset, pair[0]), default=None)


def watched_until(log: Log, partition: int) -> int | None:
    """The offset of `observations` from which the watcher would resume. None with no rule yet."""
    if not (end := rules_end(log)):
        return None
    if found := last_snapshot(log, partition):
        return found[1].offset
    first = next(_edits(log, 0, end), RuleEdit())
    return first.ends[partition] if partition < len(first.ends) else 0


def drop_old_snapshots(log: Log, partition: int) -> None:
    found = last_snapshot(log, partition)
    if found and found[0] > log.bounds(Topic.WATCHED)[partition].start:
        log.expire(Topic.WATCHED, partition, found[0])


def last_deliveries(log: Log) -> Deliveries:
    start, end = log.bounds(Topic.DELIVERIES)[0]
    records = log.scan(Topic.DELIVERIES, 0, max(start, end - _LAST_RECORDS), end)
    for record in reversed(list(records)):
        with suppress(FormatError):
            return decode(record.value, Deliveries)
    return Deliveries(webhooks={})


def first_alert_after(log: Log, after_ms: float) -> int:
    """The offset of `alerts` from which on all were appended after that time."""
    start, end = log.bounds(Topic.ALERTS)[0]

    def is_later(offset: int) -> bool:
        return all(r.appended_ms > after_ms for r in log.read(Topic.ALERTS, 0, offset, end, 1))

    return start + bisect_left(range(start, end), True, key=is_later)


def _edits(log: Log, start: int, stop: int) -> Iterator[RuleEdit]:
    for record in log.scan(Topic.RULES, 0, start, stop):
        with suppress(FormatError):
            yield decode_edit(record.value)
