"""`trackseal gate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.shell import command, current_settings, emit, warn
from pipeline.events.policy import make_policy
from replay.commands.reading_flags import with_reading_flags
from replay.readers.interface import ReadOptions


@command
@with_reading_flags
def gate(
    captures: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[CAPTURE]...", help="Real captures to measure as well."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For the report and the JSON.")
    ] = Path("gate-report"),
    short: Annotated[
        bool, typer.Option("--short", help="Two hours, two runs, and no latency check.")
    ] = False,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32, metavar="N", help="Of the scenarios and questions.")
    ] = 0,
    max_error: Annotated[
        float | None, typer.Option(metavar="M", help="The captures' bound. Default: the policy's.")
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Measure Trackseal against the baselines, and exit 1 unless every check holds.

    It works in temporary stores, and takes only the policy and the embedding model from yours.
    """
    from replay.gate import report, run  # matplotlib and pyarrow would slow `--help`

    settings = current_settings()
    plan = replace(
        run.SHORT if short else run.FULL,
        seed=seed,
        captures=captures or (),
        options=reading,
        rules=settings.policy_rules(),
        capture_flags=make_policy(max_error_m=max_error),
        embedding_model=settings.embedding_model,
    )
    report.check_folder(output)
    findings = run.run_gate(plan, warn)
    page = report.write_report(findings, output)
    emit(findings, f"{report.summary(findings)}\nThe report: {page}")
    if not findings.passed:
        raise typer.Exit(1)
