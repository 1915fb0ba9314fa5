"""One run of one method on one workload."""

import hashlib
import resource
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pipeline.api.admin import open_admin
from replay.gate import baselines
from replay.gate.baselines import Access
from replay.gate.method import Event, Footprint, Method, errors_m, errors_s, overstated
from replay.gate.questions import Question
from replay.gate.semantic import WORDINGS, Description
from replay.gate.stored import Stored, fresh_settings, index_bytes, replay_into
from replay.gate.workload import Workload

# How many answers are checked for raised confidence, over all tracks.
_CLAIMS = 6000


@dataclass(frozen=True)
class Exam:
    """A workload and its questions. `history` is for the method that ranks rows by their use."""

    workload: Workload
    questions: Sequence[Question]
    descriptions: Sequence[Description] = ()
    history: Sequence[Access] = ()


@dataclass(frozen=True)
class Fidelity:
    """Over every observation. `dropped_tracks` have no row left, and so no error to count."""

    kept: int
    dropped_tracks: int
    max_error_m: float
    mean_error_m: float
    max_error_s: float
    answers_checked: int
    confidence_raised: int


@dataclass
class Marks:
    """By kind of question: whether each answer was right, and how long it took."""

    right: dict[str, list[bool]] = field(default_factory=dict)
    latency_ms: dict[str, list[float]] = field(default_factory=dict)
    last_occurrence_misses_s: list[float] = field(default_factory=list)
    digest: str = ""

    @property
    def success(self) -> dict[str, float]:
        return {kind: 100 * sum(own) / len(own) for kind, own in self.right.items()}

    @contextmanager
    def timing(self, kind: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.latency_ms.setdefault(kind, []).append(1000 * (time.perf_counter() - start))


@dataclass(frozen=True)
class Trial:
    """`peak_memory_bytes` is read after the questions, before the measuring adds to it."""

    footprint: Footprint
    marks: Marks
    peak_memory_bytes: int
    fidelity: Fidelity
    write_s: float
    index_s: float = 0.0
    receipt_coverage: float = 0.0
    embedding_model: str | None = None


def run_trial(exam: Exam, method: str, model: str = "none", budget_bytes: int = 0) -> Trial:
    """`model` is for the hybrid, and `budget_bytes` for compaction by score."""
    if method != "hybrid":
        exam = replace(exam, descriptions=[d for d in exam.descriptions if d.kind in WORDINGS])
    if method in ("geometric", "hybrid"):
        return _through_the_pipeline(exam, model if method == "hybrid" else None)
    start = time.perf_counter()
    if method == "dense":
        tables, footprint = baselines.dense(exam.workload)
    else:
        tables, footprint = baselines.by_score(exam.workload, exam.history, budget_bytes)
    write_s = time.perf_counter() - start
    marks = _examine(exam, tables, lambda description: description.ask_parsed(tables))
    return Trial(footprint, marks, peak_memory_bytes(), _fidelity(exam.workload, tables), write_s)


def peak_memory_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def points_lost(success: Mapping[str, float], against: Mapping[str, float]) -> tuple[float, str]:
    """The most points lost on any kind of question in `against`, and that kind."""
    kind = max(against, key=lambda kind: against[kind] - success[kind])
    return round(against[kind] - success[kind], 6), kind


def _through_the_pipeline(exam: Exam, model: str | None) -> Trial:
    workload = exam.workload
    with TemporaryDirectory(prefix="trackseal-gate-") as folder:
        settings, start = fresh_settings(workload, Path(folder), model), time.perf_counter()
        footprint, written = replay_into(settings, workload), time.perf_counter()
        with open_admin(settings) as store:
            loaded, indexed = Stored(store, workload).build_index(), time.perf_counter()
        footprint = replace(footprint, index_bytes=index_bytes(settings))
        # Opened again, so that the questions find nothing in its caches.
        with open_admin(settings) as store:
            stored = Stored(store, workload)

            def find(asked: Description) -> Event | None:
                if model is None:
                    return asked.ask_parsed(stored)
                return stored.search(asked.text, asked.from_ns, asked.to_ns)

            marks, peak = _examine(exam, stored, find), peak_memory_bytes()
            fidelity, seconds = _fidelity(workload, stored), (written - start, indexed - written)
            return Trial(footprint, marks, peak, fidelity, *seconds, stored.coverage(), loaded)


def _examine(exam: Exam, method: Method, find: Callable[[Description], Event | None]) -> Marks:
    marks, replies = Marks(), hashlib.sha256()
    for question in exam.questions:
        with marks.timing(question.kind):
            reply = question.ask(method)
        miss = question.miss(reply)
        marks.right.setdefault(question.kind, []).append(miss <= question.tolerance)
        if question.kind == "last_occurrence":
            marks.last_occurrence_misses_s.append(miss)
        replies.update(repr(reply).encode())
    for description in exam.descriptions:
        with marks.timing(description.kind):
            found = find(description)
        marks.right.setdefault(description.kind, []).append(description.is_met_by(found))
        replies.update(repr(found).encode())
    marks.digest = replies.hexdigest()
    return marks


def _fidelity(workload: Workload, method: Method) -> Fidelity:
    random, observations = np.random.default_rng(0), workload.observations
    kept = dropped = measured = checked = raised = 0
    worst_m = total_m = worst_s = 0.0
    for key, line in workload.lines.items():
        rows = line.rows
        if not (lines := method.kept(key)):
            dropped += 1
            continue
        kept_ns = np.sort(np.concatenate([own.rows.t_ns for own in lines]))
        metres = errors_m(rows, lines)
        worst_m, total_m = max(worst_m, float(metres.max())), total_m + float(metres.sum())
        worst_s = max(worst_s, float(errors_s(rows, kept_ns).max()))
        # At observations, at kept ones, and at any time, which includes the gaps.
        share = 1 + _CLAIMS * len(rows) // observations // 3
        anywhere = random.integers(*line.period, share, endpoint=True)
        times = [random.choice(rows.t_ns, share), random.choice(kept_ns, share), anywhere]
        claims = method.claims(key, np.sort(np.concatenate(times)))
        raised += overstated(rows, kept_ns, claims)
        kept, measured = kept + len(kept_ns), measured + len(rows)
        checked += len(claims.t_ns)
    return Fidelity(kept, dropped, worst_m, total_m / max(measured, 1), worst_s, checked, raised)
