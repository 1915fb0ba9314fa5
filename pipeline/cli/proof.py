"""Commands that check receipts."""

from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from pipeline import Report
from pipeline.cli.shell import command, current_settings, emit, open_store, short_time
from pipeline.events.errors import InputError, TracksealError
from pipeline.keys.pem import keys_in
from pipeline.queries.verification import Required, check_bundle_file

_FAILURES_SHOWN = 20


@command
def verify(
    bundle: Annotated[
        Path | None, typer.Argument(help="A bundle or an incident file. Default: the store.")
    ] = None,
    trust: Annotated[
        list[Path] | None,
        typer.Option(metavar="PUBLIC.pem", help="Trust only these keys, not the store's."),
    ] = None,
    require: Annotated[Required, typer.Option(help="The least verdict that passes.")] = "signed",
    expect_head: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Fail unless the history holds this checkpoint."),
    ] = None,
    each: Annotated[bool, typer.Option("--each", help="List every segment's verdict.")] = False,
) -> None:
    """Check signatures, checkpoints and source rows. Exits 1 if anything fails."""
    heads = expect_head or ()
    if bundle is None:
        report = open_store().verify(trust=trust, require=require, expect_heads=heads, each=each)
    elif keys := keys_in(trust) if trust else current_settings().keyring().public():
        report = check_bundle_file(bundle, keys, require, heads)
        if not (report.passed or trust) and any(key.retired for key in keys):
            with suppress(TracksealError):  # the keys may have no log beside them
                report = open_store().verify(bundle, require=require, expect_heads=heads)
    else:
        raise InputError("No key is trusted here. Give the signer's with --trust PUBLIC.pem.")
    failed = [verdict for verdict in report.verdicts if verdict.verdict == "failed"]
    listed = report.verdicts if each else failed[:_FAILURES_SHOWN]
    lines = [
        f"{v.verdict:8}  {v.id[:12]}  {v.track or ''}  {v.reason or ''}".rstrip() for v in listed
    ]
    summary = {field.name: getattr(report, field.name) for field in fields(report)}
    summary["verdicts"] = report.verdicts if each else failed
    emit(summary, "\n".join([*lines, *report.losses, *report.problems, _outcome(report)]))
    if not report.passed:
        raise typer.Exit(1)


def _outcome(report: Report) -> str:
    heads = "".join(f"\n  head {head}" for head in report.heads)
    lost = f"{report.lost:,} lost, " if report.lost else ""
    return (
        f"{'Passed' if report.passed else 'FAILED'}: {report.segments:,} segments, "
        f"{report.verified:,} verified, {report.signed:,} signed, {report.erased:,} erased, "
        f"{lost}{report.failed:,} failed; coverage {int(report.coverage * 1000) / 10:.1f}%.{heads}"
    )


@command
def receipt(
    id_: Annotated[str, typer.Argument(metavar="ID", help="A receipt's id, or its first digits.")],
) -> None:
    """Check one segment against its source. Exits 1 if it fails."""
    found = open_store().receipt(id_)
    source = found.receipt
    emit(
        found,
        f"{found.verdict}: {source.id} {found.reason or ''}\n"
        f"  track   {found.track}, {short_time(found.first_ns)} to {short_time(found.last_ns)}\n"
        f"  kept    {found.anchors:,} of {found.observations:,} observations"
        f"{' (incompressible at this bound)' if found.incompressible else ''}\n"
        f"  error   {found.error_m:.4g} m and {found.error_s:.4g} s; the bounds are "
        f"{found.policy.max_error_m:g} m and {found.policy.max_error_s:g} s\n"
        f"  source  {source.namespace}.{source.topic}/{source.partition}, offsets "
        f"{source.first_offset} to {source.last_offset}\n"
        f"  root    {source.root}\n"
        f"  key     {source.key_id}",
    )
    if found.verdict == "failed":
        raise typer.Exit(1)


@command
def digest() -> None:
    """Print hashes by which to compare two stores."""
    found = open_store().digest()
    emit(found, f"geometry  {found.geometry}\nsegments  {found.segments}")
