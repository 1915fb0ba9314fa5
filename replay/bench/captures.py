"""Each real capture through the gate's short form, by itself.

    python -m replay.bench.captures DATA_FOLDER [--max-error M]

It prints a line for each, with the checks that it fails. A capture with no long track is not held
to the check of compression. The exit code is 1 if any fails.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pipeline.events.errors import TracksealError
from pipeline.events.policy import make_policy
from replay.bench.measuring import new_parser
from replay.gate.run import SHORT, run_gate
from replay.readers.interface import ReadOptions

FOLDERS = ("poses", "ros", "uwb-indoor", "uwb-outdoor", "gpx", "bus", "ais", "ruview")
_OPTIONS = {"raw_uwbtags.csv": ReadOptions(unit="mm", timezone="Europe/Copenhagen")}


def real_captures(folder: Path) -> Iterator[tuple[Path, ReadOptions]]:
    for path in (path for own in FOLDERS for path in sorted((folder / own).glob("*"))):
        if not (path.name.startswith("LICENSE") or path.stem.endswith("_times")):
            times = path.with_stem(f"{path.stem}_times")
            usual = ReadOptions(times=times if times.exists() else None)
            yield path, _OPTIONS.get(path.name, usual)


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("data", type=Path, help=f"holds any of {', '.join(FOLDERS)}")
    parser.add_argument("--max-error", type=float, default=0.1, metavar="M", help="default: 0.1")
    given, failures = parser.parse_args(), 0
    plan = replace(SHORT, scenarios=(), capture_flags=make_policy(max_error_m=given.max_error))
    for path, options in real_captures(given.data):
        try:
            found = run_gate(replace(plan, captures=[path], options=options), lambda _: None)
        except TracksealError as error:
            print(f"not read: {error}", flush=True)
            continue
        failed = [
            f"{check.name} {check.value:.3g} ({check.where})"
            for check in found.checks
            if not check.passed and check.value is not None
        ]
        ratio = found.workloads[0].methods["geometric"].ratio
        verdict = f"FAILS {'; '.join(failed)}" if failed else "passes"
        print(f"{path.name}: {ratio:.3g} times smaller, {verdict}", flush=True)
        failures += bool(failed)
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
