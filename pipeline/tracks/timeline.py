"""One track in one frame, as the runs of its segments and provisional rows make it up.

Runs may overlap, since data can come late. Where no run covers a time there is a hole. A hole is
bridged when it is within both runs' gap limits and holds no `lost` marker or departure for another
frame; otherwise it is a gap.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.events.envelope import Envelope
from pipeline.events.policy import Policy
from pipeline.events.rows import Floats, Ints, Mask, Rows
from pipeline.tracks.changes import SortedChanges
from pipeline.tracks.runs import STRAY, Runs, dense_runs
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


_NO_TRACE = Trace(
    np.empty(0, np.int64), np.empty((0, 5)), np.empty((0, 3), np.int64), np.empty((0, 3))
)


class Evidence:
    """A checked segment; or provisional rows, whose `segment` and `receipt` are None."""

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
        self.changes = SortedChanges(segment.changes if segment else ())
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
        run_ints = np.array([runs.anchor_counts, runs.flags, runs.flags]).T
        run_ints[:, 2] = self.max_gap_ns
        run_floats = np.array([runs.error_m, runs.confidence, runs.variance_m2]).T
        if len(anchors.frames) > 1:
            mine = anchors.frame == anchors.frames.index(frame)
            anchors, mine = anchors.take(mine), mine[runs.starts]
            run_ints, run_floats = run_ints[mine], run_floats[mine]
        values = np.empty((len(anchors), 5))
        values[:, :3] = anchors.xyz
        values[:, 3] = anchors.extras.get("confidence", np.nan)
        values[:, 4] = anchors.variance_m2() if anchors.extras else np.nan
        return Trace(anchors.t_ns, values, run_ints, run_floats) if len(anchors) else None


def cite(evidence: Sequence[Evidence], places: Iterable[int]) -> tuple[tuple[Receipt, ...], bool]:
    """The receipts of those places in `evidence`, and whether any of them is provisional."""
    return cited([evidence[place].receipt for place in sorted(set(places))])


def cited(found: Sequence[Receipt | None]) -> tuple[tuple[Receipt, ...], bool]:
    """Each receipt once, and whether there was a None, which stands for provisional rows."""
    return tuple({receipt.id: receipt for receipt in found if receipt}.values()), not all(found)


@dataclass(frozen=True, slots=True)
class Holes:
    """The runs on either side of each hole, in time order."""

    before: Ints
    after: Ints
    bridged: Mask


@dataclass(frozen=True, slots=True)
class Edges:
    """The straight pieces of the line, as anchor indexes. A lone anchor is an edge to itself."""

    start: Ints
    end: Ints
    error_m: Floats


class Timeline:
    """`evidence` must be in log order, which settles ties between runs."""

    def __init__(self, evidence: Sequence[Evidence], frame: str) -> None:
        self.frame = frame
        found = [(item, trace) for item in evidence if (trace := item.trace(frame))]
        self.evidence = [item for item, _ in found]
        traces = [trace for _, trace in found] or [_NO_TRACE]
        self.t_ns, values, run_ints, run_floats = map(np.concatenate, zip(*traces, strict=True))
        self.xyz, self.confidence, self.variance_m2 = values[:, :3], values[:, 3], values[:, 4]
        self.anchor_counts, self.flags, self.max_gap_ns = run_ints.T
        self.run_error_m, self.run_confidence, self.run_variance_m2 = run_floats.T
        self.run_evidence = np.repeat(np.arange(len(traces)), [len(t.run_ints) for t in traces])
        self.last_anchor = np.cumsum(self.anchor_counts) - 1
        self.first_anchor = self.last_anchor - self.anchor_counts + 1
        self.first_ns, self.last_ns = self.t_ns[self.first_anchor], self.t_ns[self.last_anchor]
        markers = [item.runs.lost_ns for item in evidence if item.has_markers]
        self.lost_ns = np.sort(np.concatenate(markers)) if markers else _NO_TRACE.t_ns
        self._breaks_ns = self.lost_ns

    def with_breaks(self, evidence: Sequence[Evidence], left_ns: Ints) -> "Timeline":
        """The line of `evidence`, with this one's markers, and no bridge across `left_ns`."""
        line = Timeline(evidence, self.frame)
        line.lost_ns, line._breaks_ns = self.lost_ns, np.union1d(self.lost_ns, left_ns)
        return line

    def __bool__(self) -> bool:
        return bool(self.evidence)

    @cached_property
    def anchor_run(self) -> Ints:
        return np.repeat(np.arange(len(self.flags)), self.anchor_counts)

    @cached_property
    def order(self) -> Ints:
        """The runs by their start, a stray after the run that it left."""
        return np.lexsort((self.flags == STRAY, self.first_ns))

    @cached_property
    def leader(self) -> Ints:
        """For each place in `order`, the run up to there that ends latest."""
        ends = self.last_ns[self.order]
        leads = np.ones(len(ends), np.bool_)
        leads[1:] = ends[1:] > np.maximum.accumulate(ends)[:-1]
        return self.order[np.maximum.accumulate(np.where(leads, np.arange(len(ends)), 0))]

    @cached_property
    def holes(self) -> Holes:
        before, after = self.leader[:-1], self.order[1:]
        apart = self.first_ns[after] > self.last_ns[before]
        before, after = before[apart], after[apart]
        from_ns, to_ns = self.last_ns[before], self.first_ns[after]
        near = to_ns - from_ns <= np.minimum(self.max_gap_ns[before], self.max_gap_ns[after])
        unbroken = self._breaks_ns.searchsorted(from_ns) == self._breaks_ns.searchsorted(to_ns)
        return Holes(before, after, near & unbroken)

    @cached_property
    def stretches(self) -> tuple[Ints, Ints]:
        """The first and last time of each period with no gap."""
        holes = self.holes
        opening = np.concatenate([self.order[:1], holes.after[~holes.bridged]])
        closing = np.concatenate([holes.before[~holes.bridged], self.leader[-1:]])
        return self.first_ns[opening], self.last_ns[closing]

    def edges(self, beyond: NDArray[np.uint8] | None = None) -> Edges:
        """With some bits for each anchor in `beyond`, only the edges whose ends share none."""
        if beyond is None:
            beyond = np.zeros(len(self.t_ns), np.uint8)
        starts_edge = (beyond & np.append(beyond[1:], beyond[:1])) == 0
        starts_edge[self.last_anchor] = False
        inner = np.flatnonzero(starts_edge)
        lone = self.first_anchor[self.anchor_counts == 1]
        lone = lone[beyond[lone] == 0]
        before, after = self.holes.before, self.holes.after
        shared = beyond[self.last_anchor[before]] & beyond[self.first_anchor[after]]
        bridged = self.holes.bridged & (shared == 0)
        before, after = before[bridged], after[bridged]
        errors = self.run_error_m
        return Edges(
            np.concatenate([inner, lone, self.last_anchor[before]]),
            np.concatenate([inner + 1, lone, self.first_anchor[after]]),
            np.concatenate(
                [
                    errors[self.anchor_run[inner]],
                    errors[self.anchor_run[lone]],
                    np.maximum(errors[before], errors[after]),
                ]
            ),
        )

    def citing_range(self, from_ns: int, to_ns: int) -> tuple[tuple[Receipt, ...], bool]:
        """The receipts behind a period, with those on both sides of any hole in it."""
        runs = (self.first_ns <= to_ns) & (self.last_ns >= from_ns)
        holes = self.holes
        spanned = (self.last_ns[holes.before] < to_ns) & (self.first_ns[holes.after] > from_ns)
        runs[holes.before[spanned]] = runs[holes.after[spanned]] = True
        return cite(self.evidence, self.run_evidence[runs].tolist())
