"""A second look at the columns that were picked by name alone, now with their first cells."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from pyarrow import compute

from pipeline.events.errors import InputError
from replay.readers import arrays
from replay.readers.arrays import Array
from replay.readers.headings import WEAK_TRACK_RANK, parse_heading, subsecond_ns
from replay.readers.interface import ReadOptions
from replay.readers.layout import Layout, find_layout
from replay.readers.numbers import to_floats
from replay.readers.source import Source

Sample = Callable[[int], Array]


def settle_layout(
    source: Source, options: ReadOptions, names: Sequence[str], sample: Sample
) -> Layout:
    """The layout, less any column whose cells show that its name misleads."""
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
            if role in layout and role not in options.columns:
                why = misleads(names, layout, sample)
                if why is not None:
                    name, names[layout[role]] = names[layout[role]], ""
                    if why:
                        source.warn(
                            f"column {name!r} {why}, so it was not taken for the {role}. "
                            f"If it is, give --columns {role}={name}."
                        )
                    break
        else:
            return layout


def _warn_of_merging(
    source: Source, options: ReadOptions, names: Sequence[str], sample: Sample
) -> None:
    with suppress(InputError):  # With --track, no column has to be the track.
        layout = find_layout(names, options.columns)
        several = "track" in layout and _distinct(sample(layout["track"])) > 1
        if several and not _numbers_rows(names, layout, sample):
            name = names[layout["track"]]
            source.warn(f"--track puts the several tracks of column {name!r} under one name.")


def _distinct(cells: Array) -> int:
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


def _numbers_rows(names: Sequence[str], layout: Layout, sample: Sample) -> str | None:
    if (parse_heading(names[layout["track"]]).rank("track") or 0) < WEAK_TRACK_RANK:
        return None
    ids = arrays.as_text(sample(layout["track"]))
    numeric = arrays.matches(ids, r"\s*\d+(\.0)?\s*").all()
    # Many objects at one instant also have an id each, and they are tracks.
    spread_in_time = 2 * _distinct(sample(layout["t"])) > len(ids)
    counts_up = numeric and len(ids) > 100 and (np.diff(to_floats(ids)[0]) == 1).all()
    enough = len(ids) >= (2 if numeric else 10)
    if enough and _distinct(ids) > 0.9 * len(ids) and (spread_in_time or counts_up):
        return "numbers the rows"
    if numeric and _distinct(ids) == len(ids) > _distinct(sample(layout["t"])) > 2:
        return "numbers the rows"
    return None


def _numbers_video_frames(names: Sequence[str], layout: Layout, sample: Sample) -> str | None:
    frames = arrays.as_text(sample(layout["frame"]))
    if not arrays.matches(frames, r"\s*\d+(\.0)?\s*").all():
        return None
    changing = _distinct(frames) >= max(2, 0.5 * _distinct(sample(layout["t"])))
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
    "track": _numbers_rows,
    "frame": _numbers_video_frames,
    "confidence": _not_a_share,
}
