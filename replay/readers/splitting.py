"""Finds a column whose values tell apart several objects that were read as one track."""

from collections.abc import Mapping

import numpy as np

from pipeline.events.rows import Codes, Floats, Ints

# Splitting must shorten the way by this factor, and the objects must take turns this often.
_SHORTER = 4
_TURNS = 3


def splitting_column(
    track: Codes, t_ns: Ints, xy: Floats, columns: Mapping[int, Codes]
) -> int | None:
    """The column by which leaping tracks fall into the fewest smooth ones, if there is one."""
    order = np.lexsort((t_ns, track))
    order = order[np.isfinite(xy[order]).all(axis=1)]
    track, xy = track[order], xy[order]
    merged, found = _mean_step(track, xy), []
    # Splitting leaves the steps between rows of one value, which may already be too long.
    same_track = track[1:] == track[:-1]
    with np.errstate(all="ignore"):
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


def _mean_step(track: Codes | Ints, xy: Floats) -> float:
    with np.errstate(all="ignore"):
        steps = np.hypot(*np.diff(xy, axis=0).T)[track[1:] == track[:-1]]
        return float(steps.mean()) if len(steps) else 0.0
