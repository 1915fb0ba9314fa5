"""Phases, labels, captions and search. Text chooses a period; the segments give all the rest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pipeline.events import annotations
from pipeline.events.annotations import Caption, Label, unit_vector
from pipeline.events.errors import InputError, LimitError, validated
from pipeline.queries.details import with_details
from pipeline.queries.embedding import sentence_model
from pipeline.queries.positions import with_degrees
from pipeline.queries.scope import ALL_TIME, Period, Scope, Tracks
from pipeline.queries.visits import find_visits
from pipeline.queries.zones import append_annotations, find_zones, zone_regions
from pipeline.tracks.answers import Answer, answers, preference
from pipeline.tracks.phases import Phase
from pipeline.tracks.timeline import Receipt
from pipeline.tracks.visits import Visit
from pipeline.views.search.annotations import has_room_for_caption
from pipeline.views.search.periods import Captioned, Filters, by_caption, by_embedding, whole_phase
from pipeline.views.search.phases import find_phases, refresh_phases, require_phases
from pipeline.views.search.tables import ANNOTATION
from pipeline.views.tracks.indexes import Index, unindexed
from pipeline.views.tracks.places import refresh_places
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.state import state_at
from pipeline.views.tracks.view import TrackView

_MOST_HITS = 1000


@dataclass(frozen=True, slots=True)
class Hit:
    """A period whose caption matches. `kind` is a phase's kind, or `annotation`.

    `text` is untrusted. `position` is where the track was in the middle of the period.
    """

    track: str
    from_ns: int
    to_ns: int
    kind: str
    text: str
    score: float
    position: Answer
    receipts: tuple[Receipt, ...]


def phases(scope: Scope, track: Tracks, period: Period) -> list[Phase]:
    scope.view.sync_annotations()
    if isinstance(track, str) and not scope.is_pattern(track):
        return find_phases(*scope.one(track), *period)
    reader, names = scope.many(track)
    return [phase for name in names for phase in find_phases(reader, name, *period)]


def label(scope: Scope, track: str, text: str | None) -> None:
    append_annotations(
        scope.view.log,
        [validated(Label, "The label", track=scope.one(track)[1], label=text or None)],
    )
    scope.view.sync_annotations()


def annotate(
    scope: Scope, track: str, period: Period, text: str, embedding: Sequence[float] | None
) -> None:
    scope.view.sync_annotations()
    reader, name = scope.one(track)
    vector = b"" if embedding is None else unit_vector(embedding)
    caption = validated(
        Caption,
        "The caption",
        track=name,
        from_ns=period[0],
        to_ns=period[1],
        text=text,
        embedding=vector,
    )
    if not has_room_for_caption(reader.database, name):
        raise LimitError(f"A track holds at most {annotations.CAPTIONS_PER_TRACK:,} captions.")
    append_annotations(scope.view.log, [caption])


def search(
    scope: Scope,
    query: str | Sequence[float],
    tracks: Tracks,
    period: Period,
    zone: str | None,
    limit: int,
    model: str,
) -> list[Hit]:
    if not 1 <= limit <= _MOST_HITS:
        raise InputError(f"The limit must be 1 to {_MOST_HITS:,}.")
    scope.view.sync_annotations()
    reader, names = scope.many(tracks)
    zones = [] if zone is None else find_zones(scope.view, zone)
    filters = Filters(*period, zone)

    @cache
    def visits(track: str) -> list[Visit]:
        return find_visits(reader, [track], zone_regions(zones, reader.frames(track)), period)

    def in_zone(found: Captioned) -> bool:
        return zone is None or any(
            visit.earliest_ns <= found.to_ns and visit.latest_ns >= found.from_ns
            for visit in visits(found.track)
        )

    if not isinstance(query, str):
        near = by_embedding(reader, unit_vector(query), names, filters)
        return _hits(scope.view, reader, near, in_zone, limit)
    text = _checked(query)
    require_phases(reader, names, period)
    ranked = scope.view.ranking.ranked(text, names, period, sentence_model(model))
    with closing(by_caption(reader, ranked, filters)) as scored:
        return _hits(scope.view, reader, scored, in_zone, limit)


def index_steps(view: TrackView, semantic: bool) -> Iterator[None]:
    """Build the indexes ahead of any question. It yields before each index of each track.

    Damaged tiles are left out: the questions that need them say why.
    """
    view.sync()
    view.sync_annotations()
    indexes: tuple[Index, ...] = ("places", "phases") if semantic else ("places",)
    for index in indexes:
        refresh = refresh_places if index == "places" else refresh_phases
        for track in unindexed(view.database, index):
            yield
            refresh(view.reader([track], strict=False), [track], ALL_TIME)


def _checked(text: str) -> str:
    if not text.strip():
        raise InputError("Give some words to search for.")
    if len(text) > annotations.CAPTION_CHARS:
        raise LimitError(f"A query has at most {annotations.CAPTION_CHARS:,} characters.")
    return text.encode(errors="replace").decode()


def _hits(
    view: TrackView,
    reader: TrackReader,
    scored: Iterable[tuple[float, Captioned]],
    in_zone: Callable[[Captioned], bool],
    limit: int,
) -> list[Hit]:
    found: dict[Captioned, float] = {}
    for score, period in scored:
        if period.kind != ANNOTATION:
            found.setdefault(whole_phase(reader, period), score)
        elif in_zone(period):
            found.setdefault(period, score)
        if len(found) == limit:
            break
    hits = [_hit(reader, period, score) for period, score in found.items()]
    states = [state_at(reader, hit.track, hit.position.at_ns) for hit in hits]
    positions = with_degrees(with_details(view, [hit.position for hit in hits], states))
    return [replace(hit, position=position) for hit, position in zip(hits, positions, strict=True)]


def _hit(reader: TrackReader, period: Captioned, score: float) -> Hit:
    track, frame, from_ns, to_ns, kind, _, text = period
    middle_ns = (from_ns + to_ns) // 2
    positions = [Answer(track, "unknown", middle_ns, middle_ns)]
    receipts: dict[str, Receipt] = {}
    for name in [frame] if frame else reader.frames(track):
        line = reader.timeline(track, name, from_ns, to_ns)
        found = answers(track, line, np.array([middle_ns]), motion=True)
        positions += [answer for answer in found if answer.frame]
        receipts |= {receipt.id: receipt for receipt in line.citing_range(from_ns, to_ns)[0]}
    position = min(positions, key=preference)
    return Hit(track, from_ns, to_ns, kind, text, score, position, tuple(receipts.values()))
