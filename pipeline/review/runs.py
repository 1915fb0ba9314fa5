"""Recording what a cell's runs read and how they ended, and counting that for each note."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pipeline.events.errors import LimitError, validated
from pipeline.events.runs import NOTES_PER_RECORD, Outcome, Reads, Source
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from pipeline.log.sqlite import Database
from pipeline.memory import paths
from pipeline.memory.duplicates import duplicates
from pipeline.memory.frontmatter import body_of, to_display
from pipeline.memory.runs import Event
from pipeline.review.client import MemoryClient
from pipeline.views.memory.notes import Note, RobotView, last_number
from pipeline.views.memory.runs import RunView

RECORDS_PER_CELL = 10_000


@dataclass(frozen=True, slots=True)
class NoteStats:
    """A note's use. The rates show no cause: planners choose what they read.

    `solved_runs` and `failed_runs` count the runs that sent it, and `reads` those that read it.
    `runs_with` have ended and read its present words. `runs_without` have ended, are of a task that
    it applies to, and have no read of it on record. `self_reported` counts those of both whose
    outcome only the planner reported. `duplicate_of` is an earlier note in nearly the same words.
    """

    path: str
    title: str
    confidence: str
    solved_runs: int
    failed_runs: int
    reads: int
    runs_with: int
    solved_with: int
    rate_with: float | None
    runs_without: int
    solved_without: int
    rate_without: float | None
    self_reported: int
    never_read: bool
    duplicate_of: str | None


def with_runs(
    database: Database, robot: str, notes: Sequence[Note], at: int | None = None
) -> list[Note]:
    """The notes with their `solved_runs` and `failed_runs`."""
    behind = RunView(database, robot, at).outcomes_behind([n.path for n in notes if n.cells])
    return [
        replace(note, solved_runs=each.count(True), failed_runs=each.count(False))
        if (each := behind.get(note.path))
        else note
        for note in notes
    ]


def record_reads(
    client: MemoryClient, robot: str, cell: str, notes: Iterable[Note], source: Source = "planner"
) -> None:
    """Add those that the cell's present run has not read before."""
    if not (new := {n.path: n.revision for n in notes if n.path != paths.INDEX and n.revision}):
        return
    view = RunView(client.fresh(), robot)
    for run in view.runs([cell]).get(cell, [])[-1:]:
        if run.takes(Event(source, None, 0)):
            known = {(read.path, read.revision) for read in view.reads(run)}
            new = dict(each for each in new.items() if each not in known)
    listed = list(new.items())
    for start in range(0, len(listed), NOTES_PER_RECORD):
        some = dict(listed[start : start + NOTES_PER_RECORD])
        _append(client, Reads, robot, cell, source=source, notes=some)


def record_outcome(
    client: MemoryClient, robot: str, cell: str, solved: bool, source: Source = "planner"
) -> None:
    """A planner that has read and sent nothing since its last report corrects that report."""
    number = 0
    if source == "planner":
        view = RunView(client.fresh(), robot)
        runs = view.runs([cell]).get(cell, [])
        number = sum("planner" in run.reports for run in runs)
        last = runs[-1].reports.get("planner") if runs else None
        if last and view.last_sent_ns(cell) <= last.t_ns:
            if last.solved == solved:
                return
            number = last.number
    _append(client, Outcome, robot, cell, source=source, solved=solved, number=number)


def _append(
    client: MemoryClient, kind: type[Reads | Outcome], robot: str, cell: str, **fields: object
) -> None:
    database = client.fresh()
    if RunView(database, robot).count_records(cell) >= RECORDS_PER_CELL:
        raise LimitError(
            f"{cell} has {RECORDS_PER_CELL:,} records of reads and outcomes, which is the limit. "
            "Go on under another cell's name."
        )
    fields |= {"robot": robot, "cell": cell, "after": last_number(database)}
    record = validated(kind, "The run's record", **fields)
    client.backend.log.append([Entry(Topic.RUNS, 0, record.encode())])


def note_stats(database: Database, robot: str, layer: str | None) -> list[NoteStats]:
    view, published = RunView(database, robot), RobotView(database, robot).pinned()
    notes = [note for note, _ in published.notes(layer=layer) if note.path != paths.INDEX]
    counts, alike = _Counts(view), _duplicates(published)
    return [counts.of(note, alike.get(note.path)) for note in with_runs(database, robot, notes)]


class _Counts:
    """Sums of `runs`, `solved` and `self_reported` over ended runs, by task and by note read."""

    def __init__(self, view: RunView) -> None:
        self._lessons = view.lessons()
        self._reads = Counter[str]()
        self._all = Counter[str]()
        self._by_task: dict[str, Counter[str]] = defaultdict(Counter)
        self._with: dict[str, Counter[str]] = defaultdict(Counter)
        # The runs that would count as without a note, had they not read some wording of it.
        self._not_without: dict[str, Counter[str]] = defaultdict(Counter)
        for cell, runs in view.runs().items():
            for run in runs:
                read = {(each.path, each.lesson) for each in view.reads(run)}
                self._reads.update({path for path, _ in read})
                if run.solved is not None:
                    one = Counter(runs=1, solved=run.solved, self_reported=run.self_reported)
                    self._add(paths.task_key(cell), read, one)

    def _add(self, task: str, read: set[tuple[str, bytes]], one: Counter[str]) -> None:
        self._all += one
        self._by_task[task] += one
        for path in {path for path, _ in read} & self._lessons.keys():
            lesson, tasks = self._lessons[path]
            if (path, lesson) in read:
                self._with[path] += one
            if not tasks or task in tasks:
                self._not_without[path] += one

    def of(self, note: Note, duplicate_of: str | None) -> NoteStats:
        tasks = self._lessons[note.path][1]
        applies = sum((self._by_task[task] for task in tasks), Counter[str]())
        with_it = self._with[note.path]
        without = (applies if tasks else self._all) - self._not_without[note.path]
        return NoteStats(
            path=note.path,
            title=note.title,
            confidence=note.confidence,
            solved_runs=note.solved_runs,
            failed_runs=note.failed_runs,
            reads=self._reads[note.path],
            runs_with=with_it["runs"],
            solved_with=with_it["solved"],
            rate_with=_rate(with_it),
            runs_without=without["runs"],
            solved_without=without["solved"],
            rate_without=_rate(without),
            self_reported=with_it["self_reported"] + without["self_reported"],
            never_read=not self._reads[note.path],
            duplicate_of=duplicate_of,
        )


def _rate(counts: Counter[str]) -> float | None:
    return counts["solved"] / counts["runs"] if counts["runs"] else None


def _duplicates(published: RobotView) -> dict[str, str]:
    """Among global notes. The other layers have one for each task, and those do look alike."""
    rows = sorted(published.notes(layer="global", content=True), key=lambda row: row[0].decision)
    return duplicates(
        {note.path: body_of(to_display(content or b"")) or note.title for note, content in rows}
    )
