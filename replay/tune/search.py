"""Replay a grid of policies, and judge them from the smallest up until one holds."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from replay.tune.judge import (
    ERROR_SHARES,
    TIME_BOUNDS_S,
    Bounds,
    Candidate,
    Judge,
    Verdict,
    rounded,
)

# A looser bound has to save more than this share of the bytes to be worth having.
_WORTH = 0.01


@dataclass(frozen=True)
class Tuned:
    """`winner` and `toml` are None if no candidate held. `refused` is in the order of judging."""

    passed: bool
    winner: Verdict | None
    toml: str | None
    start: Verdict
    bounds: Bounds
    candidates: int
    refused: tuple[Verdict, ...]


def search(judge: Judge, say: Callable[[str], None]) -> Tuned:
    candidates = grid(judge.bounds)
    say(f"Replaying {judge.workload.observations:,} observations under {len(candidates)} policies.")
    sizes = {candidate: judge.footprint(candidate).stored_bytes for candidate in candidates}
    refused: list[Verdict] = []
    for candidate in _best_first(sizes, judge.bounds.start):
        say(f"Judging {candidate.max_error_m:g} m and {candidate.max_error_s:g} s.")
        if not (verdict := judge.final_verdict(candidate)).regressions:
            return _tuned(judge, verdict, len(candidates), refused)
        refused.append(verdict)
    return _tuned(judge, None, len(candidates), refused)


def check(judge: Judge, candidate: Candidate) -> Tuned:
    """Judge another search's winner as our own would be."""
    verdict = judge.final_verdict(candidate)
    return (
        _tuned(judge, None, 1, [verdict]) if verdict.regressions else _tuned(judge, verdict, 1, [])
    )


def grid(bounds: Bounds) -> list[Candidate]:
    top = bounds.highest
    errors = {min(rounded(top.max_error_m * share), top.max_error_m) for share in ERROR_SHARES[:-1]}
    times = {min(seconds, top.max_error_s) for seconds in TIME_BOUNDS_S} | {top.max_error_s}
    return sorted(Candidate(m, s) for m in errors | {top.max_error_m} for s in times)


def _best_first(sizes: Mapping[Candidate, int], start: Candidate) -> Iterator[Candidate]:
    def preference(candidate: Candidate) -> tuple[float, float]:
        return candidate.max_error_m, abs(math.log(candidate.max_error_s / start.max_error_s))

    left = dict(sizes)
    while left:
        enough = min(left.values()) * (1 + _WORTH)
        yield (best := min((own for own, size in left.items() if size <= enough), key=preference))
        del left[best]


def _tuned(judge: Judge, winner: Verdict | None, count: int, refused: list[Verdict]) -> Tuned:
    start = judge.final_verdict(judge.bounds.start)
    toml = _toml(winner) if winner else None
    return Tuned(winner is not None, winner, toml, start, judge.bounds, count, tuple(refused))


def _toml(winner: Verdict) -> str:
    bounds = f"max_error_m = {winner.max_error_m!r}\nmax_error_s = {winner.max_error_s!r}"
    return f"[policy]\n{bounds}\ncompress = true\n"
