"""Run the crash suite on a broker of its own: python -m infra.crashes --runs 30"""

import argparse
import json
import shutil
import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from infra.broker import new_broker
from infra.crashes.trial import Outcome, Plan, Trial
from infra.launchers import LaunchError


def run_seed(seed: int) -> Outcome:
    """Print the run's plan and outcome as a line of JSON. A failed run's files are kept."""
    folder = Path(tempfile.mkdtemp(prefix=f"trackseal-crash-{seed}-"))
    plan = Plan.of(seed)
    with new_broker(folder / "broker") as broker:
        outcome = Trial(broker, folder, plan).run()
    kept = {"kept": str(folder)} if outcome.breaches else {}
    print(json.dumps(asdict(plan) | asdict(outcome) | kept), flush=True)
    if not kept:
        shutil.rmtree(folder)
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser("python -m infra.crashes", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="the first run's; the rest count up")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        outcomes = [run_seed(seed) for seed in range(options.seed, options.seed + options.runs)]
    except LaunchError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    failed = sum(bool(outcome.breaches) for outcome in outcomes)
    if waits := sorted(seconds for outcome in outcomes for seconds in outcome.resumed_s):
        print(f"Work resumed {waits[0]} to {waits[-1]} s after each of {len(waits)} timed kills.")
    print(f"{len(outcomes) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
