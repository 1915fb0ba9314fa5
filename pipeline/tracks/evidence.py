"""What answers are drawn from: a checked segment, or rows that no checkpoint covers yet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.events.envelope import Envelope
from pipeline.events.policy import Policy
from pipeline.events.rows import Floats, Ints, Rows
from pipeline.tracks.runs import Runs, dense_runs
from pipeline.tracks.segment import Segment


@dataclass(frozen=True, slots=True)
class Receipt:
    """A signed segment, and the `count` source rows that it stands for. Offsets are inclusive."""

    id: str
    key_id: str
    namespace: str
    topic: str
    partition: int
    first_offset: int
    last_offset: int
    count: int
    root: str


class Trace(NamedTuple):
    """The runs in one frame, as few arrays, so that joining many segments is cheap."""

    t_ns: Ints
    anchors: Floats  # x, y, z, confidence, variance_m2
    run_ints: Ints  # anchors, flags, max_gap_ns
    run_floats: Floats  # error_m, confidence, variance_m2


class Evidence:
    """`segment` and `receipt` are None for provisional rows."""

    def __init__(
        self,
        runs: Runs,
        policy: Policy,
        segment: Segment | None = None,
        receipt: Receipt | None = None,
    ) -> None:
        self.runs = runs
        self.policy = policy
        self.max_gap_ns = policy.max_gap_ns
        self.segment = segment
        self.receipt = receipt
        self.has_markers = bool(len(runs.lost_ns))
        self._traces: dict[str, Trace | None] = {}

    @classmethod
    def of(cls, segment: Segment, envelope: Envelope) -> "Evidence":
        source = segment.receipt
        receipt = Receipt(
            envelope.id.hex(),
            envelope.key_id.hex(),
            source.namespace,
            source.topic.value,
            source.partition,
            source.first_offset,
            source.last_offset,
            source.count,
            source.root.hex(),
        )
        return cls(segment.runs, segment.policy, segment, receipt)

    def exact(self, rows: Rows) -> "Evidence":
        """The same evidence with every one of its source `rows` kept."""
        return Evidence(dense_runs(rows, self.policy), self.policy, self.segment, self.receipt)

    def trace(self, frame: str) -> Trace | None:
        if frame not in self._traces:
            self._traces[frame] = self._trace(frame)
        return self._traces[frame]

    def _trace(self, frame: str) -> Trace | None:
        runs, anchors = self.runs, self.runs.anchors
        if frame not in anchors.frames:
            return None
        gaps = np.full(len(runs.flags), self.max_gap_ns)
        run_ints = np.column_stack([runs.anchor_counts, runs.flags, gaps])
        run_floats = np.column_stack([runs.error_m, runs.confidence, runs.variance_m2])
        if len(anchors.frames) > 1:
            mine = anchors.frame == anchors.frames.index(frame)
            anchors, mine = anchors.take(mine), mine[runs.starts]
            run_ints, run_floats = run_ints[mine], run_floats[mine]
        values = np.column_stack([anchors.xyz, anchors.extra("confidence"), anchors.variance_m2()])
        return Trace(anchors.t_ns, values, run_ints, run_floats) if len(anchors) else None


def cite(evidence: Sequence[Evidence], places: Iterable[int]) -> tuple[tuple[Receipt, ...], bool]:
    """The receipts of those places in `evidence`, and whether any of them is provisional."""
    found = [evidence[place].receipt for place in sorted(set(places))]
    return tuple({receipt.id: receipt for receipt in found if receipt}.values()), not all(found)
