"""Latitude and longitude as devices write them: with letters or minutes, scaled, or in a pair."""

import math
import re
from collections.abc import Callable

import numpy as np

from pipeline.events.rows import Floats
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.numbers import DecimalMarks, to_floats
from replay.readers.sampled import Cells, Sampled


def _from_minutes(values: Floats) -> Floats:
    whole, minutes = np.divmod(np.abs(values), 100)
    return np.where(minutes < 60, np.copysign(whole + minutes / 60, values), np.nan)


# What `--degrees` takes: the words by which a heading says so, and the way to degrees.
NOTATIONS: dict[str, tuple[str, Callable[[Floats], Floats]]] = {
    "decimal": ("decimal", lambda values: values),
    "minutes": (r"d+mm[.m]*|nmea", _from_minutes),
    "e7": (r"1?e-?7|10\^-?7", lambda values: values / 1e7),
    "e6": (r"1?e-?6|10\^-?6|micro_?deg", lambda values: values / 1e6),
    "e5": (r"1?e-?5|10\^-?5", lambda values: values / 1e5),
    "semicircles": (r"semicircle|^position_lat$", lambda values: values * 180 / 2**31),
}
# For each axis, the role of its column of letters, and the letters for plus and minus.
HEMISPHERES = {"lat": ("ns", "n|north", "s|south"), "lon": ("ew", "e|east", "w|west")}

_NUMBER = r"\d+(?:[.,]\d+)?"
_SIGNED = rf"[-+]?{_NUMBER}"
_SPELLED = (
    rf"(?i)^\s*(?P<before>[a-z]*)\s*(?P<sign>[-+\x{{2212}}]?)\s*(?P<degrees>{_NUMBER})"
    rf"(?:(?:\s*(?:[°º˚*:d-]|deg)\s*|\s+)(?P<minutes>{_NUMBER})"
    rf"(?:(?:\s*['\x{{2032}}\x{{2019}}:m-]\s*|\s+)(?P<seconds>{_NUMBER}))?)?"
    r"""(?:[\s,°º˚'"\x{2032}\x{2033}\x{2019}\x{201d}]|deg)*(?P<after>[a-z]*)\s*$"""
)
# Two in one cell. Where the groups are not named for their axes, the heading gives the order.
PAIRS = (
    rf"(?i)(?:SRID=4326;)?POINT ?Z? ?\( ?(?P<lon>{_SIGNED}) (?P<lat>{_SIGNED})(?: {_SIGNED})? ?\)",
    r"(?P<lat>\d[^NSEW]*[NS])[\s,;/]*(?P<lon>\d[^NSEW]*[EW])",
    r"(?P<lat>[NS][^NSEW]*?)[\s,;/]*(?P<lon>[EW][^NSEW]*)",
    rf"[(\[]?\s*(?P<first>[-+]?\d+[.,]\d+)°?[\s,;/]+(?P<second>{_SIGNED})°?"
    rf"(?:[\s,;]+{_SIGNED})?\s*[)\]]?",
)
_SOUTH_OR_WEST = r"^\s*([\d.,]+)\s*°?\s*[SW]\s*$"


class Degrees:
    """Settles from the first cells how a table writes its degrees, then reads them."""

    def __init__(self, table: Sampled, marks: DecimalMarks) -> None:
        self._table, self._marks = table, marks
        self._pair = self._settle_pair() if table.layout["lat"] == table.layout["lon"] else None
        self.notation = "decimal"
        if not table.source.as_v1:
            self.notation = table.options.degrees or self._settle_notation()
        table.source.differs_from_v1 |= self.notation != "decimal"
        shown = "" if self.notation == "decimal" else f" ({self.notation})"
        table.source.details["unit"] = f"degrees{shown}"

    def read(self, axis: str, cells: Cells) -> Floats:
        """NaN where a cell holds none."""
        table, (role, _, minus) = self._table, HEMISPHERES[axis]
        with np.errstate(all="ignore"):
            values = NOTATIONS[self.notation][1](self._written(axis, cells))
            if table.heading(table.layout[axis]).unit == "rad":
                values = values * 180 / math.pi
        if role in table.layout:
            codes, letters = arrays.coded(cells[table.layout[role]])
            signs = np.array([_sign(axis, letter) for letter in letters])[codes]
            return np.where(signs < 0, -np.abs(values), values * signs)
        says_minus = re.search(rf"(?i)[(\[ _](°|deg\w* ?)?({minus})[)\]]?$", table.name(axis))
        if (
            says_minus
            and not re.search("(?i)[ne]/[sw]", table.name(axis))
            and not table.source.as_v1
        ):
            table.source.differs_from_v1 = True
            return -np.abs(values)
        return values

    def _written(self, axis: str, cells: Cells) -> Floats:
        table = self._table
        column = cells[table.layout[axis]]
        if self._pair:
            return _spelled(axis, arrays.groups(arrays.as_text(column), self._pair)[axis])
        if not arrays.is_text(column):
            return to_floats(column)[0]
        plain = column
        if not arrays.matches(column, r"[-\d.,]*").all():
            plain = arrays.replaced(plain, _SOUTH_OR_WEST, r"-\1")
            plain = arrays.replaced(plain, r"\s*°?\s*[NE]?\s*$", "")
        values, _, other = to_floats(plain, self._marks.of(table.names[table.layout[axis]], plain))
        if other.any() and not table.source.as_v1:
            values[other] = _spelled(axis, arrays.where(column, other))
            table.source.differs_from_v1 |= bool(np.isfinite(values[other]).any())
        return values

    def _settle_pair(self) -> str:
        table, column = self._table, self._table.layout["lat"]
        name = table.name("lat")
        pair = next((pair for pair in PAIRS if table.mostly(column, pair)), PAIRS[-1])
        order = [role for role in table.options.columns if role in HEMISPHERES]
        order = order or re.findall("lat|lon", name.lower().replace("lng", "lon"))
        if not order and "<first>" in pair and not table.is_named(column, ".*(gps|gnss).*"):
            table.source.warn(
                f"column {name!r} was read as latitude, then longitude. For the other order, give "
                f"{table.flag(lon=column, lat=column)}."
            )
        first, second = ("lon", "lat") if order[:1] == ["lon"] else ("lat", "lon")
        named = pair.replace("<first>", f"<{first}>").replace("<second>", f"<{second}>")
        return rf"^\s*(?:{named})\s*$"

    def _settle_notation(self) -> str:
        table = self._table
        lat, lon = self._first_places()
        if 2 * np.count_nonzero((lat > 90) | (lon > 360)) <= len(lat):
            return "decimal"
        for notation, (words, _) in NOTATIONS.items():
            if notation != "decimal" and re.search(rf"(?i){words}", table.name("lat")):
                return notation
        names = f"columns {table.name('lat')!r} and {table.name('lon')!r}"
        far_lat, far_lon = float(np.median(lat)), float(np.median(lon))
        if far_lat <= 180 and far_lon <= 90:
            swapped = table.flag(lat=table.layout["lon"], lon=table.layout["lat"])
            raise table.source.error(
                f"a latitude can't be {far_lat:g}. If {names} are swapped, give {swapped}."
            )
        is_scaled = (far_lat > 9000 or far_lon > 18_000) and not (lat % 1 + lon % 1).any()
        possible = [
            notation
            for notation in (("e7", "e6", "e5") if is_scaled else ("minutes",))
            if (NOTATIONS[notation][1](np.array([far_lat, far_lon])) <= (90, 180)).all()
        ]
        if len(possible) == 1:
            return possible[0]
        advice = f"Give --degrees {' or '.join(possible)}, for degrees times that power of ten."
        raise table.source.error(
            f"{names} hold numbers such as {far_lat:.10g} and {far_lon:.10g}, which are not "
            f"degrees. {advice if possible else 'If they are metres, head them x and y.'}"
        )

    def _first_places(self) -> tuple[Floats, Floats]:
        """The sizes of the first numbers that are no zeros. A receiver may be slow to get a fix."""
        table = self._table

        def places(cells: Cells) -> tuple[Floats, Floats]:
            lat, lon = (np.abs(self._written(axis, cells)) for axis in HEMISPHERES)
            placed = np.isfinite(lat) & np.isfinite(lon) & ((lat > 0) | (lon > 0))
            return lat[placed], lon[placed]

        if len((found := places(table.first_cells(*HEMISPHERES)))[0]):
            return found
        blocks = table.rescan(sorted({table.layout[axis] for axis in HEMISPHERES}))
        return next((p for block in blocks if len((p := places(block.cells))[0])), found)


def _sign(axis: str, letters: str) -> float:
    """NaN for letters that are not this axis's."""
    _, plus, minus = HEMISPHERES[axis]
    signs = {"": 1.0} | dict.fromkeys(plus.split("|"), 1.0) | dict.fromkeys(minus.split("|"), -1.0)
    return signs.get(letters.lower(), math.nan)


def _spelled(axis: str, cells: Array) -> Floats:
    """Degrees with letters before or after them, and maybe minutes and seconds."""
    parts = arrays.groups(cells, _SPELLED)
    degrees, minutes, seconds = (
        to_floats(arrays.replaced(parts[name], ",", "."))[0]
        for name in ("degrees", "minutes", "seconds")
    )
    fits = ~((minutes >= 60) | (seconds > 60) | ((degrees % 1 > 0) & (minutes >= 0)))
    size = np.where(
        fits, degrees + np.nan_to_num(minutes) / 60 + np.nan_to_num(seconds) / 3600, np.nan
    )
    negative = arrays.matches(parts["sign"], r"[-\x{2212}]")
    for side in ("before", "after"):
        codes, letters = arrays.coded(parts[side])
        signs = np.array([_sign(axis, letter) for letter in letters])[codes]
        size, negative = size * np.abs(signs), negative | (signs < 0)
    return np.where(negative, -size, size)
