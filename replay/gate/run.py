"""The gate from end to end.

Each trial has a process of its own, so it inherits no cache and its peak memory is its own.
"""

import multiprocessing
import os
import pickle
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.events.errors import LimitError
from pipeline.events.policy import Policy, PolicyRules
from replay.demo.scenarios import SCENARIOS
from replay.gate.method import METHODS
from replay.gate.ordered import make_ordered
from replay.gate.questions import accesses, make_questions
from replay.gate.results import Findings, all_checks, notes_on, outcome_of
from replay.gate.semantic import make_descriptions, read_wordings
from replay.gate.trial import Exam, Trial, peak_memory_bytes, run_trial
from replay.gate.workload import Workload, capture_workload, scenario_workload, true_lines
from replay.readers.interface import ReadOptions

# Loaded once, before the processes fork.
_PRELOADED = [__name__, "pandas", "shapely", "pipeline.kernels.simplify", "pipeline.agents.merger"]


@dataclass(frozen=True)
class Plan:
    """`questions` are of each kind, and `descriptions` in each wording.

    `capture_flags` don't apply to the scenarios.
    """

    hours: float = 24.0
    tracks: int = 2
    questions: int = 200
    descriptions: int = 60
    runs: int = 3
    latency: bool = True
    seed: int = 0
    scenarios: Sequence[str] = tuple(SCENARIOS)
    captures: Sequence[Path] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    rules: PolicyRules = field(default_factory=PolicyRules)
    capture_flags: Policy = field(default_factory=Policy)
    embedding_model: str = "none"


FULL = Plan()
SHORT = Plan(hours=2.0, questions=100, descriptions=20, runs=2, latency=False)


def run_gate(plan: Plan, say: Callable[[str], None]) -> Findings:
    start, outcomes, models = time.monotonic(), [], set()
    rules = replace(plan.rules, flags=plan.capture_flags)
    # Captures are read first, so that a bad one stops the gate at once.
    captures = [capture_workload(path, plan.options, rules, plan.seed) for path in plan.captures]
    for exam in _exams(plan, captures):
        trials = _trials(exam, plan, say)
        outcomes.append(outcome_of(exam.workload, trials))
        models |= {trial.embedding_model for trial in trials["hybrid"]}
    model = next(iter(models - {None}), None)
    notes = [*notes_on(outcomes), *(text for capture in captures for text in capture.warnings)]
    if model is None:
        notes.append(
            "No embedding model was loaded, so search matched words alone and can find no "
            "place by a paraphrase. The `semantic` extra brings one."
        )
    sizes = "hours", "tracks", "questions", "descriptions", "runs", "seed"
    setup = {name: getattr(plan, name) for name in sizes}
    setup |= {"embedding_model": model, "seconds": round(time.monotonic() - start), **_machine()}
    checks = all_checks(outcomes, latency=plan.latency)
    passed = all(check.passed for check in checks)
    return Findings(passed, checks, tuple(notes), setup, tuple(outcomes))


def _exams(plan: Plan, captures: Sequence[Workload]) -> Iterator[Exam]:
    for name in plan.scenarios:
        scenario = SCENARIOS[name](plan.seed, plan.hours, plan.tracks)
        workload = scenario_workload(scenario, plan.rules)
        questions = make_questions(
            workload, true_lines(scenario, workload), plan.questions, plan.seed
        )
        asked = scenario, workload, plan.descriptions, plan.seed, read_wordings()
        yield Exam(workload, questions, [*make_descriptions(*asked), *make_ordered(*asked)])
    for workload in captures:
        yield Exam(workload, make_questions(workload, workload.lines, plan.questions, plan.seed))


def _trials(exam: Exam, plan: Plan, say: Callable[[str], None]) -> dict[str, list[Trial]]:
    """One at a time, so that no trial slows another."""
    workload = exam.workload
    earlier = make_questions(workload, workload.lines, plan.questions, plan.seed + 1)
    exam = replace(exam, history=list(accesses(workload, earlier)))
    trials: dict[str, list[Trial]] = {method: [] for method in METHODS}
    with TemporaryDirectory(prefix="trackseal-gate-") as folder:
        with (file := Path(folder) / "exam").open("wb") as stream:
            pickle.dump(exam, stream, pickle.HIGHEST_PROTOCOL)
        for run in range(1, plan.runs + 1):
            say(f"{workload.name}: {workload.observations:,} observations, run {run}/{plan.runs}")
            # Trackseal's methods run first, since their size is the budget for score compaction.
            for method in reversed(METHODS):
                ours = trials["geometric"]
                budget_bytes = ours[0].footprint.stored_bytes if ours else 0
                trial = isolated_trial(file, method, plan.embedding_model, budget_bytes)
                trials[method].append(trial)
    return trials


def _machine() -> dict[str, object]:
    return {
        "trackseal": version("trackseal"),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
    }


def isolated_trial(exam_file: Path, method: str, model: str, budget_bytes: int) -> Trial:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(measured_trial, exam_file, method, model, budget_bytes).result()
        except BrokenProcessPool:
            raise LimitError(
                f"The process that ran the {method} method died, most likely for lack of memory. "
                "Use fewer tracks or a shorter capture."
            ) from None


def measured_trial(exam_file: Path, method: str, model: str, budget_bytes: int) -> Trial:
    """`exam_file` is one that this run of the gate wrote in its private folder."""
    before = peak_memory_bytes()
    with exam_file.open("rb") as stream:
        trial = run_trial(pickle.load(stream), method, model, budget_bytes)
    return replace(trial, peak_memory_bytes=trial.peak_memory_bytes - before)
