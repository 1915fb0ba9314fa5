"""The annotations that fit a question, by their words and meaning."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import pairwise

import numpy as np

from pipeline.events.rows import Floats, Mask
from pipeline.queries.questions.order import EXACT
from pipeline.queries.questions.parser import Reading
from pipeline.queries.questions.vocabulary import SAME_IN_CAPTIONS, SUBJECTS
from pipeline.views.search.captions import Caption, Captions, Embedder, Ranking, Term, share_held

_TERMS = 32
# Unrelated sentences reach about 0.25. More is needed if a caption lacks a name that was given.
_LEAST_COSINE = 0.33
_SURE_COSINE = 0.6
# Words joined by a hyphen or the like, as in rack-a1, stay one phrase.
_TERM = re.compile(r"[^\W_]+(?:[-_/.][^\W_]+)*")
_FILLERS = re.compile(
    "a|an|and|are|at|by|did|do|does|for|from|has|have|how|in|is|it|its|of|on|or|that|the|"
    "there|this|to|was|were|what|when|where|which|who|with"
)


def scores_of(
    ranking: Ranking,
    captions: Captions,
    text: str,
    reading: Reading,
    tracks: tuple[Sequence[str], Sequence[str]],
    embedder: Embedder | None,
) -> tuple[Floats, Mask]:
    """Each annotation's score, which is 0 if it doesn't fit, and whether it holds every word.

    `tracks` are those that were searched, and those of them that the text is about. A caption that
    holds every word fits however the text was understood, and outranks all else.
    """
    question, (mine, subjects) = reading.question, map(captions.of, tracks)
    if not mine.any():
        return np.zeros(len(mine)), mine
    holding = cache(partial(ranking.holding, captions))

    def holdings(terms: Sequence[Term]) -> list[Mask]:
        return [holding(term) for term in dict.fromkeys(terms)]

    words, unknown = (
        _terms(*question.words),
        _terms(*question.unknown_places, *question.unknown_tracks),
    )
    verbs = [(verb, *SAME_IN_CAPTIONS.get(kind or "", ())) for verb, kind in reading.verbs[:_TERMS]]
    literal = _terms(text) or [(term,) for term in _TERM.findall(text.lower())[:_TERMS]]
    verbatim = mine & _all(holdings(literal), mine) & bool(literal)
    if not (words or unknown or question.unsupported):
        verbatim &= subjects
    if question.is_ordered and not words:  # the same words may tell of the opposite way
        for index in np.flatnonzero(verbatim).tolist():
            verbatim[index] = (
                text.strip().casefold() in captions.annotations[index][1].text.casefold()
            )
    share = share_held(holdings([*words, *unknown, *verbs, *_terms(*reading.places)]), mine)
    named = _all(holdings(unknown), mine)
    if words:
        fits, fit = np.any(holdings(words), axis=0) & named, share
        if embedder:
            about = reading.predicate if reading.named else text
            cosine = ranking.cosines(captions, mine, about, embedder).clip(0, 1)
            fits |= cosine >= np.where(named, _LEAST_COSINE, _SURE_COSINE)
            fit = (share + cosine) / 2
    else:
        fits, fit = _all(holdings(verbs), mine) & named & bool(verbs or unknown), share / 2
    fits &= subjects if reading.named or not words else mine
    if question.unsupported and not words:
        fits[:] = False
    # Of two captions that hold the same words, the shorter is more about them.
    brevity = 0.95 + 0.05 / captions.words
    scores = np.where(verbatim, brevity, fits * EXACT * np.maximum(fit, 0.15) * brevity)
    return scores.round(4), verbatim


def _all(holdings: Sequence[Mask], like: Mask) -> Mask:
    held: Mask = np.logical_and.reduce([np.ones_like(like), *holdings])
    return held


def _terms(*texts: str) -> list[Term]:
    found = dict.fromkeys(_TERM.findall(" ".join(texts).lower()))
    terms = [term for term in found if not _FILLERS.fullmatch(term)][:_TERMS]
    return [(term, *SAME_IN_CAPTIONS.get(SUBJECTS.get((term,), ("",))[0], ())) for term in terms]


def by_score(captions: Captions, scores: Floats) -> Iterator[tuple[float, list[Caption]]]:
    """The annotations that have a score, in groups of the same one, best first."""
    order = np.flatnonzero(scores)
    order = order[np.argsort(-scores[order], kind="stable")]
    cuts = [*np.flatnonzero(np.diff(scores[order], prepend=2)).tolist(), len(order)]
    for start, stop in pairwise(cuts):
        own = [captions.annotations[index] for index in order[start:stop].tolist()]
        yield float(scores[order[start]]), own
