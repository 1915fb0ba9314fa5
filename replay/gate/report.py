"""The findings as JSON, as a Markdown page with plots, and as a few lines for the terminal."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryFile

from pipeline.events.errors import InputError
from pipeline.events.json_output import to_json
from pipeline.export.target import open_target
from replay.gate.markdown import figure, plain, size, table
from replay.gate.method import METHODS
from replay.gate.plots import draw_all
from replay.gate.questions import KINDS
from replay.gate.results import Check, Findings, Measures, Outcome
from replay.gate.semantic import WORDINGS

_LIMITS = {"compression": "at least", "latency": "under", "receipt_coverage": "at least"}
_READING = (
    "Stored bytes are the segments and checkpoints; the index and the retained source come on top. "
    "Score compaction gets the same number of bytes. The semantic questions are model-written, and "
    "the paraphrases share no word with any caption. Only the last method reads their text: the "
    "other three are handed each one already parsed, which shows what their rows could answer."
)
_COSTS: Mapping[str, Callable[[Measures], str]] = {
    "Stored": lambda m: size(m.stored_bytes),
    "Times smaller than dense": lambda m: figure(m.ratio),
    "Index": lambda m: size(m.index_bytes),
    "Retained source": lambda m: size(m.source_bytes),
    "Rows kept": lambda m: f"{m.fidelity.kept:,}",
    "Tracks with no row left": lambda m: f"{m.fidelity.dropped_tracks:,}",
    "Worst error, m": lambda m: figure(m.fidelity.max_error_m),
    "Mean error, m": lambda m: figure(m.fidelity.mean_error_m),
    "Furthest from a kept row, s": lambda m: figure(m.fidelity.max_error_s),
    "Last occurrence, p95 error, s": lambda m: figure(m.last_occurrence_p95_s),
    "Latency p50, ms": lambda m: figure(m.latency.p50_ms),
    "Latency p95, ms": lambda m: figure(m.latency.p95_ms),
    "Write, s": lambda m: figure(m.write_s),
    "Index build, s": lambda m: figure(m.index_s),
    "Peak memory": lambda m: size(m.peak_memory_bytes),
    "Receipt coverage, %": lambda m: figure(_rounded_down(m.receipt_coverage)),
    "Answers with raised confidence": lambda m: (
        f"{m.fidelity.confidence_raised:,} of {m.fidelity.answers_checked:,}"
    ),
    "Same in every run": lambda m: "yes" if m.reproducible else "no",
}


def check_folder(folder: Path) -> None:
    """Find out now, and not after minutes of work, that the report can't be written."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"The report can't be written to {folder} ({error.strerror}). Give --output a folder."
        ) from None


def write_report(findings: Findings, folder: Path) -> Path:
    """Return the page's path."""
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder / "gate.json", json.dumps(to_json(findings), indent=1, allow_nan=False))
    plots = draw_all(findings.workloads, folder)
    _write(page := folder / "report.md", "\n\n".join(_sections(findings, plots)))
    return page


def summary(findings: Findings) -> str:
    lines = [
        f"{_verdict(check):4}  {check.name:17} {_value(check):>5} {check.rule}"
        f" ({_limit(check)}{check.where and '; worst: '}{check.where})"
        for check in findings.checks
    ]
    notes = [f"Note: {note}" for note in findings.notes]
    return "\n".join([*lines, *notes, _headline(findings)])


def _write(path: Path, text: str) -> None:
    with open_target(path) as stream:
        stream.write(f"{text}\n".encode(errors="replace"))


def _sections(findings: Findings, plots: Mapping[str, str]) -> Iterator[str]:
    yield "# Trackseal's gate"
    yield f"**{_headline(findings)}**"
    yield table(
        ["Check", "Result", "Value", "Limit", "Measured in", "Worst case"],
        [[c.name, _verdict(c), _value(c), _limit(c), c.rule, c.where] for c in findings.checks],
    )
    if findings.notes:
        yield "\n".join(f"- {plain(note)}" for note in findings.notes)
    yield _READING
    yield from (f"![{title}]({name})" for name, title in plots.items())
    for outcome in findings.workloads:
        yield from _workload(outcome)
    yield "## Setup"
    yield table(["Setting", "Value"], [[k, str(v)] for k, v in findings.setup.items()])


def _workload(outcome: Outcome) -> Iterator[str]:
    methods = [outcome.methods[method] for method in METHODS]
    bounds = sorted({policy.max_error_m for policy in outcome.policies})
    truth = "the scenario's ground truth" if outcome.scenario else "the capture's own rows"
    yield f"## {plain(outcome.name)}"
    yield (
        f"Tracks: {len(outcome.tracks):,}. Observations: {outcome.observations:,}. Hours: "
        f"{figure(outcome.hours)}. Bound: {', '.join(f'{bound:g}' for bound in bounds)} m. An "
        f"answer is right within {outcome.tolerance_m:g} m or {outcome.tolerance_s:g} s of {truth}."
    )
    successes = [
        [f"{title}, % right", *(f"{own.success[kind]:.1f}" for own in methods)]
        for kind, title in (KINDS | WORDINGS).items()
        if kind in methods[0].success
    ]
    costs = [[title, *map(cell, methods)] for title, cell in _COSTS.items()]
    yield table(["Measure", *METHODS.values()], [*costs[:6], *successes, *costs[6:]])


def _headline(findings: Findings) -> str:
    failed = [check.name for check in findings.checks if not check.passed]
    if failed:
        return f"The gate failed on {', '.join(failed)}."
    if all(check.name != "latency" for check in findings.checks):
        return "The short form passed. It does not check latency."
    return "The gate passed."


def _verdict(check: Check) -> str:
    return "ok" if check.passed else "FAIL"


def _value(check: Check) -> str:
    """With as many digits as it takes to tell it from the limit."""
    if check.value is None:
        return "none"
    text = figure(check.value)
    return f"{check.value:.9g}" if text == figure(check.limit) else text


def _limit(check: Check) -> str:
    return f"{_LIMITS.get(check.name, 'at most')} {check.limit:g}"


def _rounded_down(percent: float) -> float:
    return math.floor(percent * 10) / 10
