"""When a track was not observed."""

from dataclasses import dataclass

from pipeline.views.reading import Reading


@dataclass(frozen=True, slots=True)
class Gap:
    """A track was not observed in `frame` between the observations at `from_ns` and `to_ns`.

    `from_ns` is None before its first observation, and `to_ns` after its last.
    """

    track: str
    frame: str
    from_ns: int | None
    to_ns: int | None


def find_gaps(reading: Reading, track: str, frame: str, from_ns: int, to_ns: int) -> list[Gap]:
    """The gaps that reach into the period, with those before and after all observations."""
    if not (line := reading.timeline(track, frame, from_ns, to_ns)):
        return []
    firsts, lasts = (times.tolist() for times in line.stretches)
    return [
        Gap(track, frame, start, stop)
        for start, stop in zip([None, *lasts], [*firsts, None], strict=True)
        if (start is None or start < to_ns) and (stop is None or stop > from_ns)
    ]
