"""How far a track travelled, without counting its sensor's noise.

Neighbouring positions are averaged until each mean lies further from the next than noise would put
it, and the distance is that along the means. So a stop of any length becomes one point, and a walk
keeps its shape. The noise is measured from the positions. A clean track has none, and keeps every
position.
"""

import math

import numpy as np

from pipeline.kernels.interpolate import Floats, Ints, distance

# A step counts once it is this many times the noise, and this many times the anchors' error.
_SIGMAS = 4.5
_ERRORS = 2.5
# Real noise is not independent, so a mean of many keeps this share of its variance.
_LASTING = 0.4
_SPIKE_RATIO = 3.0
_LEAP_RATIO = 2.5
_LEAP_SAMPLES = 15

_LEAST_SAMPLES = 24
_MOST_SAMPLES = 4096
_BURST_SAMPLES = 15
_BLOCK_SAMPLES = 128
# Compression keeps so few only where the noise is below its error.
_FEW_KEPT = 0.25
# Over a longer step, a real change of speed or course looks like noise.
_LONGEST_STEP_S = 1.5
# Noise that wanders shows only between positions up to this far apart.
_LONGEST_LAG_S = 30.0
# As multiples of how far a position lies off its neighbours: less is no noise, and more is motion.
_SMOOTH_RATIO = 0.2
_WANDER_RATIO = 4.0
_DRIFT_RATIO = 16.0


def noise_m(t_s: Floats, xyz: Floats, error_m: float = 0.0, kept: float = 1.0) -> Floats:
    """At each position, the noise's root mean square over all axes together.

    The positions may be anchors: the share `kept` of the observations, with the rest in `error_m`.
    """
    fresh = np.append(True, np.diff(xyz, axis=0).any(axis=1))  # a repeated fix is no new sample
    if fresh.sum() < _LEAST_SAMPLES or kept <= _FEW_KEPT:
        return np.zeros(len(t_s))
    sigma_m: Floats = _measured_noise(t_s[fresh], xyz[fresh])[np.cumsum(fresh) - 1]
    if error_m and kept < 1:  # much more noise than this would have let compression drop fewer
        sigma_m = np.minimum(sigma_m, 4 * error_m / math.sqrt(1 - kept))
    return sigma_m


def travelled(t_s: Floats, xyz: Floats, sigma_m: Floats, error_m: float) -> tuple[Floats, Floats]:
    """Times along one stretch, and the metres travelled by each.

    `error_m` is how far the observations may lie off the line through `xyz`.
    """
    points = np.vstack([(xyz - xyz[0]).T, t_s, sigma_m**2])
    if error_m or sigma_m.any():
        points = points[:, ~(_spikes(t_s, xyz) | _leaps(t_s, xyz) & (sigma_m > 0))]
    points, weights = _means(points, _ERRORS * error_m)
    steps, variance_m2 = np.diff(points[:3]), points[4] / weights
    # About half of the noise that is left in the means lies across a step, and lengthens it.
    lengths = np.sqrt((steps * steps).sum(axis=0) - (variance_m2[:-1] + variance_m2[1:]) / 2)
    if error_m and len(lengths) > 1:
        lengths *= _arc_ratios(steps.T, error_m)
    return points[3], np.append(0, np.cumsum(lengths))


def _measured_noise(t_s: Floats, xyz: Floats) -> Floats:
    step_s = float(np.median(np.diff(t_s)))
    if step_s > _LONGEST_STEP_S:
        steps = (np.diff(xyz[_windows(len(xyz), 3, lag)], axis=0) for lag in (1, 2, 3))
        return np.full(len(t_s), min(_root(-before * after) for before, after in steps))
    bends = _off_line(np.stack([t_s[:-2], t_s[1:-1], t_s[2:]]), xyz[:-2], xyz[1:-1], xyz[2:])
    rough_m, reversals = _trimmed_root(bends * bends), -bends[:-1] * bends[1:]
    is_rough = _trimmed_root(reversals) > _SMOOTH_RATIO * rough_m
    usual_m = _usual_noise(t_s, xyz, step_s, rough_m) if is_rough else 0.0
    # A radio's noise comes in bursts, and is worse in some places.
    dots = np.pad(reversals.sum(axis=1), (1, 2))
    if not usual_m:
        return np.sqrt(_noisy_blocks(xyz, bends, dots))
    burst_m2 = np.convolve(dots, np.ones(_BURST_SAMPLES) / _BURST_SAMPLES, "same")
    result: Floats = np.sqrt(np.maximum(burst_m2, usual_m**2))
    return result


def _usual_noise(t_s: Floats, xyz: Floats, step_s: float, rough_m: float) -> float:
    """Noise shows at a lag and at its multiples alike. Going to and fro vanishes at one of them."""
    found_m, lag, most_m = 0.0, 1, _WANDER_RATIO * rough_m
    while _LEAST_SAMPLES * lag <= len(t_s) and lag * step_s <= _LONGEST_LAG_S:
        sigma_m = min(_noise_at(t_s, xyz, lag * times) for times in (1, 2, 3))
        if lag == 1 and sigma_m < rough_m / 2:  # rough with little jitter: it drifts, as GPS does
            most_m = _DRIFT_RATIO * rough_m
        if sigma_m > most_m:
            break
        found_m, lag = max(found_m, sigma_m), 2 * lag
    return found_m


def _noisy_blocks(xyz: Floats, bends: Floats, dots: Floats) -> Floats:
    """For a track that is mostly clean: the variance in each block that plainly is not, else 0."""
    steps = np.diff(xyz, axis=0)
    reversals = np.pad(((steps[2:-3] - steps[:-5]) * (steps[5:] - steps[3:-2])).sum(axis=1), 3)
    starts = np.arange(0, max(len(xyz) - _BLOCK_SAMPLES // 2, 1), _BLOCK_SAMPLES)
    sizes, rough = np.diff(starts, append=len(xyz)), np.pad((bends * bends).sum(axis=1), 1)
    first, second, rough = (np.add.reduceat(sums, starts) for sums in (dots, reversals, rough))
    noisy = np.minimum(first, second) > 2 * _SMOOTH_RATIO * rough
    return np.repeat(np.where(noisy, first / sizes, 0), sizes)


def _noise_at(t_s: Floats, xyz: Floats, lag: int) -> float:
    """A position's noise lengthens the step before it as much as it shortens the one after.

    Each of the two measures of that is fooled by one kind of real motion: the first by a random
    walk, and the second by a curve.
    """
    rows = _windows(len(xyz), 7, lag)
    before, after = (_off_line(t_s[three], *xyz[three]) for three in (rows[1:4], rows[2:5]))
    steps = np.diff(xyz[rows], axis=0)
    return min(_root(-before * after), _root((steps[2] - steps[0]) * (steps[5] - steps[3])))


def _off_line(t_s: Floats, before: Floats, middle: Floats, after: Floats) -> Floats:
    """How far each middle position lies off the line between the other two, at its own time."""
    share = (t_s[1] - t_s[0]) / np.maximum(t_s[2] - t_s[0], 1e-9)
    result: Floats = middle - before - (after - before) * share[:, None]
    return result


def _windows(count: int, size: int, lag: int) -> Ints:
    """Columns of `size` rows that are `lag` apart, spread over all rows."""
    starts = count - (size - 1) * lag
    return np.arange(0, starts, 1 + starts // _MOST_SAMPLES) + lag * np.arange(size)[:, None]


def _root(products: Floats) -> float:
    """The root of the typical dot product. A median leaves out corners, outliers and walks."""
    # The median of such products is about 0.6 of their mean.
    return math.sqrt(max(float(np.median(products.sum(axis=1))), 0) / 0.6)


def _trimmed_root(products: Floats) -> float:
    """The same from a mean without the outer tenths, which sees a filter's frequent jumps too."""
    dots, tenth = np.sort(products.sum(axis=1)), len(products) // 10
    return math.sqrt(max(dots[tenth : len(dots) - tenth].mean(), 0))


def _spikes(t_s: Floats, xyz: Floats) -> np.ndarray:
    """Lone fixes that leap out and back, much faster than the track moves on either side."""
    found = np.zeros(len(xyz), np.bool_)
    if len(xyz) >= 5:
        steps = distance(xyz[1:], xyz[:-1])
        usual = np.maximum(np.minimum(steps[:-3], steps[3:]), distance(xyz[3:-1], xyz[1:-3]) / 2)
        found[2:-2] = np.minimum(steps[1:-2], steps[2:-1]) > _SPIKE_RATIO * usual
        found[1:-1] &= t_s[2:] - t_s[:-2] <= 2 * _LONGEST_STEP_S
    return found


def _leaps(t_s: Floats, xyz: Floats) -> np.ndarray:
    """A few fixes in a row that lie far off the median of those around, as echoes of a radio do."""
    found, side = np.zeros(len(xyz), np.bool_), _LEAP_SAMPLES // 2
    if len(xyz) > _LEAP_SAMPLES:
        steps = distance(xyz[1:], xyz[:-1])
        # Medians are dear, so take them only near a step that stands out.
        long = steps > _LEAP_RATIO * np.median(steps[:: 1 + len(steps) // _MOST_SAMPLES])
        rows = np.flatnonzero(np.convolve(long, np.ones(side), "same")[side : len(xyz) - side])
        around = rows[:, None] + np.arange(_LEAP_SAMPLES)
        off_m = distance(xyz[rows + side], np.median(xyz[around], axis=1))
        usual_m = np.median(steps[around[:, :-1]], axis=1)
        brief = t_s[around[:, -1]] - t_s[rows] <= 2 * _LONGEST_STEP_S
        found[rows + side] = brief & (off_m > _LEAP_RATIO * usual_m)
    return found


def _means(points: Floats, least_m: float) -> tuple[Floats, Floats]:
    """Join neighbours that are too close, until none are. Also gives how many each mean holds.

    The rows of `points` are x, y, z, the time and the variance.
    """
    weights = np.ones(points.shape[1])
    while True:
        variance_m2 = points[4] * np.maximum(1 / weights, _LASTING)
        least_m2 = np.maximum(_SIGMAS**2 * (variance_m2[:-1] + variance_m2[1:]) / 2, least_m**2)
        if not len(close := np.flatnonzero((np.diff(points[:3]) ** 2).sum(axis=0) < least_m2)):
            return points, weights
        # Of several close steps in a row, take every other one.
        opens = np.diff(close, prepend=-2) > 1
        first = close[(close - close[opens][np.cumsum(opens) - 1]) % 2 == 0]
        weights[first] += weights[first + 1]
        share = weights[first + 1] / weights[first]
        for row in points:
            row[first] += (row[first + 1] - row[first]) * share
        kept = np.delete(np.arange(len(weights)), first + 1)
        points, weights = points.take(kept, axis=1), weights[kept]


def _arc_ratios(steps: Floats, error_m: float) -> Floats:
    """Anchors cut a curve short. Bend each step as its neighbours do, as far as the error lets."""
    lengths = np.linalg.norm(steps, axis=1)
    headings = steps / lengths[:, None]
    turns = np.arccos((headings[1:] * headings[:-1]).sum(axis=1).clip(-1, 1))
    angle = np.minimum(np.append(turns[0], turns), np.append(turns, turns[-1]))
    angle = np.minimum(angle, 4 * np.arctan2(2 * error_m, lengths))
    result: Floats = 1 / np.sinc(angle / (2 * np.pi))
    return result
