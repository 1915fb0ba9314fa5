"""The columns of loggers, trackers and motion capture that change what a row means.

Each rule adds to the layout that `columns.py` found. It takes a column where that is plain, and
otherwise warns with the column's name and the flag that takes it.
"""

import re
from collections.abc import Callable, Iterable

import numpy as np

from pipeline.events.rows import Floats, Mask
from replay.readers import arrays, clocks
from replay.readers.arrays import Array
from replay.readers.columns import WEAK_TRACK_RANK, distinct, numbers_rows, parse_heading
from replay.readers.degrees import HEMISPHERES, PAIRS
from replay.readers.sampled import Sampled, finite

_ANY = r"(\w+_)?"
_GPS = r"(\w+_)?(gps|gnss)?_?"
FIX_TIMES = r"tst|gpst"
_COUNTS = rf"{_ANY}(millis|micros|m?secs?|(milli|micro)?seconds?|ms|uptime|elapsed)(_\w+)?"
_MILLISECONDS = r"ms|msecs?|millis(econds?)?"
_DATES = rf"{_ANY}(gps|utc)?_?date(_\w+)?|(ddmm|yy(yy)?mm)\w+"
_ZONES = r"tz|time_?zone|(utc|gmt|tz)_?offset"
_WEEKS = rf"{_GPS}(week|gwk|wn)_?(no|num|number)?"
_PARTS = {"year": "year|yr|yyyy", "month": "month|mon|mo", "day": "day|dd"}
_PARTS |= {"hour": "hours?|hr|hh", "minute": "minutes?|min", "t": "seconds?|secs?|ss"}
_DEGREES = {
    "lat": rf"{_GPS}(lat|latitude?|breite|breitengrad)(_\w+|e\d)?",
    "lon": rf"{_GPS}(lon|lng|long|longitude?|länge|längengrad)(_\w+|e\d)?",
}
_HEIGHTS = rf"{_GPS}(alt|altitude|ele|elevation)", r"height|h_?msl"
_ABOVE_SEA = r"(alt|altitude|elevation|height)_?(a?msl|above_?sea_?level)"
_MAYBE_HEIGHTS = r"(\w+_)?(alt|altitude|elev|elevation|height)(_\w+|hae|agl)?"
_NOT_HEIGHTS = r".*(acc|err|std|sigma|var|dop|rate|speed|unit|ref).*"
_BOTH_DEGREES = (
    rf"{_GPS}(gps|gnss|lat\w*(lon|lng)\w*|(lon|lng)\w*lat\w*|location|point|coord\w*|geo\w*|wkt)"
)
_LETTERS = r"n|e|n_?s|e_?w|north_?south|east_?west|.*(hemi|lat|lon|lng).*"
_BEARINGS = r".*(wind|head|course|bear|valid).*"
_DEVICES = (
    rf"{_ANY}(imei|tid|dev_?eui|dev_?id|esn|iccid|vin|icao|hex|mac(_?addr(ess)?)?|ident)",
    r"(unit|node|beacon|collar|terminal|body|rigid_body|marker|bike|boat|rover)_?(id|name)",
)
_FIXES = (
    rf"{_GPS}(is_?|has_?|pos(ition)?_?|fix_?)?(valid|validity|fix|fix_?ok)",
    rf"{_GPS}fix_?(type|mode|quality|status|state)|(gps|gnss)_?qual(ity)?",
    r"(is_?)?(tracked|locali[sz]ed)|position_initiali[sz]ed",
)
_STATES = rf"{_ANY}(status|state|mode|quality|tracking\w*)"
_MAYBE_FIXES = (
    rf"{_GPS}(n_?|num_?)?(sats?|satellites|sv)(_used)?|quality|visible|(gps|gnss)_?status"
)
_MAYBE_LOST = r"(is_?)?(occluded|invalid|missing|outlier)"
_NO_FIX_WORDS = (
    r"no[\s_-]?(gps[\s_]?)?(fix|signal)|not[\s_-]?(tracked|tracking|valid|fixed)|untracked"
)
_NO_FIX = re.compile(rf"0(\.0*)?|-1|f|false|n|no|none|v|void|invalid|lost|{_NO_FIX_WORDS}")
_FIX_STATES = re.compile(rf"void|(in)?valid|[23]d([ _-]?fix)?|tracked|{_NO_FIX_WORDS}")
_FIX_KINDS = 12
_TIMES = 8
_GRAVITY_M_S2 = 9.81


def add_device_roles(table: Sampled) -> None:
    for rule in _RULES:
        rule(table)


def _time_in_parts(table: Sampled) -> None:
    """Year, month, day, hour, minute and second, in a column each."""
    parts = {
        role: column
        for role, words in _PARTS.items()
        for column in reversed(range(len(table.names)))
        if table.is_named(column, rf"(gps|utc)?_?({words})")
    }
    if not parts.keys() >= set(clocks.CLOCK_PARTS) or "t" in table.options.columns:
        return
    if "t" in table.layout and table.mostly(table.layout["t"], r".*\d:\d.*|\d{9,}.*"):
        return
    date = None
    if not parts.keys() >= set(clocks.DATE_PARTS):
        parts = {role: i for role, i in parts.items() if role not in clocks.DATE_PARTS}
        date = next((i for i in range(len(table.names)) if table.is_named(i, _DATES)), None)
    if "t" not in parts:
        parts["t"] = parts.pop("minute")
    table.take(date=date, **parts)


def _missing_time(table: Sampled) -> None:
    """A time under another heading. OwnTracks' `t` is a letter, and its `created_at` comes late."""
    own, fix_times = table.layout.get("t"), table.named(FIX_TIMES)
    if own is not None and arrays.matches(table.text(own), r".*\d.*").any():
        found = fix_times if table.is_named(own, r"\w+ed_at") else []
    else:
        frame = [table.layout["frame"]] if "frame" in table.layout else []
        numbered = frame + table.named(clocks.FRAME_NUMBERS)
        found = (
            fix_times
            or _other_times(table)
            or [i for i in table.judged() if table.mostly(i, r".*\d[ T]\d\d?:\d\d:\d\d.*")]
            or table.named(clocks.WEEK_TIME, _COUNTS)
            or [i for i in numbered if clocks.is_count(table, i)][:1]
        )
    if len(found) == 1:
        table.take(t=found[0])
    if "t" in table.layout and table.layout.get("frame") == table.layout["t"]:
        table.take(frame=None)


def _video_frames(table: Sampled) -> None:
    """A count of frames is no coordinate frame, even with a blank or a footer among it."""
    column = table.layout.get("frame")
    if column is None or "t" not in table.layout or "frame" in table.options.columns:
        return
    is_changing = len(table.words(column)) >= max(3, distinct(table.sample(table.layout["t"])) / 2)
    is_named = table.is_named(column, clocks.FRAME_NUMBERS)
    if is_named and is_changing and table.mostly(column, r"\d+(\.0)?"):
        table.take(frame=None)
        table.source.warn(
            f"column {table.names[column]!r} counts video frames, so it was not taken for the "
            f"frame. If it is, give {table.flag(frame=column)}."
        )


def _other_times(table: Sampled) -> list[int]:
    return [column for column in table.unused() if table.heading(column).rank("t") is not None]


def _gps_week(table: Sampled) -> None:
    # A calendar's week is below 54.
    weeks = [column for column in table.named(_WEEKS) if (table.numbers(column) > 53).any()]
    if not weeks or (own := table.layout.get("t")) is None or table.moments(own) is not None:
        return
    if "t" not in table.options.columns and not table.is_named(own, clocks.WEEK_TIME):
        own = [*table.named(clocks.WEEK_TIME, r"(gps|gnss)_?(time|sec(ond)?s?|ms)"), own][0]
    if clocks.is_count(table, own):
        table.take(week=weeks[0], t=own)


def _second_time(table: Sampled) -> None:
    if "t" not in table.layout or table.layout.keys() & {"week", "hour", "date"}:
        return
    own = table.layout["t"]
    others = list(dict.fromkeys([*_other_times(table), *table.named(_DATES, _COUNTS)]))[:_TIMES]
    # These say when the position held, whatever the recorder's clock says.
    if not others or table.is_named(own, rf".*header_stamp.*|{FIX_TIMES}"):
        return
    if (own_s := table.moments(own)) is None:
        _date_a_count(table, others)
    elif "t" not in table.options.columns and "subsecond" not in table.layout:
        for column in others:
            if "date" not in table.layout:
                _refine_a_date(table, own_s, column)


def _date_a_count(table: Sampled, others: list[int]) -> None:
    """`t` has no date. Another column may hold a better time, or the count's day or start."""
    own = table.layout["t"]
    days = [i for i in others if table.is_named(i, _DATES) and clocks.is_start(table, i)]
    if len(days) > 1:  # As in UTC DATE and UTC TIME, beside LOCAL DATE and LOCAL TIME.
        days = [
            i for i in days if table.is_named(own, table.heading(i).key.replace("date", "time"))
        ] or days
    is_clock = table.mostly(own, clocks.TIME_OF_DAY) or clocks.clock_digits(table, dated=True)
    if len(days) == 1 and is_clock:
        table.take(date=days[0])
    if (
        (days and is_clock)
        or "subsecond" in table.layout
        or "t" in table.options.columns
        or table.is_named(own, clocks.FRAME_NUMBERS)
    ):
        return
    dated = {i: found for i in others if i not in days and (found := table.moments(i)) is not None}
    counts, is_count = table.numbers(own), clocks.is_count(table, own)
    unit = table.options.time_unit or clocks.stated_unit(table.heading(own))
    for column, dates_s in dated.items():
        keeps_pace = is_count and clocks.agreeing_unit(dates_s, counts, unit)
        is_as_fine = distinct(table.sample(column)) >= distinct(table.sample(own))
        is_as_fine &= not is_count or bool(np.isfinite(dates_s).all())
        if is_as_fine and not table.options.time_unit and (keeps_pace or not is_count):
            table.take(t=column)
        elif keeps_pace or (is_count and clocks.is_start(table, column)):
            table.take(date=column)
        else:
            continue
        return
    if dated:
        column = next(iter(dated))
        table.source.warn(
            f"column {table.name('t')!r} has no date, and {table.names[column]!r} was not used. "
            f"If that is the time, give {table.flag(t=column)}."
        )
    elif len(days) == 1 and is_count:
        table.take(date=days[0])


def _refine_a_date(table: Sampled, own_s: Floats, column: int) -> None:
    """`t` has a date. `column` may hold another, or tell apart the rows of one second."""
    own, name = table.layout["t"], table.names[column]
    is_finer = distinct(table.sample(column)) > 1.2 * distinct(table.sample(own))
    if (other_s := table.moments(column)) is not None:
        apart_s = finite(np.abs(other_s - own_s))
        differs = len(apart_s) and np.median(apart_s) >= 2 and not clocks.is_start(table, column)
        if is_finer or differs:
            table.source.warn(
                f"the times are from column {table.name('t')!r}, and {name!r} has other ones. "
                f"To use those, give {table.flag(t=column)}."
            )
    elif is_finer and clocks.is_count(table, column):
        counts, unit = table.numbers(column), clocks.stated_unit(table.heading(column))
        if clocks.is_start(table, own) or clocks.agreeing_unit(own_s, counts, unit):
            table.take(date=own, t=column)
        else:
            table.source.warn(
                f"rows share their time in column {table.name('t')!r}, and {name!r} was not used. "
                f"If it counts from that time, give {table.flag(t=column, date=own)}."
            )


def _milliseconds(table: Sampled) -> None:
    """A column of 0 to 999 beside whole seconds."""
    if "t" not in table.layout or table.layout.keys() & {"week", "subsecond"}:
        return
    own = table.layout["t"]
    for column in table.named(_MILLISECONDS):
        is_whole = table.mostly(own, r".*\d:\d\d:\d\d([^.,\d].*)?|\d{6}|\d{10}")
        is_shared = is_whole and distinct(table.sample(own)) < len(table.sample(own))
        is_fraction = 0 < finite(table.numbers(column)).max(initial=0) < 1000
        if is_fraction and (is_shared or "minute" in table.layout):
            table.take(subsecond=column)


def _nanoseconds(table: Sampled) -> None:
    """u-blox gives `nano` beside the hour, minute and second."""
    if "minute" in table.layout and "subsecond" not in table.layout:
        table.take(subsecond=next(iter(table.named("nano")), None))


def _time_zone(table: Sampled) -> None:
    for column in table.named(_ZONES) if "t" in table.layout and not table.options.timezone else ():
        if table.mostly(table.layout["t"], r"[^Z+]*\d:\d\d([:.,]\d+)*"):
            table.source.warn(
                f"column {table.names[column]!r} was not used. If the times are in that zone, "
                "give --timezone."
            )


def _degrees(table: Sampled) -> None:
    """Degrees under other headings, in one cell, or beside x and y."""
    layout = table.layout
    if layout.keys() >= {"lat", "lon"}:
        if table.named("x") and _z_is_gravity(table):
            table.take(z=None)
        return
    found = {
        axis: [i for i in table.named(words) if table.mostly(i, r".*\d.*")]
        for axis, words in _DEGREES.items()
    }
    if "x" not in layout and not all(found.values()):
        pairs = [i for i in table.named(_BOTH_DEGREES) if any(table.mostly(i, p) for p in PAIRS)]
        found = dict.fromkeys(found, pairs)
    if not all(found.values()) or table.options.columns.keys() & {"x", "y"}:
        return
    lat, lon, height = found["lat"][0], found["lon"][0], [*table.named(*_HEIGHTS), None][0]
    if layout.keys() >= {"x", "y"} and not _z_is_gravity(table):
        table.source.warn(
            f"the position is from columns {table.name('x')!r} and {table.name('y')!r}. To use "
            f"{table.names[lat]!r} and {table.names[lon]!r}, give "
            f"{table.flag(lat=lat, lon=lon, z=height)}."
        )
    elif len(found["lat"]) == len(found["lon"]) == 1 or "x" in layout:
        table.take(x=None, y=None, lat=lat, lon=lon, z=height)


def _height(table: Sampled) -> None:
    """Beside degrees, a height under another heading. Only that above the sea is certain."""
    if "lat" not in table.layout or "z" in table.layout or "z" in table.options.columns:
        return
    found = [
        column
        for column in table.named(_ABOVE_SEA, _MAYBE_HEIGHTS)
        if not table.is_named(column, _NOT_HEIGHTS) and table.mostly(column, r".*\d.*")
    ]
    if found and table.is_named(found[0], _ABOVE_SEA):
        table.take(z=found[0])
    elif found:
        table.source.warn(
            f"the height is 0, and column {table.names[found[0]]!r} was not used. To use it, give "
            f"{table.flag(z=found[0])}."
        )


def names_degrees(names: Iterable[str]) -> bool:
    keys = [parse_heading(name).key for name in names]
    return all(any(re.fullmatch(words, key) for key in keys) for words in _DEGREES.values())


def holds_both_degrees(name: str, cell: str) -> bool:
    is_named = re.fullmatch(_BOTH_DEGREES, parse_heading(name).key)
    return bool(is_named) and any(re.fullmatch(pair, cell[:200]) for pair in PAIRS)


def _z_is_gravity(table: Sampled) -> bool:
    """Whether a bare z is that of an accelerometer that lies flat."""
    if "z" not in table.layout or not table.is_named(column := table.layout["z"], "z"):
        return False
    z = finite(table.numbers(column))
    is_steady = len(z) and np.ptp(z) and abs(np.median(np.abs(z)) - _GRAVITY_M_S2) < 0.2
    return bool(is_steady) and table.heading(column).unit != "m"


def _hemispheres(table: Sampled) -> None:
    if not table.layout.keys() >= {"lat", "lon"}:
        return
    found = {}
    for axis, (role, plus, minus) in HEMISPHERES.items():
        letters = [
            (column != table.layout[axis] + 1, not table.is_named(column, _LETTERS), column)
            for column in table.judged()
            if table.mostly(column, f"(?i:{plus}|{minus})")
            and not table.is_named(column, _BEARINGS)
        ]
        if letters and role not in table.options.columns:
            found[role] = min(letters)[-1]
    for role, column in found.items():
        # One such column alone may be a bus's direction.
        if len(found) == 2 or table.is_named(column, _LETTERS):
            table.take(**{role: column})
        elif table.words(column) & {"s", "south", "w", "west"}:
            table.source.warn(
                f"column {table.names[column]!r} was not used. If it names the hemisphere, give "
                f"{table.flag(**{role: column})}."
            )


def _device(table: Sampled) -> None:
    """A device's id under another heading. It goes before a mere `id` or `name`."""
    if "t" not in table.layout or "track" in table.options.columns:
        return
    if (own := table.layout.get("track")) is not None:
        # Columbus loggers tag each row as a track point, a marked place or a voice note.
        is_kind_of_row = table.name("track") == "TAG" and {"t"} <= table.words(own) <= set("tcvgd")
        # `numbers_rows` is asked again, since an earlier rule may have only just found the time.
        if is_kind_of_row or numbers_rows(table.names, table.layout, table.sample):
            table.take(track=None)
        elif (table.heading(own).rank("track") or 0) < WEAK_TRACK_RANK or _has_several(table, own):
            return
    times = distinct(table.sample(table.layout["t"]))
    for column in table.named(*_DEVICES):
        if min(times, distinct(table.sample(column))) > max(0.9 * len(table.sample(column)), 9):
            continue
        is_several = _has_several(table, column)
        if table.options.track and is_several:
            name = table.names[column]
            table.source.warn(f"--track puts the several tracks of column {name!r} under one name.")
        # One device's track keeps the name of the file, but OwnTracks names its files by month.
        elif not table.options.track and (is_several or table.name("t") == "tst"):
            table.take(track=column)
            return


def _has_several(table: Sampled, column: int) -> bool:
    seen = table.words(column)
    for block in table.rescan([column]) if len(seen) < 2 else ():
        seen |= {word.lower() for word in arrays.coded(block.cells[column])[1]}
        if len(seen := seen - {"", table.names[column].lower()}) > 1:
            break
    return len(seen) > 1


def _fix(table: Sampled) -> None:
    if table.layout.keys() & {"lost", "status"} or "fix" in table.options.columns:
        return
    found = [i for i in table.named(*_FIXES) if len(table.words(i)) <= _FIX_KINDS]
    found += [i for i in table.named(_STATES) if _is_fix_state(table.words(i))]
    if "lat" in table.layout:
        found += [i for i in table.judged() if arrays.matches(table.text(i), "(?i)no fix").any()]
    if found:
        table.take(fix=max(found, key=lambda i: no_fix_of(table, i)(table.text(i)).sum()))
        return
    doubtful = [("fix", column) for column in table.named(_MAYBE_FIXES)]
    doubtful += [("lost", column) for column in table.named(_MAYBE_LOST)]
    if "lat" in table.layout:
        modes = table.named("mode|status")
        doubtful += [("fix", i) for i in modes if {"3"} <= table.words(i) <= set("0123456")]
    for role, column in doubtful:
        if (says_no := no_fix_of(table, column)(table.text(column))).any() and not says_no.all():
            table.source.warn(
                f"column {table.names[column]!r} was not used. If it tells which rows have no "
                f"position, give {table.flag(**{role: column})}."
            )


def _is_fix_state(words: set[str]) -> bool:
    """Whether a general state is a receiver's. A and V are only if there is no other word."""
    return bool(words) and (words <= {"a", "v"} or any(map(_FIX_STATES.fullmatch, words)))


def no_fix_of(table: Sampled, column: int) -> Callable[[Array], Mask]:
    """Tells which cells of a column of flags, qualities or modes say that there is no fix."""
    # Where 2 and 3 count dimensions, 1 is no fix. As a quality, it is a plain one.
    is_mode = table.is_named(column, r".*(type|mode|status)")
    counts_dimensions = is_mode and "3" in table.words(column)

    def no_fix(cells: Array) -> Mask:
        codes, words = arrays.coded(cells)
        said = [_NO_FIX.fullmatch(w.lower()) or (counts_dimensions and w == "1") for w in words]
        return np.array(list(map(bool, said)), np.bool_)[codes]

    return no_fix


_RULES = (
    _time_in_parts,
    _missing_time,
    _video_frames,
    _gps_week,
    _milliseconds,
    _nanoseconds,
    _second_time,
    _time_zone,
    _degrees,
    _height,
    _hemispheres,
    _device,
    _fix,
)
