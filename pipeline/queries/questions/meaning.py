"""Which zone some words describe, by sentence embeddings."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pipeline.events.rows import Floats
from pipeline.queries.questions.glossary import AT_REST, KINDS, MATTERS, UNSEEN
from pipeline.queries.questions.question import Names
from pipeline.views.search.captions import Embedder, Ranking

# By the number of words. Two unrelated words are closer than a sentence is to its own subject.
_LEAST_COSINES = 0.5, 0.45, 0.4, 0.35
# A zone that the site has may fit this much worse than a kind of place that it lacks.
_ALLOWANCE = 0.1
_AT_REST_COSINE = 0.45
_UNSEEN_COSINE = 0.5
# Each kind of zone is embedded once, which takes about a millisecond.
MOST_KINDS = 2000


class Guess(NamedTuple):
    zones: Names
    cosine: float


class _Choices(NamedTuple):
    """The phrases of the site's zones come first, and then those of what it lacks."""

    zones: list[Names]
    phrases: list[str]
    starts: list[int]


@lru_cache(8)
def _choices(families: tuple[tuple[str, Names], ...]) -> _Choices:
    lacking, groups = dict(KINDS), []
    for words, _ in families:
        kinds = [names for names in KINDS if not set(names).isdisjoint([words, *words.split()])]
        groups.append([words, *(text for names in kinds for text in (*names, *KINDS[names]))])
        for names in kinds:
            lacking.pop(names, None)
    groups += [[*names, *phrases] for names, phrases in lacking.items()]
    groups += [[matter] for matter in MATTERS]
    starts = np.cumsum([0, *map(len, groups[:-1])]).tolist()
    return _Choices([zones for _, zones in families], [t for own in groups for t in own], starts)


class Meaning:
    def __init__(self, ranking: Ranking, embedder: Embedder, families: Mapping[str, Names]) -> None:
        """`families` has the zones by the words of their names."""
        self._ranking, self._embedder = ranking, embedder
        self._choices = _choices(tuple(families.items())[:MOST_KINDS])

    def zones(self, *texts: str) -> Guess | None:
        """The zones that the texts describe together, unless they fit something else better."""
        if not (count := len(self._choices.zones)):
            return None
        fit = self._fit(*texts)
        best = float(fit[:count].max())
        least = _LEAST_COSINES[: texts[0].count(" ") + 1][-1]
        if best < least or best + _ALLOWANCE < fit[count:].max():
            return None
        # "Desk" fits the family of all desks as well as each of them, and the widest is meant.
        equal = (self._choices.zones[i] for i in np.flatnonzero(fit[:count] >= best - 1e-6))
        return Guess(max(equal, key=len), best)

    def tells_of_stay(self, text: str, zones: Names) -> bool:
        """Whether the words say no more than that a track was at the zones, or doing their work."""
        if (guess := self.zones(text)) and not set(zones).isdisjoint(guess.zones):
            return True
        resting = self._ranking.vectors(AT_REST, self._embedder) @ self._embedder.embed(text)
        return bool(resting.max() >= _AT_REST_COSINE)

    def tells_of_gap(self, text: str) -> float:
        """How well the words say that a track was not observed, or 0."""
        unseen = self._ranking.vectors(UNSEEN, self._embedder) @ self._embedder.embed(text)
        return float(unseen.max()) if unseen.max() >= _UNSEEN_COSINE else 0.0

    def _fit(self, *texts: str) -> Floats:
        vectors = self._ranking.vectors(self._choices.phrases, self._embedder)
        each = [vectors @ self._embedder.embed(text) for text in dict.fromkeys(texts)]
        fit: Floats = np.maximum.reduceat(each, self._choices.starts, axis=1).mean(axis=0)
        return fit
