"""A picture of tracks from above: a panel for each frame, with nothing drawn across a gap."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.api.context import Context
from pipeline.api.export.selection import Selection
from pipeline.api.export.target import Target, format_of, open_target, path_of
from pipeline.events.errors import LimitError, NotFoundError

POINTS = 5_000_000
PANELS = 12
_SUFFIXES = {f".{name}": name for name in ("png", "svg", "pdf")}


@dataclass(frozen=True, slots=True)
class Plotted:
    """What a plot shows. `observations` counts the exact ones drawn underneath, if any."""

    format: str
    path: str | None
    tracks: int
    frames: tuple[str, ...]
    anchors: int
    observations: int
    warnings: tuple[str, ...]


def plot(
    context: Context,
    target: Target,
    *,
    tracks: Sequence[str],
    frame: str | None = None,
    from_ns: int | None = None,
    to_ns: int | None = None,
    source: bool = False,
    title: str | None = None,
) -> Plotted:
    """Draw the anchors of `tracks` as PNG, SVG or PDF; with `source`, over their observations."""
    from pipeline.api.figure import Panel, Trace, save

    format = format_of(target, _SUFFIXES)
    anchors = Selection(context, tracks, frame, from_ns, to_ns, source=False)
    panels: dict[str, Panel] = {}
    for selection in (anchors, anchors.again(source=True))[: 1 + source]:
        for stretch, piece in selection:
            if selection.rows > POINTS:
                raise LimitError(
                    f"A plot takes up to {POINTS:,} points. Narrow it with --track, --from or --to."
                )
            panel = panels.setdefault(piece.frame, Panel(piece.frame))
            layer = panel.source if selection.source else panel.anchors
            layer.setdefault(piece.track, Trace()).add(stretch, piece)
    shown = sorted(panels.values(), key=lambda panel: (-panel.anchor_count, panel.frame))[:PANELS]
    if not shown:
        raise NotFoundError("Nothing matches, so there is no plot. `trackseal tracks` lists times.")
    shown.sort(key=lambda panel: panel.frame)
    with open_target(target) as sink:
        save(shown, title, sink, format)
    left_out = f"Only the {PANELS} fullest of {len(panels)} frames are drawn. Choose with --frame."
    return Plotted(
        format,
        path_of(target),
        len({track for panel in shown for track in panel.anchors}),
        tuple(panel.frame for panel in shown),
        sum(panel.anchor_count for panel in shown),
        sum(panel.source_count for panel in shown),
        (left_out,) if len(panels) > PANELS else (),
    )
