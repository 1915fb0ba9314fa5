"""What one column heading says: its words, its unit and the role that it can play."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from pipeline.events.rows import EXTRAS

# Metres are value * first / second. Dividing by a whole number keeps decimals short.
LENGTH_UNITS = {"m": (1, 1), "dm": (1, 10), "cm": (1, 100), "mm": (1, 1000), "km": (1000, 1)}
LENGTH_UNITS |= {"ft": (3048, 10_000), "in": (254, 10_000), "um": (1, 1_000_000)}
SPREADS = tuple(f"{kind}_{axis}" for kind in ("sigma", "var") for axis in "xyz")
_WHEN_AND_WHERE = "t", "date", "subsecond", "x", "y", "z", "lat", "lon"
ROLES = (*_WHEN_AND_WHERE, "track", "frame", "lost", "status", *EXTRAS, *SPREADS)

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
        """The axis that the heading names, and the rest of its words, which its fellows share."""
        words = re.sub(r"^(pos|p|t|loc|coord)([xyz])$", r"\1_\2", self.key).split("_")
        if len(words) == 1:
            words = re.sub(r"^([xyz])(pos|position|coord|coordinate)$", r"\2_\1", words[0]).split(
                "_"
            )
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


NAMED_ROLES = tuple(_NAMES)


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
