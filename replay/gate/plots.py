"""The report's plots. Each has a panel for a measure, and in it a group of bars for a workload."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from pipeline.events.names import printable
from pipeline.export.target import open_target
from replay.gate.checks import LATENCY_MS, LEAST_RATIO
from replay.gate.markdown import figure
from replay.gate.method import METHODS
from replay.gate.questions import KINDS
from replay.gate.results import Measures, Outcome
from replay.gate.semantic import WORDINGS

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
