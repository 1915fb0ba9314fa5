"""The findings as JSON, as a Markdown page with plots, and as a few lines for the terminal."""

import json
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from pipeline.events.errors import InputError
from pipeline.events.json_output import to_json
from pipeline.events.names import printable
from pipeline.export.target import open_target
from replay.gate.markdown import figure, plain, size, table
from replay.gate.method import METHODS
from replay.gate.questions import KINDS
from replay.gate.results import LATENCY_MS, LEAST_RATIO, Check, Findings, Measures, Outcome
from replay.gate.semantic import TEXT_ONLY, WORDINGS

_LIMITS = {"compression": "at least", "latency": "under", "receipt_coverage": "at least"}
_READING = (
    "Stored bytes are the segments and checkpoints; the index and the retained source come on top. "
    "Score compaction gets the same number of bytes. The semantic questions are model-written, and "
    "the paraphrases share no word with any caption. Only the last method reads their text: the "
    "other three are handed the named ones and the paraphrases already parsed, which shows what "
    "their rows could answer."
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
_COLOURS = ("#9aa5b1", "#e8590c", "#2563eb", "#0f9d6b")
_STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa5b1",
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "ytick.left": False,
}


def check_folder(folder: Path) -> None:
    """Raise InputError if the report can't be written. Call it before the trials start."""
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
        [f"{title}, % right", *(_percent(own.success.get(kind)) for own in methods)]
        for kind, title in (KINDS | WORDINGS | TEXT_ONLY).items()
        if kind in methods[-1].success
    ]
    costs = [[title, *map(cell, methods)] for title, cell in _COSTS.items()]
    yield table(["Measure", *METHODS.values()], [*costs[:6], *successes, *costs[6:]])


def _percent(success: float | None) -> str:
    return "not asked" if success is None else f"{success:.1f}"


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


@dataclass(frozen=True)
class _Panel:
    title: str
    value: Callable[[Measures], float]
    logarithmic: bool = False
    limit: float | None = None


def _success(kind: str, title: str) -> _Panel:
    return _Panel(title, lambda own: own.success[kind])


def _slowest_ms(own: Measures) -> float:
    return max(latency.p95_ms for latency in own.latency_by_kind.values())


_PLOTS: Mapping[str, tuple[str, Sequence[_Panel]]] = {
    "size.png": (
        "Size and error",
        (
            _Panel("Times smaller than dense", lambda own: own.ratio, True, LEAST_RATIO),
            _Panel("Worst error, m", lambda own: own.fidelity.max_error_m, True),
            _Panel("Furthest from a kept row, s", lambda own: own.fidelity.max_error_s, True),
        ),
    ),
    "retrieval.png": (
        "Geometric and temporal questions, % right",
        [_success(*kind) for kind in KINDS.items()],
    ),
    "semantic.png": (
        "Model-written questions, % right. Only the last method reads the text; "
        "the others get it parsed",
        [_success(*kind) for kind in WORDINGS.items()],
    ),
    "cost.png": (
        "Time and memory",
        (
            _Panel("Slowest kind, p95 in ms", _slowest_ms, True, LATENCY_MS),
            _Panel("Writing and indexing, s", lambda own: own.write_s + own.index_s),
            _Panel("Peak memory, MB", lambda own: own.peak_memory_bytes / 1e6),
        ),
    ),
}


def draw_all(outcomes: Sequence[Outcome], folder: Path) -> dict[str, str]:
    """Return each file's title by its name."""
    drawn = {}
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, (title, panels) in _PLOTS.items():
            if shown := [own for own in outcomes if own.scenario or name != "semantic.png"]:
                with open_target(folder / name) as stream:
                    _draw(title, panels, shown).savefig(stream, format="png")  # type: ignore[arg-type]
                drawn[name] = title
    return drawn


def _draw(title: str, panels: Sequence[_Panel], outcomes: Sequence[Outcome]) -> Figure:
    height = min(1.4 + 0.8 * len(outcomes), 100)
    picture = Figure(figsize=(11, height), dpi=110, layout="constrained")
    all_axes = picture.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, panel in zip(all_axes, panels, strict=True):
        _bars(axes, panel, outcomes)
    all_axes[0].set_yticks(range(len(outcomes)), [printable(own.name)[:30] for own in outcomes])
    all_axes[0].set_ylim(len(outcomes) - 0.5, -0.5)
    picture.suptitle(title, x=0.01, ha="left", fontweight="bold")
    handles, labels = all_axes[0].get_legend_handles_labels()
    picture.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return picture


def _bars(axes: Axes, panel: _Panel, outcomes: Sequence[Outcome]) -> None:
    values = np.array([[panel.value(own.methods[m]) for own in outcomes] for m in METHODS])
    low, high = 0.0, max(values.max(), panel.limit or 0, 1e-9)
    if panel.logarithmic:
        low = 10 ** math.floor(math.log10(values[values > 0].min(initial=high) / 2))
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    for place, (label, colour) in enumerate(zip(METHODS.values(), _COLOURS, strict=True)):
        rows = np.arange(len(outcomes)) + (place - 1.5) * 0.21
        widths = np.maximum(values[place] - low, 0)
        bars = axes.barh(rows, widths, 0.19, left=low, color=colour, label=label)
        axes.bar_label(bars, [figure(value) for value in values[place]], padding=2, fontsize=7.5)
    if panel.limit is not None:
        axes.axvline(panel.limit, color="#1f2933", linewidth=0.8, linestyle="--")
    axes.set_xlim(low, high * ((high / low) ** 0.18 if panel.logarithmic else 1.18))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: figure(value)))
    axes.set_title(panel.title + (f" (limit: {panel.limit:g})" if panel.limit else ""))
