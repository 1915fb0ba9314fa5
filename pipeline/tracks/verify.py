"""Verdicts for segments, and the report that sums them up.

A segment is `verified` when all of these hold, and `signed` when 1 to 4 do and its source has
expired or isn't in the bundle:

1. A trusted key signed it.
2. A checkpoint lists it, and that checkpoint is part of an unbroken chain.
3. Its receipt lies inside that checkpoint's partition and offsets, where its track belongs.
4. The errors that it states are within its policy.
5. The source rows give the receipt's count and Merkle root.
6. Its runs, anchors and statistics are what those rows give.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pipeline.events.envelope import Domain, Envelope, Trust
from pipeline.events.errors import FormatError, VerificationError
from pipeline.events.records import Slices
from pipeline.events.topics import partition_of
from pipeline.tracks.checkpoints import Chain, Checkpoint, Epoch, Erasure, Head, Refused
from pipeline.tracks.segment import Segment, decode_segment
from pipeline.tracks.source import Stored, check_bound, check_runs, proven_rows, windows_of

Verdict = Literal["verified", "signed", "erased", "failed"]


@dataclass(frozen=True, slots=True)
class SegmentVerdict:
    """`id` is empty for a record too damaged to have one. `reason` says why it failed."""

    id: str
    track: str | None
    verdict: Verdict
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Report:
    """What `verify` found. `heads` holds the id of each partition's last checkpoint.

    `coverage` is the share of segments, erased ones aside, that are verified or signed.
    `problems` says why `passed` is false, beyond the failed segments in `verdicts`.
    """

    passed: bool
    segments: int
    verified: int
    signed: int
    erased: int
    failed: int
    coverage: float
    heads: tuple[str, ...]
    problems: tuple[str, ...]
    verdicts: tuple[SegmentVerdict, ...] = field(repr=False)


def listed_segment(envelope: Envelope, checkpoint: Checkpoint) -> Segment:
    """The segment in a checked envelope that `checkpoint` lists, after checks 3 and 4."""
    try:
        segment = decode_segment(envelope)
    except FormatError as error:
        raise VerificationError(str(error)) from None
    receipt = segment.receipt
    if not (
        receipt.namespace == checkpoint.namespace
        and receipt.partition == checkpoint.partition
        and receipt.partition == partition_of(segment.track, checkpoint.partitions)
        and checkpoint.start <= receipt.first_offset <= receipt.last_offset < checkpoint.end
    ):
        raise VerificationError("The receipt points outside its checkpoint's partition or offsets.")
    check_bound(segment)
    return segment


def why_missing(id_: bytes, refused: Sequence[Refused]) -> str:
    reasons = [r.reason for r in refused if r.envelope and r.envelope.id == id_]
    return reasons[0] if reasons else "The segment is missing or damaged."


class Findings:
    """Collects verdicts and problems, partition by partition."""

    def __init__(self, trust: Trust) -> None:
        self.trust = trust
        self.verdicts: dict[bytes, SegmentVerdict] = {}
        self.problems: list[str] = []
        self._heads: dict[int, bytes] = {}
        self._checkpoints: set[bytes] = set()
        self._awaited: dict[int, bytes | None] = {}

    def give(self, id_: bytes, track: str | None, verdict: Verdict, why: str | None = None) -> None:
        self.verdicts[id_] = SegmentVerdict(id_.hex(), track, verdict, why)

    def link(self, epoch: Epoch, *, may_start: bool = False) -> dict[bytes, Segment]:
        """Note a checkpoint, and return its segments that pass checks 1 to 4, marked `signed`."""
        checkpoint, id_ = epoch.checkpoint, epoch.envelope.id
        partition = checkpoint.partition
        if not epoch.follows and not may_start:
            self.problems.append(
                f"Partition {partition} lacks a checkpoint before offset {checkpoint.start}."
            )
            self.refuse(partition, epoch.refused)
        self._heads[partition] = id_
        self._checkpoints.add(id_)
        if retirement := self.trust.retired.get(epoch.envelope.key_id):
            self._awaited[partition] = retirement.heads.get(partition)
        if self._awaited.get(partition) == id_:
            del self._awaited[partition]
        segments = {}
        for segment_id, envelope in epoch.segments.items():
            try:
                segments[segment_id] = segment = listed_segment(envelope, checkpoint)
                self.give(segment_id, segment.track, "signed")
            except VerificationError as error:
                self.give(segment_id, None, "failed", str(error))
        return segments

    def refuse(self, partition: int, refused: Sequence[Refused]) -> None:
        """Note records that don't count, where no later checkpoint shows them to be needless."""
        for record in refused:
            if record.envelope and record.envelope.is_in(Domain.SEGMENT):
                self.give(record.envelope.id, None, "failed", record.reason)
        for reason in dict.fromkeys(record.reason for record in refused):
            self.problems.append(f"Partition {partition} holds a record that fails. {reason}")

    def keep_only(self, visible: Callable[[str], bool]) -> None:
        """Drop the verdicts on other tracks. Damage that can't say whose it is stays."""
        self.verdicts = {
            id_: found
            for id_, found in self.verdicts.items()
            if (visible(found.track) if found.track else found.verdict == "failed")
        }

    def report(self, *, require_verified: bool = False, heads: Iterable[str] = ()) -> Report:
        counts = Counter(verdict.verdict for verdict in self.verdicts.values())
        problems = list(self.problems)
        for partition in self._awaited:
            problems.append(
                f"A retired key signed checkpoints of partition {partition} that don't lead to "
                "the one it retired at. If this is an older bundle, export it again."
            )
        known = {id_.hex() for id_ in self._checkpoints}
        for head in heads:
            if head.lower() not in known:
                problems.append(f"Checkpoint {head} is not here: the history is cut or different.")
        if require_verified and counts["signed"]:
            problems.append(
                f"{counts['signed']} segments are only signed: their source has expired, or the "
                "bundle was exported without --source."
            )
        kept = len(self.verdicts) - counts["erased"]
        return Report(
            passed=not problems and not counts["failed"],
            segments=len(self.verdicts),
            verified=counts["verified"],
            signed=counts["signed"],
            erased=counts["erased"],
            failed=counts["failed"],
            coverage=(kept - counts["failed"]) / kept if kept else float(not problems),
            heads=tuple(id_.hex() for _, id_ in sorted(self._heads.items())),
            problems=tuple(problems),
            verdicts=tuple(self.verdicts.values()),
        )


def verify_partition(
    findings: Findings,
    namespace: str,
    partition: int,
    records: Iterable[Stored],
    source: Callable[[int, int], Iterable[tuple[int, Slices]]],
    source_start: Callable[[], int],
    end: int = 0,
) -> None:
    """Check a partition of `segments`, written up to `end`, against the log.

    Source offsets below `source_start()` have expired.
    """
    chain = Chain(namespace, partition, findings.trust, Head())
    unsealed: list[Checkpoint] = []
    erased: set[bytes] = set()
    offset = -1
    for offset, _, value in records:
        taken = chain.take(value, offset)
        if isinstance(taken, Erasure):
            erased.update(taken.segments)
        elif taken is not None:
            checkpoint = taken.checkpoint
            segments = findings.link(taken)
            for id_ in checkpoint.segments:
                if id_ not in taken.segments:
                    findings.give(id_, None, "failed", why_missing(id_, taken.refused))
            rows = source(checkpoint.start, checkpoint.end)
            others = check_sources(findings, segments, rows, source_start)
            if others and len(segments) == len(checkpoint.segments):
                unsealed.append(checkpoint)
    findings.refuse(partition, chain.refused)
    # On Kafka, an erasure leaves tombstones at the end.
    if offset + 1 < end and not erased:
        findings.problems.append(
            f"Partition {partition} lacks its last {end - offset - 1} records."
        )
    for id_ in erased & findings.verdicts.keys():
        findings.give(id_, None, "erased")
    for checkpoint in unsealed:
        if erased.isdisjoint(checkpoint.segments) and checkpoint.start >= source_start():
            findings.problems.append(
                f"Offsets {checkpoint.start} to {checkpoint.end - 1} of partition {partition} hold "
                "observations that no segment covers."
            )


def check_sources(
    findings: Findings,
    segments: dict[bytes, Segment],
    records: Iterable[tuple[int, Slices]],
    source_start: Callable[[], int],
) -> bool:
    """Run checks 5 and 6. Return whether `records` hold rows that belong to none of `segments`."""
    ids = {(s.track, s.receipt.first_offset): id_ for id_, s in segments.items()}
    faults = dict.fromkeys(segments, "The source rows are missing from the log.")
    others = False
    for segment, window in windows_of(list(segments.values()), records, others=True):
        if segment is None:
            others = True
            continue
        id_ = ids[segment.track, segment.receipt.first_offset]
        try:
            check_runs(segment, proven_rows(segment, window))
            findings.give(id_, segment.track, "verified")
            del faults[id_]
        except VerificationError as error:
            faults[id_] = str(error)
    # Asked last, since the source may expire while it is being read.
    start = source_start() if faults else 0
    for id_, reason in faults.items():
        if segments[id_].receipt.first_offset >= start:
            findings.give(id_, segments[id_].track, "failed", reason)
    return others
