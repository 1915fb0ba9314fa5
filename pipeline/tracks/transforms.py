"""Bringing positions from one frame into another.

Declared transforms join frames, in both directions, and every projected EPSG frame joins every
other. Between two frames the route with the least error counts, then the shortest, then the oldest,
so the way back is always the same route. Only x and y move.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pipeline.events.rows import DEFAULT_FRAME, QUATERNION, Floats, Rows
from pipeline.events.site import Transform
from pipeline.kernels.degrees import convert_points, convert_sides, is_geographic

# No frame has this name. Every projected EPSG frame is one step from it.
_EARTH = ""
_CACHED_FRAMES = 256


class Rigid(NamedTuple):
    """A turn anticlockwise about the origin, and then a shift."""

    degrees: float = 0.0
    x: float = 0.0
    y: float = 0.0

    @property
    def matrix(self) -> Floats:
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        if self.degrees % 90 == 0:  # so that a point on a border stays on it
            cos, sin = round(cos), round(sin)
        return np.array([[cos, -sin], [sin, cos]], np.float64)

    def apply(self, xy: Floats) -> Floats:
        (cos, _), (sin, _) = self.matrix.tolist()
        x, y = xy[:, 0], xy[:, 1]
        return np.column_stack([cos * x - sin * y + self.x, sin * x + cos * y + self.y])

    def then(self, other: "Rigid") -> "Rigid":
        x, y = other.apply(np.array([[self.x, self.y]]))[0].tolist()
        return Rigid(math.remainder(self.degrees + other.degrees, 360), x, y)

    def inverse(self) -> "Rigid":
        return Rigid(0.0, -self.x, -self.y).then(Rigid(-self.degrees))


class _Conversion(NamedTuple):
    frame: str
    into: str

    def apply(self, xy: Floats) -> Floats:
        return convert_points(xy, self.frame, self.into)

    def inverse(self) -> "_Conversion":
        return _Conversion(self.into, self.frame)


@dataclass(frozen=True, slots=True)
class Placement:
    """Brings positions from `frame` into `into`, by the `transforms` that it names.

    `error_m` is the sum of their errors. A conversion between projections is not rigid, and gives
    NaN for a position that lies beyond the reach of one of them.
    """

    frame: str
    into: str
    steps: tuple[Rigid | _Conversion, ...] = ()
    error_m: float = 0.0
    transforms: tuple[str, ...] = ()

    @classmethod
    def of(cls, transform: Transform) -> "Placement":
        step = Rigid(transform.rotate_degrees, *transform.shift_m)
        return cls(transform.frame, transform.to, (step,), transform.error_m, (transform.name,))

    @property
    def rigid(self) -> Rigid | None:
        """The whole as one turn and shift, unless it converts between projections."""
        (step, *rest) = self.steps or (Rigid(),)
        return step if isinstance(step, Rigid) and not rest else None

    @property
    def rank(self) -> tuple[float, int, str]:
        """The best of several has the lowest: by error, then steps, then name."""
        return self.error_m, len(self.transforms), self.frame

    def inverse(self) -> "Placement":
        steps = tuple(step.inverse() for step in reversed(self.steps))
        return Placement(self.into, self.frame, steps, self.error_m, self.transforms[::-1])

    def then(self, other: "Placement") -> "Placement":
        steps = list(self.steps)
        for step in other.steps:
            if steps and isinstance(last := steps[-1], Rigid) and isinstance(step, Rigid):
                steps[-1] = last.then(step)
            else:
                steps.append(step)
        names = self.transforms + other.transforms
        return Placement(self.frame, other.into, tuple(steps), self.error_m + other.error_m, names)

    def apply(self, points: Floats) -> Floats:
        """Rows of x and y, with any further columns as they are."""
        if not self.steps or not len(points):
            return points
        xy = points[:, :2]
        for step in self.steps:
            xy = step.apply(xy)
        return np.column_stack([xy, points[:, 2:]])

    def widen(self, error_m: Floats | float, points: Floats) -> Floats:
        """For each point of `frame`, what an error round it comes to in `into`."""
        if self.rigid is not None:
            return np.zeros(len(points)) + error_m + self.error_m
        scale = np.linalg.norm(np.nan_to_num(self._jacobians(points)), 2, axis=(1, 2))
        widened: Floats = error_m * scale + self.error_m * np.maximum(scale, 1)
        return widened

    def bend_m(self, a: Floats, b: Floats) -> Floats:
        """How far each straight edge of `frame` may lie from the one between its placed ends."""
        if self.rigid is not None:
            return np.zeros(len(a))
        off = self.apply((a + b) / 2) - (self.apply(a) + self.apply(b)) / 2
        # It is greatest near the middle, but not exactly there.
        bend: Floats = 1.5 * np.hypot(off[:, 0], off[:, 1])
        return bend

    def turn(self, angles: Floats, points: Floats) -> Floats:
        """Directions at those points of `frame`, in radians from the x axis."""
        (xx, xy), (yx, yy) = self._jacobians(points).transpose(1, 2, 0)
        cos, sin = np.cos(angles), np.sin(angles)
        turned: Floats = np.arctan2(yx * cos + yy * sin, xx * cos + xy * sin)
        return turned

    def rows(self, rows: Rows) -> Rows:
        """Observations of `frame`, with their yaw, quaternion and covariance turned too."""
        if not self.steps:
            return rows
        extras = dict(rows.extras)
        if "yaw" in extras:
            extras["yaw"] = self.turn(extras["yaw"], rows.xyz)
        if "qw" in extras:
            half = self.turn(np.zeros(len(rows)), rows.xyz) / 2
            (x, y, z, w), cos, sin = map(rows.extra, QUATERNION), np.cos(half), np.sin(half)
            turned = cos * x - sin * y, cos * y + sin * x, cos * z + sin * w, cos * w - sin * z
            extras.update(zip(QUATERNION, turned, strict=True))
        if any(name.startswith("cov_") and name != "cov_zz" for name in extras):
            extras.update(_turned_covariance(rows, self._jacobians(rows.xyz)))
        return replace(rows, xyz=self.apply(rows.xyz), frames=(self.into,), extras=extras)

    def sides(self, a: Floats, b: Floats) -> tuple[Floats, Floats] | None:
        """The sides of an outline, long ones in parts where they bend. None if out of reach."""
        for step in self.steps:
            if isinstance(step, Rigid):
                a, b = step.apply(a), step.apply(b)
            elif converted := convert_sides(a, b, *step):
                a, b = converted
            else:
                return None
        return a, b

    def _jacobians(self, points: Floats) -> Floats:
        """At each point, the matrix that takes a small step in `frame` to one in `into`."""
        if (rigid := self.rigid) is not None:
            return np.broadcast_to(rigid.matrix, (len(points), 2, 2))
        xy = points[:, :2]
        return np.stack([self.apply(xy + d) - self.apply(xy - d) for d in np.eye(2) / 2], axis=2)


class Fit(NamedTuple):
    """`residuals_m` says how far each placed point is from its pair."""

    rigid: Rigid
    residuals_m: Floats


def fit(source: Floats, target: Floats) -> Fit:
    """The turn and shift that bring the points of `source` nearest to theirs, by least squares."""
    (x, y), (u, v) = (source - source.mean(axis=0)).T, (target - target.mean(axis=0)).T
    angle = math.atan2(math.fsum(x * v - y * u), math.fsum(x * u + y * v))
    turn = Rigid(round(math.degrees(angle), 12) + 0.0)
    shift = (target - turn.apply(source)).mean(axis=0).round(9) + 0.0
    rigid = Rigid(turn.degrees, *shift.tolist())
    return Fit(rigid, np.hypot(*(rigid.apply(source) - target).T))


def _turned_covariance(rows: Rows, jacobians: Floats) -> dict[str, Floats]:
    """Variances with no covariance between them count as independent."""
    (a, b), (c, d) = jacobians.transpose(1, 2, 0)
    xx, yy, xz, yz = (rows.extra(f"cov_{name}") for name in ("xx", "yy", "xz", "yz"))
    xy = np.nan_to_num(rows.extra("cov_xy"))
    turned = {
        "cov_xx": a * a * xx + 2 * a * b * xy + b * b * yy,
        "cov_xy": a * c * xx + (a * d + b * c) * xy + b * d * yy,
        "cov_yy": c * c * xx + 2 * c * d * xy + d * d * yy,
    }
    if "cov_xz" in rows.extras or "cov_yz" in rows.extras:
        turned |= {"cov_xz": a * xz + b * yz, "cov_yz": c * xz + d * yz}
    return turned


class FrameGraph:
    """The frames that `transforms` join, oldest first."""

    def __init__(self, transforms: Sequence[Transform] = ()) -> None:
        self.transforms = tuple(transforms)
        # For each frame, the placements into it, each with a bit that is lower for an older one.
        self._into: dict[str, list[tuple[int, Placement]]] = defaultdict(list)
        for age, transform in enumerate(transforms):
            placement = Placement.of(transform)
            self._into[transform.to].append((1 << age, placement))
            self._into[transform.frame].append((1 << age, placement.inverse()))
        self._routes: dict[str, dict[str, Placement]] = {}

    def placement(self, frame: str, into: str) -> Placement | None:
        """How to bring positions from `frame` into `into`, or None if nothing joins them."""
        if frame == into:
            return Placement(frame, into)
        routes = self._routes_into(into)
        if frame not in routes and _EARTH in routes and is_geographic(frame):
            return _converted(frame, routes[_EARTH])
        return routes.get(frame) if frame != _EARTH else None

    def placements(self, frames: Iterable[str], into: str) -> list[Placement]:
        """For those of `frames` that reach `into`: itself first, then by rank."""
        found = filter(None, (self.placement(frame, into) for frame in frames))
        return sorted(found, key=lambda each: each.rank)

    def connected(self, frame: str, among: Iterable[str] = ()) -> list[str]:
        """The frame itself, and those that reach it of `among` and of the transforms' frames."""
        return [each.frame for each in self.placements({frame, *among, *self._into}, frame)]

    def common_frame(self, frame: str, favoured: Iterable[str] = ()) -> str:
        """The one frame in which to show this one and all that transforms join to it.

        That is `map`, or else the first of `favoured`, or else one from which no transform leads.
        """
        joined = self._into.keys() & self.connected(frame)
        liked, led = {*favoured}, {each.frame for each in self.transforms}
        return min(
            joined, key=lambda f: (f != DEFAULT_FRAME, f not in liked, f in led, f), default=frame
        )

    def _routes_into(self, into: str) -> dict[str, Placement]:
        """Dijkstra's search. The route of the Earth is that of the nearest EPSG frame."""
        if (routes := self._routes.get(into)) is not None:
            return routes
        routes = {}
        queue = [(0, 0, 0, into, Placement(into, into))]
        while queue:
            error_nm, count, ages, frame, route = heapq.heappop(queue)
            if frame in routes:
                continue
            routes[frame] = route
            for age, step in self._into.get(frame, ()):
                if step.frame not in routes:
                    cost = error_nm + round(step.error_m * 1e9), count + 1, ages + age
                    heapq.heappush(queue, (*cost, step.frame, step.then(route)))
            if _EARTH not in routes and is_geographic(frame):
                routes[_EARTH] = route
                for other in filter(is_geographic, self._into.keys() - routes.keys()):
                    heapq.heappush(queue, (error_nm, count, ages, other, _converted(other, route)))
        if len(self._routes) >= _CACHED_FRAMES:
            self._routes.clear()
        self._routes[into] = routes
        return routes


def _converted(frame: str, route: Placement) -> Placement:
    """From one EPSG frame into the one where `route` starts, and on along it."""
    step, name = _Conversion(frame, route.frame), f"{frame}->{route.frame}"
    return Placement(frame, route.frame, (step,), 0.0, (name,)).then(route)
