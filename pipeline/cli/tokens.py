"""`trackseal token`: make, list and revoke the tokens of the HTTP API."""

import time
from contextlib import closing
from typing import Annotated

import typer

from pipeline.cli.shell import Group, current_settings, emit, emit_table, warn, whole_second
from pipeline.events.errors import InputError
from pipeline.events.times import length_s
from pipeline.keys.tokens import EVERYTHING, Role, Tokens

app = Group(help="Make, list and revoke tokens for the HTTP API.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what holds it. Decisions record this name.")],
    role: Annotated[list[Role], typer.Option(help="May be repeated. operate includes the rest.")],
    track: Annotated[
        list[str] | None, typer.Option(help="Only tracks that match. May be repeated.")
    ] = None,
    robot: Annotated[
        list[str] | None, typer.Option(help="Only these robots' memory. May be repeated.")
    ] = None,
    cell: Annotated[str | None, typer.Option(help="The cell that a planner explores.")] = None,
    expires: Annotated[str, typer.Option(help="Its lifetime: 30s, 45m, 12h, 90d or 2w.")] = "90d",
) -> None:
    """Make a token, and print its secret once."""
    with closing(_tokens()) as tokens:
        token, secret = tokens.create(
            name,
            role,
            _seconds(expires),
            tracks=track or EVERYTHING,
            robots=robot or EVERYTHING,
            cell=cell,
        )
    emit({"token": secret, **dict(token)}, secret)
    warn(f"Keep it now: only its hash is stored. It expires at {whole_second(token.expires_ns)}.")


@app.command("list")
def list_tokens() -> None:
    """List the tokens, without their secrets."""
    with closing(_tokens()) as tokens:
        now_ns = time.time_ns()
        rows = [{**dict(token), "state": token.state(now_ns)} for token in tokens.all()]
    emit_table(
        rows,
        ("name", lambda row: row["name"]),
        ("state", lambda row: row["state"]),
        ("roles", lambda row: ", ".join(row["roles"])),
        ("tracks", lambda row: ", ".join(row["tracks"])),
        ("robots", lambda row: ", ".join(row["robots"])),
        ("cell", lambda row: row["cell"] or ""),
        ("expires", lambda row: whole_second(row["expires_ns"])),
        empty="No tokens yet. Make one with: trackseal token create NAME --role read",
    )


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="The token's name.")]) -> None:
    """End a token now, in running servers too, with the cells' tokens that it asked for."""
    with closing(_tokens()) as tokens:
        emit(tokens.revoke(name), f"Revoked {name}.")


def _tokens() -> Tokens:
    settings = current_settings()
    return Tokens(settings.store, settings.namespace)


def _seconds(text: str) -> float:
    if (seconds := length_s(text)) is None:
        raise InputError(f"--expires {text[:40]!r} is not a lifetime. Give 45m, 12h, 90d or 2w.")
    return seconds
