"""A report as CSV, or as one HTML page that runs no script and makes no request."""

import base64
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from html import escape
from importlib import resources
from itertools import groupby
from zoneinfo import ZoneInfo

import numpy as np

from pipeline.events.errors import InputError
from pipeline.events.names import printable
from pipeline.events.rows import Floats
from pipeline.events.times import SECOND_NS, format_time
from pipeline.export.target import Target, format_of, open_target
from pipeline.export.text import csv_cell
from pipeline.queries.maps import floor_plan
from pipeline.queries.report import HeatMap, TrackReport, find_heat
from pipeline.queries.scope import Period, Scope, Tracks
from pipeline.queries.zones import zones_in_frame
from pipeline.tracks.activity import usual_bounds

REPORT_TYPES = {"html": "text/html; charset=utf-8", "csv": "text/csv; charset=utf-8"}
_SUFFIXES = {".html": "html", ".htm": "html", ".csv": "csv"}
_NUMBERS = ("distance_m", "moving_s", "idle_s", "unobserved_s")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# From the least time to the most. Each stands for a like multiple of the one before.
_COLOURS = ("#fde68a", "#fbbf24", "#f97316", "#dc2626", "#9d174d", "#4c1d95")
_WIDTH = 1000
_MAPS = 24


def report_format(target: Target, format: str | None) -> str:
    if format is not None and format not in REPORT_TYPES:
        raise InputError(f"A report is html or csv, not {format[:60]!r}.")
    return format or format_of(target, _SUFFIXES)


def write_report(
    scope: Scope,
    tracks: Tracks,
    period: Period,
    rows: Sequence[TrackReport],
    target: Target,
    format: str,
) -> None:
    parts = _csv(rows) if format == "csv" else _page(scope, rows, find_heat(scope, tracks, period))
    with open_target(target) as sink:
        for part in parts:
            sink.write(part.encode())


def _csv(rows: Sequence[TrackReport]) -> Iterator[str]:
    """A column for each zone that was entered, and for each rule that raised an alert."""
    zones = sorted({zone for row in rows for zone in row.dwell_s})
    rules = sorted({rule for row in rows for rule in row.alerts_by_rule})
    header = ["track", "day", "timezone", "from", "to", *_NUMBERS, "alerts", "from_anchors"]
    header += [*(f"dwell_s:{zone}" for zone in zones), *(f"alerts:{rule}" for rule in rules)]
    yield ",".join(map(csv_cell, header)) + "\n"
    for row in rows:
        cells = [
            *map(csv_cell, (row.track, row.day or "", row.timezone)),
            *map(format_time, (row.from_ns, row.to_ns)),
            *(f"{getattr(row, name):.3f}" for name in _NUMBERS),
            str(row.alerts),
            str(row.from_anchors).lower(),
            *(f"{row.dwell_s.get(zone, 0):.3f}" for zone in zones),
            *(str(row.alerts_by_rule.get(rule, 0)) for rule in rules),
        ]
        yield ",".join(cells) + "\n"


def _page(scope: Scope, rows: Sequence[TrackReport], heat: Sequence[HeatMap]) -> Iterator[str]:
    style = resources.files("pipeline.export").joinpath("report.css").read_text()
    yield (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Fleet report</title><style>{style}</style></head><body><h1>Fleet report</h1>"
    )
    yield from _activity(rows) if rows else ["<p>There are no tracks.</p>"]
    for each in heat[:_MAPS]:
        yield from _heat_map(scope, each)
    if len(heat) > _MAPS:
        yield f"<p>{len(heat) - _MAPS:,} more frames have no map here. Choose fewer tracks.</p>"
    if dwelt := [row for row in rows if row.dwell_s]:
        yield "<h2>Time in zones</h2>"
        yield from _lists(
            (
                row,
                [(zone, _duration(s)) for zone, s in sorted(row.dwell_s.items(), key=_most_first)],
            )
            for row in dwelt
        )
    if alerted := [row for row in rows if row.alerts]:
        yield "<h2>Alerts</h2>"
        yield from _lists(
            (row, [(rule, f"{count:,}") for rule, count in row.alerts_by_rule.items()])
            for row in alerted
        )
    yield "</body></html>\n"


def _activity(rows: Sequence[TrackReport]) -> Iterator[str]:
    zone, by_day = ZoneInfo(rows[0].timezone), rows[0].day is not None

    def local(t_ns: int) -> str:
        return f"{datetime.fromtimestamp(t_ns // SECOND_NS, zone):%Y-%m-%d %H:%M:%S}"

    start, end = min(row.from_ns for row in rows), max(row.to_ns for row in rows)
    yield f"<p>From {local(start)} to {local(end)}, time zone {_text(zone.key)}.</p>"
    yield (
        f"<h2>Activity</h2><table><thead><tr><th>Track</th>{'<th>Day</th>' * by_day}"
        '<th class="n">Distance</th><th class="n"><i class="moving"></i>Moving</th>'
        '<th class="n"><i class="idle"></i>Idle</th>'
        '<th class="n"><i class="unobserved"></i>Unobserved</th>'
        '<th class="n">Alerts</th><th>Share of the time</th></tr></thead><tbody>'
    )
    for row in rows:
        times = {"moving": row.moving_s, "idle": row.idle_s, "unobserved": row.unobserved_s}
        figures = [
            f"{row.distance_m:,.1f} m{'*' * row.from_anchors}",
            *map(_duration, times.values()),
        ]
        cells = "".join(f'<td class="n">{cell}</td>' for cell in (*figures, f"{row.alerts:,}"))
        bar = "".join(f'<i class="{kind}" style="flex:{s:.3f}"></i>' for kind, s in times.items())
        day = f"<td>{row.day}</td>" * by_day
        yield f"<tr><td>{_text(row.track)}</td>{day}{cells}"
        yield f'<td><div class="bar">{bar}</div></td></tr>'
    notes = [
        "Distance leaves out the sensor's noise, and is an estimate.",
        "Nothing is known of where a track went while it was unobserved.",
        "This page is a summary, and is not signed.",
    ]
    if any(row.from_anchors for row in rows):
        notes.append("* From anchors, so movement within their error bound is left out.")
    if any(row.provisional for row in rows):
        notes.append("Some of the observations were not checkpointed yet.")
    yield f'</tbody></table><p class="note">{" ".join(notes)}</p>'


def _lists(rows: Iterable[tuple[TrackReport, list[tuple[str, str]]]]) -> Iterator[str]:
    yield '<table class="lists"><tbody>'
    for row, items in rows:
        day = f"<td>{row.day}</td>" if row.day else ""
        listed = "".join(f"<li>{_text(name)} <b>{figure}</b></li>" for name, figure in items)
        yield f"<tr><td>{_text(row.track)}</td>{day}<td><ul>{listed}</ul></td></tr>"
    yield "</tbody></table>"


def _heat_map(scope: Scope, heat: HeatMap) -> Iterator[str]:
    plan = floor_plan(scope.view, heat.frame)
    low, high = _extent(heat)
    scale, corner = _WIDTH / (high - low)[0], np.array([low[0], high[1]])
    height = (high - low)[1] * scale

    def on_page(xy: Floats) -> Floats:
        """A browser's numbers are too short for a projection's metres."""
        result: Floats = (xy - corner) * [scale, -scale]
        return result

    yield (
        f"<section><h2>Where time was spent in {_text(heat.frame)}</h2>"
        f'<svg viewBox="0 0 {_WIDTH} {height:.0f}" role="img" aria-label="Heat map">'
    )
    if plan:
        (a, b, c, d, *origin), picture = plan[0].affine, plan[0].map
        matrix = [a * scale, -b * scale, c * scale, -d * scale, *on_page(np.array(origin)).tolist()]
        yield (
            f'<image width="{picture.width}" height="{picture.height}" preserveAspectRatio="none" '
            f'transform="matrix({" ".join(map(str, matrix))})" '
            f'href="data:{picture.media_type};base64,{base64.b64encode(plan[1]).decode()}"/>'
        )
    shown = ((heat.xy >= low) & (heat.xy <= high)).all(axis=1)
    steps = _steps(heat.seconds)
    levels, side = np.searchsorted(steps, heat.seconds[shown]), f"{heat.cell_m * scale:.2f}"
    corners = on_page(heat.xy[shown] + [-heat.cell_m / 2, heat.cell_m / 2]).tolist()
    for level, cells in groupby(sorted(zip(levels.tolist(), corners, strict=True)), lambda c: c[0]):
        squares = "".join(f"M{x:.2f} {y:.2f}h{side}v{side}h-{side}z" for _, (x, y) in cells)
        yield f'<path class="heat" fill="{_COLOURS[level]}" d="{squares}"/>'
    for zone in zones_in_frame(scope.view, heat.frame):
        rings = [on_page(np.array(ring)) for ring in zone.rings]
        (x0, y0), (x1, y1) = np.concatenate(rings).min(axis=0), np.concatenate(rings).max(axis=0)
        if x1 >= 0 and x0 <= _WIDTH and y1 >= 0 and y0 <= height:
            sides = "".join(f"M{' '.join(f'{v:.1f}' for v in ring.ravel())}z" for ring in rings)
            x, y = max(x0, 2), max(y0 - 4, 12)
            yield f'<path class="zone" d="{sides}"/>'
            yield f'<text x="{x:.0f}" y="{y:.0f}">{_text(zone.name)}</text>'
    bar_m = 10 ** math.floor(math.log10(_WIDTH / scale / 4))
    yield (
        f'<path class="scale" d="M16 {height - 12:.0f}h{bar_m * scale:.1f}"/>'
        f'<text x="16" y="{height - 19:.0f}">{bar_m:,g} m</text></svg>'
    )
    yield _legend(heat, steps, float(heat.seconds[~shown].sum())) + "</section>"


def _extent(heat: HeatMap) -> tuple[Floats, Floats]:
    """All cells but far outliers, with a margin, and wider than it is tall."""
    low, high = usual_bounds(heat.xy, heat.seconds)
    reach_m = max((high - low).max(), 32 * heat.cell_m)
    near = heat.xy[((heat.xy >= low - reach_m) & (heat.xy <= high + reach_m)).all(axis=1)]
    low, high = near.min(axis=0), near.max(axis=0)
    width, height = high - low + max(0.12 * (high - low).max(), 32 * heat.cell_m * (reach_m < 2))
    half = np.array([max(width, 1.2 * height), max(height, width / 3)]) / 2 + heat.cell_m
    return (low + high) / 2 - half, (low + high) / 2 + half


def _steps(seconds: Floats) -> Floats:
    """The most time for each colour."""
    most = float(seconds.max())
    least = min(float(np.quantile(seconds, 0.3)), most / 2 ** len(_COLOURS))
    return np.geomspace(least, most, len(_COLOURS))


def _legend(heat: HeatMap, steps: Floats, outside_s: float) -> str:
    keys = "".join(
        f'<li><i style="background:{colour}"></i>up to {_duration(seconds)}</li>'
        for colour, seconds in zip(_COLOURS, steps.tolist(), strict=True)
    )
    who = _text(heat.tracks[0]) if len(heat.tracks) == 1 else f"{len(heat.tracks):,} tracks"
    notes = [f"Time that {who} spent in each square of {heat.cell_m:,g} m."]
    if heat.transforms:
        notes.append(f"Placed by {', '.join(map(_text, heat.transforms))}.")
    if outside_s:
        notes.append(f"Another {_duration(outside_s)} lies far outside this view.")
    return f'<ul class="legend">{keys}</ul><p class="note">{" ".join(notes)}</p>'


def _most_first(item: tuple[str, float]) -> float:
    return -item[1]


def _duration(seconds: float) -> str:
    if round(seconds, 1) < 60:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    if round(seconds) < 3600:
        return "{} min {:02} s".format(*divmod(round(seconds), 60))
    return "{:,} h {:02} min".format(*divmod(round(seconds / 60), 60))


def _text(name: str) -> str:
    return escape(printable(name))
