"""What must be true of the log after any run of faults."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from pipeline.agents.compactor import Compactor
from pipeline.agents.hosting.agent import Environment
from pipeline.agents.hosting.runner import Runner
from pipeline.events.envelope import Signer, Trust
from pipeline.events.records import Slices, decode_record
from pipeline.events.rows import Rows
from pipeline.events.topics import Topic
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Entry, Log
from pipeline.tracks.checkpoints import Chain, Epoch, Head
from pipeline.tracks.segment import decode_segment, source_root


def audit(
    log: Log, signer: Signer, acknowledged: Mapping[str, Sequence[Rows]], scratch: Path
) -> list[str]:
    """Every breach that is found. `scratch` names a file for the offline fold."""
    trust = Trust.of(signer.public_key)
    sealed: dict[str, list[Rows]] = defaultdict(list)
    breaches: list[str] = []
    with closing(EmbeddedLog(scratch, log.namespace, log.partitions)) as offline:
        _fold(log, offline, signer, trust)
        for partition in range(log.partitions):
            breaches += _compare_bytes(log, offline, partition)
            breaches += _gather_sealed(log, partition, trust, sealed)
    for track, parts in acknowledged.items():
        breaches += _count_once(track, Rows.concat(parts), Rows.concat(sealed[track]))
    return breaches


def _fold(log: Log, offline: Log, signer: Signer, trust: Trust) -> None:
    for partition in range(log.partitions):
        source = log.scan(Topic.OBSERVATIONS, partition)
        offline.append([Entry(Topic.OBSERVATIONS, partition, record.value) for record in source])
    runner = Runner(Environment(offline, signer, trust), [Compactor])
    while runner.step():
        pass
    if runner.failures:
        raise next(iter(runner.failures.values()))


def _compare_bytes(log: Log, offline: Log, partition: int) -> Iterator[str]:
    """Apart from repeats, the workers wrote what one process with no faults writes, in order."""
    written = list(dict.fromkeys(record.value for record in log.scan(Topic.SEGMENTS, partition)))
    folded = [record.value for record in offline.scan(Topic.SEGMENTS, partition)]
    # A timer's barrier may have landed as the workers stopped. The count below covers the rest.
    if written != folded[: len(written)]:
        yield f"Partition {partition}: the segments and checkpoints differ from an offline fold."


def _gather_sealed(
    log: Log, partition: int, trust: Trust, sealed: dict[str, list[Rows]]
) -> Iterator[str]:
    """Add to `sealed` the source rows that each checkpointed segment's receipt proves it holds."""
    slices: dict[str, list[tuple[int, Rows]]] = defaultdict(list)
    for offset, _, value in log.scan(Topic.OBSERVATIONS, partition):
        if isinstance(record := decode_record(value, partition, log.partitions), Slices):
            for track, rows in record.batch().by_track():
                slices[track].append((offset, rows))
    chain = Chain(log.namespace, partition, trust, Head())
    for offset, _, value in log.scan(Topic.SEGMENTS, partition):
        if not isinstance(epoch := chain.take(value, offset), Epoch):
            continue
        if epoch.gap or tuple(epoch.segments) != epoch.checkpoint.segments:
            yield f"Partition {partition}: something is missing before the checkpoint at {offset}."
        for segment in map(decode_segment, epoch.segments.values()):
            receipt = segment.receipt
            span = range(receipt.first_offset, receipt.last_offset + 1)
            rows = Rows.concat([rows for at, rows in slices[segment.track] if at in span])
            if (len(rows), source_root(segment.track, rows)) == (receipt.count, receipt.root):
                sealed[segment.track].append(rows)
            else:
                yield f"{segment.track}: a receipt doesn't match the offsets {span}."


def _count_once(track: str, acknowledged: Rows, sealed: Rows) -> Iterator[str]:
    stamps, first, counts = np.unique(sealed.t_ns, return_index=True, return_counts=True)
    if repeated := int((counts > 1).sum()):
        yield f"{track}: {repeated} observations are in more than one segment."
    if lost := int((~np.isin(acknowledged.t_ns, stamps)).sum()):
        yield f"{track}: {lost} acknowledged observations are in no checkpointed segment."
    elif (sealed.xyz[first[stamps.searchsorted(acknowledged.t_ns)]] != acknowledged.xyz).any():
        yield f"{track}: a sealed position differs from the one that was written."
