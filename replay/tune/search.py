"""Judges a pair of error bounds on the user's captures, and searches for the best pair."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.events.errors import VerificationError
from pipeline.events.names import printable
from pipeline.events.policy import Policy, PolicyRules
from replay.gate.method import Footprint
from replay.gate.questions import make_questions
from replay.gate.results import MOST_POINTS_LOST
from replay.gate.stored import fresh_settings, replay_into
from replay.gate.trial import Exam, Trial, points_lost, run_trial
from replay.gate.workload import Workload, capture_workload
from replay.readers.interface import ReadOptions

QUESTIONS = 200
# Any change of anchors flips an answer or two at a zone's border.
NOISE_POINTS = 1
TIME_BOUNDS_S = (5.0, 15.0, 30.0, 120.0, 600.0)
ERROR_SHARES = (0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
# A looser bound has to save more than this share of the bytes to be worth having.
_LEAST_SAVING = 0.01


@dataclass(frozen=True, order=True)
class Candidate:
    max_error_m: float
    max_error_s: float


@dataclass(frozen=True)
class Bounds:
    """`start` is what the user would run with no tuning."""

    lowest: Candidate
    highest: Candidate
    start: Candidate


@dataclass(frozen=True)
class Verdict:
    """`regressions` is empty if the candidate may win. `success` is in percent."""

    max_error_m: float
    max_error_s: float
    regressions: tuple[str, ...]
    compact_bytes: int | None = None
    ratio: float | None = None
    error_m: float | None = None
    success: Mapping[str, float] | None = None


def judge_for(
    path: Path, options: ReadOptions, rules: PolicyRules, ceilings: Policy, seed: int
) -> "Judge":
    """A ceiling that is not given is the tightest that the settings give any of the tracks."""
    workload = capture_workload(path, options, replace(rules, flags=ceilings), seed)
    policies = workload.policies.values()
    error_m = min(policy.max_error_m for policy in policies)
    error_s = min(policy.max_error_s for policy in policies)
    said = (ceilings, rules.default, *rules.patterns.values())
    capped = any("max_error_s" in policy.model_fields_set for policy in said)
    highest = Candidate(error_m, error_s if capped else TIME_BOUNDS_S[-1])
    lowest = Candidate(rounded(error_m * ERROR_SHARES[0]), min(TIME_BOUNDS_S[0], error_s))
    return Judge(workload, Bounds(lowest, highest, Candidate(error_m, error_s)), seed)


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


class Judge:
    def __init__(self, workload: Workload, bounds: Bounds, seed: int) -> None:
        self.workload, self.bounds, self._seed = workload, bounds, seed
        self.footprint, self._trial = cache(self._footprint), cache(self._run)
        self._exam = cache(self._make_exam)

    def verdict(self, candidate: Candidate, *, fresh: bool = False) -> Verdict:
        """`fresh` asks questions that no search has seen."""
        bounds = candidate.max_error_m, candidate.max_error_s
        if faults := tuple(self._out_of_bounds(candidate)):
            return Verdict(*bounds, faults)
        seed = self._seed + fresh
        try:
            trial = self._trial(candidate, seed)
            faults = (*self._broken(candidate, trial), *self._less_found(trial, seed))
        except VerificationError as error:
            return Verdict(*bounds, (f"provenance: {error}",))
        size = trial.footprint.stored_bytes
        ratio = self.workload.dense_bytes / size
        success = dict(sorted(trial.marks.success.items()))
        return Verdict(*bounds, faults, size, ratio, trial.fidelity.max_error_m, success)

    def final_verdict(self, candidate: Candidate) -> Verdict:
        verdict = self.verdict(candidate)
        return verdict if verdict.regressions else self.verdict(candidate, fresh=True)

    def _out_of_bounds(self, candidate: Candidate) -> Iterator[str]:
        for name in ("max_error_m", "max_error_s"):
            low, value, high = (
                getattr(own, name) for own in (self.bounds.lowest, candidate, self.bounds.highest)
            )
            if not low <= value <= high:
                yield f"bounds: {name} is {value:g}, not {low:g} to {high:g}"

    def _broken(self, candidate: Candidate, trial: Trial) -> Iterator[str]:
        fidelity = trial.fidelity
        if trial.receipt_coverage != 1:
            yield f"provenance: receipts cover {trial.receipt_coverage:.2%}"
        if fidelity.confidence_raised:
            yield f"provenance: {fidelity.confidence_raised} answers have raised confidence"
        if not fidelity.max_error_m <= candidate.max_error_m + 1e-6:
            yield f"error: {fidelity.max_error_m:g} m was measured"
        if trial.footprint.digest != self.footprint(candidate).digest:
            yield "determinism: two replays gave different bytes"

    def _less_found(self, trial: Trial, seed: int) -> Iterator[str]:
        success, start = trial.marks.success, self._trial(self.bounds.start, seed).marks.success
        # Dense storage gives the true answers, so it scores 100.
        for name, against, limit in (
            ("dense", dict.fromkeys(success, 100.0), MOST_POINTS_LOST),
            ("the start", start, NOISE_POINTS),
        ):
            points, kind = points_lost(success, against)
            if points > limit:
                yield f"retrieval: {kind} is {points:g} points below {name}"
                return

    def _with(self, candidate: Candidate) -> Workload:
        flags = Policy(
            max_error_m=candidate.max_error_m, max_error_s=candidate.max_error_s, compress=True
        )
        return replace(self.workload, rules=replace(self.workload.rules, flags=flags))

    def _footprint(self, candidate: Candidate) -> Footprint:
        workload = self._with(candidate)
        with TemporaryDirectory(prefix="trackseal-tune-") as folder:
            return replay_into(fresh_settings(workload, Path(folder), None), workload)

    def _make_exam(self, seed: int) -> Exam:
        workload = self.workload
        return Exam(workload, make_questions(workload, workload.lines, QUESTIONS, seed))

    def _run(self, candidate: Candidate, seed: int) -> Trial:
        return run_trial(replace(self._exam(seed), workload=self._with(candidate)), "geometric")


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
    """Judge the winner of another search, such as Darwin's, by the same checks."""
    verdict = judge.final_verdict(candidate)
    if verdict.regressions:
        return _tuned(judge, None, 1, [verdict])
    return _tuned(judge, verdict, 1, [])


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
        enough = min(left.values()) * (1 + _LEAST_SAVING)
        yield (best := min((own for own, size in left.items() if size <= enough), key=preference))
        del left[best]


def _tuned(judge: Judge, winner: Verdict | None, count: int, refused: list[Verdict]) -> Tuned:
    start = judge.final_verdict(judge.bounds.start)
    toml = _toml(winner) if winner else None
    return Tuned(winner is not None, winner, toml, start, judge.bounds, count, tuple(refused))


def _toml(winner: Verdict) -> str:
    bounds = f"max_error_m = {winner.max_error_m!r}\nmax_error_s = {winner.max_error_s!r}"
    return f"[policy]\n{bounds}\ncompress = true\n"


def toml_lines(tuned: Tuned, name: str) -> Iterator[str]:
    """The findings are comments, so that the whole output is a trackseal.toml."""
    low, high = tuned.bounds.lowest, tuned.bounds.highest
    yield (
        f"# {printable(name)}: {low.max_error_m:g} to {high.max_error_m:g} m, "
        f"{low.max_error_s:g} to {high.max_error_s:g} s. Policies tried: {tuned.candidates}."
    )
    yield _comment("Start", tuned.start)
    yield from (_comment("Refused", verdict) for verdict in tuned.refused)
    if tuned.winner and tuned.toml:
        yield _comment("Winner", tuned.winner)
        yield tuned.toml.rstrip()
    else:
        yield "# No policy held, so none is given."


def _comment(role: str, verdict: Verdict) -> str:
    facts = []
    if verdict.success:
        facts = [
            f"{verdict.compact_bytes:,} bytes, {verdict.ratio:.1f}x",
            f"at least {min(verdict.success.values()):g}% right",
        ]
    bounds = f"{verdict.max_error_m:g} m, {verdict.max_error_s:g} s"
    return printable(f"# {role:8}{bounds}: {'; '.join([*facts, *verdict.regressions])}")
