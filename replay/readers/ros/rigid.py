"""Rigid motions as rows of x, y, z, qx, qy, qz, qw. A single row stands for every time."""

import numpy as np

from pipeline.events.rows import Floats

_CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])


def compose(outer: Floats, inner: Floats) -> Floats:
    """`inner`, which is given in the child frame of `outer`, in its parent frame."""
    outer, inner = np.broadcast_arrays(outer, inner)
    a, b = _unit(outer[:, 3:]), _unit(inner[:, 3:])
    axis = a[:, 3:] * b[:, :3] + b[:, 3:] * a[:, :3] + np.cross(a[:, :3], b[:, :3])
    real = a[:, 3] * b[:, 3] - (a[:, :3] * b[:, :3]).sum(axis=1)
    return np.column_stack([outer[:, :3] + _rotate(a, inner[:, :3]), axis, real])


def invert(poses: Floats) -> Floats:
    turn = _unit(poses[:, 3:]) * _CONJUGATE
    return np.column_stack([-_rotate(turn, poses[:, :3]), turn])


def blend(before: Floats, after: Floats, share: Floats) -> Floats:
    """As tf2 does: positions along a line, rotations along the shorter arc."""
    share = share[:, None]
    a, b = _unit(before[:, 3:]), _unit(after[:, 3:])
    cosine = (a * b).sum(axis=1, keepdims=True)
    b = np.where(cosine < 0, -b, b)
    # sin(k * angle) / angle, through sinc so that it holds at an angle of zero too.
    half_turns = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    turn = sum(k * np.sinc(k * half_turns) * q for k, q in ((1 - share, a), (share, b)))
    moved = before[:, :3] + share * (after[:, :3] - before[:, :3])
    return np.where(share == 0, before, np.column_stack([moved, _unit(np.asarray(turn))]))


def _rotate(turn: Floats, points: Floats) -> Floats:
    twice = 2 * np.cross(turn[:, :3], points)
    return points + turn[:, 3:] * twice + np.cross(turn[:, :3], twice)


def _unit(turn: Floats) -> Floats:
    unit: Floats = turn / np.sqrt((turn * turn).sum(axis=1, keepdims=True))
    return unit
