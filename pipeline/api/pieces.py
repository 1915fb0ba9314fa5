"""Tracks as a stream of runs, for exports, plots and paths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.api.context import Context
from pipeline.events import limits
from pipeline.events.rows import Rows
from pipeline.tracks.runs import STRAY
from pipeline.tracks.timeline import Timeline
from pipeline.views.reading import Reading

_SEGMENTS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Piece:
    """One run's anchors or exact observations. `receipt` is None for provisional rows.

    `joined` says that it continues the piece before, with no gap or `lost` marker between.
    """

    track: str
    frame: str
    rows: Rows
    error_m: float
    receipt: str | None
    joined: bool


def period(from_ns: int | None, to_ns: int | None) -> tuple[int, int]:
    return (
        -limits.TIME_NS if from_ns is None else from_ns,
        limits.TIME_NS if to_ns is None else to_ns,
    )


def pieces(
    context: Context,
    *,
    tracks: Sequence[str],
    frame: str | None = None,
    from_ns: int | None = None,
    to_ns: int | None = None,
    source: bool = False,
    around: bool = False,
) -> Iterator[Piece]:
    """By track, frame and time. `around` adds the anchors that carry a line out of the period."""
    reading = context.tracks.reading(tracks)
    for track in tracks:
        for name in reading.frames(track) if frame is None else [frame]:
            yield from frame_pieces(reading, track, name, *period(from_ns, to_ns), source, around)


def frame_pieces(
    reading: Reading,
    track: str,
    frame: str,
    from_ns: int,
    to_ns: int,
    source: bool = False,
    around: bool = False,
) -> Iterator[Piece]:
    firsts = sorted(span[2] for span in reading.spans(track, frame, from_ns, to_ns))
    cuts = sorted({t for t in firsts[_SEGMENTS_AT_ONCE::_SEGMENTS_AT_ONCE] if t > from_ns})
    end_ns = None
    # A stray waits for the end of its stretch, so that it doesn't break the line that it left.
    strays: list[Piece] = []
    for low, high in zip([from_ns, *cuts], [*(cut - 1 for cut in cuts), to_ns], strict=True):
        line = reading.timeline(track, frame, low, high)
        bridged, runs = _runs_of(line, from_ns, to_ns, around)
        runs = [run for run in runs if low == from_ns or line.first_ns[run] >= low]
        runs = [run for run in runs if high == to_ns or line.first_ns[run] <= high]
        rows_of = _source_rows(reading, line, runs) if source else _anchor_rows(line, runs)
        for run, whole in rows_of:
            if not len(rows := _clipped(whole, from_ns, to_ns, around)):
                continue
            receipt = line.evidence[line.run_evidence[run]].receipt
            error_m = 0.0 if source else float(line.run_error_m[run])
            joined = run in bridged and line.last_ns[bridged[run]] == end_ns
            piece = Piece(track, frame, rows, error_m, receipt and receipt.id, bool(joined))
            if line.flags[run] == STRAY:
                strays.append(piece)
                continue
            if not joined:
                yield from strays
                strays = []
            end_ns = line.last_ns[run]
            yield piece
    yield from strays


def _runs_of(
    line: Timeline, from_ns: int, to_ns: int, around: bool
) -> tuple[dict[int, int], list[int]]:
    """For each run that a bridge leads to, the run before; and the runs of the period, in order."""
    holes = line.holes
    before, after = holes.before[holes.bridged], holes.after[holes.bridged]
    wanted = (line.last_ns >= from_ns) & (line.first_ns <= to_ns)
    if around:
        crossed = (line.last_ns[before] < to_ns) & (line.first_ns[after] > from_ns)
        wanted[before[crossed]] = wanted[after[crossed]] = True
    bridged = dict(zip(after.tolist(), before.tolist(), strict=True))
    return bridged, line.order[wanted[line.order]].tolist()


def _anchor_rows(line: Timeline, runs: list[int]) -> Iterator[tuple[int, Rows]]:
    anchors: dict[int, Rows] = {}
    for run in runs:
        if (source := int(line.run_evidence[run])) not in anchors:
            anchors[source] = _in_frame(line.evidence[source].runs.anchors, line.frame)
        base = line.first_anchor[np.searchsorted(line.run_evidence, source)]
        own = slice(line.first_anchor[run] - base, line.last_anchor[run] + 1 - base)
        yield run, anchors[source].take(own)


def _source_rows(reading: Reading, line: Timeline, runs: list[int]) -> Iterator[tuple[int, Rows]]:
    """A run's exact rows include those that became strays."""
    runs = [run for run in runs if line.flags[run] != STRAY]
    used = {source: line.evidence[source] for source in set(line.run_evidence[runs].tolist())}
    segments = [item.segment for item in used.values() if item.segment]
    proven = {segment.receipt: rows for segment, rows in reading.source(segments)}
    exact = {}
    for source, item in used.items():
        rows = _in_frame(
            proven[item.segment.receipt] if item.segment else item.runs.anchors, line.frame
        )
        exact[source] = rows.take(np.argsort(rows.t_ns, kind="stable"))
    for run in runs:
        whole = exact[int(line.run_evidence[run])]
        yield run, _clipped(whole, line.first_ns[run], line.last_ns[run], around=False)


def _in_frame(rows: Rows, frame: str) -> Rows:
    if not (mine := rows.frame == rows.frames.index(frame)).all():
        rows = rows.take(mine)
    return replace(rows, frame=np.zeros(len(rows), np.int32), frames=(frame,))


def _clipped(rows: Rows, from_ns: int, to_ns: int, around: bool) -> Rows:
    if around:
        start = max(0, int(np.searchsorted(rows.t_ns, from_ns, "right")) - 1)
        return rows.take(slice(start, np.searchsorted(rows.t_ns, to_ns) + 1))
    start = int(np.searchsorted(rows.t_ns, from_ns))
    return rows.take(slice(start, np.searchsorted(rows.t_ns, to_ns, "right")))
