"""Commands that describe tracks with words and images."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.shell import TIME_HELP, TrackArgument, command, emit, numbers, open_store
from pipeline.events.errors import InputError
from pipeline.events.text import read_text
from pipeline.export.target import open_target

EmbeddingOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Your own model's vector, as a JSON list.")
]
_EMBEDDING_BYTES = 2**20


@command
def annotate(
    track: TrackArgument,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="The period's start.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="The period's end.")
    ] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help=f"A moment. {TIME_HELP}")] = None,
    text: Annotated[
        str | None, typer.Option(help="What happened, in up to 2,000 characters.")
    ] = None,
    image: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A PNG, JPEG or WebP frame. A small copy is kept."),
    ] = None,
    embedding: EmbeddingOption = None,
) -> None:
    """Caption a period of a track for search, with words, a camera frame or both."""
    if at is not None and start is None and end is None:
        start = end = at
    elif at is not None or start is None or end is None:
        raise InputError("Give either --at TIME, or both --from and --to.")
    id_ = open_store().annotate(
        track, text, start=start, end=end, embedding=read_vector(embedding), image=image
    )
    what = f"The image {id_}" if id_ else "The caption"
    emit({"track": track, "text": text, "image": id_}, f"{what} is stored for {track}.")


@command
def image(
    id_: Annotated[
        str, typer.Argument(metavar="ID", help="As `annotate` or a search hit gave it.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The JPEG to write.")
    ],
) -> None:
    """Save an image that `annotate` kept."""
    jpeg = open_store().image(id_)
    with open_target(output) as sink:
        sink.write(jpeg)
    emit({"image": id_, "path": output, "bytes": len(jpeg)}, f"Wrote {output}.")


def read_vector(path: Path | None) -> list[float] | None:
    if path is None:
        return None
    with path.open("rb") as file:
        text = read_text(file, path, _EMBEDDING_BYTES, "It should hold one vector.")
    return numbers(text.strip(), f"{path}, the embedding,")
