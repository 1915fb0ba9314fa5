"""One pass over a sorted capture: its id, each track's rate, and signs that it was misread."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np

from pipeline.events.policy import Policy
from pipeline.events.records import CAPTURE_ID_BYTES
from pipeline.events.rows import LOST, Codes, Floats, Ints, Rows
from pipeline.events.times import SECOND_NS
from pipeline.late_imports import IMPORT_LOCK
from pipeline.tracks.resolution import rounding_saves
from replay.engine.jumps import LEAST_STEP_S, MAP_SPEED_M_S, SPEED_M_S, Jumps, lengths

# The gap limit is the first of these that spans three usual steps, so two missed fixes are no gap.
GAP_LIMITS_S = [5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 240, 300, 600, 900, 1200, 1800, 2700]
GAP_LIMITS_S += [3600 * hours for hours in (1, 2, 3, 6, 12, 24, 48, 96, 24 * 28, 24 * 120)]
_STEPS_NS = np.array(GAP_LIMITS_S, np.int64) * SECOND_NS // 3
_FEW_STEPS = 5
_FEW_STEPS_GAP_S = 600

_SAMPLE_ROWS = 4096
_SIZE_SAMPLE_ROWS = 4 * _SAMPLE_ROWS
_BOUNDS_M = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 3, 5, 10, 20, 50, 100)


@dataclass(slots=True)
class TrackFacts:
    """`gap_s` is the gap limit that suits the track's rate."""

    rows: int
    first_ns: int
    last_ns: int
    gap_s: float = GAP_LIMITS_S[0]


class Survey:
    """One pass over every track. `extent` is each frame's lowest and highest corner, and
    `contents` the hashes of the tracks' rows, without their names.
    """

    def __init__(self, parts: Iterable[tuple[str, Rows]]) -> None:
        self.tracks: dict[str, TrackFacts] = {}
        self.extent: dict[str, Floats] = {}
        self._moves, self._jumps = _Moves(), Jumps()
        self._all_steps = np.zeros(len(GAP_LIMITS_S), np.int64)
        self._short_tracks: list[TrackFacts] = []
        self._sample: list[Rows] = []
        self._sampled = 0
        digests = {
            track: self._take_track(track, (rows for _, rows in own))
            for track, own in groupby(parts, itemgetter(0))
        }
        self.capture_id, self.contents = capture_id(digests), sorted(digests.values())
        self.rounding_saves = round(rounding_saves(Rows.concat(self._sample)), 2)
        self._sample.clear()
        # A few steps don't show a rate, so such a track follows the capture as a whole.
        shared = _gap_s(self._all_steps)
        for facts in self._short_tracks:
            facts.gap_s = (
                shared if self._all_steps.sum() >= _FEW_STEPS else min(shared, _FEW_STEPS_GAP_S)
            )

    def warnings(self, policy_for: Callable[[str], Policy]) -> list[str]:
        found = list(self._moves.warnings())
        found = found or [*self._looks_like_degrees(), *self._moves.noise(policy_for)]
        return [
            *found,
            *self._jumps.warnings(),
            *_alike("tracks", self.tracks),
            *_alike("frames", self.extent),
        ]

    def _take_track(self, track: str, parts: Iterator[Rows]) -> bytes:
        hashed, steps = TrackHash(), np.zeros(len(GAP_LIMITS_S), np.int64)
        for rows in parts:
            first_ns = int(rows.t_ns[0])
            facts = self.tracks.setdefault(track, TrackFacts(0, first_ns, first_ns))
            steps += _step_counts(np.diff(rows.t_ns, prepend=facts.last_ns))
            facts.rows, facts.last_ns = facts.rows + len(rows), int(rows.t_ns[-1])
            hashed.add(rows)
            self._extend(rows)
            self._jumps.add(track, rows)
            self._moves.add(track, sample := rows.take(slice(_SAMPLE_ROWS)))
            if self._sampled < _SIZE_SAMPLE_ROWS:
                self._sample.append(sample)
                self._sampled += len(sample)
        self._all_steps += steps
        self.tracks[track].gap_s = _gap_s(steps)
        if steps.sum() < _FEW_STEPS:
            self._short_tracks.append(self.tracks[track])
        return hashed.digest()

    def _extend(self, rows: Rows) -> None:
        uniform = (rows.frame == rows.frame[0]).all()
        for code in (rows.frame[:1] if uniform else np.unique(rows.frame)).tolist():
            if code != LOST:
                axes = np.ascontiguousarray(
                    (rows.xyz if uniform else rows.xyz[rows.frame == code]).T
                )
                low, high = axes.min(axis=1), axes.max(axis=1)
                box = self.extent.setdefault(rows.frames[code], np.array([low, high]))
                box[:] = np.minimum(box[0], low), np.maximum(box[1], high)

    def _looks_like_degrees(self) -> Iterator[str]:
        for low, high in self.extent.values():
            size, far = (high - low)[:2], np.abs(high[:2])
            on_globe = far.min() > 2 and far.min() <= 90 and far.max() <= 180
            if on_globe and size.min() > 0 and size.max() < 1 and self._moves.crawls:
                yield (
                    "x and y stay within a metre, far from the origin, as degrees would. If they "
                    "are degrees, give --columns lon=NAME,lat=NAME."
                )


class _Moves:
    """Judges the steps between neighbouring rows, in samples from all along each track."""

    def __init__(self) -> None:
        self._steps = self._tied = self._slow = 0
        self._fastest: tuple[float, str] | None = None
        self._noisiest: tuple[float, str, Rows] | None = None

    @property
    def crawls(self) -> bool:
        return self._steps >= 5 and self._slow > 0.9 * self._steps

    def add(self, track: str, rows: Rows) -> None:
        joined = (rows.frame[1:] == rows.frame[:-1]) & (rows.frame[1:] != LOST)
        if not joined.any():
            return
        step_s = np.diff(rows.t_ns)[joined] / SECOND_NS
        step_m = lengths(np.diff(rows.xyz, axis=0))[joined]
        self._steps += len(step_s)
        self._tied += int(np.count_nonzero((step_s == 0) & (step_m > 0)))
        self._slow += int(np.count_nonzero(step_m <= 1e-3 * step_s))
        speeds = (step_m / np.maximum(step_s, LEAST_STEP_S))[step_s > 0]
        on_map = rows.frames[rows.frame[1:][joined][0]].startswith("EPSG:")
        fast = speeds[speeds > (MAP_SPEED_M_S if on_map else SPEED_M_S)]
        if len(fast) > max(0.1 * len(speeds), min(2, len(speeds) / 2)):
            self._fastest = max(self._fastest or (0.0, ""), (float(np.median(fast)), track))
        if len(rows) >= 200 and joined.all() and step_s.mean() <= 2:
            wobble = float(lengths(np.diff(rows.xyz[:512], 2, axis=0)).mean()) / 2
            if self._noisiest is None or wobble > self._noisiest[0]:
                self._noisiest = wobble, track, rows

    def warnings(self) -> Iterator[str]:
        if self._fastest:
            speed, track = self._fastest
            yield (
                f"track {track!r} often moves at about {speed:,.0f} m/s. The unit may be wrong "
                "(--unit, --time-unit), or two objects may share an id (--columns track=NAME)."
            )
        if self._tied > 0.1 * self._steps:
            yield (
                f"{self._tied / self._steps:.0%} of the rows have the time of the row before and "
                "another position. The stamps may be rounded, or two objects may share an id "
                "(--columns track=NAME)."
            )

    def noise(self, policy_for: Callable[[str], Policy]) -> Iterator[str]:
        """Try wider bounds on the noisiest sample, and name the first that compresses it."""
        if self._noisiest is None:
            return
        wobble, track, rows = self._noisiest
        policy = policy_for(track)
        if not policy.compress or wobble < policy.max_error_m / 2 or not policy.max_error_m:
            return
        rows = rows.take(np.diff(rows.t_ns, prepend=rows.t_ns[0] - 1) > 0)
        if (now := _kept(rows, policy.max_error_m, policy)) > 0.25:
            for bound in _BOUNDS_M:
                if bound > policy.max_error_m and (then := _kept(rows, bound, policy)) <= 0.1:
                    yield (
                        f"noise keeps track {track!r} from compressing: {policy.max_error_m:g} m "
                        f"keeps about {now:.0%} of its rows, and --max-error {bound:g} would keep "
                        f"{max(then, 0.01):.0%}."
                    )
                    return


class FileOrder:
    """Watches for time going back within a track, in the order of the file."""

    def __init__(self) -> None:
        self._last = np.empty(0, np.int64)
        self._steps = self._back = 0
        self._longest: tuple[int, int | None] = 0, None

    def add(self, track: Codes, t_ns: Ints, line_of: Callable[[int], int | None]) -> None:
        """Take rows that are grouped by rising track."""
        if (missing := int(track[-1]) + 1 - len(self._last)) > 0:
            self._last = np.append(self._last, np.full(missing, -(2**62)))
        ends = np.append(np.flatnonzero(track[1:] != track[:-1]), len(track) - 1)
        before = np.roll(t_ns, 1)
        before[np.append(0, ends[:-1] + 1)] = self._last[track[ends]]
        self._last[track[ends]] = t_ns[ends]
        self._steps += len(t_ns)
        if len(back := np.flatnonzero(t_ns < before)):
            self._back += len(back)
            row = int(back[(before[back] - t_ns[back]).argmax()])
            if (jump_ns := int(before[row] - t_ns[row])) > self._longest[0]:
                self._longest = jump_ns, line_of(row)

    def warnings(self) -> Iterator[str]:
        jump_ns, line = self._longest
        if self._back > max(2, 0.05 * self._steps):
            yield "the rows are not in time order, and were sorted."
        elif jump_ns > SECOND_NS:
            yield (
                f"the time goes back by {jump_ns / SECOND_NS:,.0f} s"
                f"{'' if line is None else f' at line {line}'}, as when a clock is reset. "
                "Every row is kept at its own time."
            )


def _alike(kind: str, names: Iterable[str]) -> Iterator[str]:
    first: dict[str, str] = {}
    for name in names:
        key = unicodedata.normalize("NFKC", name).casefold().strip("./ ")
        if (other := first.setdefault(key, name)) != name:
            yield f"{other!r} and {name!r} are spelled almost alike, and were kept as two {kind}."
            return


def _step_counts(steps_ns: Ints) -> Ints:
    """Count the steps by the smallest gap limit that suits each. Steps of 0 are left out."""
    long = steps_ns[steps_ns > _STEPS_NS[0]]
    counts = np.bincount(np.searchsorted(_STEPS_NS[:-1], long), minlength=len(_STEPS_NS))
    counts[0] = np.count_nonzero(steps_ns) - len(long)
    return counts


def _gap_s(counts: Ints) -> float:
    """The usual step is the median, or with enough of them the upper quartile, as some sources
    report in bursts.
    """
    total = int(counts.sum())
    share = 0.75 if total >= 20 else 0.5
    return float(GAP_LIMITS_S[int(np.searchsorted(np.cumsum(counts), share * total))])


def _kept(rows: Rows, bound_m: float, policy: Policy) -> float:
    with IMPORT_LOCK:
        from pipeline.kernels.simplify import choose_anchors  # numba is slow to import

    start = np.zeros(1, np.int64)
    return len(choose_anchors(rows.t_ns, rows.xyz, start, bound_m, policy.max_error_ns)) / len(rows)


class TrackHash:
    """Hashes one track's rows in time order. How they are cut into parts makes no difference."""

    def __init__(self) -> None:
        self.rows = 0
        self._frame: str | None = None
        self._columns: dict[str, hashlib._Hash] = {}

    def add(self, rows: Rows) -> None:
        if not len(rows):
            return
        self._update("t_ns", np.ascontiguousarray(rows.t_ns, "<i8").data)
        self._update("xyz", np.ascontiguousarray(rows.xyz, "<f8").data)
        for row in [0, *(np.flatnonzero(rows.frame[1:] != rows.frame[:-1]) + 1).tolist()]:
            frame = "" if rows.frame[row] == LOST else rows.frames[rows.frame[row]]
            if frame != self._frame:
                self._update("frame", f"{self.rows + row} {frame}\n".encode())
                self._frame = frame
        for name, values in rows.extras.items():
            if len(known := np.flatnonzero(~np.isnan(values))):
                self._update(
                    name, np.column_stack([known + self.rows, values[known]]).astype("<f8").data
                )
        self.rows += len(rows)

    def digest(self) -> bytes:
        parts = (name.encode() + self._columns[name].digest() for name in sorted(self._columns))
        return hashlib.sha256(b"".join(parts)).digest()

    def _update(self, column: str, data: bytes | memoryview) -> None:
        self._columns.setdefault(column, hashlib.sha256()).update(data)


def capture_id(digests: Mapping[str, bytes]) -> bytes:
    """A hash of the observations, so it is the same however the file is saved.

    Stores hold these ids, so what is hashed here and in `TrackHash` must never change.
    """
    whole = hashlib.sha256(b"trackseal capture 1\0")
    for track in sorted(digests):
        whole.update(track.encode() + b"\0" + digests[track])
    return whole.digest()[:CAPTURE_ID_BYTES]
