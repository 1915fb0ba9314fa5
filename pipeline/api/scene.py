"""All that a map needs to draw a period: every track's lines, as columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline.api.pieces import Piece, frame_pieces
from pipeline.api.scope import Scope, Tracks
from pipeline.events.errors import LimitError
from pipeline.views import positions
from pipeline.views.reading import Reading

MOST_POINTS = 500_000
DEPARTED_TRACKS = 500
_DENSE_ROWS = 256


@dataclass(frozen=True, slots=True)
class Line:
    """A track's line with no gap, within `error_m` of every observation along it.

    `t_s` counts seconds from the scene's start. One point before the start is where a track was
    last seen.
    """

    track: str
    error_m: float
    t_s: list[float]
    x: list[float]
    y: list[float]


@dataclass(frozen=True, slots=True)
class Scene:
    frame: str
    from_ns: int
    to_ns: int
    lines: list[Line]


def scene(
    scope: Scope, frame: str, from_ns: int, to_ns: int, tracks: Tracks = None, source: bool = False
) -> Scene:
    """With `source`, the exact observations of the period, and nothing from outside it."""
    reading, names = scope.many(tracks)
    lines: list[Line] = []
    room = MOST_POINTS
    for track in _candidates(reading, names, frame, from_ns, to_ns):
        pieces = frame_pieces(reading, track, frame, from_ns, to_ns, source, around=not source)
        own = []
        for group in _unbroken(pieces if source else (_thinned(scope, p) for p in pieces)):
            if (room := room - sum(len(piece.rows) for piece in group)) < 0:
                raise LimitError(
                    f"That period holds over {MOST_POINTS:,} points. Choose a shorter one, "
                    "or fewer tracks."
                )
            own.append(_line(group, from_ns))
        if not source and all(line.t_s[0] > 0 for line in own):
            lines += _last_seen(reading, track, frame, from_ns)
        lines += own
    return Scene(frame, from_ns, to_ns, lines)


def _candidates(
    reading: Reading, names: list[str], frame: str, from_ns: int, to_ns: int
) -> list[str]:
    """The tracks that may have rows in the period, and those that left most recently before it."""
    latest = dict(
        reading.database.query(
            "SELECT track, (SELECT max(last_ns) FROM spans INDEXED BY spans_by_last "
            "WHERE track = f.track AND frame = ?1) FROM frames AS f WHERE frame = ?1 AND EXISTS "
            "(SELECT 1 FROM spans INDEXED BY spans_by_first "
            "WHERE track = f.track AND frame = ?1 AND first_ns <= ?2)",
            (frame, to_ns),
        )
    )
    for tail in reading.tails.values():
        latest.update(dict.fromkeys(tail.tracks(), to_ns))
    known = [name for name in names if name in latest]
    departed = sorted((name for name in known if latest[name] < from_ns), key=latest.__getitem__)
    return [name for name in known if latest[name] >= from_ns] + departed[-DEPARTED_TRACKS:]


def _thinned(scope: Scope, piece: Piece) -> Piece:
    """Provisional rows are dense. Keep about those that their segment will."""
    if piece.receipt is not None or len(piece.rows) <= _DENSE_ROWS:
        return piece
    from pipeline.kernels.simplify import choose_anchors

    policy = scope.context.settings.policy_rules(None).for_track(piece.track)
    rows, bounds = piece.rows, (policy.max_error_m, policy.max_error_ns)
    kept = choose_anchors(rows.t_ns, rows.xyz, np.zeros(1, np.int64), *bounds)
    return replace(piece, rows=rows.take(kept), error_m=piece.error_m + policy.max_error_m)


def _unbroken(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    for piece in pieces:
        if group and not piece.joined:
            yield group
            group = []
        group.append(piece)
    if group:
        yield group


def _line(group: list[Piece], from_ns: int) -> Line:
    t_s = (np.concatenate([piece.rows.t_ns for piece in group]) - from_ns) / 1e9
    x, y, _ = np.concatenate([piece.rows.xyz for piece in group]).T.tolist()
    return Line(group[0].track, max(piece.error_m for piece in group), t_s.tolist(), x, y)


def _last_seen(reading: Reading, track: str, frame: str, at_ns: int) -> list[Line]:
    (seen,) = positions.where(reading, track, [at_ns], [frame])
    if seen.x is None or seen.y is None:
        return []
    return [Line(track, 0.0, [(seen.t_ns - at_ns) / 1e9], [seen.x], [seen.y])]
