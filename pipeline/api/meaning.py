"""Phases, labels, captions and search: an index over the evidence, within a caller's scope."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache

from pipeline.api.areas import stored_zones
from pipeline.api.embedding import sentence_model
from pipeline.api.queries import with_degrees
from pipeline.api.scope import Scope, Tracks
from pipeline.api.zones import append
from pipeline.events import annotations
from pipeline.events.annotations import Caption, Label, make, unit_vector
from pipeline.events.errors import InputError, LimitError
from pipeline.kernels.regions import Region
from pipeline.tracks.phases import Phase
from pipeline.tracks.visits import Visit
from pipeline.views import search as index
from pipeline.views.annotations import caption_count
from pipeline.views.phases import find_phases, refresh_phases
from pipeline.views.places import find_visits
from pipeline.views.search import Filters, Hit

_MOST_HITS = 1000


def phases(scope: Scope, track: str, period: tuple[int, int]) -> list[Phase]:
    _prepare(scope)
    return find_phases(*scope.one(track), *period)


def label(scope: Scope, track: str, text: str | None) -> None:
    append(scope.context.log, [make(Label, track=scope.one(track)[1], label=text or None)])
    scope.context.tracks.sync_annotations()


def annotate(
    scope: Scope, track: str, period: tuple[int, int], text: str, embedding: Sequence[float] | None
) -> None:
    _prepare(scope)
    reading, name = scope.one(track)
    vector = b"" if embedding is None else unit_vector(embedding)
    caption = make(
        Caption, track=name, from_ns=period[0], to_ns=period[1], text=text, embedding=vector
    )
    with reading.database.connection() as db:
        if caption_count(db, name) >= annotations.CAPTIONS_PER_TRACK:
            raise LimitError(f"A track holds at most {annotations.CAPTIONS_PER_TRACK:,} captions.")
    append(scope.context.log, [caption])


def search(
    scope: Scope,
    query: str | Sequence[float],
    tracks: Tracks,
    period: tuple[int, int],
    zone: str | None,
    limit: int,
) -> list[Hit]:
    if not 1 <= limit <= _MOST_HITS:
        raise InputError(f"The limit must be 1 to {_MOST_HITS:,}.")
    _prepare(scope)
    context = scope.context
    reading, names = scope.many(tracks)
    zones = [] if zone is None else stored_zones(context, zone)

    @cache
    def visits(track: str) -> list[Visit]:
        regions = ((zone.frame, Region.of(zone.rings)) for zone in zones)
        return [v for area in regions for v in find_visits(reading, [track], *area, *period)]

    def visited(track: str, from_ns: int, to_ns: int) -> bool:
        return any(v.earliest_ns <= to_ns and v.latest_ns >= from_ns for v in visits(track))

    filters = Filters(*period, zone, visited)
    if isinstance(query, str):
        text = _checked(query)
        refresh_phases(reading, names)
        model = sentence_model(context.settings.embedding_model)
        ranked = context.tracks.ranking.ranked(text, names, model)
        with closing(index.by_caption(reading, ranked, filters)) as scored:
            hits = index.hits(reading, scored, filters, limit)
    else:
        similar = index.by_embedding(reading, unit_vector(query), names, filters)
        hits = index.hits(reading, similar, filters, limit)
    positions = with_degrees([hit.position for hit in hits])
    return [replace(hit, position=position) for hit, position in zip(hits, positions, strict=True)]


def _prepare(scope: Scope) -> None:
    if not scope.context.settings.semantic:
        raise InputError("Phases, captions and search are off. Set `semantic = true` to use them.")
    scope.context.tracks.sync_annotations()


def _checked(text: str) -> str:
    if not text.strip():
        raise InputError("Give some words to search for.")
    if len(text) > annotations.CAPTION_CHARS:
        raise LimitError(f"A query has at most {annotations.CAPTION_CHARS:,} characters.")
    return text.encode(errors="replace").decode()
