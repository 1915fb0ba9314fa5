"""The six checks. Each takes the worst case over all workloads, never a mean."""

from collections.abc import Iterator, Sequence

from replay.gate.method import OURS
from replay.gate.questions import KINDS
from replay.gate.results import LONG_OBSERVATIONS, Check, Measures, Outcome
from replay.gate.trial import points_lost

LEAST_RATIO = 8
MOST_POINTS_LOST = 5
LATENCY_MS = 100


def all_checks(outcomes: Sequence[Outcome], *, latency: bool) -> tuple[Check, ...]:
    checks = [_compression, _retrieval, _latency, _coverage, _confidence, _reproducibility]
    return tuple(check(outcomes) for check in checks if latency or check is not _latency)


def notes_on(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Whatever compresses poorly, though it may be too short to count."""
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
