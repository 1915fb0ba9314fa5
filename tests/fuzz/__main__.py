"""Fuzz every parser, guided by coverage. Needs `pip install atheris`.

    python -m tests.fuzz [TARGET...] [--seconds 600] [--out FOLDER]
    python -m tests.fuzz TARGET --again FILE

Only a TracksealError is an acceptable failure. Any other exception, an input that takes 10 s, or
2 GB of memory is a finding: its input is kept in the folder, and the exit code is 1.
"""

import argparse
import hashlib
import re
import subprocess
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

from tests.fuzz.words import WORDS


def targets():
    from tests.fuzz import captures, memory, stored

    return stored.TARGETS | captures.TARGETS | memory.TARGETS


def fuzz(name, seconds, out):
    """Runs until libFuzzer ends the process. It notes each kind of exception once, and goes on."""
    import atheris

    # numba can't compile instrumented code.
    kernels = (Path(__file__).parents[2] / "pipeline/kernels").glob("*.py")
    uses_numba = re.compile(r"import numba|from numba|kernels\.compiling").search
    compiled = [f"pipeline.kernels.{k.stem}" for k in kernels if uses_numba(k.read_text())]
    with atheris.instrument_imports(["pipeline", "replay"], compiled):
        from pipeline.events.errors import TracksealError

        run, seeds = targets()[name]
        (corpus := out / "corpus" / name).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
            with suppress(Exception):  # loads the readers that are imported on demand
                run(seed)

    def one(data):
        try:
            run(data)
        except TracksealError:
            pass
        except Exception as error:
            ours = [f for f in traceback.extract_tb(error.__traceback__) if "site-" not in f[0]]
            kind = f"{type(error).__name__} {ours[-1].filename}:{ours[-1].lineno}"
            path = out / f"finding-{name}-{hashlib.sha256(kind.encode()).hexdigest()[:8]}"
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)

    spelled = ("".join(f"\\x{byte:02x}" for byte in word) for word in WORDS)
    (out / "words").write_text("".join(f'"{word}"\n' for word in spelled))
    flags = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048"]
    flags += [
        f"-artifact_prefix={out}/finding-{name}-",
        f"-dict={out}/words",
        "-print_final_stats=1",
    ]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], one)
    atheris.Fuzz()


def fuzz_each(names, seconds, out):
    share, failed = max(1, -(-seconds // len(names))), False
    for name in names:
        command = [sys.executable, "-m", "tests.fuzz", name, "--child", f"--seconds={share}"]
        child = subprocess.run([*command, f"--out={out}"], capture_output=True)
        log = child.stderr.decode(errors="replace")
        runs = re.search(r"number_of_executed_units: (\d+)", log)
        findings = sorted(out.glob(f"finding-{name}-*"))
        print(
            f"{name:12}{share:5} s{int(runs[1]) if runs else 0:12,} inputs", *findings, flush=True
        )
        if child.returncode or not runs:
            print(log[-2000:])
        failed |= bool(findings or child.returncode or not runs)
    return int(failed)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=600, help="in all")
    parser.add_argument("--out", type=Path, help="keeps findings, and the corpus for the next run")
    parser.add_argument("--again", type=Path, help="run one finding, and show its traceback")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)  # numpy's overflows would reach the terminal
    if given.child:
        return fuzz(given.targets[0], given.seconds, given.out)
    if set(given.targets) - set(targets()) or (given.again and not given.targets):
        parser.error(f"the targets are {', '.join(targets())}")
    if given.again:
        targets()[given.targets[0]][0](given.again.read_bytes())
        return 0
    out = given.out or Path(tempfile.mkdtemp(prefix="trackseal-fuzz-"))
    return fuzz_each(given.targets or list(targets()), given.seconds, out.resolve())


if __name__ == "__main__":
    sys.exit(main())
