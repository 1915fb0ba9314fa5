"""Timing, arguments and output that the benchmarks share."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

T = TypeVar("T")

TRACKSEAL = (sys.executable, "-m", "pipeline.cli")


def timed(call: Callable[[], T], clock: Callable[[], float] = time.perf_counter) -> tuple[T, float]:
    """The call's result, and its seconds."""
    start = clock()
    return call(), clock() - start


def best_seconds(
    jobs: Mapping[str, Callable[[], object]],
    rounds: int,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """The jobs take turns, so that a busy moment on the machine slows them alike."""
    turns = [{name: timed(job, clock)[1] for name, job in jobs.items()} for _ in range(rounds)]
    return {name: min(turn[name] for turn in turns) for name in jobs}


def new_parser(doc: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)


def print_figures(label: Mapping[str, str], figures: Mapping[str, float], digits: int) -> None:
    rounded = {name: round(value, digits) for name, value in figures.items()}
    print(json.dumps({**label, **rounded}), flush=True)
