"""A cell's runs, put together from its reads, outcomes and verdicts. No I/O, no clock.

No record names its run, so order decides. A run ends with the first word on its outcome. The
planner and the runner each give one word, and an operator any number. A planner's read after the
end starts the next run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Speaker = Literal["operator", "runner", "planner"]
_BY_WEIGHT: tuple[Speaker, ...] = ("operator", "runner", "planner")


class Event(NamedTuple):
    """Reads, if `solved` is None, else a word on the outcome.

    `offset` is its record's on `runs`, `number` counts a planner's outcomes, and `draft` is the
    audit and recipe that a verdict names.
    """

    speaker: Speaker
    solved: bool | None
    t_ns: int
    offset: int = -1
    number: int = 0
    draft: str = ""


@dataclass
class Run:
    """`reads` has the offsets of its records of reads."""

    reads: list[int] = field(default_factory=list)
    words: dict[Speaker, Event] = field(default_factory=dict)
    draft: str = ""
    ended_ns: int | None = None

    @property
    def solved(self) -> bool | None:
        return next((self.words[each].solved for each in _BY_WEIGHT if each in self.words), None)

    @property
    def self_reported(self) -> bool:
        return self.words.keys() == {"planner"}

    def takes(self, event: Event) -> bool:
        """Whether an event that follows this run's events belongs to it."""
        if event.draft and self.draft and event.draft != self.draft:
            return False
        said = self.words.get(event.speaker)
        if event.speaker != "planner":
            return said is None or event.speaker == "operator"
        if event.solved is None:
            return not self.words
        return said is None or said.number == event.number


def runs_of(events: Iterable[Event]) -> list[Run]:
    runs: list[Run] = []
    by_draft: dict[str, Run] = {}
    for event in events:
        run = by_draft.get(event.draft) if event.speaker == "operator" else None
        if run is None:
            if not (runs and runs[-1].takes(event)):
                runs.append(Run())
            run = runs[-1]
        if event.solved is None:
            run.reads.append(event.offset)
            continue
        run.words[event.speaker] = event
        if run.ended_ns is None:
            run.ended_ns = event.t_ns
        if event.draft:
            run.draft, by_draft[event.draft] = event.draft, run
    return runs


def run_that_sent(runs: Sequence[Run], sent_ns: int) -> Run | None:
    """The first to end after a draft was sent or, with none, the latest."""
    later = (run for run in runs if run.ended_ns is not None and run.ended_ns >= sent_ns)
    return next(later, runs[-1] if runs else None)
