"""Run the crash suite on Kafka of its own: python -m infra.crashes --runs 30 --brokers 3"""

import argparse
import json
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from infra.broker import new_broker
from infra.cluster import Cluster
from infra.crashes.trial import Outcome, Plan, Trial
from infra.launchers import LaunchError

_RUNS_ON_A_BROKER = 5


def run_seeds(seeds: range, brokers: int) -> Iterator[Outcome]:
    """Print each run's plan and outcome as a line of JSON. After a failure, the files are kept."""
    folder, failed = Path(tempfile.mkdtemp(prefix="trackseal-crashes-")), False
    try:
        # A killed broker checks all that it holds as it restarts, so take a new one now and then.
        for first in seeds[::_RUNS_ON_A_BROKER]:
            data = folder / f"kafka-{first}"
            with Cluster(data) if brokers > 1 else new_broker(data) as kafka:
                for seed in range(first, min(first + _RUNS_ON_A_BROKER, seeds.stop)):
                    plan = Plan.of(seed, brokers)
                    outcome = Trial(kafka, folder / f"seed-{seed}", plan).run()
                    print(json.dumps(asdict(plan) | asdict(outcome)), flush=True)
                    failed |= bool(outcome.breaches)
                    yield outcome
    finally:
        if failed:
            print(f"The brokers' data and the workers' output are in {folder}.", file=sys.stderr)
        else:
            shutil.rmtree(folder)


def main() -> int:
    parser = argparse.ArgumentParser("python -m infra.crashes", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="the first run's; the rest count up")
    parser.add_argument("--brokers", type=int, choices=[1, 3], default=1)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        seeds = range(options.seed, options.seed + options.runs)
        outcomes = list(run_seeds(seeds, options.brokers))
    except LaunchError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    failed = sum(bool(outcome.breaches) for outcome in outcomes)
    if waits := sorted(seconds for outcome in outcomes for seconds in outcome.resumed_s):
        print(f"Work resumed {waits[0]} to {waits[-1]} s after each of {len(waits)} timed kills.")
    slowest_s = max((outcome.slowest_query_s for outcome in outcomes), default=0)
    unanswered = sum(outcome.failed_queries for outcome in outcomes)
    queries = sum(outcome.queries for outcome in outcomes)
    print(f"Of {queries} queries, {unanswered} failed, and the slowest took {slowest_s} s.")
    print(f"{len(outcomes) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
