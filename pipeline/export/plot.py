"""A picture of tracks from above: a panel for each frame, with nothing drawn across a gap.

Frames that transforms join share a panel. It uses no pyplot, so it needs no display and leaves no
state.
"""

import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, cast

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pipeline.events.annotations import Zone
from pipeline.events.errors import LimitError, NotFoundError, VerificationError
from pipeline.events.names import printable
from pipeline.events.rows import Floats
from pipeline.events.times import format_time
from pipeline.export.plot_ground import draw_ground
from pipeline.export.target import Sink, Target, format_of, open_target, path_of
from pipeline.kernels.degrees import is_geographic
from pipeline.queries.lines import Line, Selection
from pipeline.queries.maps import FloorPlan, floor_plan
from pipeline.queries.zones import known_frames, zones_in_frame

POINTS = 5_000_000
PANELS = 12
_SUFFIXES = {f".{name}": name for name in ("png", "svg", "pdf")}
_INK, _MUTED, _FAINT, _SOURCE = "#1f2933", "#616e7c", "#e4e7eb", "#b8c0c9"
_COLOURS = (
    "#2563eb", "#e8590c", "#0f9d6b", "#d6336c", "#7c3aed",
    "#b08900", "#0e9bb8", "#7a4b2a", "#5c940d", "#334155",
)  # fmt: skip
_STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "text.color": _INK,
    "font.size": 9,
    "axes.edgecolor": _FAINT,
    "axes.labelcolor": _MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-7, 10),
    "grid.color": _FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
    "xtick.labelcolor": _MUTED,
    "ytick.labelcolor": _MUTED,
    "agg.path.chunksize": 10_000,
    "svg.fonttype": "none",
    "svg.hashsalt": "trackseal",
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_END = {"linestyle": "", "marker": "o", "markersize": 5.5, "markerfacecolor": "white"}
# Past this many points, dots hide the line, and a vector file is better off with a bitmap layer.
_CROWD = 20_000
_STYLE_LOCK = threading.Lock()  # matplotlib's style is global


@dataclass(frozen=True, slots=True)
class Plotted:
    """What a plot shows. `observations` counts the exact ones drawn underneath, if any.

    `transforms` names those that brought tracks into the frames.
    """

    format: str
    path: str | None
    tracks: int
    frames: tuple[str, ...]
    anchors: int
    observations: int
    warnings: tuple[str, ...]
    transforms: tuple[str, ...] = ()


@dataclass
class Trace:
    """One track in one frame. A row of NaN stands for each gap, where matplotlib lifts the pen."""

    parts: list[Floats] = field(default_factory=list)
    count: int = 0
    stretch: int = 0
    first_ns: int = 2**63
    last_ns: int = -(2**63)
    error_m: float = 0.0

    def add(self, line: Line) -> None:
        if self.parts and line.stretch != self.stretch:
            self.parts.append(np.full((1, 2), np.nan))
        self.parts.append(line.rows.xyz[:, :2].copy())
        self.count, self.stretch = self.count + len(line.rows), line.stretch
        self.first_ns = min(self.first_ns, int(line.rows.t_ns.min()))
        self.last_ns = max(self.last_ns, int(line.rows.t_ns.max()))
        self.error_m = max(self.error_m, line.error_m)


@dataclass
class Panel:
    frame: str
    anchors: dict[str, Trace] = field(default_factory=dict)
    source: dict[str, Trace] = field(default_factory=dict)
    transforms: set[str] = field(default_factory=set)
    zones: list[Zone] = field(default_factory=list)
    plan: tuple[FloorPlan, bytes] | None = None

    @property
    def anchor_count(self) -> int:
        return sum(trace.count for trace in self.anchors.values())

    @property
    def source_count(self) -> int:
        return sum(trace.count for trace in self.source.values())


def plot(selection: Selection, target: Target, title: str | None) -> Plotted:
    """Draw the anchors as PNG, SVG or PDF; if the selection is of source, over the observations."""
    format = format_of(target, _SUFFIXES)
    panels: dict[str, Panel] = {}
    for source in sorted({False, selection.source}):
        points = 0
        for line in _lines(replace(selection, source=source)):
            if (points := points + len(line.rows)) > POINTS:
                raise LimitError(
                    f"A plot takes up to {POINTS:,} points. Narrow it with --track, --from or --to."
                )
            panel = panels.setdefault(line.frame, Panel(line.frame))
            (panel.source if source else panel.anchors).setdefault(line.track, Trace()).add(line)
            panel.transforms.update(line.transforms)
    shown = sorted(panels.values(), key=lambda panel: (-panel.anchor_count, panel.frame))[:PANELS]
    if not shown:
        raise NotFoundError("Nothing matches, so there is no plot. `trackseal tracks` lists times.")
    shown.sort(key=lambda panel: panel.frame)
    notes = selection.notes()
    if len(panels) > PANELS:
        notes.append(
            f"Only the {PANELS} fullest of {len(panels)} frames are drawn. Choose with --frame."
        )
    for panel in shown:
        try:
            panel.zones = zones_in_frame(selection.view, panel.frame)
            panel.plan = floor_plan(selection.view, panel.frame)
        except VerificationError as error:
            notes.append(str(error))
    with open_target(target) as sink:
        _save(shown, title, sink, format)
    return Plotted(
        format=format,
        path=path_of(target),
        tracks=len({track for panel in shown for track in panel.anchors}),
        frames=tuple(panel.frame for panel in shown),
        anchors=sum(panel.anchor_count for panel in shown),
        observations=sum(panel.source_count for panel in shown),
        warnings=tuple(notes),
        transforms=tuple(sorted({name for panel in shown for name in panel.transforms})),
    )


def _lines(selection: Selection) -> Iterator[Line]:
    """With no frame asked for, those that transforms join come in one of them."""
    if selection.frame is not None or not (site := selection.view.site.current()).transforms:
        yield from selection
        return
    frames = known_frames(selection.view.reader(selection.tracks), selection.tracks)
    declared = {frame for pair in site.transforms for frame in pair}
    common = {site.graph.common_frame(frame, site.maps) for frame in frames}
    for frame in sorted(common & declared):
        yield from replace(selection, frame=frame)
    if apart := common - declared:
        yield from (line for line in selection if line.frame in apart)


def _save(panels: Sequence[Panel], title: str | None, sink: Sink, format: str) -> None:
    with _STYLE_LOCK, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw(panels, title)
        figure.savefig(cast(IO[bytes], sink), format=format, dpi=160, metadata=_UNDATED.get(format))


def draw(panels: Sequence[Panel], title: str | None) -> Figure:
    tracks = sorted({track for panel in panels for track in panel.anchors})
    colours = {track: _COLOURS[index % len(_COLOURS)] for index, track in enumerate(tracks)}
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    width = 10 if columns == 1 else 5.5 * columns
    height = rows * width / columns * _shape(panels) + 1.7
    figure = Figure((width, height), layout="constrained")
    figure.get_layout_engine().set(rect=(0.01, 0.005, 0.98, 1 - 0.75 / height))  # type: ignore[union-attr,call-arg]
    for index, panel in enumerate(panels):
        _draw_panel(figure.add_subplot(rows, columns, index + 1), panel, colours)
    heading = title or (tracks[0] if len(tracks) == 1 else f"{len(tracks):,} tracks")
    figure.text(0.015, 1 - 0.33 / height, _short(heading, 80), size=14, weight="bold")
    figure.text(0.015, 1 - 0.57 / height, _summary(panels), color=_MUTED)
    keys = _keys(colours, any(panel.source for panel in panels))
    figure.legend(
        [key for key, _ in keys],
        [label for _, label in keys],
        loc="outside lower center",
        ncols=max(1, min(len(keys), 7, int(width * 12 / (6 + max(len(t) for _, t in keys))))),
        frameon=False,
    )
    return figure


def _draw_panel(axes: Axes, panel: Panel, colours: dict[str, str]) -> None:
    crowded = panel.anchor_count > _CROWD
    width = 1.0 if panel.anchor_count < 600 else 0.6
    look: dict[str, Any] = {"linewidth": width, "markersize": 3.5 * width, "markeredgewidth": 0}
    look |= {"marker": "" if crowded else "o"}
    for trace in panel.source.values():
        dots = {"marker": ".", "markersize": 4, "markeredgewidth": 0, "linewidth": 0.6}
        _line(axes, np.concatenate(trace.parts), _SOURCE, dots, panel.source_count > _CROWD)
    for track, trace in panel.anchors.items():
        xy = np.concatenate(trace.parts)
        _line(axes, xy, colours[track], look, crowded)
        gap = np.pad(np.isnan(xy[:, 0]), 1, constant_values=True)
        ends = xy[gap[:-2] | gap[2:]]
        ring = _END | {"zorder": 3, "markersize": 5.5 if len(colours) <= 30 else 3}
        _line(axes, ends, colours[track], ring, len(ends) > _CROWD)
    across, up = ("easting", "northing") if is_geographic(panel.frame) else "xy"
    axes.set(xlabel=f"{across} (m)", ylabel=f"{up} (m)")
    by = f", by {_short(', '.join(sorted(panel.transforms)), 60)}" if panel.transforms else ""
    axes.set_title(f"frame {_short(panel.frame, 50)}{by}", loc="left", size=10)
    draw_ground(axes, [(zone, _short(zone.name, 24)) for zone in panel.zones], panel.plan)
    axes.set_aspect("equal", adjustable="datalim")
    axes.locator_params(nbins=6)


def _line(axes: Axes, xy: Floats, colour: str, look: dict[str, Any], bitmap: bool) -> None:
    axes.plot(xy[:, 0], xy[:, 1], color=colour, rasterized=bitmap, **look)


def _shape(panels: Sequence[Panel]) -> float:
    """A panel's height over its width: that of the data, within reason."""
    parts = [part for trace in panels[0].anchors.values() for part in trace.parts]
    if len(panels) > 1 or not parts:
        return 0.8
    xy = np.concatenate(parts)
    across, up = np.nanmax(xy, axis=0) - np.nanmin(xy, axis=0) + 1e-9
    return float(np.clip(0.9 * up / across, 0.35, 0.85))


def _summary(panels: Sequence[Panel]) -> str:
    traces = [trace for panel in panels for trace in panel.anchors.values()]
    if not traces:
        return "No anchor lies in this range."
    anchors, observations = sum(t.count for t in traces), sum(p.source_count for p in panels)
    size = f"{anchors:,} anchor{'s' * (anchors != 1)}"
    size += f" for {observations:,} observations" if observations else ""
    first, last = min(t.first_ns for t in traces), max(t.last_ns for t in traces)
    start, end = (format_time(t_ns)[:19].replace("T", " ") for t_ns in (first, last))
    error = f"largest error {max(trace.error_m for trace in traces):.3g} m"
    return f"{size}  ·  {error}  ·  {start} to {end.removeprefix(start[:11])} UTC"


def _keys(colours: dict[str, str], source: bool) -> list[tuple[Line2D, str]]:
    """Tracks are listed only while each has a colour of its own."""
    named = colours if 1 < len(colours) <= len(_COLOURS) else {}
    looks: list[tuple[str, dict[str, Any]]] = [
        (_short(track, 40), {"color": colour, "linewidth": 2}) for track, colour in named.items()
    ]
    ink = next(iter(colours.values())) if len(colours) == 1 else _MUTED
    looks.append(("anchor", {"color": ink, "linewidth": 1, "marker": "o", "markersize": 3}))
    looks.append(("start, end or gap", {"color": ink, **_END}))
    if source:
        looks.append(("observation", {"color": _SOURCE, "linewidth": 0.6, "marker": "."}))
    return [(Line2D([], [], **look), label) for label, look in looks]


def _short(text: str, size: int) -> str:
    text = printable(text)
    return text if len(text) <= size else f"{text[: size // 2]}…{text[1 - size // 2 :]}"
