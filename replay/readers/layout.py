"""Which column plays which role, from the headings and the user's `--columns`."""

import re
from collections.abc import Mapping, Sequence

from pipeline.events.errors import InputError
from pipeline.events.rows import COVARIANCE, QUATERNION
from replay.readers.headings import (
    NAMED_ROLES,
    Heading,
    is_plain_group,
    parse_heading,
    subsecond_ns,
)

# Where xx, xy, xz, yy, yz and zz lie in a covariance that is given as a list of this length.
_MATRICES: dict[int, tuple[int, ...]] = {
    6: (0, 1, 2, 3, 4, 5),
    9: (0, 1, 2, 4, 5, 8),
    36: (0, 1, 2, 7, 8, 14),
}
_MATRICES[4] = (0, 1, -1, 3, -1, -1)
_POSITION = {"x", "y", "lat", "lon"}

Layout = dict[str, int]


def find_layout(names: Sequence[str], given: Mapping[str, str]) -> Layout:
    """Each role's column. Raises InputError, without the file's name, if that is in doubt."""
    layout = {role: _column(names, role, name) for role, name in given.items() if name}
    free = {i: parse_heading(name) for i, name in enumerate(names) if i not in layout.values()}
    found = _position(names, free, layout) | _listed(free)
    for role in NAMED_ROLES:
        if role not in given:
            found |= _best(names, free, role, found)
    layout = {role: i for role, i in found.items() if role not in given} | layout
    if "t" not in layout and "date" in layout:
        layout["t"] = layout.pop("date")
    if not set(QUATERNION) <= set(layout):
        layout = {role: i for role, i in layout.items() if role not in QUATERNION}
    if {"x", "y"} <= set(layout) and _names_degrees(names[layout["x"]], names[layout["y"]]):
        layout["lon"], layout["lat"] = layout.pop("x"), layout.pop("y")
    _check_complete(names, layout)
    return layout


def looks_like_header(names: Sequence[str], given: Mapping[str, str]) -> int:
    """How many of the names could be a time or an axis."""
    wanted = {parse_heading(name).key for name in given.values() if not name.isdigit()} - {""}
    headings = [parse_heading(name) for name in names if re.search(r"[^\W\d]", name)]
    return sum(h.key in wanted or h.rank("t") is not None or bool(h.axis()) for h in headings)


def _column(names: Sequence[str], role: str, name: str) -> int:
    for same in (str.strip, lambda text: text.strip().casefold(), lambda t: parse_heading(t).key):
        if found := [i for i, other in enumerate(names) if same(other) == same(name) != ""]:
            if len(found) > 1:
                raise _doubt(names, role, found)
            return found[0]
    if re.fullmatch(r"[0-9]{1,6}", name) and 1 <= int(name) <= len(names):
        return int(name) - 1
    raise InputError(f"--columns names {name!r}, and the columns are {_shown(names)}.")


def _best(names: Sequence[str], free: Mapping[int, Heading], role: str, found: Layout) -> Layout:
    ranks = {i: h.rank(role) for i, h in free.items() if i not in found.values()}
    usable = {i: rank for i, rank in ranks.items() if rank is not None}
    if not usable or role in found:
        return {}
    best = [i for i, rank in usable.items() if rank == min(usable.values())]
    if role == "t":
        return _time(names, free, best)
    if len(best) > 1 and role in ("track", "frame"):
        ids = [i for i in best if not free[i].key.endswith("name")]
        if len(ids) != 1:
            raise _doubt(names, role, best)
        best = ids
    return {role: best[0]} if len(best) == 1 else {}


def _time(names: Sequence[str], free: Mapping[int, Heading], best: list[int]) -> Layout:
    """A stamp may be split into seconds and their fraction, as in ROS, or given in two units."""
    key, by_unit = free[best[0]].key, {free[i].unit: i for i in best}
    if len(by_unit) < len(best) or any(free[i].key != key for i in best):
        raise _doubt(names, "t", best)
    seconds = best[0] if key in ("sec", "secs") else by_unit.get("s")
    fractions = [i for i in (free if len(best) == 1 else best) if subsecond_ns(names[i])]
    fractions = [i for i in fractions if i in best or not free[i].unit]
    if seconds is not None and len(fractions) == 1:
        return {"t": seconds, "subsecond": fractions[0]}
    return {"t": next((by_unit[unit] for unit in ("ns", "us", "ms") if unit in by_unit), best[0])}


def _position(names: Sequence[str], free: Mapping[int, Heading], given: Layout) -> Layout:
    """The best pair of x and y, or of lon and lat, whose headings are alike in all else."""
    groups = _axis_groups(free)
    named = sorted(_POSITION & given.keys())
    pairs = [pair for pair in (("x", "y"), ("lon", "lat")) if set(named) <= set(pair)]
    own = parse_heading(names[given[named[0]]]).axis() if named else None
    if len(named) == 2:
        return _axes(names, groups, own[1] if own else "", (), degrees="lon" in named)
    ranked = sorted(
        (
            (not own or own[1] != group, not is_plain_group(group), pair[0] != "x", bool(group)),
            group,
            pair,
        )
        for group, axes in groups.items()
        for pair in pairs
        if set(pair) <= axes.keys() | given.keys()
    )
    if not ranked:
        return {}
    (rank, group, pair), *others = ranked
    if others and others[0][0] == rank:
        axis = next(axis for axis in pair if axis not in given)
        raise _doubt(names, axis, [groups[g][axis][0] for r, g, _ in ranked if r == rank])
    return _axes(names, groups, group, pair, degrees=pair[0] == "lon")


def _axis_groups(free: Mapping[int, Heading]) -> dict[str, dict[str, list[int]]]:
    groups: dict[str, dict[str, list[int]]] = {}
    for index, heading in free.items():
        if named := heading.axis():
            axis, group = named
            if group.endswith("geometry_coordinates"):  # GeoJSON
                axis = {"x": "lon", "y": "lat"}.get(axis, axis)
            groups.setdefault(group, {}).setdefault(axis, []).append(index)
    return groups


def _axes(
    names: Sequence[str],
    groups: Mapping[str, Mapping[str, list[int]]],
    group: str,
    pair: Sequence[str],
    *,
    degrees: bool,
) -> Layout:
    own = groups.get(group, {})
    chosen = {axis: own[axis] for axis in pair if axis in own}
    # Beside x and y, a height is more often the object's size than its place.
    heights = ("alt", "height", "z") if degrees else ("z", "alt")
    for axes in (own, groups.get("", {})):
        if height := next((axes[name] for name in heights if name in axes), None):
            chosen.setdefault("z", height)
    for axis, columns in chosen.items():
        if len(columns) > 1:
            raise _doubt(names, axis, columns)
    return {axis: columns[0] for axis, columns in chosen.items()}


def _listed(free: Mapping[int, Heading]) -> Layout:
    """A covariance or a quaternion that is spread over numbered columns."""
    covariance: dict[int, int] = {}
    quaternion: dict[int, int] = {}
    for index, heading in free.items():
        pattern = r"(?:(?:field|msg|pose|position)_)*(cov|covariance|quaternion)_(\d\d?)"
        if found := re.fullmatch(pattern, heading.key):
            (quaternion if found[1] == "quaternion" else covariance)[int(found[2])] = index
    places = zip(COVARIANCE, _MATRICES.get(len(covariance), ()), strict=False)
    layout = {role: covariance[place] for role, place in places if place in covariance}
    return layout | {role: quaternion[i] for i, role in enumerate(QUATERNION) if i in quaternion}


def _names_degrees(x: str, y: str) -> bool:
    headings = parse_heading(x), parse_heading(y)
    axes = [(heading.axis() or ("",))[0] for heading in headings]
    if axes == ["lat", "lon"]:
        raise InputError(f"{x!r} and {y!r} are degrees. Give --columns lat={x},lon={y}.")
    return axes == ["lon", "lat"] or all(heading.unit == "deg" for heading in headings)


def _check_complete(names: Sequence[str], layout: Layout) -> None:
    position = _POSITION & layout.keys()
    missing = {}
    if "t" not in layout:
        missing["the time"] = "t=NAME"
    if position not in ({"x", "y"}, {"lon", "lat"}):
        missing["the position"] = "x=NAME,y=NAME (or lat=NAME,lon=NAME)"
    if missing:
        raise InputError(
            f"no column was recognised as {' or '.join(missing)} among {_shown(names)}. "
            f"Give --columns {','.join(missing.values())}."
        )


def _doubt(names: Sequence[str], role: str, columns: Sequence[int]) -> InputError:
    listed = " and ".join(f"{names[i][:60]!r} (column {i + 1})" for i in columns[:4])
    return InputError(f"{listed} could each be {role}. Give --columns {role}=NAME, or its number.")


def _shown(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "")
