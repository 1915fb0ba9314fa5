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
from pipeline.queries.details import add_details, with_details
from pipeline.queries.links import members_at, require_frame
from pipeline.queries.placed import placements_of, unplaced, warn_of_unplaced
from pipeline.queries.scope import Named, Scope, Tracks, warn_of_bare_date
from pipeline.queries.visits import area_in, competing, last_visit
from pipeline.queries.zones import find_zones, zone_regions
from pipeline.tracks.answers import Answer, answers, freshest, placed_answers, preference
from pipeline.tracks.steady import steady_answers
from pipeline.tracks.transforms import Placement
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.state import State, state_at
from pipeline.views.tracks.summaries import frame_periods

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
    named = scope.named(track)
    require_frame(named, frame)
    found = _positions(named, times_ns, frame, exact, details)
    if details:
        answering = {answer.track for answer in found}.intersection(named.tracks)
        stating = set(filter(named.reader.has_state, answering))
        states = [
            state_at(named.reader, each.track, each.at_ns) if each.track in stating else State({})
            for each in found
        ]
        found = with_details(scope.view, found, states)
    return with_degrees(found)


def snapshot(scope: Scope, at: Time, tracks: Tracks, frame: str | None) -> list[Answer]:
    at_ns = asked_ns(at)
    reader, names = scope.many(tracks, strict=False)
    runs = reader.steady_runs(names, at_ns).values()
    steady = {answer.track: answer for answer in steady_answers(runs, at_ns)}
    found, states, left_out = [], [], []
    for named in _each(scope, reader, tracks, names):
        try:
            left_out += [] if frame is None else unplaced(reader, named.tracks, [frame])
            if own := None if named.link else steady.get(named.tracks[0]):
                answer = _brought_into(reader, own, frame)
            else:
                (answer,) = _positions(named, [at_ns], frame, motion=True)
            if answer.frame:
                states.append(state_at(reader, answer.track, at_ns))
                found.append(answer)
        except VerificationError as error:
            found.append(replace(_unknown(named, at_ns), damage=str(error)))
            states.append(State({}))
    add_details(scope.view, found, states)
    warn_of_unplaced(reader, left_out, frame or "")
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
    named = scope.named(track)
    require_frame(named, frame)
    return _last_seen(scope, named, frame, at_ns, zones, exact)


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
    zones = None if zone is None else find_zones(scope.view, zone)
    reader, names = scope.many(tracks)
    found = []
    for named in _each(scope, reader, tracks, names):
        answer = _unknown(named, now_ns if at_ns is None else at_ns)
        try:
            if frame is None or any(placements_of(reader, name, frame) for name in named.tracks):
                seen = _last_seen(scope, named, frame, at_ns, zones, exact)
                answer = seen if seen.frame else answer
        except VerificationError as error:
            answer = replace(answer, damage=str(error))
        found.append(answer)
    return found


def _each(scope: Scope, reader: TrackReader, tracks: Tracks, names: list[str]) -> Iterator[Named]:
    recorded = scope.links() if reader.holes else {}  # damage may hide a whole member
    for name, members in scope.grouped(tracks, names).items():
        link = None if members == [name] else name
        yield Named(
            reader, sorted({*members, *recorded[name]}) if name in recorded else members, link
        )


def _unknown(named: Named, at_ns: int) -> Answer:
    return Answer(named.link or named.tracks[0], "unknown", at_ns, at_ns, link=named.link)


def _brought_into(reader: TrackReader, answer: Answer, frame: str | None) -> Answer:
    """The answer of a track that has one frame. It is `unknown` if that doesn't reach `frame`."""
    if frame in (None, answer.frame):
        return answer
    if placements := placements_of(reader, answer.track, frame):
        return placed_answers([answer], placements[0])[0]
    return Answer(answer.track, "unknown", answer.at_ns, answer.at_ns)


def _positions(
    named: Named, times: Sequence[int], frame: str | None, exact: bool = False, motion: bool = False
) -> list[Answer]:
    """A link's answer is that of its freshest member, so no line joins two of them."""
    reader, names, link = named

    def own(name: str, asked: Sequence[int]) -> list[Answer]:
        placements = placements_of(reader, name, frame)
        if frame is not None and not placements:
            placements = [Placement(frame, frame)]  # damage may hide its rows there
        return placed_positions(reader, name, asked, placements, exact, motion)

    if link is None:
        return own(names[0], times)
    by_time: dict[int, list[Answer]] = {t_ns: [] for t_ns in times}
    for name, asked in members_at(reader, names, np.array(sorted(by_time), np.int64)).items():
        for answer in own(name, asked.tolist()):
            by_time[answer.at_ns] += [answer] if answer.frame else []
    found = {
        t_ns: replace(freshest(some), link=link) if some else _unknown(named, t_ns)
        for t_ns, some in by_time.items()
    }
    if reader.holes and found:  # damage may hide a fresher member
        since_ns = min(each.t_ns if each.frame else -limits.TIME_NS for each in found.values())
        for name in names:
            reader.require_whole(name, since_ns, max(found))
    return [found[t_ns] for t_ns in times]


def _last_seen(
    scope: Scope,
    named: Named,
    frame: str | None,
    at_ns: int | None,
    zones: list[Zone] | None,
    exact: bool,
) -> Answer:
    reader, until_ns = named.reader, limits.TIME_NS if at_ns is None else at_ns
    if zones is None:
        (answer,) = _positions(named, [until_ns], frame, exact, motion=True)
        stated = answer.frame or not named.link
        state = state_at(reader, answer.track, until_ns) if stated else State({})
    else:
        answer = _last_of_members(named, frame, until_ns, zones, exact)
        if answer.status == "observed" and answer.t_ns < until_ns:
            answer = replace(answer, status="last_seen")
        state = state_at(reader, answer.track, answer.t_ns) if answer.frame else State({})
    (answer,) = with_details(scope.view, [answer], [state])
    if at_ns is None and answer.frame is None:
        at_ns = time.time_ns()
        answer = replace(answer, t_ns=at_ns)
    return with_degrees([replace(answer, at_ns=answer.t_ns if at_ns is None else at_ns)])[0]


def _last_of_members(
    named: Named, frame: str | None, until_ns: int, zones: list[Zone], exact: bool
) -> Answer:
    """The end of any member's last likely visit, or else of the last near miss."""
    reader, names, link = named
    ends = dict.fromkeys(names, limits.TIME_NS)
    if link and not reader.holes:
        by_end = sorted(frame_periods(reader, names), key=lambda period: period[3])
        ends = {track: last_ns for track, _, _, last_ns in by_end}
    best, likely = _unknown(named, until_ns), False
    for name in sorted(ends, key=ends.__getitem__, reverse=True):
        if likely and ends[name] < best.t_ns:
            break
        if (placements := placements_of(reader, name, frame)) or frame is None:
            answer, own = _last_in_zone(reader, name, placements, until_ns, zones, exact)
            if answer.frame and (not own, preference(answer)) < (not likely, preference(best)):
                best, likely = replace(answer, link=link), own
    return best


def _last_in_zone(
    reader: TrackReader,
    name: str,
    placements: list[Placement],
    until_ns: int,
    zones: list[Zone],
    exact: bool,
) -> tuple[Answer, bool]:
    """Where the track's last visit ended, and whether it was more than a near miss."""
    regions, found = zone_regions(zones), [(Answer(name, "unknown", until_ns, until_ns), False)]
    if not any(reader.graph.placements(regions, each.frame) for each in placements):
        frames = ", ".join(repr(each.frame) for each in placements[:10]) or "none"
        warn_caller(
            f"The zone {zones[0].name!r} is in the frame {zones[0].frame!r}, and the track "
            f"{name!r} in {frames}. Add the zone there with --frame, or join the two with "
            "`trackseal frames add`.",
            stacklevel=6,
        )
    by_frame = {each.frame: each for each in placements}
    for group in competing(reader, (area_in(reader, regions, frame) for frame in by_frame)):
        if visit := last_visit(reader, name, group, until_ns, exact):
            own = [by_frame[area.frame] for area in group]
            # A visit that ends as a frame takes over is that of the frame that counts then.
            each = [placed_positions(reader, name, [visit.exit_ns], [p], exact, True) for p in own]
            rank = min(range(len(own)), key=lambda rank: preference(each[rank][0])[:2])
            found.append((_with_error_of(each[rank][0], group[rank].placement), visit.likely))
    return min(found, key=lambda each: preference(each[0]))


def _with_error_of(answer: Answer, placement: Placement) -> Answer:
    """The answer is within its error of a zone that these transforms placed."""
    if answer.error_m is None or {*placement.transforms} <= {*answer.transforms}:
        return answer
    names = tuple(dict.fromkeys(answer.transforms + placement.transforms))
    return replace(answer, error_m=answer.error_m + placement.error_m, transforms=names)


def with_degrees(answers: list[Answer]) -> list[Answer]:
    for frame in {answer.frame for answer in answers}:
        if frame and is_geographic(frame):
            places = [place for place, answer in enumerate(answers) if answer.frame == frame]
            x, y = np.array([(answers[place].x, answers[place].y) for place in places]).T
            for place, lat, lon in zip(places, *to_degrees(frame, x, y), strict=True):
                answers[place] = replace(answers[place], lat=float(lat), lon=float(lon))
    return answers


def placed_positions(
    reader: TrackReader,
    track: str,
    times: Sequence[int],
    placements: Sequence[Placement],
    exact: bool = False,
    motion: bool = False,
) -> list[Answer]:
    """One answer for each time, in the order given, from the best of the placements.

    Of equally fresh answers in one frame, the first counts.
    """
    found: dict[int, Answer] = {}
    for group in _groups(np.array(sorted(set(times)), np.int64)):
        for placement in placements:
            own = _in_frame(reader, track, placement.frame, group, exact, motion)
            for answer in placed_answers(own, placement):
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
