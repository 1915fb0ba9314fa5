"""Observations as columns: `Rows` for one track, `Batch` for several."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pipeline.events import limits
from pipeline.events.state import StateReport

Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Selection = Ints | Mask | slice

DEFAULT_FRAME = "map"
LOST = -1
COVARIANCE = ("cov_xx", "cov_xy", "cov_xz", "cov_yy", "cov_yz", "cov_zz")
QUATERNION = ("qx", "qy", "qz", "qw")
# The order is part of the stored formats: append only.
EXTRAS = (*COVARIANCE, "confidence", "yaw", *QUATERNION)


@dataclass(frozen=True, slots=True)
class Rows:
    """Observations and `lost` markers.

    `frame` indexes `frames`, or is LOST for a marker, whose position means nothing. `extras`
    holds those of EXTRAS that any row has, with NaN where a row has no value.
    """

    t_ns: Ints
    xyz: Floats
    frame: Codes
    frames: tuple[str, ...]
    extras: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def in_frame(
        cls, t_ns: Ints, xyz: Floats, frame: str = DEFAULT_FRAME, **extras: Floats
    ) -> "Rows":
        return cls(t_ns, xyz, np.zeros(len(t_ns), np.int32), (frame,), extras)

    @classmethod
    def lost_at(cls, t_ns: Ints) -> "Rows":
        """A `lost` marker at each time."""
        return cls(t_ns, np.zeros((len(t_ns), 3)), np.full(len(t_ns), LOST, np.int32), ())

    @classmethod
    def concat(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        if not parts:
            return cls(np.empty(0, np.int64), np.empty((0, 3)), np.empty(0, np.int32), ())
        frame, frames = merge_codes([(part.frame, part.frames) for part in parts])
        present = {name for part in parts for name in part.extras}
        return cls(
            np.concatenate([part.t_ns for part in parts]),
            np.concatenate([part.xyz for part in parts]),
            frame,
            frames,
            {
                name: np.concatenate([part.extra(name) for part in parts])
                for name in EXTRAS
                if name in present
            },
        )

    def __len__(self) -> int:
        return len(self.t_ns)

    def extra(self, name: str) -> Floats:
        return self.extras[name] if name in self.extras else np.full(len(self), np.nan)

    def take(self, which: Selection) -> "Rows":
        if not isinstance(which, slice) and which.dtype == np.bool_:
            which = np.flatnonzero(which)
        # `take` copies whole rows several times faster than indexing does.
        xyz = self.xyz[which] if isinstance(which, slice) else self.xyz.take(which, axis=0)
        extras = {name: values[which] for name, values in self.extras.items()}
        return Rows(self.t_ns[which], xyz, self.frame[which], self.frames, extras)

    def canonical(self) -> "Rows":
        """These rows in a form that doesn't depend on which other tracks shared their record.

        Frames are sorted and all used, no extra is empty, markers hold zeros, and NaN has one form.
        """
        frame, frames = used_codes(self.frame, self.frames)
        lost = frame == LOST
        xyz = np.where(lost[:, None], 0.0, self.xyz) if lost.any() else self.xyz
        extras = {}
        for name in EXTRAS:
            if name in self.extras:
                absent = np.isnan(self.extras[name]) | lost
                if not absent.all():
                    extras[name] = np.where(absent, np.nan, self.extras[name])
        return Rows(self.t_ns, xyz, frame, frames, extras)

    def variance_m2(self) -> Floats:
        """Each row's largest known variance along an axis, or NaN."""
        largest = np.full(len(self), np.nan)
        for name in ("cov_xx", "cov_yy", "cov_zz"):
            if (values := self.extras.get(name)) is not None:
                known = (values > 0) & (values < limits.UNKNOWN_VARIANCE_M2)
                largest = np.fmax(largest, np.where(known, values, np.nan))
        return largest


@dataclass(frozen=True, slots=True)
class Batch:
    """Rows of several tracks, in arrival order. `track` indexes `tracks`.

    `line` is each row's place in its source, for rejects; it is never stored. `reports` of state
    stand apart from the rows, so `take` keeps them all.
    """

    rows: Rows
    track: Codes
    tracks: tuple[str, ...]
    line: Ints | None = None
    reports: Sequence[StateReport] = ()

    @classmethod
    def of_track(cls, track: str, rows: Rows, line: Ints | None = None) -> "Batch":
        return cls(rows, np.zeros(len(rows), np.int32), (track,), line)

    @classmethod
    def concat(cls, parts: Sequence["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        track, tracks = merge_codes([(part.track, part.tracks) for part in parts])
        lines = [part.line for part in parts if part.line is not None]
        line = np.concatenate(lines) if lines and len(lines) == len(parts) else None
        reports = [report for part in parts for report in part.reports]
        return cls(Rows.concat([part.rows for part in parts]), track, tracks, line, reports)

    def __len__(self) -> int:
        return len(self.track)

    def take(self, which: Selection) -> "Batch":
        line = None if self.line is None else self.line[which]
        return Batch(self.rows.take(which), self.track[which], self.tracks, line, self.reports)

    @property
    def observations(self) -> int:
        """The rows, and the observations that have only state."""
        return len(self) + sum(report.alone for report in self.reports)

    def by_track(self) -> Iterator[tuple[str, Rows]]:
        """Each track that has rows, with its rows in arrival order."""
        ordered = self.rows.take(np.argsort(self.track, kind="stable"))
        start = 0
        for track, count in zip(self.tracks, np.bincount(self.track).tolist(), strict=False):
            if count:
                yield track, ordered.take(slice(start, start + count))
                start += count


def merge_codes(parts: Sequence[tuple[Codes, Sequence[str]]]) -> tuple[Codes, tuple[str, ...]]:
    """Join coded columns whose names differ. LOST stays LOST."""
    shared = parts[0][1] if len(parts) > 1 else ()
    if shared and all(names == shared for _, names in parts) and len({*shared}) == len(shared):
        return np.concatenate([codes for codes, _ in parts], dtype=np.int32), tuple(shared)
    table: dict[str, int] = {}
    joined = [recode(codes, names, table) for codes, names in parts]
    return np.concatenate([np.empty(0, np.int32), *joined]), tuple(table)


def recode(codes: Codes, names: Sequence[str], table: dict[str, int]) -> Codes:
    """`codes` as indexes into `table`, which gains the names that it lacks."""
    lookup = [table.setdefault(name, len(table)) for name in names]
    return np.array([*lookup, LOST], np.int32).take(codes)


def used_codes(codes: Codes, names: Sequence[str]) -> tuple[Codes, tuple[str, ...]]:
    """The same column over only the names that it uses, sorted."""
    if len(codes) and (codes == codes[0]).all() and codes[0] != LOST:
        return np.zeros(len(codes), np.int32), (names[codes[0]],)
    used, inverse = np.unique(codes, return_inverse=True)
    kept = sorted({names[code] for code in used.tolist() if code != LOST})
    place = {name: index for index, name in enumerate(kept)}
    lookup = [LOST if code == LOST else place[names[code]] for code in used.tolist()]
    return np.array(lookup, np.int32).take(inverse), tuple(kept)
