"""A track's phases in one hour, and the plain captions that describe them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeline.events.rows import Floats, Ints
from pipeline.events.times import SECOND_NS
from pipeline.kernels import phases
from pipeline.kernels.regions import Region, signed_distance
from pipeline.tracks.runs import STRAY
from pipeline.tracks.timeline import Timeline
from pipeline.tracks.visits import merge_periods

Kind = Literal["stationary", "moving", "turning", "unobserved"]

_KINDS: tuple[Kind, ...] = ("stationary", "moving", "turning")
_WORDING = {
    "stationary": ("stopped and waited", " at "),
    "moving": ("moved", " through "),
    "turning": ("turned", " in "),
    "unobserved": ("was out of sight", ", last seen at "),
}
ZONES_NAMED = 3
# Nothing can be said of how a track moved between two fixes that are further apart.
_LONGEST_EDGE_NS = 3600 * SECOND_NS


@dataclass(frozen=True, slots=True)
class Phase:
    """What a track was doing. `zones` is where, in order; for `unobserved`, where it was last."""

    track: str
    frame: str
    kind: Kind
    from_ns: int
    to_ns: int
    zones: tuple[str, ...]
    text: str


def caption(subject: str, kind: Kind, zones: Sequence[str]) -> str:
    verb, joint = _WORDING[kind]
    return f"{subject} {verb}{joint if zones else ''}{', '.join(zones[:ZONES_NAMED])}"


class Motion:
    """A timeline as one line in time order, with the periods in which it was observed."""

    def __init__(self, line: Timeline, zones: Mapping[str, Region]) -> None:
        self.frame = line.frame
        main = np.flatnonzero(line.flags[line.anchor_run] != STRAY)
        main = main[np.argsort(line.t_ns[main], kind="stable")]
        self._t_ns, self._xyz = line.t_ns[main], line.xyz[main]
        self._error_m = line.run_error_m[line.anchor_run[main]]
        self._zones = zones
        self._bounds = np.array([zone.bounds for zone in zones.values()]).reshape(-1, 2, 2)
        long = np.flatnonzero(np.diff(self._t_ns) > _LONGEST_EDGE_NS)
        firsts, lasts = line.stretches
        self.first_ns = np.union1d(firsts, self._t_ns[long + 1])
        self.last_ns = np.union1d(lasts, self._t_ns[long])

    def phases(
        self, from_ns: int, to_ns: int, margin_ns: int
    ) -> Iterator[tuple[Kind, int, int, tuple[str, ...]]]:
        """The phases within the period, judged from it and `margin_ns` on either side."""
        mine = (self.first_ns < to_ns) & (self.last_ns > from_ns) & (self.last_ns > self.first_ns)
        stretches = self.first_ns[mine].tolist(), self.last_ns[mine].tolist()
        for first_ns, last_ns in zip(*stretches, strict=True):
            low, high = max(first_ns, from_ns - margin_ns), min(last_ns, to_ns + margin_ns)
            times, xyz, error_m = self._samples(low, high)
            labels = phases.classify(xyz, (high - low) / (len(times) - 1) / SECOND_NS, error_m)
            starts = phases.changes(labels)
            borders = np.append(times[starts], high).clip(from_ns, to_ns).tolist()
            places = self._places(xyz, starts, labels[starts] == phases.STATIONARY)
            for label, start_ns, stop_ns, zones in zip(
                labels[starts].tolist(), borders, borders[1:], places, strict=False
            ):
                if stop_ns > start_ns:
                    yield _KINDS[label], start_ns, stop_ns, zones

    def zones_at(self, t_ns: int) -> tuple[str, ...]:
        xyz = self._xyz[np.searchsorted(self._t_ns, [t_ns])]
        return self._places(xyz, np.zeros(1, np.int64), np.zeros(1, np.bool_))[0]

    def _samples(self, low: int, high: int) -> tuple[Ints, Floats, float]:
        steps = -((low - high) // round(phases.STEP_S * SECOND_NS))
        elapsed = np.arange(steps + 1) * (high - low) // steps
        first = np.searchsorted(self._t_ns, low, "right") - 1
        near = slice(first, np.searchsorted(self._t_ns, high) + 1)
        columns = [np.interp(elapsed, self._t_ns[near] - low, axis) for axis in self._xyz[near].T]
        return low + elapsed, np.column_stack(columns), float(self._error_m[near].max())

    def _places(self, xyz: Floats, starts: Ints, still: np.ndarray) -> list[tuple[str, ...]]:
        """Each phase's zones: any that it enters, or for a stop, those where it mostly is."""
        xy, sizes = xyz[:, :2], np.diff(starts, append=len(xyz))
        low, high = self._bounds[:, 0], self._bounds[:, 1]
        nearby = ((low <= xy.max(axis=0)) & (high >= xy.min(axis=0))).all(axis=1)
        names, (x, y) = list(self._zones), np.ascontiguousarray(xy.T)
        found: list[list[tuple[int, str]]] = [[] for _ in starts]
        for place in np.flatnonzero(nearby).tolist():
            (x0, y0), (x1, y1) = self._bounds[place]
            inside = np.flatnonzero((x >= x0) & (x <= x1) & (y >= y0) & (y <= y1))
            inside = inside[signed_distance(self._zones[names[place]], xy[inside]) <= 0]
            owners = np.searchsorted(starts, inside, "right") - 1
            phase, first, count = np.unique(owners, return_index=True, return_counts=True)
            keep = ~still[phase] | (2 * count >= sizes[phase])
            entered = np.where(still[phase], 0, inside[first])
            for index, sample in zip(phase[keep].tolist(), entered[keep].tolist(), strict=True):
                found[index].append((sample, names[place]))
        return [tuple(name for _, name in sorted(zones)) for zones in found]


def unobserved(motions: Sequence[Motion]) -> Iterator[tuple[Motion, int, int]]:
    """The periods in which no frame saw the track, each with the frame that saw it last."""
    if not motions:
        return
    firsts = np.concatenate([motion.first_ns for motion in motions])
    lasts = np.concatenate([motion.last_ns for motion in motions])
    order = np.argsort(firsts, kind="stable")
    _, firsts, lasts = merge_periods(firsts[order], lasts[order])
    for from_ns, to_ns in zip(lasts[:-1].tolist(), firsts[1:].tolist(), strict=True):
        yield next(motion for motion in motions if from_ns in motion.last_ns), from_ns, to_ns
