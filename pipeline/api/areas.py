"""The area that a question is about: a zone, a box or a circle, in the frame that it belongs to."""

from collections.abc import Sequence

from pipeline.api.context import Context
from pipeline.events import limits
from pipeline.events.annotations import Zone
from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.rows import DEFAULT_FRAME
from pipeline.kernels.regions import Region
from pipeline.views import annotations
from pipeline.views.reading import Reading

Numbers = Sequence[float]


def stored_zones(context: Context, name: str | None = None, frame: str | None = None) -> list[Zone]:
    """The zones, or those of one name, which must exist."""
    view = context.tracks
    view.sync_annotations()
    # A name that can't be encoded can't be a zone's.
    key, place = (text and text.encode(errors="replace").decode() for text in (name, frame))
    found = annotations.zones(view.database, key, place)
    if name is not None and not found:
        within = f" in the frame {frame!r}" if frame else ""
        raise NotFoundError(f"There is no zone {name!r}{within}. `trackseal zones` lists them.")
    return found


def areas(
    context: Context,
    reading: Reading,
    tracks: Sequence[str],
    zone: str | None,
    box: Numbers | None,
    near: Numbers | None,
    within_m: float,
    frame: str | None,
) -> dict[str, Region]:
    """The region in each frame that has it. Only a zone's name can be in several."""
    if sum(area is not None for area in (zone, box, near)) != 1:
        raise InputError("Give exactly one of a zone, a box, or a point and radius (near).")
    if not 0 <= within_m <= limits.COORDINATE_M:
        raise InputError("The distance must be 0 or more metres.")
    if zone is not None:
        return {z.frame: Region.of(z.rings, within_m) for z in stored_zones(context, zone, frame)}
    if box is not None:
        region = Region.of([box_ring(box)], within_m)
    else:
        x, y, radius_m = _numbers(near or (), "X,Y,R")
        if radius_m < 0:
            raise InputError("The radius must be 0 or more metres.")
        region = Region.of([[(x, y)]], radius_m + within_m)
    frames = known_frames(reading, tracks)
    if frame is not None and frames and frame not in frames:
        raise NotFoundError(f"No such track has the frame {frame!r}. Theirs: {_listed(frames)}.")
    return {frame or default_frame(frames): region}


def box_ring(box: Numbers) -> list[tuple[float, float]]:
    """Any two opposite corners will do."""
    x0, y0, x1, y1 = _numbers(box, "X0,Y0,X1,Y1")
    return [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]


def known_frames(reading: Reading, tracks: Sequence[str]) -> set[str]:
    return {frame for track in tracks for frame in reading.frames(track)}


def default_frame(frames: set[str]) -> str:
    """The frame that bare coordinates mean: the only one, or else `map`."""
    if len(frames) == 1:
        return next(iter(frames))
    if frames and DEFAULT_FRAME not in frames:
        raise InputError(f"Say which frame the coordinates are in with --frame: {_listed(frames)}.")
    return DEFAULT_FRAME


def _listed(frames: set[str]) -> str:
    return ", ".join(map(repr, sorted(frames)[:10]))


def _numbers(values: Numbers, form: str) -> list[float]:
    try:
        numbers = [] if isinstance(values, str) else [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) != form.count(",") + 1 or not all(
        abs(n) <= limits.COORDINATE_M for n in numbers
    ):
        raise InputError(f"Give {form} as finite numbers of metres, with commas between them.")
    return numbers
