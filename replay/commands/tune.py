"""`trackseal tune`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.cli.shell import command, current_settings, emit, print_json, warn
from pipeline.events.names import printable
from pipeline.events.policy import make_policy
from replay.commands.reading import with_reading_flags

if TYPE_CHECKING:
    from replay.readers.interface import ReadOptions
    from replay.tune.search import Tuned, Verdict


def _darwin(flag: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="MetaHarness Darwin")


@command
@with_reading_flags
def tune(
    reading: "ReadOptions",
    capture: Annotated[Path, typer.Argument(metavar="CAPTURE", help="A typical capture.")],
    max_error: Annotated[
        float | None,
        typer.Option(metavar="M", help="The most error you can bear. Default: the policy's."),
    ] = None,
    max_error_s: Annotated[
        float | None,
        typer.Option(metavar="S", help="The same in seconds. Default: the one you set, or 600."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, metavar="N", help="Of the questions.")] = 0,
    genome: Annotated[bool, _darwin("--genome", "Print the genome to search.")] = False,
    evaluate: Annotated[bool, _darwin("--evaluate", "Score the genome on standard input.")] = False,
    winner: Annotated[Path | None, _darwin("--check", "Judge a winner.json.", "FILE")] = None,
) -> None:
    """Find the smallest policy that keeps receipts, determinism and retrieval.

    It prints the trackseal.toml to use, or exits 1 if no policy holds. No store is changed.
    """
    from replay.tune import darwin, search
    from replay.tune.search import judge_for

    if genome + evaluate + (winner is not None) > 1:
        raise typer.BadParameter("give only one of --genome, --evaluate and --check.")
    ceilings = make_policy(max_error_m=max_error, max_error_s=max_error_s)
    rules, candidate = current_settings().policy_rules(), None
    if evaluate:
        candidate = darwin.read_candidate(sys.stdin.buffer, "Standard input")
    elif winner:
        with winner.open("rb") as stream:
            candidate = darwin.read_candidate(stream, str(winner))
    judge = judge_for(capture, reading, rules, ceilings, seed)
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
        emit(tuned, "\n".join(_as_toml(tuned, capture.name)))
        if not tuned.passed:
            raise typer.Exit(1)


def _as_toml(tuned: "Tuned", name: str) -> Iterator[str]:
    """The findings are comments, so that the whole output is a trackseal.toml."""
    low, high = tuned.bounds.lowest, tuned.bounds.highest
    yield (
        f"# {printable(name)}: {low.max_error_m:g} to {high.max_error_m:g} m, "
        f"{low.max_error_s:g} to {high.max_error_s:g} s. Policies tried: {tuned.candidates}."
    )
    yield _comment("Start", tuned.start)
    yield from (_comment("Refused", verdict) for verdict in tuned.refused)
    if tuned.winner and tuned.toml:
        yield _comment("Winner", tuned.winner)
        yield tuned.toml.rstrip()
    else:
        yield "# No policy held, so none is given."


def _comment(role: str, verdict: "Verdict") -> str:
    facts = []
    if verdict.success:
        facts = [
            f"{verdict.compact_bytes:,} bytes, {verdict.ratio:.1f}x",
            f"at least {min(verdict.success.values()):g}% right",
        ]
    bounds = f"{verdict.max_error_m:g} m, {verdict.max_error_s:g} s"
    return printable(f"# {role:8}{bounds}: {'; '.join([*facts, *verdict.regressions])}")
