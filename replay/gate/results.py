"""The gate's findings as its JSON gives them, and the six checks, each on the worst workload."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from pipeline.events.policy import Policy
from replay.gate.method import OURS
from replay.gate.questions import KINDS
from replay.gate.trial import Fidelity, Trial, points_lost
from replay.gate.workload import Workload, dense_bytes

VERSION = 1
LONG_OBSERVATIONS = 10_000
LEAST_RATIO = 8
MOST_POINTS_LOST = 5
LATENCY_MS = 100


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


def all_checks(outcomes: Sequence[Outcome], *, latency: bool) -> tuple[Check, ...]:
    checks = [_compression, _retrieval, _latency, _coverage, _confidence, _reproducibility]
    return tuple(check(outcomes) for check in checks if latency or check is not _latency)


def notes_on(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """A note on tracks that compress poorly, including those too short for the check."""
    for outcome in outcomes:
        if poor := [track for track in outcome.tracks if track.ratio < LEAST_RATIO]:
            long = sum(track.long for track in poor)
            yield (
                f"{outcome.name}: {len(poor):,} of {len(outcome.tracks):,} tracks are under "
                f"{LEAST_RATIO}x, and {long or 'none'} of those are long. The whole is "
                f"{outcome.methods['geometric'].ratio:.1f}x, the worst track {poor[0].ratio:.1f}x."
            )


def _ours(outcomes: Sequence[Outcome]) -> Iterator[tuple[Outcome, str, Measures]]:
    for outcome in outcomes:
        for method in OURS:
            yield outcome, f"{outcome.name}, {method}", outcome.methods[method]


def _compression(outcomes: Sequence[Outcome]) -> Check:
    rule = f"times smaller than dense, on each track of {LONG_OBSERVATIONS:,} observations or more"
    long = [(t.ratio, f"{o.name}, {t.track}") for o in outcomes for t in o.tracks if t.long]
    if not long:
        return Check("compression", None, LEAST_RATIO, False, rule, "no track is long")
    ratio, where = min(long)
    return Check("compression", ratio, LEAST_RATIO, ratio >= LEAST_RATIO, rule, where)


def _retrieval(outcomes: Sequence[Outcome]) -> Check:
    losses = []
    for outcome, where, measures in _ours(outcomes):
        dense = {kind: outcome.methods["dense"].success[kind] for kind in KINDS}
        points, kind = points_lost(measures.success, dense)
        losses.append((points, f"{where}, {kind}"))
    points, where = max(losses)
    rule = "points lost against dense, on each kind of geometric and temporal question"
    return Check("retrieval", points, MOST_POINTS_LOST, points <= MOST_POINTS_LOST, rule, where)


def _latency(outcomes: Sequence[Outcome]) -> Check:
    p95_ms, where = max(
        (latency.p95_ms, f"{where}, {kind}")
        for _, where, measures in _ours(outcomes)
        for kind, latency in measures.latency_by_kind.items()
    )
    rule = "ms at the 95th percentile, on each kind of question"
    return Check("latency", p95_ms, LATENCY_MS, p95_ms < LATENCY_MS, rule, where)


def _coverage(outcomes: Sequence[Outcome]) -> Check:
    share, where = min((own.receipt_coverage, where) for _, where, own in _ours(outcomes))
    rule = "percent of retained intervals and answers with a verified receipt"
    return Check("receipt_coverage", share, 100, share == 100, rule, where if share < 100 else "")


def _confidence(outcomes: Sequence[Outcome]) -> Check:
    count, where = max((own.fidelity.confidence_raised, where) for _, where, own in _ours(outcomes))
    rule = "answers more confident than the observations that they stand for"
    return Check("confidence_raised", count, 0, count == 0, rule, where if count else "")


def _reproducibility(outcomes: Sequence[Outcome]) -> Check:
    differing = []
    for outcome in outcomes:
        ours = [outcome.methods[method] for method in OURS]
        # The semantic index must not change a signed byte either.
        same_bytes = len({digest for own in ours for digest in own.digests}) == 1
        if not (same_bytes and all(own.reproducible for own in ours)):
            differing.append(outcome.name)
    rule = "workloads whose signed bytes or answers differ between runs"
    return Check("byte_identical", len(differing), 0, not differing, rule, ", ".join(differing))
