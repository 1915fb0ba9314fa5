"""From a search's text and arguments to the question that is answered, and what to say of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

from pipeline.queries.questions.glossary import PHRASES
from pipeline.queries.questions.meaning import Guess, Meaning
from pipeline.queries.questions.names import Known
from pipeline.queries.questions.parser import Reading, parse
from pipeline.queries.questions.question import Names, Question, listed

# Phases that show only a part of what was asked come after every caption that fits.
_PARTLY = 0.1
_GUESSED = 0.5
_MOST_GUESSES = 8
_SHOWN_CHARS = 60


@dataclass(frozen=True)
class Plan:
    """`weight` scales the scores of exact hits. With 0 there are none, and only captions can fit.

    `literal` is the text as read with no model, which is how captions are compared with it.
    """

    question: Question
    literal: Reading
    weight: float
    notes: tuple[str, ...]
    unmatched: Names = ()


def plan_of(
    text: str, given: Question, known: Known, meaning: Meaning | None, *, has_period: bool
) -> Plan:
    """`given` has the arguments, which replace what the text says of the same things."""
    reading = literal = parse(text, known)
    question, guesses = reading.question, dict[str, Guess]()
    if meaning and not given.is_placed:
        reading, question, guesses = _with_meaning(text, known, reading, meaning)
    # What describes a place is no further thing to look for.
    words = () if guesses and not literal.places else _telling(reading)
    notes = [
        f"By its meaning, {_quoted([place])} was taken as {listed(guess.zones) or 'a gap'}."
        for place, guess in guesses.items()
    ]
    if has_period and reading.times:
        notes.append(f"The period that was given stands for {_quoted(reading.times)}.")
        unsupported = tuple(word for word in question.unsupported if word not in reading.times)
        question = replace(question, unsupported=unsupported)
    if question.zones and given.zones and given.zones[0] not in question.zones:
        notes.append(f"The zone {given.zones[0]!r} was searched, and not {listed(question.zones)}.")
    stated = {f.name: getattr(given, f.name) for f in fields(given)}
    question = replace(question, **{k: v for k, v in stated.items() if v not in (None, ())})
    notes += _obstacles(question, reading, known)
    if _is_blocked(question) or not _asks(question, reading, words, meaning):
        return Plan(question, literal, 0.0, tuple(notes), words)
    if words:
        return Plan(question, literal, _PARTLY, tuple(notes), words)
    if reading.vague:
        notes.append(f"The hits were not checked for {_quoted(reading.vague)}.")
    weight = min((_GUESSED * guess.cosine for guess in guesses.values()), default=1.0)
    return Plan(question, literal, weight, tuple(notes))


def unmatched_note(plan: Plan) -> str:
    if plan.weight:
        return f"No caption tells of {_quoted(plan.unmatched)}. The hits fit the rest of the text."
    return f"No track, zone or caption fits {_quoted(plan.unmatched)}."


def _telling(reading: Reading) -> Names:
    return tuple(word for word in reading.question.words if word not in reading.vague)


def _is_blocked(question: Question) -> bool:
    return bool(question.unknown_places or question.unknown_tracks or question.unsupported)


def _with_meaning(
    text: str, known: Known, reading: Reading, meaning: Meaning
) -> tuple[Reading, Question, dict[str, Guess]]:
    """Read it again with the zones that its other words describe."""
    question, guesses = reading.question, dict[str, Guess]()
    places = question.unknown_places[:_MOST_GUESSES]
    is_misnamed = reading.misnamed and not PHRASES.issuperset(places)
    if question.unknown_tracks or is_misnamed or reading.asks_else:
        return reading, question, guesses
    is_unclear = (places or _telling(reading)) and not (reading.places or question.wants_sighting)
    if is_unclear and reading.subject and (cosine := meaning.tells_of_gap(reading.impersonal)):
        gap = replace(_nowhere(question), phases=("unobserved",))
        return reading, gap, {reading.impersonal: Guess((), cosine)}
    is_story = _telling(reading) and not (reading.places or len(places) > 1)
    if is_story and set(question.phases) <= {"stationary", "moving"}:
        # "Heats up lunch in the microwave": the whole of it tells of a stop somewhere.
        if guess := meaning.zones(reading.description, *places):
            question = _with_stop(replace(_nowhere(question), zones=guess.zones, phases=()))
            guesses[reading.description] = guess
        return reading, question, guesses
    if guesses := {place: guess for place in places if (guess := meaning.zones(place))}:
        reading = parse(text, known, {place: guess.zones for place, guess in guesses.items()})
        question = _with_stop(reading.question)
    return reading, question, guesses


def _nowhere(question: Question) -> Question:
    return replace(question, zones=(), route=(), after_zones=(), before_zones=(), unknown_places=())


def _with_stop(question: Question) -> Question:
    """A place that is described, and not named, means a stop there."""
    is_bare = question.zones and not (question.phases or question.wants_visits)
    return replace(question, phases=("stationary",)) if is_bare else question


def _asks(question: Question, reading: Reading, words: Names, meaning: Meaning | None) -> bool:
    """Whether phases can answer. With words left over, the text must still be about them."""
    if not words:
        about = replace(question, words=(), tracks=() if reading.vague else question.tracks)
        return about != Question()
    if reading.asks_else and not (reading.places and reading.question.phases):
        return False
    if reading.places:
        is_clear = bool(reading.verbs) or question.is_ordered or question.is_timed
        return is_clear or bool(meaning and meaning.tells_of_stay(" ".join(words), question.zones))
    acts = bool(reading.question.phases) or (question.wants_sighting and reading.asks_where)
    return acts and bool(reading.subject)


def _obstacles(question: Question, reading: Reading, known: Known) -> Iterator[str]:
    if question.unknown_places:
        zones = known.zone_names
        hint = f"The zones are {listed(zones, 'and', 12)}." if zones else "There are no zones yet."
        yield f"No zone is called {_quoted(question.unknown_places)}. {hint}"
    if question.unknown_tracks:
        yield f"None of the tracks searched is called {_quoted(question.unknown_tracks)}."
    if times := [word for word in question.unsupported if word in reading.times]:
        yield f"Search reads no time such as {_quoted(times)}. Give the period with from and to."
    if others := [word for word in question.unsupported if word not in reading.times]:
        yield f"Search can't check {_quoted(others)}. Ask without it."


def _quoted(texts: Sequence[str]) -> str:
    return listed([repr(text[:_SHOWN_CHARS]) for text in texts])
