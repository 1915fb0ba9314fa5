"""Finding the names of tracks and zones in text, however their parts are joined or cased."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from pipeline.queries.questions.question import Names
from pipeline.queries.questions.vocabulary import NUMBERS, PRONOUNS, ROLES, SUBJECTS, Phrase, Role

Pairs = tuple[tuple[str, str], ...]

_TOKEN = re.compile(r"[0-9]+(?:\.[0-9]+)?|[^\W0-9_]+")
_GLUE = ("", "-", "_", "/", ".", ":")
_LONGEST_NAME = 40
_REWRITES = [
    (re.compile(pattern, re.IGNORECASE), words)
    for pattern, words in {
        r"\bcan['\u2019]?t\b|\bwon['\u2019]t\b": "can not",
        r"n['\u2019]t\b|(?:(?<=\bdid)|(?<=\bwas)|(?<=\bis)|(?<=\bcould)|(?<=\bhas))nt\b": " not",
        r"(?<=\bwhere)['\u2019]s\b": " is",
        r"(?<=\w)['\u2019](?:s|d|ve|re|ll|m)\b": "",
        r"-?-> ?\?": " to where",
        r"\? ?-?->": " previous stop before ",
        r"-?->|=>|\u2192": " to ",
        r">=|\u2265": " at least ",
        r"<=|\u2264": " at most ",
        r">(?= ?[0-9])": " over ",
        r"<(?= ?[0-9])": " under ",
        r"\b([0-9]{1,12})\+": r"at least \1 ",
        r"(?<=[a-z])\+(?!\S)": " plus",
        r"\bnumber (?=[0-9])": "",
        r"(?<=\w)-to-(?=\w)": " to ",
    }.items()
]


class Token(NamedTuple):
    """A run of letters, or a number. `glue` joins it to the one before; None starts a word."""

    text: str
    lower: str
    glue: str | None

    @property
    def key(self) -> str:
        """The same for "2", "02" and "two"."""
        return str(NUMBERS.get(self.lower, self.lower.lstrip("0") or "0"))

    @property
    def is_number(self) -> bool:
        return self.lower[0] in "0123456789"


def tokens_of(text: str) -> list[Token]:
    text = "".join(c for c in unicodedata.normalize("NFKD", text) if not "\u0300" <= c <= "\u036f")
    for pattern, words in _REWRITES:
        text = pattern.sub(words, text)
    found: list[Token] = []
    end = 0
    for match in _TOKEN.finditer(text := unicodedata.normalize("NFC", text)):
        between, end = text[end : match.start()], match.end()
        glue = between if found and between in _GLUE else None
        found.append(Token(match[0], match[0].casefold(), glue))
    return found


def spelled(tokens: Sequence[Token]) -> str:
    parts = (f"{' ' if token.glue is None else token.glue}{token.text}" for token in tokens[1:])
    return "".join([tokens[0].text, *parts])


def ends_word(tokens: Sequence[Token], end: int) -> bool:
    return end >= len(tokens) or tokens[end].glue is None


class Match(NamedTuple):
    """The names that the tokens up to `end` stand for. With no match, `end` is 0."""

    end: int = 0
    names: Names = ()


class NameIndex:
    def __init__(self, names: Iterable[tuple[str, str]]) -> None:
        """Each pair is what may be typed, and the name that it stands for."""
        self._whole: dict[Phrase, list[tuple[str, str]]] = defaultdict(list)
        self._by_part: dict[str, set[str]] = defaultdict(set)
        self.parts: dict[str, Phrase] = {}
        for typed, name in names:
            self.parts[name] = keys = tuple(token.key for token in tokens_of(typed))
            self._whole[keys].append((typed, name))
            for key in keys:
                self._by_part[key].add(name)

    def whole(self, tokens: Sequence[Token], start: int) -> Match:
        """The longest name at `start`. Of names that differ only in spelling, the one typed."""
        keys = [token.key for token in tokens[start : start + _LONGEST_NAME]]
        for end in range(start + len(keys), start, -1):
            if not ends_word(tokens, end):
                continue
            *head, last = keys[: end - start]
            for key in _singulars(last):
                if found := self._whole.get((*head, key)):
                    exact = [pair for pair in found if pair[0] == spelled(tokens[start:end])]
                    return Match(end, tuple(sorted({name for _, name in exact or found})))
        return Match()

    def partial(self, tokens: Sequence[Token], start: int) -> Match:
        """The names that have all the words at `start`, in any order: "aisle" for aisle-1."""
        best, telling = Match(), False
        names: set[str] | None = None
        for end, token in enumerate(tokens[start : start + _LONGEST_NAME], start + 1):
            holders = set().union(*(self._by_part.get(key, ()) for key in _singulars(token.key)))
            if not (names := holders if names is None else names & holders):
                break
            telling |= len(token.key) > 2 and not token.is_number and (token.lower,) not in ROLES
            if telling and ends_word(tokens, end):
                best = Match(end, tuple(sorted(names)))
        return best

    def is_led_by(self, token: Token) -> bool:
        """Whether some name of several parts starts with it."""
        parts = (self.parts[name] for name in self._by_part.get(token.key, ()))
        return any(len(own) > 1 and own[0] == token.key for own in parts)

    def leads(self, token: Token, name: str) -> bool:
        return self.parts[name][0] in _singulars(token.key)


def _singulars(word: str) -> list[str]:
    if len(word) < 4 or not word.endswith("s"):
        return [word]
    return [word, word[:-1], *([word[:-2], f"{word[:-3]}f"] if word.endswith("es") else [])]


class Known:
    """The tracks, labels and zones that a caller may see."""

    def __init__(self, tracks: Names, labels: Pairs, zones: Names, aliases: Pairs) -> None:
        """`labels` pairs a label with its track, and `aliases` a text with a track or link."""
        self.zone_names = zones
        self.tracks = NameIndex([*aliases, *((name, name) for name in tracks)])
        self._all = tracks
        self.labels = NameIndex(labels)
        self.zones = NameIndex((name, name) for name in zones)
        self._classes: dict[str, list[str]] = defaultdict(list)
        for track in tracks:
            words = (*self.labels.parts.get(track, ())[::-1], *self.tracks.parts[track])
            classes = (SUBJECTS[word,][0] for word in words if (word,) in SUBJECTS)
            self._classes[next(classes, "")].append(track)

    def of_class(self, name: str, word: str) -> Names:
        """The tracks of the class, and those whose class doesn't show."""
        if own := self._classes.get(name) if name else None:
            return tuple(sorted([*own, *self._classes.get("", ())]))
        if name in ("", "thing") or word in PRONOUNS:
            return self._all
        things = self._classes.get("thing", ()) if name == "machine" else ()
        return tuple(sorted([*things, *self._classes.get("", ())]))

    @cached_property
    def families(self) -> dict[str, Names]:
        """The zones by their names without numbers and codes, and by their first word."""
        found: dict[str, list[str]] = defaultdict(list)
        by_first: dict[str, list[str]] = defaultdict(list)
        for zone, parts in self.zones.parts.items():
            words = [part for part in parts if len(part) > 2 and part.isalpha()]
            if any(ROLES.get((word,)) is not Role.AREA for word in words):
                found[" ".join(words)].append(zone)
                by_first[words[0]].append(zone)
        found |= {word: zones for word, zones in by_first.items() if len(zones) > 1}
        return {words: tuple(zones) for words, zones in found.items()}


known_names = lru_cache(8)(Known)
