"""Taking erased things out of the log. Each step is safe to run again."""

from collections import defaultdict
from collections.abc import Callable

from pipeline.api.context import Context
from pipeline.api.zones import append
from pipeline.events import limits
from pipeline.events.annotations import Caption, Label, Removal
from pipeline.events.envelope import Envelope
from pipeline.events.errors import FormatError
from pipeline.events.records import encode_record
from pipeline.events.rejects import Reject, decode_rejects
from pipeline.events.topics import Topic
from pipeline.log.interface import Log, reject_entries
from pipeline.tracks.segment import decode_segment
from pipeline.tracks.source import slices_in
from pipeline.views.annotations import readable

_REWRITE_BYTES = 32 * 2**20


def remove_annotations(log: Log, doomed: Callable[[Caption | Label], bool]) -> int:
    offsets, announced = [], set[int]()
    for offset, item in readable(log.scan(Topic.ANNOTATIONS, 0)):
        if isinstance(item, Removal):
            announced.update(item.offsets)
        elif isinstance(item, Caption | Label) and doomed(item):
            offsets.append(offset)
    fresh, size = [offset for offset in offsets if offset not in announced], limits.RECORD_ROWS
    append(log, [Removal(offsets=tuple(fresh[i : i + size])) for i in range(0, len(fresh), size)])
    if offsets:
        log.remove(Topic.ANNOTATIONS, 0, offsets)
    return len(fresh)


def remove_rejects(log: Log, doomed: Callable[[Reject], bool]) -> int:
    """Kafka can only cut a topic's start, so the rejects that stay are written again first."""

    def rejects_in(value: bytes) -> list[Reject]:
        try:
            return decode_rejects(value)
        except FormatError:
            return []

    count = cut = 0
    for record in log.scan(Topic.REJECTS, 0):
        if found := sum(map(doomed, rejects_in(record.value))):
            count, cut = count + found, record.offset + 1
    if cut:
        for record in log.scan(Topic.REJECTS, 0, 0, cut):
            log.append(reject_entries([r for r in rejects_in(record.value) if not doomed(r)]))
        log.expire(Topic.REJECTS, 0, cut)
    return count


def sweep(context: Context, *, repack: bool) -> None:
    """Remove every erased segment that is still in the log, after its source rows."""
    view, log = context.tracks, context.log
    view.sync()
    view.sync_annotations()
    erased = defaultdict(set)
    for partition, id_ in view.database.query("SELECT partition, id FROM erased"):
        erased[partition].add(id_)
    for partition, ids in erased.items():
        offsets, ranges = [], defaultdict(list)
        for record in log.scan(Topic.SEGMENTS, partition):
            try:
                if (envelope := Envelope.decode(record.value)).id not in ids:
                    continue
                segment = decode_segment(envelope)
            except FormatError:
                continue
            offsets.append(record.offset)
            source = segment.receipt
            ranges[segment.track].append(range(source.first_offset, source.last_offset + 1))
        if offsets:
            if context.settings.broker is None:
                _remove_source(log, partition, ranges)
            log.remove(Topic.SEGMENTS, partition, offsets)
            repack = True
    if repack:
        log.repack()


def _remove_source(log: Log, partition: int, ranges: dict[str, list[range]]) -> None:
    every = [span for spans in ranges.values() for span in spans]
    start, stop = min(span.start for span in every), max(span.stop for span in every)
    records = log.scan(Topic.OBSERVATIONS, partition, start, stop)
    values: dict[int, bytes] = {}
    size = 0
    for offset, record in slices_in(records, partition, log.partitions):
        keep = [not any(offset in span for span in ranges.get(t, ())) for t in record.tracks]
        if not all(keep):
            values[offset] = encode_record(record.only(keep))
            size += len(values[offset])
        if size > _REWRITE_BYTES:
            log.rewrite(Topic.OBSERVATIONS, partition, values)
            values, size = {}, 0
    log.rewrite(Topic.OBSERVATIONS, partition, values)
