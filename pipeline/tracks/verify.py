"""Verdicts for segments, and the report that sums them up.

A segment is `verified` when all of these hold, and `signed` when 1 to 4 do and its source has
expired or isn't in the bundle:

1. A trusted key signed it.
2. A checkpoint lists it, and that checkpoint is part of an unbroken chain.
3. Its receipt lies inside that checkpoint's partition and offsets, where its track belongs.
4. The errors that it states are within its policy.
5. The source rows give the receipt's count and Merkle root, and the source has its changes.
6. Its runs, anchors and statistics are what those rows give.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pipeline.events.envelope import Domain, Envelope, Trust
from pipeline.events.errors import FormatError, VerificationError
from pipeline.events.times import format_time
from pipeline.events.topics import Topic, partition_of
from pipeline.events.wire import Damaged
from pipeline.tracks.checkpoints import (
    Chain,
    Checkpoint,
    Epoch,
    Erasure,
    Head,
    Kind,
    Refused,
    Repair,
)
from pipeline.tracks.damage import Fault, end_key, record_key
from pipeline.tracks.segment import Segment, content_key, decode_segment
from pipeline.tracks.source import Found, Stored, check_bound, check_runs

Verdict = Literal["verified", "signed", "erased", "lost", "failed"]
_LOSSES = {
    Kind.SEGMENT: "segments or raw records",
    Kind.SOURCE: "segments' source",
    Kind.CHECKPOINT: "runs of checkpoints, with their segments",
    Kind.RECORD: "other records",
}


@dataclass(frozen=True, slots=True)
class SegmentVerdict:
    """`id` is empty if it may be a hidden track's. `reason` says why it failed."""

    id: str
    track: str | None
    verdict: Verdict
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Report:
    """What `verify` found. `heads` holds the id of each partition's last checkpoint.

    `coverage` is the share of segments, erased ones aside, that are verified or signed.
    `problems` says why `passed` is false, beyond the failed segments in `verdicts`.
    `losses` says what `repair --accept-loss` gave up, and `lost` counts the segments among that.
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
    lost: int = 0
    losses: tuple[str, ...] = ()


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
    """Collects verdicts and faults, partition by partition.

    Without `each`, verdicts that pass are only counted. Those on tracks that are not `visible` are
    left out. Of the checkpoints, only the `expected` ids and the last ones are remembered.
    """

    def __init__(
        self,
        trust: Trust,
        expected: Iterable[str] = (),
        *,
        each: bool = True,
        visible: Callable[[str], bool] | None = None,
    ) -> None:
        self.trust = trust
        self.verdicts: dict[bytes, SegmentVerdict] = {}
        self.faults: dict[bytes, Fault] = {}
        self.problems: list[str] = []
        self.chain_faults: list[Fault] = []  # those among the problems that a flush may end
        self.losses: list[str] = []
        self._each, self._visible = each, visible
        self._counted: Counter[Verdict] = Counter()
        self._unseen = {head.lower(): head for head in expected}
        self._heads: dict[int, bytes] = {}
        self._awaited: dict[int, bytes | None] = {}
        # The partition of each problem, and of each failed verdict that has no fault.
        self._places: dict[str | bytes, int] = {}

    def give(self, id_: bytes, track: str | None, verdict: Verdict, why: str | None = None) -> None:
        self.verdicts[id_] = SegmentVerdict(id_.hex(), track, verdict, why)

    def fail(self, fault: Fault) -> None:
        self.faults[fault.key] = fault
        if fault.kind in (Kind.SEGMENT, Kind.SOURCE):
            self.give(fault.key, fault.track, "failed", fault.reason)

    def problem(self, partition: int, why: str) -> None:
        self.problems.append(why)
        self._places[why] = partition

    def fail_unlisted(self, partition: int, id_: bytes, why: str) -> None:
        """A segment that no checkpoint vouches for."""
        self.give(id_, None, "failed", why)
        self._places[id_] = partition

    def narrow(
        self, concerning: Callable[[Fault], Fault | None], partitions: Container[int]
    ) -> None:
        """Keep only the failures in these partitions, and the faults that `concerning` returns."""
        for key, fault in list(self.faults.items()):
            if (mine := concerning(fault)) is None:
                del self.faults[key]
                self.verdicts.pop(key, None)
            elif key in self.verdicts:
                self.give(key, mine.track, "failed", fault.reason)
        others = {key for key, partition in self._places.items() if partition not in partitions}
        self.problems = [why for why in self.problems if why not in others]
        self.verdicts = {id_: found for id_, found in self.verdicts.items() if id_ not in others}

    def settle(self, ids: Iterable[bytes]) -> None:
        """These verdicts are final."""
        for id_ in () if self._each else ids:
            if (found := self.verdicts.get(id_)) and found.verdict != "failed":
                self._counted[self.verdicts.pop(id_).verdict] += self._shows(found)

    def link(self, epoch: Epoch, *, may_start: bool = False) -> dict[bytes, Segment]:
        """Note a checkpoint, and return its segments that pass checks 1 to 4, marked `signed`."""
        checkpoint, id_ = epoch.checkpoint, epoch.envelope.id
        partition = checkpoint.partition
        if epoch.gap and not may_start:
            why = f"Partition {partition} lacks a checkpoint before offset {checkpoint.start}."
            self.fail(Fault(Kind.CHECKPOINT, id_, partition, why, epoch.gap))
            self.refuse(partition, epoch.refused)
        self._heads[partition] = id_
        self._unseen.pop(id_.hex(), None)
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
                self.fail(
                    Fault(Kind.SEGMENT, segment_id, partition, str(error), checkpoint.offsets)
                )
        return segments

    def refuse(self, partition: int, refused: Sequence[Refused]) -> None:
        """Note records that don't count, where no later checkpoint shows them to be needless."""
        for record in refused:
            if record.envelope and record.envelope.is_in(Domain.SEGMENT):
                self.fail_unlisted(partition, record.envelope.id, record.reason)
        for reason in dict.fromkeys(record.reason for record in refused):
            self.problem(partition, f"Partition {partition} holds a record that fails. {reason}")

    @property
    def is_sound(self) -> bool:
        """Whether nothing has failed so far."""
        failed = any(found.verdict == "failed" for found in self.verdicts.values())
        return not (failed or self.faults or self.problems)

    def tie_to(self, in_history: Callable[[int, bytes], bool]) -> None:
        """A chain needn't reach where its key retired, if it ends in the history that does."""
        for partition in list(self._awaited):
            if in_history(partition, self._heads[partition]):
                del self._awaited[partition]

    def report(self, *, require_verified: bool = False) -> Report:
        verdicts = tuple(filter(self._shows, self.verdicts.values()))
        counts = self._counted + Counter(verdict.verdict for verdict in verdicts)
        problems = [f.reason for key, f in self.faults.items() if key not in self.verdicts]
        problems += self.problems
        for partition in self._awaited:
            problems.append(
                f"A retired key signed checkpoints of partition {partition} that don't lead to "
                "the one it retired at. If this file is older than that, write it again, or check "
                "it with the public key of its day."
            )
        for head in self._unseen.values():
            problems.append(f"Checkpoint {head} is not here: the history is cut or different.")
        if require_verified and counts["signed"]:
            problems.append(
                f"{counts['signed']} segments are only signed: their source has expired, or the "
                "bundle was exported without --source."
            )
        if require_verified and counts["lost"]:
            problems.append(f"{counts['lost']} segments were given up as lost.")
        kept, good = counts.total() - counts["erased"], counts["verified"] + counts["signed"]
        return Report(
            passed=not problems and not counts["failed"],
            segments=counts.total(),
            verified=counts["verified"],
            signed=counts["signed"],
            erased=counts["erased"],
            failed=counts["failed"],
            coverage=good / kept if kept else float(not problems),
            heads=tuple(id_.hex() for _, id_ in sorted(self._heads.items())),
            problems=tuple(problems),
            verdicts=verdicts,
            lost=counts["lost"],
            losses=tuple(self.losses),
        )

    def _shows(self, found: SegmentVerdict) -> bool:
        """Damage that can't say whose it is shows to everyone."""
        if self._visible is None:
            return True
        return self._visible(found.track) if found.track else found.verdict != "erased"


class PartitionCheck:
    """Checks a partition of `segments` against its source.

    `source` gives the rows of an epoch's segments, and those below `source_start()` have expired.
    """

    def __init__(
        self,
        findings: Findings,
        namespace: str,
        partition: int,
        source: Callable[[Sequence[Segment], range], Iterable[Found]],
        source_start: Callable[[], int],
    ) -> None:
        self.lost: dict[bytes, Kind] = {}
        self.chain = Chain(namespace, partition, findings.trust, Head())
        self._removals = Chain(namespace, partition, findings.trust, Head())
        self._findings, self._partition = findings, partition
        self._source, self._source_start = source, source_start
        self._erased: set[bytes] = set()
        self.damaged: list[tuple[int, bytes]] = []
        self._origins: dict[bytes, int] = {}

    def note_removals(self, records: Iterable[Stored]) -> None:
        """Take in the erasures and losses among `records`, which excuse what they name."""
        for offset, _, value in records:
            if not (Domain.ERASURE.tags(value) or Domain.REPAIR.tags(value)):
                continue
            if isinstance(taken := self._removals.take(value, offset), Erasure):
                self._erased.update(taken.segments)
                self._origins |= {kept.root: kept.origin for kept in taken.kept}
                self._excuse(taken.segments)
            elif isinstance(taken, Repair) and taken.lost:
                self.lost |= {key: kind for kind, key in taken.lost}
                self._findings.losses.append(_described(taken))
                self._excuse(key for _, key in taken.lost)

    def epochs(self, records: Iterable[Stored], end: int = 0) -> Iterator[None]:
        """Check the partition, which was written up to `end`. It yields after each epoch."""
        offset = -1
        for offset, _, value in records:
            if isinstance(value, Damaged):
                self.damaged.append((offset, value[:10]))
            if isinstance(epoch := self.chain.take(value, offset), Epoch):
                self._check(epoch)
                yield
        problems = len(self._findings.problems)
        self._findings.refuse(self._partition, self.chain.refused)
        last = max((at for at, start in self.damaged if not Domain.SEGMENT.tags(start)), default=-1)
        self._fail_unlisted(id_ for id_, at in self.chain.unlisted.items() if (at or 0) < last)
        # On Kafka, an erasure leaves tombstones at the end.
        if offset + 1 < end and not (self._erased or self.lost):
            self._findings.problem(
                self._partition,
                f"Partition {self._partition} lacks its last {end - offset - 1} records.",
            )
        for why in self._findings.problems[problems:][:1]:
            key = end_key(self._partition)
            self._findings.chain_faults.append(Fault(Kind.RECORD, key, self._partition, why))

    def fail(
        self, kind: Kind, key: bytes, why: str, epoch: range, track: str | None = None
    ) -> None:
        if key not in self.lost and key not in self._erased:
            self._findings.fail(Fault(kind, key, self._partition, why, epoch, track))

    def _check(self, epoch: Epoch) -> None:
        listed, offsets = epoch.checkpoint.segments, epoch.checkpoint.offsets
        linked = self._findings.link(epoch, may_start=epoch.envelope.id in self.lost)
        if epoch.gap and epoch.envelope.id not in self.lost:
            self._fail_unlisted(id_ for id_ in epoch.offsets if id_ not in epoch.segments)
        for id_ in listed:
            if id_ not in epoch.segments:
                self.fail(Kind.SEGMENT, id_, why_missing(id_, epoch.refused), offsets)
        gone = [id_ for id_ in listed if self._removed(id_)]
        for id_ in gone:
            linked.pop(id_, None)
            self._findings.faults.pop(id_, None)
            self._findings.give(id_, None, "erased" if id_ in self._erased else "lost")
        others = self._check_sources(list(linked.values()), offsets)
        if others and len(linked) == len(listed) and offsets.start >= self._source_start():
            why = (
                f"Offsets {offsets.start} to {offsets.stop - 1} of partition {self._partition} "
                "hold observations that no segment covers."
            )
            if not any(id_ in self._findings.faults for id_ in listed):
                self.fail(Kind.RECORD, uncovered_key(self._partition, offsets), why, offsets)
        self._findings.settle(listed)

    def _check_sources(self, segments: list[Segment], offsets: range) -> bool:
        """Run checks 5 and 6. Return whether all pass, and the epoch holds other rows too."""
        others, failed = False, []
        for segment, rows in self._source(segments, offsets):
            if segment is None:
                others = True
            elif isinstance(rows, VerificationError):
                failed.append((segment, str(rows)))
            else:
                try:
                    check_runs(segment, rows)
                    self._findings.give(segment.id, segment.track, "verified")
                except VerificationError as error:
                    self.fail(Kind.SEGMENT, segment.id, str(error), offsets, segment.track)
        # Asked last, since the source may expire while it is being read.
        start = self._source_start() if failed else 0
        for segment, why in failed:
            receipt = segment.receipt
            origin = self._origins.get(content_key(receipt.root, segment.changes), 2**63)
            if min(origin, receipt.first_offset) >= start:
                self.fail(Kind.SOURCE, segment.id, why, offsets, segment.track)
        return others and not failed

    def _fail_unlisted(self, ids: Iterable[bytes]) -> None:
        for id_ in ids:
            if not self._removed(id_):
                why = "Its checkpoint is missing or damaged."
                self._findings.fail_unlisted(self._partition, id_, why)

    def _removed(self, id_: bytes) -> bool:
        return id_ in self._erased or self.lost.get(id_) is Kind.SEGMENT

    def _excuse(self, keys: Iterable[bytes]) -> None:
        """For a removal that landed while we checked."""
        for key in keys:
            fault = self._findings.faults.pop(key, None)
            if fault and key in self._findings.verdicts:
                verdict: Verdict = "lost" if self._removed(key) else "signed"
                self._findings.give(key, fault.track, "erased" if key in self._erased else verdict)
                self._findings.settle([key])


def uncovered_key(partition: int, epoch: range) -> bytes:
    return record_key(f"{Topic.OBSERVATIONS} epoch", partition, epoch.start)


def _described(repair: Repair) -> str:
    counts = Counter(kind for kind, _ in repair.lost)
    what = "; ".join(f"{_LOSSES[kind]}: {count:,}" for kind, count in sorted(counts.items()))
    when = format_time(repair.t_ns or 0)[:10]
    return f"On {when}, a repair of partition {repair.partition} gave up {what}."
