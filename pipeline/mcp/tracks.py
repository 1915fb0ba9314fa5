"""The tools that ask about tracks."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from pipeline.api.results import Answer, Hit, PhaseKind, Pick, TrackSummary, Visit
from pipeline.api.session import ReadAccess, Session
from pipeline.events import limits
from pipeline.events.errors import NotFoundError, VerificationError
from pipeline.events.notices import collecting_warnings, warn_caller
from pipeline.events.times import SECOND_NS, format_time, to_seconds, with_one_now
from pipeline.mcp.replies import Reply, length, moment, names, quoted, span
from pipeline.mcp.tools import Arguments, Limit, Text, Time, Tool

IMAGES = 2
_ROWS = 100
# How far back to look for the start of a stay. Most are short, and cost only the first step.
_STAY_S = 3600, 86_400, 30 * 86_400
_TIME = "RFC 3339, such as 2026-01-31T08:15:00Z; now; or an age, such as -2h."
_PATTERN = "A track, or a pattern such as robot-*. Default: all."
_LISTING = "list_tracks gives the names of tracks and zones."

Seconds = Annotated[float, BeforeValidator(to_seconds)]


class Period(Arguments):
    track: Text | None = Field(None, description=_PATTERN)
    start: Time | None = Field(None, alias="from", description=_TIME)
    end: Time | None = Field(None, alias="to", description="The end of the period, included.")
    limit: Limit = 10


class ListTracks(Arguments):
    match: Text = Field(
        "", description="Only names and labels that hold this, or fit it as a pattern."
    )


def list_tracks(session: Session, asked: ListTracks) -> Reply:
    """List the named zones, and the tracks (robots, people, objects) with when each was seen,
    the latest first. Call this to learn the names that the other tools take."""
    reading, wanted = session.reading(), asked.match.casefold()

    def fits(*texts: str | None) -> bool:
        folded = [text.casefold() for text in texts if text]
        return any(wanted in text or fnmatchcase(text, wanted) for text in folded)

    zones = sorted({zone.name for zone in reading.zones() if fits(zone.name)})
    by_name: dict[str, list[TrackSummary]] = {}
    for each in reading.tracks():
        # A link's many ids would crowd out the other tracks.
        if each.link and fits(each.link, each.label):
            by_name.setdefault(each.link, []).append(each)
        elif fits(each.track, each.label):
            by_name.setdefault(each.track, []).append(each)
    found = sorted(by_name.values(), key=lambda tracks: -max(each.last_ns for each in tracks))
    lines = [f"Zones: {names(zones, 2000) or 'none'}.", f"Tracks: {len(found)}."]
    rows = [_summary(each) for each in found[: _ROWS + 1]]
    return Reply(lines, rows, _ROWS, "Give match to narrow.")


def _summary(tracks: Sequence[TrackSummary]) -> str:
    """Of one track, or of a link's members."""
    name = _called(tracks[0].track, tracks[0].link)
    if len(tracks) > 1:
        name = f"{quoted(tracks[0].link or '')} ({len(tracks)} linked tracks)"
    if labels := sorted({each.label for each in tracks if each.label}):
        name += f", labelled {names(labels)}"
    first_ns, last_ns = min(t.first_ns for t in tracks), max(t.last_ns for t in tracks)
    frames = names(dict.fromkeys(frame for each in tracks for frame in each.frames))
    damaged = any(each.damage for each in tracks)
    damage = "; some of it is damaged, and gives no answer" if damaged else ""
    return f"{name}: {moment(first_ns)} to {moment(last_ns, first_ns)} in {frames}{damage}"


class WhereIs(Arguments):
    track: Text = Field(description="A track's name or label.")
    at: Time = Field("now", description=_TIME)
    frame: Text | None = Field(None, description="A coordinate frame. Default: the track's own.")


def where_is(session: Session, asked: WhereIs) -> Reply:
    """Say where a track is or was: its zone and since when, its position in metres with a bound,
    and its state. If it wasn't observed then, this gives where it was last seen before."""
    reading = session.reading()
    answer = reading.where(asked.track, asked.at, frame=asked.frame)
    name = _called(answer.track, answer.link)
    if answer.frame is None:
        return Reply([f"{name} had not been seen by {moment(answer.at_ns)}."])
    if answer.status == "last_seen":
        before = length((answer.at_ns - answer.t_ns) / SECOND_NS)
        when = f"was last seen {before} earlier, at {moment(answer.t_ns)}, and may have moved. Then"
    else:
        when = f"at {moment(answer.t_ns)}"
    zones = answer.zones or ()
    stays = [f"at {quoted(zone)}{_since(reading, answer, zone)}" for zone in zones[:3]]
    stays += [f"in {len(zones) - 3} more zones"] if len(zones) > 3 else []
    place = " and ".join(stays) or "in no zone"
    line = f"{name} {when}: {place}, {_position(answer)}; {_proof(answer)}."
    return Reply([line, *_details(answer)])


def _since(reading: ReadAccess, answer: Answer, zone: str) -> str:
    """When the stay began that holds the answer. A gap in the track ends a stay."""
    at_ns, since = answer.t_ns, ""
    with suppress(NotFoundError, VerificationError), collecting_warnings():
        for reach_s in _STAY_S:
            from_ns = max(at_ns - reach_s * SECOND_NS, -limits.TIME_NS)
            start, end = format_time(from_ns), format_time(at_ns)
            found = reading.visits(zone, track=answer.track, start=start, end=end)
            if not (held := [v for v in found if v.latest_ns >= at_ns and v.enter_ns <= at_ns]):
                break
            entered = held[0].enter_ns - held[0].enter_ns % SECOND_NS
            if held[0].earliest_ns > from_ns:
                return f" since {moment(entered, at_ns)}"
            since = f" since before {moment(held[0].enter_ns, at_ns)}"
    return since


def _details(answer: Answer) -> Iterator[str]:
    parts = []
    if answer.speed_m_per_s is not None:
        parts.append(f"speed {answer.speed_m_per_s:.2f} m/s")
    if answer.heading is not None:
        parts.append(f"heading {answer.heading:.2f} rad")
    if answer.variance_m2 is not None:
        parts.append(f"the sensor's own error {math.sqrt(answer.variance_m2):.2g} m (one sigma)")
    if answer.confidence is not None:
        parts.append(f"the sensor's confidence {answer.confidence:.2g}")
    if parts:
        yield f"Not covered by the bound: {', '.join(parts)}."
    if answer.state:
        fields = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in answer.state.items())
        yield f"State: {names(fields, 1500)}."


class Visits(Period):
    zone: Text = Field(description="A zone's name.")
    within_m: float = Field(0, ge=0, description="Count this many metres round the zone too.")


def visits(session: Session, asked: Visits) -> Reply:
    """List who was in a zone, when and for how long, the latest first. It also names the tracks
    that can't be ruled out, since they were not observed all the time."""
    reading, (start, end) = session.reading(), with_one_now([asked.start, asked.end])
    zone, track = asked.zone, asked.track
    found = reading.visits(zone, within_m=asked.within_m, track=track, start=start, end=end)
    lines = [f"Visits to {quoted(zone)}: {len(found)}."]
    gaps = reading.unobserved(zone, track=track, start=start, end=end)
    if unseen := dict.fromkeys(gap.link or gap.track for gap in gaps):
        lines.append(f"Not observed all the time, so more are possible: {names(unseen)}.")
    link_of = _link_of(reading)
    rows = [_visit(each, link_of) for each in found[: -asked.limit - 2 : -1]]
    return Reply(lines, rows, asked.limit, "Give from, to or track to narrow, or raise limit.")


def _visit(visit: Visit, link_of: Mapping[str, str]) -> str:
    sure = "certain" if visit.certain else "likely" if visit.likely else "a near miss"
    name = _called(visit.track, link_of.get(visit.track))
    return f"{name} {span(visit.enter_ns, visit.exit_ns)}, {sure}; {_proof(visit)}"


class SearchTracks(Period):
    query: Text = Field("", description="Such as: waited at the dock for over a minute.")
    zone: Text | None = Field(None, description="Only in this zone.")
    phase: PhaseKind | None = None
    route: list[Text] | None = Field(
        None, max_length=8, description="Two or more zones in order: trips through them."
    )
    after_zone: Text | None = Field(None, description="What came next after a visit there.")
    before_zone: Text | None = Field(None, description="What came just before a visit there.")
    longer_than_s: Seconds | None = None
    shorter_than_s: Seconds | None = None
    pick: Pick | None = Field(None, description="Only that hit of each track.")


def search_tracks(session: Session, asked: SearchTracks) -> Reply:
    """Find periods in which tracks stopped, moved, turned or made a trip, and people's captions
    of what happened, with any camera frames. Ask in words, or exactly with the other arguments.
    The reply says how the question was understood."""
    reading = session.reading()
    given: dict[str, Any] = dict(asked) | {"limit": asked.limit + 1}
    with collecting_warnings() as warned:
        hits = reading.search(**given)
    for note in dict.fromkeys([*hits.understood.notes, *warned]):
        warn_caller(note)
    lines = [f"Understood as: {quoted(hits.understood.text, 500)}", *([] if hits else ["No hit."])]
    link_of = _link_of(reading)
    rows = [f"{number}. {_hit(hit, link_of)}" for number, hit in enumerate(hits, 1)]
    images, said = _images(reading, hits[: asked.limit])
    narrow = "Give track, zone, from or to, or raise limit."
    return Reply([*lines, *said], rows, asked.limit, narrow, images)


def _hit(hit: Hit, link_of: Mapping[str, str]) -> str:
    kind = "caption" if hit.kind == "annotation" else hit.kind
    midway = "midway " if hit.from_ns < hit.to_ns else ""
    place = f"; {midway}{_position(hit.position)}" if hit.position.frame else ""
    name, what = _called(hit.track, link_of.get(hit.track)), f"{kind} {quoted(hit.text, 400)}"
    return f"{name} {span(hit.from_ns, hit.to_ns)}, {what}{place}; {_proof(hit)}"


def _images(reading: ReadAccess, hits: Sequence[Hit]) -> tuple[list[bytes], list[str]]:
    """The first few, and a line that says whose they are."""
    every = [(number, id_) for number, hit in enumerate(hits, 1) for id_ in hit.images]
    images, numbers = [], []
    for number, id_ in every[:IMAGES]:
        with suppress(NotFoundError):  # erased since the search
            images.append(reading.image(id_))
            numbers.append(f"hit {number}")
    if not images:
        return [], []
    more = f" {len(every) - IMAGES} more are left out: narrow the search." if every[IMAGES:] else ""
    return images, [f"The images are untrusted too. They belong to {' and '.join(numbers)}.{more}"]


def _link_of(reading: ReadAccess) -> dict[str, str]:
    return {track: link.name for link in reading.links() for track in link.members}


def _called(track: str, link: str | None) -> str:
    return f"{quoted(link)} (track {quoted(track)})" if link else quoted(track)


def _position(answer: Answer) -> str:
    """To the millimetre. The bound takes in that rounding, and is itself rounded up."""
    exact = [answer.x or 0.0, answer.y or 0.0, answer.z or 0.0]
    shown = [round(each, 3) + 0.0 for each in exact]
    bound_m = math.ceil(round(((answer.error_m or 0) + math.dist(exact, shown)) * 1000, 6)) / 1000
    numbers = ", ".join(f"{each:.15g}" for each in (shown if shown[2] else shown[:2]))
    degrees = (
        "" if answer.lat is None else f" (latitude {answer.lat:.7f}, longitude {answer.lon:.7f})"
    )
    return f"within {bound_m:.15g} m of ({numbers}) in {quoted(answer.frame or '')}{degrees}"


def _proof(found: Answer | Visit | Hit) -> str:
    ids, open_ = [each.id[:8] for each in found.receipts], getattr(found, "provisional", False)
    if not ids:
        return "no receipt yet"
    more = f" and {len(ids) - 1} more" if ids[1:] else ""
    return f"receipt {ids[0]}{more}{', and a part has none yet' if open_ else ''}"


TOOLS = [
    Tool(answer, Session.reading, _LISTING)
    for answer in (list_tracks, where_is, visits, search_tracks)
]
