"""Seeded made-up tracks with known ground truth, for the demo, the gate and the benchmarks.

Random numbers come from PCG64's raw stream, which numpy keeps stable. Whatever passes through a
logarithm or a cosine is noise, and is rounded to 0.1 mm afterwards, so a last-bit difference
between CPUs all but never shows. A track depends on its seed and number, not on its neighbours.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.kernels.interpolate import Floats, Ints

START_NS = 1_767_225_600 * 10**9
"""Every scenario starts at 2026-01-01T00:00:00Z."""

Point = tuple[float, float, float]
Box = tuple[float, float, float, float]


class Stop(NamedTuple):
    """A stay at a named place, which is also the name of a zone."""

    place: str
    from_ns: int
    to_ns: int


@dataclass(frozen=True, eq=False)
class ScenarioTrack:
    """What the sensor gave, and beside it the truth: `true_xyz` at the same times, and `stops`."""

    name: str
    t_ns: Ints
    xyz: Floats
    confidence: Floats | None
    true_xyz: Floats
    stops: tuple[Stop, ...]


@dataclass(frozen=True, eq=False)
class Scenario:
    """Tracks on one floor plan, whose zones are boxes of (x0, y0, x1, y1) in metres."""

    name: str
    tracks: tuple[ScenarioTrack, ...]
    zones: Mapping[str, Box]


class _Dice:
    def __init__(self, *seed: int) -> None:
        self._bits = np.random.PCG64(list(seed))

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * ((int(self._bits.random_raw()) >> 11) / 2**53)

    def chance(self, share: float) -> bool:
        return self.uniform(0, 1) < share

    def pick(self, names: list[str]) -> str:
        return names[int(self._bits.random_raw()) % len(names)]

    def near(self, point: Point, reach: float) -> Point:
        x, y, z = point
        return x + self.uniform(-reach, reach), y + self.uniform(-reach, reach), z

    def uniforms(self, n: int) -> Floats:
        return (self._bits.random_raw(n) >> 11) / 2**53

    def noise(self, n: int, sigma: float) -> Floats:
        """Gaussian noise on three axes, by Box and Muller's method."""
        radius = sigma * np.sqrt(-2 * np.log(1 - self.uniforms(3 * n)))
        normal: Floats = radius * np.cos(2 * math.pi * self.uniforms(3 * n))
        return normal.reshape(n, 3)

    def drift(self, seconds: Floats, sigma: float, period_s: float) -> Floats:
        """Noise that wanders, taking a new value every `period_s`."""
        knots = self.noise(int(seconds[-1] / period_s) + 2, sigma)
        return np.stack(
            [np.interp(seconds / period_s, np.arange(len(knots)), axis) for axis in knots.T], axis=1
        )


class _Journey:
    """Waits and straight legs, each of which speeds up from rest, cruises and brakes to rest."""

    def __init__(self, at: Point, acceleration: float) -> None:
        self.at, self.now_s = at, 0.0
        self._acceleration = acceleration
        self._legs: list[tuple[float, ...]] = [(0, 0, 0, *at, 0, 0, 0)]
        self._stays: list[tuple[str, float, float]] = []

    def go(self, to: Point, speed: float) -> None:
        dx, dy, dz = (end - start for start, end in zip(self.at, to, strict=True))
        length = math.sqrt(dx * dx + dy * dy + dz * dz)
        if length == 0:
            return
        speed = min(speed, math.sqrt(length * self._acceleration))
        ramp_s = speed / self._acceleration
        duration_s = length / speed + ramp_s
        heading = dx / length, dy / length, dz / length
        self._legs.append((self.now_s, duration_s, ramp_s, *self.at, *heading))
        self.at, self.now_s = to, self.now_s + duration_s

    def wait(self, seconds: float, place: str | None = None) -> None:
        if place:
            self._stays.append((place, self.now_s, self.now_s + seconds))
        self.now_s += seconds

    def positions(self, seconds: Floats) -> Floats:
        legs = np.array(self._legs)
        legs = legs[np.searchsorted(legs[:, 0], seconds, side="right") - 1]
        duration, ramp = legs[:, 1], legs[:, 2]
        elapsed = np.minimum(seconds - legs[:, 0], duration)
        rising, braking = np.minimum(elapsed, ramp), np.maximum(elapsed - (duration - ramp), 0)
        way = (rising * rising - braking * braking) / 2 + ramp * (elapsed - rising)
        result: Floats = legs[:, 3:6] + legs[:, 6:9] * (self._acceleration * way)[:, None]
        return result

    def stops(self, last_ns: int) -> tuple[Stop, ...]:
        stops = (
            Stop(place, START_NS + round(begin * 1e9), min(START_NS + round(end * 1e9), last_ns))
            for place, begin, end in self._stays
        )
        return tuple(stop for stop in stops if stop.from_ns < stop.to_ns)


_FRONT_Y, _BACK_Y = 4.0, 34.0
_RACKS: dict[str, Point] = {
    f"rack-{aisle}{bay + 1}": (12.0 + 5 * column, 10.0 + 6 * bay, 0.0)
    for column, aisle in enumerate("abcdef")
    for bay in range(4)
}
_WAREHOUSE: dict[str, Point] = {"dock": (3.0, 1.0, 0.0), "charger": (45.0, 1.0, 0.0), **_RACKS}

_OFFICE: dict[str, Point] = {
    "desk-north": (4.0, 12.0, 1.0),
    "desk-south": (5.0, 2.0, 1.0),
    "desk-window": (12.0, 13.0, 1.0),
    "kitchen": (24.0, 12.0, 1.0),
    "meeting-room": (15.0, 2.5, 1.0),
    "printer": (19.0, 10.0, 1.0),
    "entrance": (27.0, 3.0, 1.0),
}
_CORRIDOR_Y = 7.0

_WORKSHOP: dict[str, Point] = {
    "shelf": (1.0, 6.0, 1.6),
    "workbench": (6.0, 1.0, 0.9),
    "cart": (9.0, 7.0, 0.7),
    "sink": (13.0, 1.5, 0.9),
    "cabinet": (14.0, 8.0, 1.2),
}


def warehouse(seed: int = 0, hours: float = 24.0, tracks: int = 4) -> Scenario:
    """Robots that fetch from racks to the dock, and charge. 10 Hz, 2 cm of noise on each axis."""
    return _scenario("warehouse", _robot, _WAREHOUSE, seed, hours, tracks)


def people(seed: int = 0, hours: float = 24.0, tracks: int = 4) -> Scenario:
    """People in an office, at about 10 Hz, with drift, outliers, a confidence, and gaps."""
    return _scenario("people", _person, _OFFICE, seed, hours, tracks)


def objects(seed: int = 0, hours: float = 24.0, tracks: int = 4) -> Scenario:
    """Tagged things that rest for up to two hours, then are carried. 5 Hz, 1.5 cm of noise."""
    return _scenario("objects", _object, _WORKSHOP, seed, hours, tracks)


SCENARIOS: Mapping[str, Callable[[int, float, int], Scenario]] = {
    "warehouse": warehouse,
    "people": people,
    "objects": objects,
}


def _scenario(
    name: str,
    make: Callable[[int, _Dice, float], ScenarioTrack],
    places: Mapping[str, Point],
    seed: int,
    hours: float,
    tracks: int,
) -> Scenario:
    if not (seed >= 0 and tracks >= 1 and 0 < hours < math.inf):
        raise ValueError("a scenario needs a seed of 0 or more, a track and some hours")
    made = tuple(
        make(number, _Dice(seed, number, *name.encode()), hours * 3600)
        for number in range(1, tracks + 1)
    )
    zones = {place: (x - 1, y - 1, x + 1, y + 1) for place, (x, y, _) in places.items()}
    return Scenario(name, made, zones)


def _robot(number: int, dice: _Dice, duration_s: float) -> ScenarioTrack:
    journey = _Journey(_WAREHOUSE["dock"], acceleration=0.6)
    journey.wait(dice.uniform(10, 40), "dock")
    charge_at_s = dice.uniform(0.5, 4) * 3600
    while journey.now_s < duration_s:
        for _ in range(int(dice.uniform(1, 4))):
            _drive(journey, dice, dice.pick(list(_RACKS)), dice.uniform(15, 60))
        _drive(journey, dice, "dock", dice.uniform(30, 120))
        if journey.now_s > charge_at_s:
            _drive(journey, dice, "charger", dice.uniform(25, 45) * 60)
            charge_at_s = journey.now_s + dice.uniform(3, 4) * 3600
    offset_ns = _ticks(duration_s, hertz=10)
    truth = journey.positions(offset_ns / 1e9)
    return _track(f"robot-{number}", journey, offset_ns, truth, dice.noise(len(truth), 0.02))


def _drive(journey: _Journey, dice: _Dice, place: str, stay_s: float) -> None:
    """Along the aisles, turning on the spot at corners and now and then giving way."""
    (x0, y0, _), (x1, y1, _) = journey.at, _WAREHOUSE[place]
    cross_y = _FRONT_Y if y0 + y1 < _FRONT_Y + _BACK_Y else _BACK_Y
    corners = [] if abs(x1 - x0) < 1 else [(x0, cross_y, 0.0), (x1, cross_y, 0.0)]
    speed = dice.uniform(0.9, 1.5)
    for corner in corners:
        journey.go(dice.near(corner, 0.15), speed)
        journey.wait(dice.uniform(1.5, 3) + (dice.uniform(2, 6) if dice.chance(0.1) else 0))
    journey.go(dice.near((x1, y1, 0.0), 0.05), speed)
    journey.wait(stay_s, place)


def _person(number: int, dice: _Dice, duration_s: float) -> ScenarioTrack:
    desk = place = list(_OFFICE)[(number - 1) % 3]
    journey = _Journey(_OFFICE[desk], acceleration=1.5)
    while journey.now_s < duration_s:
        long_stay = place in (desk, "meeting-room")
        journey.wait(dice.uniform(120, 1500) if long_stay else dice.uniform(20, 240), place)
        away = place != desk and dice.chance(0.6)
        place = desk if away else dice.pick([other for other in _OFFICE if other != place])
        speed = dice.uniform(1.0, 1.6)
        for x in journey.at[0], _OFFICE[place][0]:
            journey.go(dice.near((x, _CORRIDOR_Y, 1.0), 0.6), speed)
        journey.go(dice.near(_OFFICE[place], 0.4), speed)
    offset_ns = _ticks(duration_s, hertz=10)
    offset_ns += (dice.uniforms(len(offset_ns)) * 20).astype(np.int64) * 10**6
    offset_ns = offset_ns[_in_view(dice, offset_ns / 1e9)]
    seconds, n = offset_ns / 1e9, len(offset_ns)
    truth = journey.positions(seconds) + dice.drift(seconds, 0.03, period_s=8)  # People sway.
    outlier = dice.uniforms(n) < 0.002
    error = dice.noise(n, 0.025) * np.where(outlier, 10, 1)[:, None]
    error += dice.drift(seconds, 0.03, period_s=3)
    confidence = np.round(np.where(outlier, 0.2, 0.7) + 0.29 * dice.uniforms(n), 2)
    return _track(f"person-{number}", journey, offset_ns, truth, error, confidence)


def _in_view(dice: _Dice, seconds: Floats) -> Ints:
    """The rows left by dropped frames, short occlusions and a few long absences."""
    seen = dice.uniforms(len(seconds)) > 0.02
    now = dice.uniform(30, 600)
    while now < seconds[-1]:
        gap = dice.uniform(120, 900) if dice.chance(0.1) else dice.uniform(2, 40)
        seen[np.searchsorted(seconds, now) : np.searchsorted(seconds, now + gap)] = False
        now += gap + dice.uniform(30, 600)
    seen[0] = True
    return np.flatnonzero(seen)


def _object(number: int, dice: _Dice, duration_s: float) -> ScenarioTrack:
    place = dice.pick(list(_WORKSHOP))
    journey = _Journey(dice.near(_WORKSHOP[place], 0.4), acceleration=1.5)
    while journey.now_s < duration_s:
        journey.wait(dice.uniform(60, 600) if dice.chance(0.4) else dice.uniform(600, 7200), place)
        place = dice.pick([other for other in _WORKSHOP if other != place])
        journey.go((journey.at[0], journey.at[1], 1.1), 0.5)
        journey.go(dice.near((7.5, 4.0, 1.1), 1.5), dice.uniform(0.8, 1.4))
        journey.go(dice.near(_WORKSHOP[place], 0.4), dice.uniform(0.8, 1.4))
    offset_ns = _ticks(duration_s, hertz=5)
    truth = journey.positions(offset_ns / 1e9)
    return _track(f"object-{number}", journey, offset_ns, truth, dice.noise(len(truth), 0.015))


def _ticks(duration_s: float, hertz: int) -> Ints:
    return np.arange(max(round(duration_s * hertz), 1), dtype=np.int64) * (10**9 // hertz)


def _track(
    name: str,
    journey: _Journey,
    offset_ns: Ints,
    truth: Floats,
    error: Floats,
    confidence: Floats | None = None,
) -> ScenarioTrack:
    t_ns = START_NS + offset_ns
    stops = journey.stops(int(t_ns[-1]))
    return ScenarioTrack(name, t_ns, np.round(truth + error, 4), confidence, truth, stops)
