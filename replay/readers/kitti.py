"""KITTI odometry poses: a 3 by 4 matrix a row, with the times in a second file.

KITTI's camera has x right, y down and z ahead. Poses are turned to x ahead, y left and z up.
"""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.events.rows import DEFAULT_FRAME, QUATERNION, Batch, Floats, Ints, Rows
from pipeline.events.times import SECOND_NS
from replay.readers import arrays
from replay.readers.columns import LENGTH_UNITS
from replay.readers.delimited import SPACES, Dialect, TextTable, is_filler
from replay.readers.interface import Chunk, ReadOptions
from replay.readers.numbers import DecimalMarks, to_floats
from replay.readers.source import Source
from replay.readers.times import TimeColumn

_FIELDS = 12
_AXES, _SIGNS = [2, 0, 1], np.array([1.0, -1.0, -1.0])


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    stamps = None if options.rate_hz else _stamps(source, options)
    if stamps is None:
        source.details["time"] = f"{options.rate_hz:g} Hz from 0"
    factor, divisor = LENGTH_UNITS[options.unit or "m"]
    source.details |= {"unit": options.unit or "m", "axes": "camera axes turned to z up"}
    text = TextTable(source, Dialect("kitti", SPACES, ["pose"] * _FIELDS, 0, _FIELDS))
    count = 0
    for block, malformed in text.blocks(dict.fromkeys(range(_FIELDS), pa.float64()), lambda: "."):
        poses = np.column_stack([to_floats(cells)[0] for cells in block.cells.values()])
        good = np.isfinite(poses).all(axis=1)
        rejects = malformed + [
            source.reject(int(block.line[row]), "position", "A field is no finite number.", said)
            for row in np.flatnonzero(~good).tolist()
            if (said := block.text_of(row)) is not None
        ]
        # A refused pose still uses up its time.
        line, refused = block.line[good], sorted(reject.line or 0 for reject in rejects)
        index = count + np.arange(len(line)) + np.searchsorted(refused, line)
        count += len(line) + len(rejects)
        if stamps is not None and count > len(stamps):
            continue
        t_ns = _at_rate(index, options.rate_hz or 1) if stamps is None else stamps[index]
        matrix = poses[good].reshape(-1, 3, 4)[:, _AXES] * _SIGNS[:, None]
        xyz = matrix[:, :, 3] * factor / divisor + 0.0
        turn = dict(zip(QUATERNION, _quaternions(matrix[:, :, _AXES] * _SIGNS), strict=True))
        rows = Rows.in_frame(t_ns, xyz, options.frame or DEFAULT_FRAME, **turn)
        yield Chunk(Batch.of_track(options.track or source.stem, rows, line), rejects)
    if stamps is not None and count != len(stamps):
        raise source.error(f"there are {count} poses and {len(stamps)} times. Check --times.")


def _stamps(source: Source, options: ReadOptions) -> Ints:
    with Source(options.times or _times_beside(source), options.encoding) as times:
        found = [(line, text) for line, text in times.lines() if not is_filler(text)]
        cells = arrays.from_texts([text for _, text in found])
        marks = DecimalMarks(times, options.decimal, separator_is_comma=True)
        column = TimeColumn(times, options, marks, "time", None, cells, lambda: [cells])
        t_ns, bad = column.read(cells, np.zeros(len(cells), np.int32), [""])
        if bad.any():
            raise times.error("this is not a time.", found[int(bad.argmax())][0])
        source.warnings += times.warnings
        source.details["time"] = f"{times.details['time']}, from {times.name}"
        return t_ns


def _times_beside(source: Source) -> Path:
    folder = source.path.parent
    named = folder / f"{source.stem}_times.txt"
    for path in (named, folder / "times.txt", folder / "../sequences" / source.stem / "times.txt"):
        if path.is_file():
            if path != named:
                source.warn(f"the times were taken from {path}. See --times.")
            return path
    raise source.error(
        "KITTI poses hold no times. Give --times FILE, or --rate HZ (KITTI's is 10)."
    )


def _at_rate(index: Ints, rate_hz: float) -> Ints:
    step = SECOND_NS / Fraction(str(rate_hz))
    return np.array([min(round(i * step), 2**62) for i in index.tolist()], np.int64)


def _quaternions(rotations: Floats) -> Floats:
    """Rows of x, y, z and w, from whichever is largest, as dividing by that one is stable."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.clip(rotations, -2, 2).transpose(1, 2, 0)
    products = np.array(
        [
            [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
            [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
            [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
            [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
        ]
    )
    rows = np.arange(len(rotations))
    largest = np.einsum("iin->in", products).argmax(axis=0)
    turn = products[largest, :, rows].T / (2 * np.sqrt(products[largest, largest, rows]))
    # KITTI gives seven digits. More would be noise, and would cost bytes.
    rounded: Floats = np.rint(turn * np.where(turn[3] < 0, -1e7, 1e7)) / 1e7 + 0.0
    return rounded
