"""Questions about positions, within a caller's scope."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pipeline.api.degrees import is_geographic, to_degrees
from pipeline.api.scope import Scope, frames_of
from pipeline.events.errors import InputError
from pipeline.events.times import Time, to_ns
from pipeline.tracks.answers import Answer
from pipeline.views import positions


def where(
    scope: Scope, track: str, times: Iterable[Time], frame: str | None, exact: bool
) -> list[Answer]:
    if isinstance(times, str):
        raise InputError("Give a list of times, not one text.")
    times_ns = [to_ns(time) for time in times]
    reading, name = scope.one(track)
    found = positions.where(reading, name, times_ns, frames_of(reading, name, frame), exact)
    return with_degrees(found)


def with_degrees(answers: list[Answer]) -> list[Answer]:
    for frame in {answer.frame for answer in answers}:
        if frame and is_geographic(frame):
            places = [place for place, answer in enumerate(answers) if answer.frame == frame]
            x, y = np.array([(answers[place].x, answers[place].y) for place in places]).T
            for place, lat, lon in zip(places, *to_degrees(frame, x, y), strict=True):
                answers[place] = replace(answers[place], lat=float(lat), lon=float(lon))
    return answers
