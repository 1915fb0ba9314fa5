"""`trackseal tune`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from pipeline.cli.shell import command, current_settings, emit, print_json, seconds_option, warn
from pipeline.events.policy import make_policy
from replay.commands.reading_flags import with_reading_flags
from replay.readers.interface import ReadOptions


def _darwin(flag: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="MetaHarness Darwin")


@command
@with_reading_flags
def tune(
    capture: Annotated[Path, typer.Argument(metavar="CAPTURE", help="A typical capture.")],
    max_error: Annotated[
        float | None,
        typer.Option(metavar="M", help="The most error you can bear. Default: the policy's."),
    ] = None,
    max_error_s: Annotated[
        float | None,
        seconds_option("The same in seconds. Default: the one you set, or 600."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, metavar="N", help="Of the questions.")] = 0,
    genome: Annotated[bool, _darwin("--genome", "Print the genome to search.")] = False,
    evaluate: Annotated[bool, _darwin("--evaluate", "Score the genome on standard input.")] = False,
    winner: Annotated[Path | None, _darwin("--check", "Judge a winner.json.", "FILE")] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Find the smallest policy that keeps receipts, determinism and retrieval.

    It prints the trackseal.toml to use, or exits 1 if no policy holds. No store is changed.
    """
    from replay.tune import darwin, search  # pyarrow would slow `--help`

    if genome + evaluate + (winner is not None) > 1:
        raise typer.BadParameter("give only one of --genome, --evaluate and --check.")
    ceilings = make_policy(max_error_m=max_error, max_error_s=max_error_s)
    rules, candidate = current_settings().policy_rules(), None
    if evaluate:
        candidate = darwin.read_candidate(sys.stdin.buffer, "Standard input")
    elif winner:
        with winner.open("rb") as stream:
            candidate = darwin.read_candidate(stream, str(winner))
    judge = search.judge_for(capture, reading, rules, ceilings, seed)
    for warning in judge.workload.warnings:
        warn(f"Warning: {warning}")
    if genome:
        print_json(darwin.genome_of(judge.bounds))
    elif evaluate and candidate:
        print_json(darwin.score_card(judge.verdict(candidate)))
    else:
        tuned = search.check(judge, candidate) if candidate else search.search(judge, warn)
        if rules.patterns:
            warn("Warning: your [tracks] rules come before [policy]. Put the result in those.")
        emit(tuned, "\n".join(search.toml_lines(tuned, capture.name)))
        if not tuned.passed:
            raise typer.Exit(1)
