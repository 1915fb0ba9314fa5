"""The `link` command: making, listing, undoing and suggesting links."""

from collections.abc import Sequence
from typing import Annotated

import typer

from pipeline.api.results import GAP_S, WITHIN_M, Suggestion
from pipeline.cli.shell import (
    FromOption,
    ToOption,
    command,
    emit,
    emit_table,
    open_store,
    rough_time,
    seconds_option,
    wants_json,
)
from pipeline.events.errors import InputError
from pipeline.events.names import first_few

_LISTED = 10


@command
def link(
    tracks: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATTERN]...", help="Tracks, or patterns such as 'ruview/6*'."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="The link to make, or to add to.")
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Undo the links named, or take out the members named.")
    ] = False,
    suggest: Annotated[
        bool, typer.Option("--suggest", help="Propose pairs to link, and change nothing.")
    ] = False,
    start: FromOption = None,
    end: ToOption = None,
    within: Annotated[
        float | None,
        typer.Option(metavar="M", help=f"With --suggest: the most distance. Default {WITHIN_M:g}."),
    ] = None,
    gap: Annotated[
        float | None, seconds_option(f"With --suggest: the longest silence. Default {GAP_S:g}.")
    ] = None,
) -> None:
    """Join tracks under one name. With no argument, list the links."""
    modes = (name is not None) + undo + suggest
    if modes > 1 or (tracks and not modes):
        raise InputError("Give one of --as NAME, --undo and --suggest.")
    if not suggest and (within is not None or gap is not None):
        raise InputError("--within and --gap go with --suggest.")
    if name is None and not suggest and (start or end):
        raise InputError("--from and --to go with --as or --suggest. A link holds whole tracks.")
    store = open_store()
    if name is not None:
        made = store.link(tracks or (), name, start=start, end=end)
        emit(made, f"{made.name} links {first_few(made.members, _LISTED)}.")
    elif undo:
        for each in store.unlink(tracks or ()):
            emit(each, f"{each.name} no longer links {first_few(each.members, _LISTED)}.")
    elif suggest:
        within_m, gap_s = WITHIN_M if within is None else within, GAP_S if gap is None else gap
        _emit_suggestions(
            store.suggest_links(
                tracks or None, start=start, end=end, within_m=within_m, gap_s=gap_s
            )
        )
    else:
        emit_table(
            store.links(),
            "name",
            ("members", lambda each: ", ".join(each.members)),
            empty="No links. `trackseal link --suggest` proposes some.",
        )


def _emit_suggestions(found: Sequence[Suggestion]) -> None:
    def doubt(each: Suggestion) -> str:
        if each.rivals:
            return f"yes, also fits {', '.join(each.rivals)}"
        return "yes, in a crowd" if each.ambiguous else "no"

    emit_table(
        found,
        ("ends", lambda each: each.track),
        ("starts", lambda each: each.other),
        ("at", lambda each: rough_time(each.ended_ns)),
        ("gap", lambda each: f"{each.gap_s:.1f} s"),
        ("distance", lambda each: f"{each.distance_m:.2f} m"),
        "frame",
        ("ambiguous", doubt),
        empty="No track starts soon after another ends nearby. Try a larger --within or --gap.",
    )
    if found and not wants_json():
        print("Nothing was changed. Link a pair with `trackseal link ENDS STARTS --as NAME`.")
