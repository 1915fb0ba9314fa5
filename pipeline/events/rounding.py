"""Rounding rows to a writer's `resolution_m`.

A rounded value is a whole number divided by a power of ten, which is what the column coding stores
as a short decimal. Rounding twice changes nothing, and rounding never adds certainty.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pipeline.events import limits
from pipeline.events.rows import COVARIANCE, QUATERNION, Floats, Rows

_ANGLE_DIGITS = 4
_CONFIDENCE_DIGITS = 3
_FEWEST_VARIANCE_DIGITS = 4
# The column coding has no decimal form for more units than this.
MOST_UNITS = float(1 << 50)


def round_rows(rows: Rows, resolution_m: float) -> Rows:
    """Screened rows, with positions at multiples of `resolution_m`, a power of ten."""
    digits = -round(math.log10(resolution_m))
    extras = dict(rows.extras)
    for name in extras.keys() & {"yaw", *QUATERNION}:
        extras[name] = _nearest(extras[name], _ANGLE_DIGITS)
    if "confidence" in extras:
        extras["confidence"] = _down(extras["confidence"], _CONFIDENCE_DIGITS)
    extras |= _covariance(rows.extras, max(2 * digits, _FEWEST_VARIANCE_DIGITS))
    return replace(rows, xyz=_nearest(rows.xyz, digits), extras=extras)


def _nearest(values: Floats, digits: int, shift: Floats | float = 0.0) -> Floats:
    """The nearest decimal, moved by `shift` in its last digit. NaN and huge values stay."""
    scale = float(10 ** abs(digits))
    with np.errstate(over="ignore", invalid="ignore"):
        # The sum also turns -0.0, which has no decimal form, into 0.0.
        units = np.rint(values * scale if digits >= 0 else values / scale) + shift
        rounded = units / scale if digits >= 0 else units * scale
    return np.where(np.abs(units) < MOST_UNITS, rounded, values)


def _down(values: Floats, digits: int) -> Floats:
    # Not floor, which would move a value that is a decimal already: 0.29 * 100 is under 29.
    return _nearest(values, digits, np.where(_nearest(values, digits) > values, -1.0, 0.0))


def _covariance(extras: Mapping[str, Floats], digits: int) -> dict[str, Floats]:
    """Each variance also grows by what its cross terms moved, so none shrinks in any direction."""
    present = [name for name in COVARIANCE if name in extras]
    cross = {name: _nearest(extras[name], digits) for name in present if name[-2] != name[-1]}
    variances = {}
    for name in (name for name in present if name not in cross):
        variance = extras[name]
        own = [term for term in cross if name[-1] in term[-2:]]
        moved = sum(np.nan_to_num(np.abs(cross[term] - extras[term])) for term in own)
        larger = 0.0 - _down(-np.where(variance > 0, variance + moved, variance), digits)
        variances[name] = np.where(larger < limits.UNKNOWN_VARIANCE_M2, larger, variance)
    return cross | variances
