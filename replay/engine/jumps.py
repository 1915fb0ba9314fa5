"""Steps that nothing could have made: too fast, or too sudden for the steps on both sides."""

from collections.abc import Iterator

import numpy as np

from pipeline.events.rows import LOST, Floats, Mask, Rows
from pipeline.events.times import SECOND_NS, format_time

# No robot or person reaches the first; no aircraft the second, which is for map projections.
SPEED_M_S, MAP_SPEED_M_S = 70, 400
# Stamps that nearly coincide would turn any noise into speed.
LEAST_STEP_S = 0.02
_ACCELERATION_M_S2 = 10
_LEAST_M, _NOISE_M = 1, 2
# An aircraft's speed is a jump beside a step that is this many times slower.
_SUDDEN = 20


class Jumps:
    """Takes each track's rows in time order, a part at a time."""

    def __init__(self) -> None:
        self._count = 0
        self._tracks: set[str] = set()
        self._longest: tuple[float, float, int, str] | None = None
        self._end: tuple[str, Rows] | None = None

    def add(self, track: str, rows: Rows) -> None:
        if self._end and self._end[0] == track:
            self._judge(
                track, Rows.concat([self._end[1].take(slice(-1, None)), rows.take(slice(1))])
            )
        self._judge(track, rows)
        self._end = track, rows

    def warnings(self) -> Iterator[str]:
        if self._longest:
            step_m, step_s, t_ns, track = self._longest
            where = f" in {len(self._tracks):,} tracks" if len(self._tracks) > 1 else ""
            others = f", the longest of {self._count:,} such jumps{where}" * (self._count > 1)
            yield (
                f"track {track!r} jumps {step_m:,.1f} m in {step_s:.3g} s at {format_time(t_ns)}"
                f"{others}. That may be a bad fix, or two sources under one name. All rows stay."
            )

    def _judge(self, track: str, rows: Rows) -> None:
        moves = rows.xyz[1:] - rows.xyz[:-1]
        if not len(moves) or max(moves.max(), -moves.min()) < _LEAST_M / 2:
            return
        step_m, step_s = lengths(moves), np.diff(rows.t_ns) / SECOND_NS
        spans_s = np.maximum(step_s, LEAST_STEP_S)
        speeds = step_m / spans_s
        if speeds.max() <= SPEED_M_S and _is_smooth(moves, spans_s, speeds):
            return
        joined = (rows.frame[1:] == rows.frame[:-1]) & (rows.frame[1:] != LOST)
        speeds[~joined] = np.nan
        on_map = np.array([name.startswith("EPSG:") for name in (*rows.frames, "")])[rows.frame[1:]]
        too_fast = speeds > np.where(on_map, MAP_SPEED_M_S, SPEED_M_S)
        slower = np.fmin(np.append(np.nan, speeds[:-1]), np.append(speeds[1:], np.nan))
        sudden = (speeds > SPEED_M_S) & (speeds > _SUDDEN * slower)
        jumps = (too_fast | sudden | _swerves(moves, spans_s, joined)) & (step_m > _LEAST_M)
        # A logger that repeats its latest fix stands still between any two, which is no jump.
        if np.count_nonzero(held := jumps & (slower == 0)) > max(4, len(held) / 100):
            jumps &= ~held | (step_m > _SUDDEN * np.median(step_m[held]))
        if len(found := np.flatnonzero(jumps)):
            self._count += len(found)
            self._tracks.add(track)
            # Of a spike's two steps, the first ends at the bad row.
            at = found[(step_m[found] >= 0.9 * step_m[found].max()).argmax()]
            if self._longest is None or step_m[at] > self._longest[0]:
                self._longest = step_m[at], step_s[at], int(rows.t_ns[at + 1]), track


def _is_smooth(moves: Floats, spans_s: Floats, speeds: Floats) -> bool:
    """A quick check that most tracks pass, and none that `_swerves`."""
    allowed_m_s = _ACCELERATION_M_S2 * spans_s.min()
    if len(moves) < 3 or 2 * speeds.max() <= allowed_m_s:
        return True
    if spans_s.min() < spans_s.max():
        return False
    changes = moves[1:] - moves[:-1]
    return bool(2 * max(changes.max(), -changes.min()) <= allowed_m_s * spans_s[0] + _NOISE_M)


def _swerves(moves: Floats, spans_s: Floats, joined: Mask) -> Mask:
    """The steps that no acceleration could reach from the step before, nor from the one after."""
    change_m_s = lengths(np.diff(moves / spans_s[:, None], axis=0))
    excess_m_s = change_m_s - _ACCELERATION_M_S2 * (spans_s[1:] + spans_s[:-1]) / 2
    excess_m_s[~(joined[1:] & joined[:-1])] = 0
    swerves = np.zeros(len(moves), np.bool_)
    swerves[1:-1] = np.minimum(excess_m_s[1:], excess_m_s[:-1]) * spans_s[1:-1] > _NOISE_M
    return swerves


def lengths(vectors: Floats) -> Floats:
    found: Floats = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return found
