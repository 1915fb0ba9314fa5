"""The gate's findings, as its JSON gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from pipeline.events.policy import Policy
from replay.gate.questions import KINDS
from replay.gate.trial import Fidelity, Trial
from replay.gate.workload import Workload, dense_bytes

VERSION = 1
LONG_OBSERVATIONS = 10_000


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p95_ms: float

    @classmethod
    def of(cls, samples_ms: Sequence[float]) -> "Latency":
        return cls(*np.percentile(samples_ms, [50, 95]).tolist())


@dataclass(frozen=True)
class Measures:
    """One method on one workload. Of its runs: the worst for quality, the median for cost.

    `success` is in percent. `digests` has one entry for each run, as has `answer_digests`.
    """

    stored_bytes: int
    ratio: float
    index_bytes: int
    source_bytes: int
    success: Mapping[str, float]
    reads_text: bool
    fidelity: Fidelity
    last_occurrence_p95_s: float
    latency: Latency
    latency_by_kind: Mapping[str, Latency]
    write_s: float
    index_s: float
    peak_memory_bytes: int
    receipt_coverage: float
    reproducible: bool
    digests: tuple[str, ...]
    answer_digests: tuple[str, ...]


@dataclass(frozen=True)
class TrackSize:
    track: str
    observations: int
    ratio: float
    long: bool


@dataclass(frozen=True)
class Outcome:
    """One workload. `policies` are those that its tracks got, and `tracks` are ours by ratio."""

    name: str
    scenario: bool
    observations: int
    hours: float
    policies: tuple[Policy, ...]
    tolerance_m: float
    tolerance_s: float
    methods: Mapping[str, Measures]
    tracks: tuple[TrackSize, ...]


@dataclass(frozen=True)
class Check:
    """`value` is the worst that was found, and `where` says on what."""

    name: str
    value: float | None
    limit: float
    passed: bool
    rule: str
    where: str


@dataclass(frozen=True)
class Findings:
    passed: bool
    checks: tuple[Check, ...]
    notes: tuple[str, ...]
    setup: Mapping[str, object]
    workloads: tuple[Outcome, ...]
    version: int = VERSION


def outcome_of(workload: Workload, trials: Mapping[str, Sequence[Trial]]) -> Outcome:
    first_ns, last_ns = workload.period
    return Outcome(
        name=workload.name,
        scenario=workload.path is None,
        observations=workload.observations,
        hours=(last_ns - first_ns) / 3.6e12,
        policies=tuple(dict.fromkeys(workload.policies.values())),
        tolerance_m=workload.tolerance_m,
        tolerance_s=workload.tolerance_s,
        methods={name: _measures(workload, name, own) for name, own in trials.items()},
        tracks=_track_sizes(workload, trials["geometric"][0].footprint.track_bytes),
    )


def _measures(workload: Workload, method: str, trials: Sequence[Trial]) -> Measures:
    footprint = max((trial.footprint for trial in trials), key=lambda own: own.stored_bytes)
    marks = [trial.marks for trial in trials]
    kinds, reads_text = sorted(marks[0].right), method == "hybrid"
    # A parsed description is many queries, so its time compares with no search.
    timed = (kind for kind in kinds if reads_text or kind in KINDS)
    samples = {kind: [ms for own in marks for ms in own.latency_ms[kind]] for kind in timed}
    misses_s = sorted(miss for own in marks for miss in own.last_occurrence_misses_s)
    digests = tuple(trial.footprint.digest for trial in trials)
    answer_digests = tuple(own.digest for own in marks)
    return Measures(
        stored_bytes=footprint.stored_bytes,
        ratio=workload.dense_bytes / max(footprint.stored_bytes, 1),
        index_bytes=footprint.index_bytes,
        source_bytes=footprint.source_bytes,
        success={kind: min(own.success[kind] for own in marks) for kind in kinds},
        reads_text=reads_text,
        fidelity=max(
            (trial.fidelity for trial in trials),
            key=lambda own: (own.confidence_raised, own.max_error_m),
        ),
        last_occurrence_p95_s=misses_s[int(0.95 * (len(misses_s) - 1))],
        latency=Latency.of([ms for own in samples.values() for ms in own]),
        latency_by_kind={kind: Latency.of(own) for kind, own in samples.items()},
        write_s=median(trial.write_s for trial in trials),
        index_s=median(trial.index_s for trial in trials),
        peak_memory_bytes=round(median(trial.peak_memory_bytes for trial in trials)),
        receipt_coverage=100 * min(trial.receipt_coverage for trial in trials),
        reproducible=len(set(digests)) == len(set(answer_digests)) == 1,
        digests=digests,
        answer_digests=answer_digests,
    )


def _track_sizes(workload: Workload, stored: Mapping[str, float]) -> tuple[TrackSize, ...]:
    totals: dict[str, tuple[int, int]] = {}
    for key, line in workload.lines.items():
        count, size = totals.get(key.track, (0, 0))
        totals[key.track] = count + len(line.rows), size + dense_bytes(line.rows)
    sizes = (
        TrackSize(track, count, size / stored.get(track, np.inf), count >= LONG_OBSERVATIONS)
        for track, (count, size) in totals.items()
    )
    return tuple(sorted(sizes, key=lambda size: size.ratio))
