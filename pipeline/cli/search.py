"""The `search` command."""

from typing import Annotated

import typer

from pipeline.api.results import PhaseKind, Pick
from pipeline.cli.annotations import EmbeddingOption, read_vector
from pipeline.cli.queries import ZoneOption, receipt_ids
from pipeline.cli.shell import (
    FromOption,
    ToOption,
    TrackOption,
    command,
    duration,
    emit,
    emit_table,
    open_store,
    rough_time,
    wants_json,
    warn,
)
from pipeline.events.errors import InputError

_ROUTE = "Trips through these zones. Give it once for each, in order."


@command
def search(
    text: Annotated[
        str | None, typer.Argument(help="Such as 'waited at the dock for over a minute'.")
    ] = None,
    track: TrackOption = None,
    start: FromOption = None,
    end: ToOption = None,
    zone: ZoneOption = None,
    phase: Annotated[PhaseKind | None, typer.Option(help="Only phases of this kind.")] = None,
    route: Annotated[list[str] | None, typer.Option(metavar="ZONE", help=_ROUTE)] = None,
    after_zone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="What came next after a visit there.")
    ] = None,
    before_zone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="What came just before a visit there.")
    ] = None,
    longer_than: Annotated[
        str | None, typer.Option(metavar="TIME", help="Seconds, or with a unit, as in 5m.")
    ] = None,
    shorter_than: Annotated[str | None, typer.Option(metavar="TIME", help="The same.")] = None,
    pick: Annotated[Pick | None, typer.Option(help="Only that hit of each track.")] = None,
    limit: Annotated[int, typer.Option(help="The most hits to show.")] = 10,
    embedding: EmbeddingOption = None,
) -> None:
    """Find stops, trips and captions, asked in words or with flags."""
    if text and embedding:
        raise InputError("Give either some text or --embedding FILE.")
    vector = read_vector(embedding)
    hits = open_store().search(
        (text or "") if vector is None else vector,
        track=track,
        start=start,
        end=end,
        zone=zone,
        phase=phase,
        route=route,
        after_zone=after_zone,
        before_zone=before_zone,
        longer_than_s=longer_than,
        shorter_than_s=shorter_than,
        pick=pick,
        limit=limit,
    )
    understood = f"Understood as: {hits.understood.text}"
    if wants_json():
        warn(understood)  # the lines on standard output are all hits
    else:
        emit(None, understood)
    for note in hits.understood.notes:
        warn(note)
    emit_table(
        hits,
        ("score", lambda hit: f"{hit.score:.2f}"),
        "track",
        ("from", lambda hit: rough_time(hit.from_ns)),
        ("for", lambda hit: duration(hit.from_ns, hit.to_ns)),
        ("receipts", lambda hit: receipt_ids(hit.receipts)),
        *([("images", lambda hit: " ".join(hit.images))] if any(h.images for h in hits) else []),
        ("caption", lambda hit: hit.text),
        empty="Nothing matches.",
    )
