"""The pieces that an export or a plot covers, numbered by the unbroken stretch they lie in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline.api.context import Context
from pipeline.api.pieces import Piece, pieces
from pipeline.events.rows import QUATERNION, Floats, Rows

LINE_ROWS = 65_536


@dataclass(frozen=True, slots=True)
class Line:
    """A stretch, or a part of a long one that starts on the last row of the part before."""

    track: str
    frame: str
    stretch: int
    rows: Rows
    error_m: float
    receipts: tuple[str, ...]
    provisional: bool
    continued: bool


@dataclass
class Selection:
    """Reads the log as it is iterated, and counts what it has given."""

    context: Context
    tracks: Sequence[str]
    frame: str | None
    from_ns: int | None
    to_ns: int | None
    source: bool
    found: set[str] = field(default_factory=set)
    rows: int = 0
    stretches: int = 0
    warnings: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[int, Piece]]:
        """Each piece with its stretch's number. No line may be drawn between two stretches."""
        last = None
        for piece in pieces(
            self.context,
            tracks=self.tracks,
            frame=self.frame,
            from_ns=self.from_ns,
            to_ns=self.to_ns,
            source=self.source,
        ):
            if not piece.joined:
                last = None
            if len(piece.rows):
                self.stretches += last != (piece.track, piece.frame)
                self.rows += len(piece.rows)
                self.found.add(piece.track)
                last = piece.track, piece.frame
                yield self.stretches, piece

    def again(self, *, source: bool) -> "Selection":
        return replace(self, source=source, found=set(), rows=0, stretches=0, warnings=[])

    def lines(self) -> Iterator[Line]:
        held: list[Piece] = []
        number, size, continued = 0, 0, False
        for stretch, piece in self:
            if held and (stretch != number or size >= LINE_ROWS):
                yield _line(number, held, continued)
                continued = stretch == number
                end = replace(held[-1], rows=held[-1].rows.take(slice(-1, None)))
                held, size = [end] if continued else [], 0
            held.append(piece)
            number, size = stretch, size + len(piece.rows)
        if held:
            yield _line(number, held, continued)


def _line(stretch: int, parts: Sequence[Piece], continued: bool) -> Line:
    return Line(
        parts[0].track,
        parts[0].frame,
        stretch,
        Rows.concat([part.rows for part in parts]),
        max(part.error_m for part in parts),
        tuple(dict.fromkeys(part.receipt for part in parts if part.receipt)),
        any(part.receipt is None for part in parts),
        continued,
    )


def quaternions(rows: Rows) -> Floats:
    """x, y, z, w for formats that must have one: as stored, else from the yaw, else no turn."""
    stored = np.column_stack([rows.extra(name) for name in QUATERNION])
    half, zero = np.nan_to_num(rows.extra("yaw")) / 2, np.zeros(len(rows))
    usable = np.abs(stored).max(axis=1, keepdims=True) > 0  # false for NaN too
    turned = np.column_stack([zero, zero, np.sin(half), np.cos(half)])
    return np.where(usable, stored, turned)
