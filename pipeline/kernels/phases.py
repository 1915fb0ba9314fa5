"""Stationary, moving and turning, from evenly spaced samples of a noisy line.

Speed is the difference between the mean positions just after and just before a sample. The more
noise the samples show, the longer those means are, so a noisy sensor at rest still reads as still.
"""

import math

import numpy as np

from pipeline.kernels.interpolate import Floats, Ints

STATIONARY, MOVING, TURNING = range(3)
STEP_S = 0.5

_STILL_M_S = 0.05
_LEAST_STOP_S = 2.0
_LONGEST_PIVOT_S = 4.5
_TURN_COSINE = math.cos(math.radians(40))
_NOISE_M_S = 0.2
_LONGEST_MEAN = 12


def classify(xyz: Floats, step_s: float, error_m: float) -> Ints:
    """A phase for each of two or more samples, of a line within `error_m` of the observations."""
    xyz = xyz - xyz[0]
    sigma_m = max(_noise(xyz), error_m / 4)
    width = next(
        (w for w in range(2, _LONGEST_MEAN) if _jitter(sigma_m, w) <= _NOISE_M_S), _LONGEST_MEAN
    )
    before, after, apart = _means(xyz, width)
    speed = np.linalg.norm(after - before, axis=1) / (apart * step_s)
    # Near the ends the means are shorter, and so noisier.
    still = speed <= np.maximum(_STILL_M_S, _jitter(sigma_m, width) * (width / apart) ** 1.5)
    # The means blur each stop's ends; give those samples back.
    still = np.convolve(still, np.ones(2 * width - 1))[width - 1 :][: len(xyz)] > 0
    phase = np.where(still, STATIONARY, MOVING)
    smooth, slack_m = (before + after) / 2, max(2 * error_m, 3 * sigma_m, 0.05)
    for start, stop in _spans(phase, MOVING):
        if np.linalg.norm(smooth[start:stop] - smooth[start], axis=1).max() < slack_m:
            phase[start:stop] = STATIONARY
    for start, stop in _spans(phase, STATIONARY):
        seconds = (stop - start) * step_s
        crept_m = np.linalg.norm(before[stop - 1] - after[start])
        brief = seconds < _LEAST_STOP_S and stop - start < len(xyz)
        if brief or crept_m > max(2 * slack_m, _STILL_M_S * seconds):
            phase[start:stop] = MOVING
    _mark_pivots(phase, xyz, step_s, slack_m)
    here = np.arange(len(xyz))
    bends = _bends(smooth if width > 2 else xyz, here, here, width + 1, slack_m)
    phase[(phase == MOVING) & bends] = TURNING
    return phase


def changes(phase: Ints) -> Ints:
    """The first sample of each phase."""
    return np.flatnonzero(np.diff(phase, prepend=-1))


def _spans(phase: Ints, kind: int) -> list[tuple[int, int]]:
    starts = changes(phase)
    stops = np.append(starts[1:], len(phase))
    mine = phase[starts] == kind
    return list(zip(starts[mine].tolist(), stops[mine].tolist(), strict=True))


def _noise(xyz: Floats) -> float:
    """One sigma on an axis, from how far samples lie off the middle of those a second away."""
    if len(xyz) < 12:
        return 0.0
    off = xyz[2:-2, :2] - (xyz[:-4, :2] + xyz[4:, :2]) / 2
    return float(np.median(np.hypot(off[:, 0], off[:, 1]))) / 1.44


def _jitter(sigma_m: float, width: int) -> float:
    """The speed that noise alone seldom exceeds, with means of `width` samples."""
    return 3.5 * sigma_m * math.sqrt(2 / width) / (width * STEP_S)


def _means(xyz: Floats, width: int) -> tuple[Floats, Floats, Floats]:
    """The means up to and from each sample, and how many steps their centres are apart."""
    total = np.concatenate([np.zeros((1, 3)), np.cumsum(xyz, axis=0)])
    here = np.arange(len(xyz))
    low, high = np.maximum(here - width, 0), np.minimum(here + width + 1, len(xyz))
    before = (total[here + 1] - total[low]) / (here + 1 - low)[:, None]
    after = (total[high] - total[here]) / (high - here)[:, None]
    return before, after, (high - 1 - low) / 2


def _mark_pivots(phase: Ints, xyz: Floats, step_s: float, slack_m: float) -> None:
    """A brief halt between two headings is a turn on the spot."""
    spans = np.array(_spans(phase, STATIONARY), np.int64).reshape(-1, 2)
    spans = spans[np.diff(spans)[:, 0] * step_s <= _LONGEST_PIVOT_S]
    for start, stop in spans[_bends(xyz, spans[:, 0], spans[:, 1] - 1, 4, slack_m)].tolist():
        phase[start:stop] = TURNING


def _bends(xyz: Floats, arrive: Ints, leave: Ints, reach: int, slack_m: float) -> np.ndarray:
    """Whether the heading into each sample of `arrive` differs from that out of `leave`."""
    came = xyz[arrive, :2] - xyz[np.maximum(arrive - reach, 0), :2]
    goes = xyz[np.minimum(leave + reach, len(xyz) - 1), :2] - xyz[leave, :2]
    lengths = np.hypot(*came.T), np.hypot(*goes.T)
    bends = (came * goes).sum(axis=1) < _TURN_COSINE * lengths[0] * lengths[1]
    result: np.ndarray = bends & (np.minimum(*lengths) > slack_m)
    return result
