"""Lengths of time in a question, such as "more than a minute and a half"."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from pipeline.queries.questions.names import Token, ends_word
from pipeline.queries.questions.vocabulary import (
    AMOUNTS,
    COMPARISONS,
    LONGEST_PHRASE,
    NUMBERS,
    TRAILING,
    UNITS,
    Phrase,
)

T = TypeVar("T")

# A bare "for five minutes" means about that long.
BARE = "for"
_ABOUT = 0.8, 1.25
# Bounds are strict, so "at least" gives way by this much.
_INCLUDED_S = 1e-6
_MOST_DIGITS = 12


class Duration(NamedTuple):
    """`comparison` is a key of the tables; "recent" and "ago" count back from now."""

    end: int
    comparison: str
    longer_than_s: float | None
    shorter_than_s: float | None
    seconds: float = 0.0


def phrase_at(
    table: Mapping[Phrase, T], tokens: Sequence[Token], start: int
) -> tuple[int, T | None]:
    """The end and the value of the longest phrase at `start`. With none, `start` and None."""
    words = tuple(token.lower for token in tokens[start : start + LONGEST_PHRASE])
    for size in range(len(words), 0, -1):
        if words[:size] in table and ends_word(tokens, start + size):
            return start + size, table[words[:size]]
    return start, None


def duration_at(tokens: Sequence[Token], start: int) -> Duration | None:
    at, comparison = phrase_at(COMPARISONS, tokens, start)
    if comparison == "recent" and (unit := _unit(tokens, at)):
        return Duration(at + 1, comparison, None, unit)
    if comparison in (None, "between") and (found := _range(tokens, at, comparison is not None)):
        return found
    end, seconds = _length(tokens, at)
    if seconds is None:
        return None
    end, trailing = phrase_at(TRAILING, tokens, end)
    if trailing == "passed":  # "before a minute had passed", or "a minute went by"
        trailing = None if comparison else "from"
    return compared(end, trailing or comparison or BARE, seconds)


def compared(end: int, comparison: str, seconds: float) -> Duration:
    about = seconds * _ABOUT[0], seconds * _ABOUT[1]
    bounds = {
        "over": (seconds, None),
        "from": (seconds - _INCLUDED_S, None),
        "up to": (None, seconds + _INCLUDED_S),
        "about": about,
        BARE: about,
    }
    return Duration(end, comparison, *bounds.get(comparison, (None, seconds)), seconds)


def _range(tokens: Sequence[Token], start: int, between: bool) -> Duration | None:
    """As in "between 1 and 2 minutes", "30 s to 2 min" and "20-30 s"."""
    at, low_s = _length(tokens, start)
    if low_s is None:
        at, amount = _amount(tokens, start)
    else:
        amount = low_s
    if amount is None or at >= len(tokens):
        return None
    if tokens[at].lower == "to" or (between and tokens[at].lower == "and"):
        at += 1
    elif tokens[at].glue != "-":
        return None
    end, high_s = _length(tokens, at)
    if high_s is None:
        return None
    if low_s is None:
        low_s = amount * (_unit(tokens, _amount(tokens, at)[0]) or 1)
    return Duration(end, "between", low_s - _INCLUDED_S, high_s + _INCLUDED_S)


def _length(tokens: Sequence[Token], start: int) -> tuple[int, float | None]:
    at, amount = _amount(tokens, start)
    if amount is None or not (unit := _unit(tokens, at)):
        return start, None
    end, seconds = at + 1, amount * unit
    if _words(tokens, end, 3) == ["and", "a", "half"]:
        return end + 3, seconds + unit / 2
    at, amount = _amount(tokens, end + (_words(tokens, end, 1) == ["and"]))
    if amount is not None and 0 < (smaller := _unit(tokens, at)) < unit:
        return at + 1, seconds + amount * smaller
    return end, seconds


def _amount(tokens: Sequence[Token], start: int) -> tuple[int, float | None]:
    end, amount = phrase_at(AMOUNTS, tokens, start)
    if amount is not None or start >= len(tokens):
        return end, amount
    first, end = tokens[start], start + 1
    if first.is_number and len(first.text) <= _MOST_DIGITS:
        amount = float(first.text)
    elif (amount := NUMBERS.get(first.lower)) is None:
        return start, None
    elif amount >= 20 and 0 < (ones := NUMBERS.get("".join(_words(tokens, end, 1)), 0)) < 10:
        end, amount = end + 1, amount + ones
    if _words(tokens, end, 3) == ["and", "a", "half"]:
        return end + 3, amount + 0.5
    return end, amount


def _unit(tokens: Sequence[Token], at: int) -> int:
    return UNITS.get("".join(_words(tokens, at, 1)), 0)


def _words(tokens: Sequence[Token], start: int, count: int) -> list[str]:
    return [token.lower for token in tokens[start : start + count]]
