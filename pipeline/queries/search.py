"""Search. Text chooses a period; the segments give all the rest."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

import numpy as np

from pipeline.events import annotations
from pipeline.events.annotations import unit_vector
from pipeline.events.errors import InputError, LimitError
from pipeline.events.times import SECOND_NS
from pipeline.queries.details import with_details
from pipeline.queries.embedding import sentence_model
from pipeline.queries.positions import with_degrees
from pipeline.queries.questions.annotated import by_score, scores_of
from pipeline.queries.questions.exact import Found, Searched, every_period, find_exact, picked
from pipeline.queries.questions.meaning import Meaning
from pipeline.queries.questions.names import Known, known_names
from pipeline.queries.questions.question import (
    Criteria,
    Question,
    Understood,
    describe,
    from_arguments,
)
from pipeline.queries.questions.understanding import Plan, plan_of, unmatched_note
from pipeline.queries.scope import ALL_TIME, Period, Scope, Tracks
from pipeline.queries.visits import find_visits
from pipeline.queries.zones import find_zones, zone_regions
from pipeline.tracks.answers import Answer, answers, preference
from pipeline.tracks.timeline import Receipt
from pipeline.views.search.captions import Captions, Embedder
from pipeline.views.search.captions_of import labels_of
from pipeline.views.search.images import images_of
from pipeline.views.search.periods import Captioned, Filters, by_caption, by_embedding
from pipeline.views.search.phases import refresh_phases, require_phases
from pipeline.views.search.tables import ANNOTATION
from pipeline.views.search.zones import zone_names
from pipeline.views.tracks.indexes import Index, unindexed
from pipeline.views.tracks.places import refresh_places
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.state import state_at
from pipeline.views.tracks.view import TrackView

_MOST_HITS = 1000


@dataclass(frozen=True, slots=True)
class Hit:
    """A period that fits. `kind` is a phase's kind, `trip`, `visit`, `sighting` or `annotation`.

    `text` is untrusted. `position` is where the track was in the middle of the period. `images`
    are the ids of its camera frames.
    """

    track: str
    from_ns: int
    to_ns: int
    kind: str
    text: str
    score: float
    position: Answer
    receipts: tuple[Receipt, ...]
    images: tuple[str, ...] = ()


class Hits(list[Hit]):
    """The hits, best first, and how the search was `understood`."""

    def __init__(self, hits: Iterable[Hit], understood: Understood) -> None:
        super().__init__(hits)
        self.understood = understood


def search(
    scope: Scope,
    query: str | Sequence[float],
    tracks: Tracks,
    period: Period,
    criteria: Criteria,
    limit: int,
    model: str,
) -> Hits:
    if not 1 <= limit <= _MOST_HITS:
        raise InputError(f"The limit must be 1 to {_MOST_HITS:,}.")
    view = scope.view
    view.sync_annotations()
    reader, names = scope.many(tracks)
    given = from_arguments(criteria, partial(find_zones, view))
    labels = labels_of(view.database, names)
    searched = Searched(scope, reader, scope.grouped(tracks, names), labels, period)
    if isinstance(query, str):
        text = _checked(query, needed=given == Question())
        found, understood = _by_text(searched, text, given, limit, sentence_model(model))
    else:
        near = by_embedding(reader, unit_vector(query), names, Filters(*period))
        fits = _fitting(searched, given)
        found = _chosen(searched, given, (Found(*each) for each in near if fits(each[1])), limit)
        understood = Understood("captions whose own embeddings are nearest")
    hits = [_hit(reader, period, score) for score, period in found]
    states = [state_at(reader, hit.track, hit.position.at_ns) for hit in hits]
    positions = with_degrees(with_details(view, [hit.position for hit in hits], states))
    placed = (replace(hit, position=at) for hit, at in zip(hits, positions, strict=True))
    return Hits(placed, understood)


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


def _checked(text: str, *, needed: bool) -> str:
    if needed and not text.strip():
        raise InputError("Give some words to search for, or a zone, phase, route, length or pick.")
    if len(text) > annotations.CAPTION_CHARS:
        raise LimitError(f"A query has at most {annotations.CAPTION_CHARS:,} characters.")
    return text.encode(errors="replace").decode()


def _by_text(
    searched: Searched, text: str, given: Question, limit: int, embedder: Embedder | None
) -> tuple[list[Found], Understood]:
    view, known = searched.scope.view, _known(searched, text)
    meaning = Meaning(view.ranking, embedder, known.families) if embedder else None
    plan = plan_of(text, given, known, meaning, has_period=searched.period != ALL_TIME)
    question = plan.question
    if question.zones or question.is_ordered:
        view.require_zones()
    require_phases(searched.reader, searched.tracks, searched.period)
    captions = view.ranking.captions(searched.tracks, searched.period)
    narrowed = _narrowed(searched, question)
    exact = find_exact(narrowed, question, captions, limit) if plan.weight else []
    written = _annotated(searched, text, given, plan, captions, embedder, limit)
    found = [*written, *(Found(round(score * plan.weight, 4), period) for score, period in exact)]
    found.sort(key=lambda each: -each.score)
    notes = [*plan.notes, *([unmatched_note(plan)] if plan.unmatched and not written else [])]
    parts = [describe(question)] if plan.weight else []
    if text.strip() and (written or question.words or not parts):
        parts.append("captions that fit the text")
    return found[:limit], Understood("; and ".join(parts), tuple(notes))


def _known(searched: Searched, text: str) -> Known:
    """Only what is searched, so a hidden track's name or label reads as any unknown word does."""
    scope, tracks = searched.scope, sorted(searched.tracks)
    aliases = [(name, name) for name, own in searched.groups.items() if [name] != own]
    if scope.patterns is None:  # the owner may ask by real ids
        words = dict.fromkeys(word.strip("?!,;.'\"").removesuffix("'s") for word in text.split())
        stored = ((word, scope.privacy.stored_name(word)) for word in words if word)
        aliases += [(word, name) for word, name in stored if word != name and name in tracks]
    labels = tuple(sorted((label, track) for track, label in searched.labels.items() if label))
    return known_names(tuple(tracks), labels, zone_names(scope.view.database), tuple(aliases))


def _narrowed(searched: Searched, question: Question) -> Searched:
    """To the tracks and the recent time that the question names."""
    groups, (from_ns, to_ns) = searched.groups, searched.period
    if asked := set(question.tracks):
        every = ((name, [t for t in own if asked & {name, t}]) for name, own in groups.items())
        groups = {name: own for name, own in every if own}
    if question.recent_s is not None:
        from_ns = max(from_ns, time.time_ns() - round(question.recent_s * SECOND_NS))
    if from_ns > to_ns:
        return replace(searched, groups={})
    return replace(searched, groups=groups, period=(from_ns, to_ns))


def _annotated(
    searched: Searched,
    text: str,
    given: Question,
    plan: Plan,
    captions: Captions,
    embedder: Embedder | None,
    limit: int,
) -> list[Found]:
    """The arguments hold for every caption, and the text's limits for those that don't quote it."""
    if not (text.strip() and captions.annotations):
        return []
    asked = plan.literal.question
    narrowed = _narrowed(searched, asked)
    tracks, ranking = (searched.tracks, narrowed.tracks), searched.scope.view.ranking
    scores, verbatim = scores_of(ranking, captions, text, plan.literal, tracks, embedder)
    quoting = {captions.annotations[index][1].id for index in np.flatnonzero(verbatim).tolist()}
    # A caption may tell of a stop that was too brief for a phase, so a verb alone asks for none.
    limits = asked if asked.is_ordered or asked.is_timed else replace(asked, phases=())
    fits_arguments, fits_text = _fitting(searched, given), _fitting(searched, limits)

    def fits(period: Captioned) -> bool:
        is_recent = period.to_ns >= narrowed.period[0]
        as_asked = period.wording in quoting or (is_recent and fits_text(period))
        return as_asked and fits_arguments(period)

    ranked, filters = by_score(captions, scores), Filters(*searched.period)
    with closing(by_caption(searched.reader, ranked, filters)) as scored:
        found = (Found(*each) for each in scored if fits(each[1]))
        return _chosen(searched, plan.question, found, limit)


def _chosen(
    searched: Searched, question: Question, found: Iterator[Found], limit: int
) -> list[Found]:
    def distinct() -> Iterator[Found]:
        seen: set[Captioned] = set()
        for each in found:
            if each.period not in seen:
                seen.add(each.period)
                yield each

    if question.pick:
        return picked(distinct(), question.pick, searched.groups)[:limit]
    return list(islice(distinct(), limit))


def _fitting(searched: Searched, question: Question) -> Callable[[Captioned], bool]:
    """Whether an annotation is as long as asked, and overlaps a visit, trip or phase asked for."""
    reader, view = searched.reader, searched.scope.view
    by_phase = question.is_ordered or bool(question.phases)

    @cache
    def periods(track: str) -> list[Period]:
        if not by_phase:
            regions = (zone_regions(find_zones(view, zone)) for zone in question.zones)
            visits = (find_visits(reader, [track], own, searched.period) for own in regions)
            return [(visit.earliest_ns, visit.latest_ns) for own in visits for visit in own]
        alone = replace(searched, groups={track: [track]})
        return every_period(alone, replace(question, pick=None))

    def fits(found: Captioned) -> bool:
        own = periods(found.track) if by_phase or question.zones else [ALL_TIME]
        if not any(from_ns <= found.to_ns and to_ns >= found.from_ns for from_ns, to_ns in own):
            return False
        return by_phase or question.lasts((found.to_ns - found.from_ns) / SECOND_NS)

    return fits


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
    images = images_of(reader.database, track, from_ns, to_ns, text if kind == ANNOTATION else None)
    return Hit(track, from_ns, to_ns, kind, text, score, position, (*receipts.values(),), images)
