"""An estimate of the space that a `resolution_m` would save, made without the column encoder."""

import numpy as np

from pipeline.events.rounding import MOST_UNITS, round_rows
from pipeline.events.rows import LOST, Floats, Ints, Rows
from pipeline.kernels.column_coding import SCALES

_MILLIMETRE_M = 0.001
_SAMPLE_ROWS = 32_768
_DIGITS_SAMPLE = 64


def rounding_saves(rows: Rows) -> float:
    """The estimated share, from 0 to 1, of the packed bytes of `rows` that 1 mm would save.

    Each track's rows should be together and in time order. Only the first 32,768 are looked at.
    """
    rows = rows.take(slice(_SAMPLE_ROWS))
    rows = rows.take(rows.frame != LOST)
    if len(rows) < 2:
        return 0.0
    return max(0.0, 1 - _row_bits(round_rows(rows, _MILLIMETRE_M)) / _row_bits(rows))


def _row_bits(rows: Rows) -> float:
    floats = (*rows.xyz.T, *rows.extras.values())
    # One bit stands for the headers, and keeps the total above zero.
    return 1 + _int_bits(rows.t_ns) + sum(_float_bits(column) for column in floats)


def _float_bits(column: Floats) -> float:
    """About the bits a row that the column coding takes: as decimals if most values fit, or raw."""
    values = column[np.isfinite(column)]
    if len(values) < 2:
        return 0.0
    bits = _int_bits(values.view(np.int64))
    sample = values[:: len(values) // _DIGITS_SAMPLE + 1]
    for scale in SCALES:
        if np.abs(values).max() >= MOST_UNITS / scale:
            break
        if (np.rint(sample * scale) / scale == sample).mean() > 0.9:
            bits = min(bits, _int_bits(np.rint(values * scale).astype(np.int64)))
            break
    return bits * len(values) / len(column)


def _int_bits(values: Ints) -> float:
    """The values or their steps, whichever lie closer together, in units of their common factor."""
    costs = []
    for terms in (values, np.diff(values)):
        spread = terms - np.partition(terms, len(terms) // 2)[len(terms) // 2]
        if not (factor := np.gcd.reduce(spread)):
            return 0.0
        costs.append(1.5 + float(np.log2(1 + 2 * np.abs(spread / factor)).mean()))
    return min(*costs, 64.0)
