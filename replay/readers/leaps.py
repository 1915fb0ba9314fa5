"""Leaps with a cause in the table: several objects read as one, and zeros for a lost body."""

from collections.abc import Mapping

import numpy as np

from pipeline.events import limits
from pipeline.events.rows import Codes, Floats, Ints, Mask

# Splitting must shorten the way by this factor, and the objects must take turns this often.
_SHORTER = 4
_TURNS = 3
# Zeros are no position if the track's other rows stay this many usual steps from the origin.
_FAR_STEPS = 20


def splitting_column(
    track: Codes, t_ns: Ints, xy: Floats, columns: Mapping[int, Codes]
) -> int | None:
    """The column by which leaping tracks fall into the fewest smooth ones, if there is one."""
    order = np.lexsort((t_ns, track))
    order = order[(np.abs(xy[order]) <= limits.COORDINATE_M).all(axis=1)]
    track, xy = track[order], xy[order]
    merged, found = _mean_step(track, xy), []
    # Splitting leaves the steps between rows of one value, which may already be too long.
    same_track = track[1:] == track[:-1]
    steps = np.hypot(*np.diff(xy, axis=0).T)
    for column, codes in columns.items():
        if _SHORTER * steps[same_track & (np.diff(codes[order]) == 0)].sum() >= merged * len(steps):
            continue
        pairs, split = np.unique(track.astype(np.int64) * 2**32 + codes[order], return_inverse=True)
        turns = np.count_nonzero((split[1:] != split[:-1]) & (track[1:] == track[:-1]))
        if turns >= max(_TURNS, len(pairs)) and 2 * len(pairs) <= len(split):
            grouped = np.argsort(split, kind="stable")
            if _SHORTER * _mean_step(split[grouped], xy[grouped]) < merged:
                found.append((len(pairs), column))
    return min(found)[1] if found else None


def origin_dropouts(track: Codes, xyz: Floats, seen: Mask) -> Mask | None:
    """The rows at exactly (0, 0, 0) in tracks that otherwise move far from there, off the floor."""
    zeros = seen & (xyz[:, 2] == 0)
    if not zeros.any() or not (zeros := zeros & (xyz[:, 0] == 0) & (xyz[:, 1] == 0)).any():
        return None
    others = np.flatnonzero(seen & ~zeros & (np.abs(xyz) <= limits.COORDINATE_M).all(axis=1))
    others = others[np.argsort(track[others], kind="stable")]
    far = []
    for rows in np.split(others, np.flatnonzero(np.diff(track[others])) + 1):
        if len(rows) > _TURNS and xyz[rows, 2].all():
            step = np.median(np.linalg.norm(np.diff(xyz[rows], axis=0), axis=1))
            if np.linalg.norm(xyz[rows], axis=1).min() > _FAR_STEPS * step:
                far.append(track[rows[0]])
    return dropped if (dropped := zeros & np.isin(track, far)).any() else None


def _mean_step(track: Codes | Ints, xy: Floats) -> float:
    steps = np.hypot(*np.diff(xy, axis=0).T)[track[1:] == track[:-1]]
    return float(steps.mean()) if len(steps) else 0.0
