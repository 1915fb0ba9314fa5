"""Where tracks were: `where`, `snapshot` and `last-seen`."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pipeline.events import limits
from pipeline.events.annotations import Zone
from pipeline.events.errors import InputError, VerificationError
from pipeline.events.notices import warn_caller
from pipeline.events.rows import Ints
from pipeline.events.times import SECOND_NS, Time, asked_ns
from pipeline.kernels.degrees import is_geographic, to_degrees
from pipeline.queries.details import with_details
from pipeline.queries.scope import Scope, Tracks, frames_of, warn_of_bare_date
from pipeline.queries.visits import last_visit
from pipeline.queries.zones import find_zones, placed_frames, zone_regions
from pipeline.tracks.answers import Answer, answers, preference
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.state import State, state_at

# Stands for tracks whose every record is damaged, so that not even their names are known.
ANY_TRACK = "*"
# Times this close together are answered from one load of segments.
_GROUP_NS = 3600 * SECOND_NS
_GROUP_TIMES = 8192


def where(
    scope: Scope,
    track: str,
    times: Iterable[Time],
    frame: str | None,
    exact: bool,
    *,
    details: bool = True,
) -> list[Answer]:
    """Without `details`, the answers have no speed, heading, zones or state."""
    if isinstance(times, str):
        raise InputError("Give a list of times, not one text.")
    now_ns = time.time_ns()
    times_ns = [asked_ns(at, now_ns) for at in times]
    reader, name = scope.one(track)
    found = positions_at(reader, name, times_ns, frames_of(reader, name, frame), exact, details)
    if details:
        if reader.has_state(name):
            states = [state_at(reader, name, t_ns) for t_ns in times_ns]
        else:
            states = [State({}) for _ in times_ns]
        found = with_details(scope.view, found, states)
    return with_degrees(found)


def snapshot(scope: Scope, at: Time, tracks: Tracks, frame: str | None) -> list[Answer]:
    at_ns = asked_ns(at)
    reader, names = scope.many(tracks, strict=False)
    found, states = [], []
    for name in names:
        try:
            frames = reader.frames(name) if frame is None else [frame]
            (answer,) = positions_at(reader, name, [at_ns], frames, motion=True)
            if answer.frame:
                states.append(state_at(reader, name, at_ns))
                found.append(answer)
        except VerificationError as error:
            found.append(Answer(name, "unknown", at_ns, at_ns, damage=str(error)))
            states.append(State({}))
    found = with_details(scope.view, found, states)
    if tracks is None:
        unknown = (hole for hole in reader.holes if hole.suspect.track is None)
        found += [
            Answer(ANY_TRACK, "unknown", at_ns, at_ns, damage=message)
            for message in dict.fromkeys(h.message for h in unknown if h.suspect.from_ns <= at_ns)
        ][:1]
    return with_degrees(found)


def last_seen(
    scope: Scope, track: str, before: Time | None, zone: str | None, frame: str | None, exact: bool
) -> Answer:
    at_ns = None if before is None else asked_ns(before)
    warn_of_bare_date(before)
    zones = None if zone is None else find_zones(scope.view, zone)
    reader, name = scope.one(track)
    return _last_seen(scope, reader, name, frames_of(reader, name, frame), at_ns, zones, exact)


def last_seen_each(
    scope: Scope,
    tracks: Tracks,
    before: Time | None,
    zone: str | None,
    frame: str | None,
    exact: bool,
) -> list[Answer]:
    """An answer for each track. It is `unknown` for one that is damaged or lacks the frame."""
    now_ns = time.time_ns()
    at_ns = None if before is None else asked_ns(before, now_ns)
    warn_of_bare_date(before)
    unknown_ns = now_ns if at_ns is None else at_ns
    zones = None if zone is None else find_zones(scope.view, zone)
    reader, names = scope.many(tracks)
    found = []
    for name in names:
        answer = Answer(name, "unknown", unknown_ns, unknown_ns)
        try:
            if frame is None or frame in reader.frames(name):
                seen = _last_seen(
                    scope, reader, name, frames_of(reader, name, frame), at_ns, zones, exact
                )
                answer = seen if seen.frame else answer
        except VerificationError as error:
            answer = replace(answer, damage=str(error))
        found.append(answer)
    return found


def _last_seen(
    scope: Scope,
    reader: TrackReader,
    name: str,
    frames: list[str],
    at_ns: int | None,
    zones: list[Zone] | None,
    exact: bool,
) -> Answer:
    until_ns = limits.TIME_NS if at_ns is None else at_ns
    if zones is None:
        (answer,) = positions_at(reader, name, [until_ns], frames, exact, motion=True)
        state = state_at(reader, name, until_ns)
    else:
        found = [Answer(name, "unknown", until_ns, until_ns)]
        if placed_frames({area.frame for area in zones}, frames).isdisjoint(frames):
            warn_caller(
                f"The zone {zones[0].name!r} is in the frame {zones[0].frame!r}, and the track "
                f"{name!r} in {', '.join(map(repr, frames[:10])) or 'none'}. Add the zone there "
                "with --frame.",
                stacklevel=4,
            )
        for place, region in zone_regions(zones, frames).items():
            if place in frames and (
                visit := last_visit(reader, name, place, region, until_ns, exact)
            ):
                found += positions_at(reader, name, [visit.exit_ns], [place], exact, motion=True)
        answer = min(found, key=preference)
        if answer.status == "observed" and answer.t_ns < until_ns:
            answer = replace(answer, status="last_seen")
        state = state_at(reader, name, answer.t_ns) if answer.frame else State({})
    (answer,) = with_details(scope.view, [answer], [state])
    if at_ns is None and answer.frame is None:
        at_ns = time.time_ns()
        answer = replace(answer, t_ns=at_ns)
    return with_degrees([replace(answer, at_ns=answer.t_ns if at_ns is None else at_ns)])[0]


def with_degrees(answers: list[Answer]) -> list[Answer]:
    for frame in {answer.frame for answer in answers}:
        if frame and is_geographic(frame):
            places = [place for place, answer in enumerate(answers) if answer.frame == frame]
            x, y = np.array([(answers[place].x, answers[place].y) for place in places]).T
            for place, lat, lon in zip(places, *to_degrees(frame, x, y), strict=True):
                answers[place] = replace(answers[place], lat=float(lat), lon=float(lon))
    return answers


def positions_at(
    reader: TrackReader,
    track: str,
    times: Sequence[int],
    frames: Sequence[str],
    exact: bool = False,
    motion: bool = False,
) -> list[Answer]:
    """One answer for each time, in the order given, from the best of `frames`."""
    found: dict[int, Answer] = {}
    for group in _groups(np.array(sorted(set(times)), np.int64)):
        for frame in frames:
            for answer in _in_frame(reader, track, frame, group, exact, motion):
                best = found.get(answer.at_ns)
                if best is None or (answer.frame and preference(answer) < preference(best)):
                    found[answer.at_ns] = answer
    return [found.get(t_ns) or Answer(track, "unknown", t_ns, t_ns) for t_ns in times]


def _in_frame(
    reader: TrackReader, track: str, frame: str, times: Ints, exact: bool, motion: bool
) -> list[Answer]:
    period = int(times[0]), int(times[-1])
    found = answers(track, reader.timeline(track, frame, *period), times, motion)
    if not exact or not any(answer.error_m or answer.status == "interpolated" for answer in found):
        return found
    # Only the segments in use are read, so a pruned neighbour does no harm.
    used = {bytes.fromhex(receipt.id) for answer in found for receipt in answer.receipts}
    line = reader.timeline(
        track, frame, *period, exact=True, needs=lambda spans: [s for s in spans if s.id in used]
    )
    return answers(track, line, times, motion)


def _groups(times: Ints) -> Iterator[Ints]:
    while len(times):
        size = min(int(np.searchsorted(times, times[0] + _GROUP_NS)), _GROUP_TIMES)
        yield times[:size]
        times = times[size:]
