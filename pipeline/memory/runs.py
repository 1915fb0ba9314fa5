"""A cell's runs, put together from its reads, outcomes and verdicts. No I/O, no clock.

No record names its run, so order decides. A run ends with the first report of its outcome. The
planner and the runner each report once, and an operator any number of times. A planner's read after
the end starts the next run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Reporter = Literal["operator", "runner", "planner"]
_BY_PRECEDENCE: tuple[Reporter, ...] = ("operator", "runner", "planner")


class Event(NamedTuple):
    """Reads, if `solved` is None, else a report of the outcome.

    `offset` is its record's on `runs`, `number` counts a planner's outcomes, and `draft` is the
    audit and recipe that a verdict names.
    """

    reporter: Reporter
    solved: bool | None
    t_ns: int
    offset: int = -1
    number: int = 0
    draft: str = ""


@dataclass
class Run:
    """`reads` has the offsets of its records of reads, and `reports` each reporter's latest."""

    reads: list[int] = field(default_factory=list)
    reports: dict[Reporter, Event] = field(default_factory=dict)
    draft: str = ""
    ended_ns: int | None = None

    @property
    def solved(self) -> bool | None:
        ranked = (self.reports[each] for each in _BY_PRECEDENCE if each in self.reports)
        return next((report.solved for report in ranked), None)

    @property
    def self_reported(self) -> bool:
        return self.reports.keys() == {"planner"}

    def takes(self, event: Event) -> bool:
        """Whether an event that follows this run's events belongs to it."""
        if event.draft and self.draft and event.draft != self.draft:
            return False
        earlier = self.reports.get(event.reporter)
        if event.reporter != "planner":
            return earlier is None or event.reporter == "operator"
        if event.solved is None:
            return not self.reports
        return earlier is None or earlier.number == event.number


def runs_of(events: Iterable[Event]) -> list[Run]:
    runs: list[Run] = []
    by_draft: dict[str, Run] = {}
    for event in events:
        run = by_draft.get(event.draft) if event.reporter == "operator" else None
        if run is None:
            if not (runs and runs[-1].takes(event)):
                runs.append(Run())
            run = runs[-1]
        if event.solved is None:
            run.reads.append(event.offset)
            continue
        run.reports[event.reporter] = event
        if run.ended_ns is None:
            run.ended_ns = event.t_ns
        if event.draft:
            run.draft, by_draft[event.draft] = event.draft, run
    return runs


def run_that_sent(runs: Sequence[Run], sent_ns: int) -> Run | None:
    """The first to end after a draft was sent or, with none, the latest."""
    later = (run for run in runs if run.ended_ns is not None and run.ended_ns >= sent_ns)
    return next(later, runs[-1] if runs else None)
