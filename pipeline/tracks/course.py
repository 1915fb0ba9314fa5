"""What the watcher knows of one track in one frame: its speed, its rest and its zones.

Each is judged so that one stray fix changes nothing that it could not really have changed:

- Speed is measured between each two of three samples. An outlier leaves one of those alone.
- A rest ends when two fixes in a row are away from the mean of its fixes.
- A zone is entered at its border, but left only well beyond it.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.events.times import SECOND_NS
from pipeline.tracks.borders import ROUNDING_M, Borders, Xy

SAMPLE_NS = SECOND_NS // 2
# In units of the track's error bound, which should lie above its noise, and at least of NOISE_M.
REST_RADIUS, ZONE_MARGIN = 3, 5
NOISE_M = 0.1


class Fix(NamedTuple):
    t_ns: int
    x: float
    y: float
    z: float
    offset: int


class Moment(NamedTuple):
    """When and where something happened, and the first and last row that show it."""

    t_ns: int
    x: float | None
    y: float | None
    first_offset: int
    last_offset: int
    from_ns: int
    to_ns: int

    @classmethod
    def between(cls, first: Fix, last: Fix, share: float = 0.0) -> "Moment":
        return cls(
            first.t_ns + round((last.t_ns - first.t_ns) * share),
            first.x + (last.x - first.x) * share,
            first.y + (last.y - first.y) * share,
            first.offset,
            last.offset,
            first.t_ns,
            last.t_ns,
        )


class Crossing(NamedTuple):
    moment: Moment
    leaving: bool
    zone: str


@dataclass(slots=True)
class Rest:
    """The fixes from `first` on lie around their mean. `strayed` is the last, if it doesn't."""

    first: Fix
    mean: tuple[float, float, float]
    count: int = 1
    strayed: Fix | None = None


@dataclass(slots=True)
class Course:
    """`zones` holds, for each zone not yet left, when the track went over its border, if it has.

    `joined` says whether a line may be drawn on from `last`.
    """

    last: Fix
    joined: bool = False
    noise_m: float = NOISE_M
    samples: list[Fix] = field(default_factory=list)
    slowest_m_per_s: float = 0.0
    fastest_m_per_s: float = 0.0
    rest: Rest | None = None
    still_s: float = 0.0
    zones: dict[str, Moment | None] = field(default_factory=dict)

    def interrupt(self) -> None:
        """The source lost the track, so nothing is carried on but its zones."""
        self.joined, self.samples, self.rest = False, [], None
        self.slowest_m_per_s = self.fastest_m_per_s = self.still_s = 0.0

    def moves_off(self, fix: Fix) -> Fix | None:
        """Take the fix into the rest. If that ends a rest, return the first fix that was away."""
        xyz = fix[1:4]
        if (rest := self.rest) is None:
            self.rest = Rest(fix, xyz)
        elif math.dist(rest.mean, xyz) <= REST_RADIUS * self.noise_m:
            (x, y, z), count = rest.mean, rest.count + 1
            rest.mean = x + (fix.x - x) / count, y + (fix.y - y) / count, z + (fix.z - z) / count
            rest.count, rest.strayed = count, None
        elif rest.strayed is None:
            rest.strayed = fix
        else:
            self.rest, self.still_s = Rest(fix, xyz), 0.0
            return rest.strayed
        return None

    def sample(self, fix: Fix) -> bool:
        """Measure speed and rest anew if it is time to. Return whether it was."""
        if self.samples and fix.t_ns - self.samples[-1].t_ns < SAMPLE_NS:
            return False
        self.samples = [*self.samples[-2:], fix]
        if len(self.samples) == 3:
            a, b, c = self.samples
            speeds = _speed(a, b), _speed(b, c), _speed(a, c)
            self.slowest_m_per_s, self.fastest_m_per_s = min(speeds), max(speeds)
        if self.rest and not self.rest.strayed:
            self.still_s = (fix.t_ns - self.rest.first.t_ns) / SECOND_NS
        return True

    def room_m(self, at: Xy, borders: Borders) -> float:
        """A distance from the point within which no zone is entered or left."""
        room_m = borders.room_m(at)
        for name, went_out in self.zones.items():
            if went_out:
                margin_m = ZONE_MARGIN * self.noise_m - ROUNDING_M
                room_m = min(room_m, margin_m - borders.distance_m(name, at))
        return room_m

    def cross(self, fix: Fix, borders: Borders) -> list[Crossing]:
        """The zones entered and left on the way to the fix, in order."""
        last, start, stop = self.last, self.last[1:3], fix[1:3]
        inside = borders.holding(stop)
        crossed = borders.crossed(start, stop) if self.joined else []
        found = []
        for name in sorted({*inside, *crossed, *self.zones}):
            if name in inside and name in self.zones:
                self.zones[name] = None
                continue
            if name in crossed:
                shares = borders.shares_inside(name, start, stop)
                entry, exit_ = (Moment.between(last, fix, share) for share in shares)
            else:
                entry = Moment.between(fix, fix)
                exit_ = self.zones.get(name) or Moment.between(last, fix)
            if name not in self.zones:
                found.append(Crossing(entry, False, name))
            if name in inside:
                self.zones[name] = None
            elif borders.distance_m(name, stop) > ZONE_MARGIN * self.noise_m:
                self.zones.pop(name, None)
                shown = exit_._replace(last_offset=fix.offset, to_ns=fix.t_ns)
                found.append(Crossing(shown, True, name))
            else:
                self.zones[name] = exit_
        return sorted(found, key=lambda each: (each.moment.t_ns, each.leaving))

    def times_ns(self) -> list[int]:
        """The time of every fix that it holds."""
        fixes = [self.last, *self.samples, *([self.rest.first] if self.rest else [])]
        return [fix.t_ns for fix in fixes] + [m.from_ns for m in self.zones.values() if m]


def _speed(first: Fix, last: Fix) -> float:
    return math.dist(first[1:4], last[1:4]) * SECOND_NS / (last.t_ns - first.t_ns)
