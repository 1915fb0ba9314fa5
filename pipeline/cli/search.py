"""Commands about what tracks were doing: phases, labels, captions and search."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.shell import (
    FromOption,
    ToOption,
    TrackArgument,
    TrackOption,
    ZoneOption,
    command,
    duration,
    emit,
    emit_table,
    numbers,
    open_store,
    receipt_ids,
    rough_time,
)
from pipeline.events.errors import InputError
from pipeline.events.text import read_text

EmbeddingOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Your own model's vector, as a JSON list.")
]

_EMBEDDING_BYTES = 2**20


@command
def phases(track: TrackArgument, start: FromOption = None, end: ToOption = None) -> None:
    """List when a track was stationary, moving, turning or unobserved."""
    emit_table(
        open_store().phases(track, start=start, end=end),
        {
            "from": lambda p: rough_time(p.from_ns),
            "for": lambda p: duration(p.from_ns, p.to_ns),
            "kind": lambda p: p.kind,
            "caption": lambda p: p.text,
        },
        empty="No phase. They come from checkpointed data: try `trackseal flush`.",
    )


@command
def label(
    track: TrackArgument,
    text: Annotated[str, typer.Argument(help="Such as 'cart'. Empty takes the label away.")],
) -> None:
    """Say what a track is, for its captions."""
    open_store().label(track, text)
    emit({"track": track, "label": text or None}, f"{track} is labelled {text!r}.")


@command
def annotate(
    track: TrackArgument,
    start: Annotated[str, typer.Option("--from", metavar="TIME", help="The period's start.")],
    end: Annotated[str, typer.Option("--to", metavar="TIME", help="The period's end.")],
    text: Annotated[str, typer.Option(help="What happened, in up to 2,000 characters.")],
    embedding: EmbeddingOption = None,
) -> None:
    """Caption a period of a track, for search."""
    open_store().annotate(track, text, start=start, end=end, embedding=_vector(embedding))
    emit({"track": track, "text": text}, f"The caption is stored for {track}.")


@command
def search(
    text: Annotated[str | None, typer.Argument(help="Such as 'waited at the dock'.")] = None,
    track: TrackOption = None,
    start: FromOption = None,
    end: ToOption = None,
    zone: ZoneOption = None,
    limit: Annotated[int, typer.Option(help="The most hits to show.")] = 10,
    embedding: EmbeddingOption = None,
) -> None:
    """Find phases and captions by their words and meaning."""
    query = _vector(embedding) if text is None else text
    if query is None or (text and embedding):
        raise InputError("Give either some text or --embedding FILE.")
    emit_table(
        open_store().search(query, track=track, start=start, end=end, zone=zone, limit=limit),
        {
            "score": lambda hit: f"{hit.score:.2f}",
            "track": lambda hit: hit.track,
            "from": lambda hit: rough_time(hit.from_ns),
            "for": lambda hit: duration(hit.from_ns, hit.to_ns),
            "receipts": lambda hit: receipt_ids(hit.receipts),
            "caption": lambda hit: hit.text,
        },
        empty="Nothing matches. Zones and labels give the captions their words.",
    )


def _vector(path: Path | None) -> list[float] | None:
    if path is None:
        return None
    with path.open("rb") as file:
        text = read_text(file, path, _EMBEDDING_BYTES, "It should hold one vector.")
    return numbers(text.strip(), f"{path}, the embedding,")
