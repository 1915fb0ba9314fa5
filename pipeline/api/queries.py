"""Questions about positions, within a caller's scope."""

import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pipeline.api.areas import stored_zones
from pipeline.api.degrees import is_geographic, to_degrees
from pipeline.api.scope import Scope, Tracks, frames_of
from pipeline.events import limits
from pipeline.events.errors import InputError
from pipeline.events.times import Time, to_ns
from pipeline.kernels.regions import Region
from pipeline.tracks.answers import Answer, preference
from pipeline.views import positions
from pipeline.views.places import last_visit


def where(
    scope: Scope, track: str, times: Iterable[Time], frame: str | None, exact: bool
) -> list[Answer]:
    if isinstance(times, str):
        raise InputError("Give a list of times, not one text.")
    times_ns = list(map(to_ns, times))
    reading, name = scope.one(track)
    found = positions.where(reading, name, times_ns, frames_of(reading, name, frame), exact)
    return with_degrees(found)


def snapshot(scope: Scope, at: Time, tracks: Tracks, frame: str | None) -> list[Answer]:
    at_ns = to_ns(at)
    reading, names = scope.many(tracks)
    found = (
        positions.where(reading, name, [at_ns], reading.frames(name) if frame is None else [frame])
        for name in names
    )
    return with_degrees([answer for (answer,) in found if answer.frame])


def last_seen(
    scope: Scope, track: str, before: Time | None, zone: str | None, frame: str | None, exact: bool
) -> Answer:
    at_ns = None if before is None else to_ns(before)
    until_ns = limits.TIME_NS if at_ns is None else at_ns
    zones = None if zone is None else stored_zones(scope.context, zone, frame)
    reading, name = scope.one(track)
    frames = frames_of(reading, name, frame)
    if zones is None:
        (answer,) = positions.where(reading, name, [until_ns], frames, exact)
    else:
        found = [Answer(name, "unknown", until_ns, until_ns)]
        for area in (area for area in zones if area.frame in frames):
            region = Region.of(area.rings)
            if visit := last_visit(reading, name, area.frame, region, until_ns, exact):
                found += positions.where(reading, name, [visit.exit_ns], [area.frame], exact)
        answer = min(found, key=preference)
        if answer.status == "observed" and answer.t_ns < until_ns:
            answer = replace(answer, status="last_seen")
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
