"""Each trial in a process of its own: it inherits no cache, and its peak memory is its own."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path

from pipeline.events.errors import LimitError
from replay.gate.trial import Trial, peak_memory_bytes, run_trial

# Loaded once, before the processes fork.
_PRELOADED = [__name__, "pandas", "shapely", "pipeline.kernels.simplify", "pipeline.agents.merger"]


def isolated_trial(exam_file: Path, method: str, model: str, budget_bytes: int) -> Trial:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(measured_trial, exam_file, method, model, budget_bytes).result()
        except BrokenProcessPool:
            raise LimitError(
                f"The process that ran the {method} method died, most likely for lack of memory. "
                "Use fewer tracks or a shorter capture."
            ) from None


def measured_trial(exam_file: Path, method: str, model: str, budget_bytes: int) -> Trial:
    """`exam_file` is one that this run of the gate wrote in its private folder."""
    before = peak_memory_bytes()
    with exam_file.open("rb") as stream:
        trial = run_trial(pickle.load(stream), method, model, budget_bytes)
    return replace(trial, peak_memory_bytes=trial.peak_memory_bytes - before)
