"""Which column of a table plays which role.

`parse_heading` reads one heading. `find_layout` assigns roles from the headings and `--columns`.
`settle_layout` then drops any column whose first cells don't fit its role. Stored captures were
read by these rules, so new spellings go in `devices.py`, which can be left out.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pyarrow import compute

from pipeline.events.errors import InputError
from pipeline.events.rows import COVARIANCE, EXTRAS, QUATERNION
from pipeline.ingest.fields import COVARIANCE_PLACES
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.interface import ReadOptions
from replay.readers.numbers import to_floats
from replay.readers.source import Source

# Metres are value * first / second. Dividing by a whole number keeps decimals short.
LENGTH_UNITS = {"m": (1, 1), "dm": (1, 10), "cm": (1, 100), "mm": (1, 1000), "km": (1000, 1)}
LENGTH_UNITS |= {"ft": (3048, 10_000), "in": (254, 10_000), "um": (1, 1_000_000)}
SPREADS = tuple(f"{kind}_{axis}" for kind in ("sigma", "var") for axis in "xyz")
_TIME_AND_PLACE = "t", "date", "week", "subsecond", "x", "y", "z", "lat", "lon", "ns", "ew"
ROLES = (*_TIME_AND_PLACE, "track", "frame", "lost", "fix", "status", *EXTRAS, *SPREADS)

_PREFIXES = {"": "", "centi": "c", "milli": "m", "kilo": "k", "micro": "u", "nano": "n"}
_UNITS = {
    prefix + word + plural: short + unit
    for prefix, short in _PREFIXES.items()
    for word, unit in (("meter", "m"), ("metre", "m"), ("second", "s"), ("sec", "s"))
    for plural in ("", "s")
}
_UNITS |= {unit: unit for unit in (*LENGTH_UNITS, "s", "ms", "us", "ns", "deg", "rad", "px", "%")}
_UNITS |= {"msec": "ms", "millis": "ms", "usec": "us", "micros": "us", "nsec": "ns", "nanos": "ns"}
_UNITS |= {"msecs": "ms", "usecs": "us", "nsecs": "ns"}
_UNITS |= {"feet": "ft", "inch": "in", "inches": "in", "degree": "deg", "degrees": "deg"}
_UNITS |= {"°": "deg", "radians": "rad", "pixel": "px", "pixels": "px", "percent": "%", "pct": "%"}

_WRAPPERS = r"(?:(?:field|msg|message|data|payload|header|properties|meta|pose|gps|gnss)_)*"
_THINGS = (
    "track|robot|vehicle|vessel|ship|agv|amr|agent|tag|device|tracker|object|obj|person|pedestrian|"
    "ped|asset|entity|drone|uav|forklift|truck|car|bus|taxi|animal|individual|player|subject|"
    "target|actor|user|bot|traj|trajectory"
)
# For each role, the names that it goes by, best first.
_NAMES = {
    "t": (
        r"(header_)?stamp",
        r"time_?stamp",
        r"t",
        r"date_?time",
        r"time",
        r"ts|tv|epoch|unix|utc|zeit|temps|tiempo|secs?|seconds|elapsed",
        r"(?!.*(zone|delta|diff|step|out|ref))\w*(time|stamp|epoch)\w*|\w+ed_at|(t|ts)_(utc|unix)",
    ),
    "date": (r"date|day|datum|(utc|local)_date|date_utc",),
    "track": (
        r"track(_?(id|name))?",
        rf"({_THINGS})_?(id|name|no|number|serial)|mmsi|icao24|individual_local_identifier",
        rf"{_THINGS}|serial(_?number)?",
        r"id|uid|uuid|identifier",
        r"name|call_?sign|trip_?id",
    ),
    "frame": (
        r"frame(_?(id|name))?",
        r"(\w+_)?map_?(id|name)|map|crs|(coordinate|reference)_frame",
    ),
    "lost": (r"lost",),
    "status": (r"status_status",),
    "confidence": (r"confidence|conf", r"(\w+_)?confidence|(localization_)?score|probability"),
    "yaw": (r"yaw|theta", r"(orientation|position|euler|rotation)_(yaw|theta)"),
    **{
        f"q{axis}": (
            rf"q_?(rs_)?{axis}|(transform_)?(quat|quaternion|orientation|rotation)_{axis}",
        )
        for axis in "xyzw"
    },
    **{
        f"cov_{a}{b}": (rf"(cov|covariance)_?{a}_?{b}|pt_?{i}{j}",)
        for i, a in enumerate("xyz", 1)
        for j, b in enumerate("xyz", 1)
        if i <= j
    },
    **{f"var_{a}": (rf"var(iance)?_?{a}|{a}_var(iance)?",) for a in "xyz"},
    **{f"sigma_{a}": (rf"(sigma|std|stddev|sd)_?{a}|{a}_(sigma|std|stddev|sd)",) for a in "xyz"},
}
WEAK_TRACK_RANK = 3

_AXES = {"x": "x|easting|east|0", "y": "y|northing|north|1", "z": "z|up|2"}
_AXES |= {"lat": "lat|latitude", "lon": "lon|lng|long|longitude"}
_AXES |= {"alt": "alt|altitude|ele|elevation", "height": "height"}
_PLACES = (
    "field|msg|message|data|payload|pose|position|pos|location|loc|translation|transform|point|"
    "coords?|coordinates?|geometry|xyz|xy|p|t|rs|r|utm|world|map|local|global|gps|gnss|fix|agv"
)
_NOT_PLACES = (
    r"v|vel\w*|speed|a|acc\w*|gyro?|mag|twist|linear|angular|orientation|rot\w*|q|quat\w*|w|b|"
    r"cov\w*|var\w*|std\w*|sd|sigma|err\w*|d|delta|size|scale|goal|dest\w*|min|max|force|euler"
)
# Where xx, xy, xz, yy, yz and zz lie in a covariance that is given as a list of this length.
_MATRICES = COVARIANCE_PLACES | {4: (0, 1, -1, 3, -1, -1)}
_POSITION = {"x", "y", "lat", "lon"}

Layout = dict[str, int]
Sample = Callable[[int], Array]


@dataclass(frozen=True)
class Heading:
    """`key` is the heading's words in lower case, joined by underscores, without its unit."""

    key: str
    unit: str | None

    def rank(self, role: str) -> int | None:
        """How well the heading names `role`, where 0 is best."""
        for rank, pattern in enumerate(_NAMES[role]):
            if re.fullmatch(f"{_WRAPPERS}(?:{pattern})", self.key):
                return rank
        return None

    def axis(self) -> tuple[str, str] | None:
        """The axis that the heading names, and the rest of its words, which other axes share."""
        words = re.sub(r"^(pos|p|t|loc|coord)([xyz])$", r"\1_\2", self.key).split("_")
        if len(words) == 1:
            key = re.sub(r"^([xyz])(pos|position|coord|coordinate)$", r"\2_\1", words[0])
            words = key.split("_")
        for place in dict.fromkeys((len(words) - 1, 0)):
            rest = words[:place] + words[place + 1 :]
            group = "_".join(rest)
            if any(re.fullmatch(_NOT_PLACES, word) for word in rest):
                continue
            if words[place].isdigit() and not (rest and is_plain_group(group)):
                continue
            for axis, pattern in _AXES.items():
                if re.fullmatch(pattern, words[place]):
                    return axis, group
        return None


def is_plain_group(group: str) -> bool:
    """Whether these words say no more than "position"."""
    return all(re.fullmatch(_PLACES, word) for word in group.split("_") if word)


def subsecond_ns(name: str) -> int:
    """The nanoseconds in one count of a column such as `stamp.nsec`; 0 for any other name."""
    found = re.search(r"(?ai)(?<![a-z])(n|nano|u|micro|m|milli)secs?$", name.strip())
    return {"ns": 1, "us": 10**3, "ms": 10**6}[_UNITS[found[0].lower()]] if found else 0


def unit_named(text: str) -> str | None:
    text = unicodedata.normalize("NFKC", text).strip(" []()").lower()
    return _UNITS.get(text.replace("\N{GREEK SMALL LETTER MU}", "u"))


@lru_cache(maxsize=8192)
def parse_heading(text: str) -> Heading:
    text = unicodedata.normalize("NFKC", text[:200])
    unit = None
    if bracket := re.search(r"[\[(]([^\])]*)[\])]\W*$", text):
        inside = bracket[1].strip()
        text = text[: bracket.start()] + (f" {inside}" if inside.isdigit() else "")
        unit = None if inside.isdigit() else unit_named(inside) or inside or None
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=covariance)(?=\d)", " ", text)
    words = re.findall(r"[^\W_]+", text.casefold())
    if unit is None and len(words) > 1 and (unit := unit_named(words[-1])):
        words = words[: -2 if words[-2] == "in" and len(words) > 2 else -1]
    elif unit is None and (stuck := re.fullmatch(r"(t|time|timestamp)([mun]s)", "".join(words))):
        words, unit = [stuck[1]], stuck[2]
    return Heading("_".join(words), unit)


def find_layout(names: Sequence[str], given: Mapping[str, str]) -> Layout:
    """Each role's column. Raises InputError, without the file's name, if that is in doubt."""
    layout = {role: _column(names, role, name) for role, name in given.items() if name}
    free = {i: parse_heading(name) for i, name in enumerate(names) if i not in layout.values()}
    found = _position(names, free, layout, given.keys()) | _listed(free)
    for role in _NAMES:
        if role not in given:
            found |= _best(names, free, role, found)
    layout = {role: i for role, i in found.items() if role not in given} | layout
    if "t" not in layout and "date" in layout:
        layout["t"] = layout.pop("date")
    if not set(QUATERNION) <= set(layout):
        layout = {role: i for role, i in layout.items() if role not in QUATERNION}
    if {"x", "y"} <= set(layout) and _names_degrees(names, layout["x"], layout["y"]):
        layout["lon"], layout["lat"] = layout.pop("x"), layout.pop("y")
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


def _position(
    names: Sequence[str], free: Mapping[int, Heading], given: Layout, settled: Collection[str]
) -> Layout:
    """The best pair of x and y, or of lon and lat, whose headings are alike in all else."""
    groups = _axis_groups(free)
    named = sorted(_POSITION & given.keys())
    pairs = [pair for pair in (("x", "y"), ("lon", "lat")) if set(named) <= set(pair)]
    own = parse_heading(names[given[named[0]]]).axis() if named else None
    if len(named) == 2:
        axes = _axes(groups, own[1] if own else "", (), degrees="lon" in named)
        return _one_each(names, axes, given, settled)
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
    return _one_each(names, _axes(groups, group, pair, degrees=pair[0] == "lon"), given, settled)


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
    groups: Mapping[str, Mapping[str, list[int]]],
    group: str,
    pair: Sequence[str],
    *,
    degrees: bool,
) -> dict[str, list[int]]:
    own = groups.get(group, {})
    chosen = {axis: own[axis] for axis in pair if axis in own}
    # Beside x and y, a height is more often the object's size than its place.
    heights = ("alt", "height", "z") if degrees else ("z", "alt")
    for axes in (own, groups.get("", {})):
        if height := next((axes[name] for name in heights if name in axes), None):
            chosen.setdefault("z", height)
    return chosen


def _one_each(
    names: Sequence[str], axes: Mapping[str, list[int]], given: Layout, settled: Collection[str]
) -> Layout:
    """Where headings repeat, as X, Y and Z do for each body, y and z follow the x that is given."""
    layout = {}
    for axis, columns in axes.items():
        if axis not in settled:
            beside = given["x"] + "xyz".find(axis) if "x" in given else None
            if len(columns) > 1 and beside not in columns:
                raise _doubt(names, axis, columns)
            layout[axis] = next((column for column in columns if column == beside), columns[0])
    return layout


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


def _names_degrees(names: Sequence[str], ix: int, iy: int) -> bool:
    x, y = names[ix], names[iy]
    headings = parse_heading(x), parse_heading(y)
    axes = [(heading.axis() or ("",))[0] for heading in headings]
    if axes == ["lat", "lon"]:
        raise InputError(
            f"{x!r} and {y!r} are degrees. Give {columns_flag(names, lat=ix, lon=iy)}."
        )
    return axes == ["lon", "lat"] or all(heading.unit == "deg" for heading in headings)


def check_complete(names: Sequence[str], layout: Layout) -> None:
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


def columns_flag(names: Sequence[str], **roles: int | None) -> str:
    """The flag that gives these roles, ready to paste. None turns a role off."""

    def spelled(column: int) -> str:
        name = names[column].strip()
        is_clear = re.fullmatch(r"[^\W\d][\w./-]{0,59}", name) and names.count(names[column]) == 1
        return name if is_clear else str(column + 1)

    pairs = (f"{role}={'' if i is None else spelled(i)}" for role, i in roles.items())
    return f"--columns {','.join(pairs)}"


def _shown(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "")


def settle_layout(
    source: Source, options: ReadOptions, names: Sequence[str], sample: Sample
) -> Layout:
    """The layout, without any column whose cells don't fit the role that its name suggests."""
    given = dict(options.columns)
    if options.track:
        given["track"] = ""
        _warn_of_merging(source, options, names, sample)
    names = list(names)
    while True:
        try:
            layout = find_layout(names, given)
        except InputError as error:
            raise source.error(str(error)) from None
        for role, misleads in _CHECKS.items():
            if role in layout and role not in options.columns and "t" in layout:
                why = misleads(names, layout, sample)
                if why is not None:
                    flag = columns_flag(names, **{role: layout[role]})
                    name, names[layout[role]] = names[layout[role]], ""
                    if why:
                        source.warn(
                            f"column {name!r} {why}, so it was not taken for the {role}. "
                            f"If it is, give {flag}."
                        )
                    break
        else:
            return layout


def _warn_of_merging(
    source: Source, options: ReadOptions, names: Sequence[str], sample: Sample
) -> None:
    with suppress(InputError):  # With --track, no column has to be the track.
        layout = find_layout(names, options.columns)
        several = "track" in layout and distinct(sample(layout["track"])) > 1
        if several and "t" in layout and not numbers_rows(names, layout, sample):
            name = names[layout["track"]]
            source.warn(f"--track puts the several tracks of column {name!r} under one name.")


def distinct(cells: Array) -> int:
    return len(compute.unique(arrays.as_text(cells)))


def _unstamped(names: Sequence[str], layout: Layout, sample: Sample) -> str | None:
    """A ROS node that sets no header stamp leaves zeros, and the dump's own time must serve."""
    others = any(parse_heading(name).key == "time" for name in names)
    if not others or not parse_heading(names[layout["t"]]).key.endswith("header_stamp"):
        return None
    return (
        "is all zeros" if arrays.matches(arrays.as_text(sample(layout["t"])), "0").all() else None
    )


def _needless_date(names: Sequence[str], layout: Layout, sample: Sample) -> str | None:
    of_day = arrays.matches(arrays.as_text(sample(layout["t"])), r"\s*\d\d?:\d\d.*")
    return None if of_day.any() else ""


def _whole_stamp(names: Sequence[str], layout: Layout, sample: Sample) -> str | None:
    counts = to_floats(sample(layout["subsecond"]))[0]
    past_a_second = counts * subsecond_ns(names[layout["subsecond"]]) >= 1e9
    return "" if 2 * past_a_second.sum() > len(counts) else None


def numbers_rows(names: Sequence[str], layout: Layout, sample: Sample) -> str | None:
    if (parse_heading(names[layout["track"]]).rank("track") or 0) < WEAK_TRACK_RANK:
        return None
    ids = arrays.as_text(sample(layout["track"]))
    numeric = arrays.matches(ids, r"\s*\d+(\.0)?\s*").all()
    # Many objects at one instant also have an id each, and they are tracks.
    spread_in_time = 2 * distinct(sample(layout["t"])) > len(ids)
    counts_up = numeric and len(ids) > 100 and (np.diff(to_floats(ids)[0]) == 1).all()
    enough = len(ids) >= (2 if numeric else 10)
    if enough and distinct(ids) > 0.9 * len(ids) and (spread_in_time or counts_up):
        return "numbers the rows"
    if numeric and distinct(ids) == len(ids) > distinct(sample(layout["t"])) > 2:
        return "numbers the rows"
    return None


def _numbers_video_frames(names: Sequence[str], layout: Layout, sample: Sample) -> str | None:
    frames = arrays.as_text(sample(layout["frame"]))
    if not arrays.matches(frames, r"\s*\d+(\.0)?\s*").all():
        return None
    changing = distinct(frames) >= max(2, 0.5 * distinct(sample(layout["t"])))
    return "counts video frames" if changing else None


def _not_a_share(names: Sequence[str], layout: Layout, sample: Sample) -> str | None:
    if parse_heading(names[layout["confidence"]]).unit == "%":
        return None
    values, empty, _ = to_floats(sample(layout["confidence"]))
    outside = ~empty & ~((values >= 0) & (values <= 1))
    is_percent = arrays.matches(arrays.as_text(sample(layout["confidence"])), ".*%").any()
    mostly = 2 * outside.sum() > (~empty).sum() and not is_percent
    return "is not between 0 and 1" if mostly else None


# Each gives None to keep the column, or why not: '' for a reason that needs no warning.
_CHECKS = {
    "t": _unstamped,
    "date": _needless_date,
    "subsecond": _whole_stamp,
    "track": numbers_rows,
    "frame": _numbers_video_frames,
    "confidence": _not_a_share,
}
