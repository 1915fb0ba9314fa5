"""A RuView recording: the messages of its sensing or pose stream, one a line."""

from collections.abc import Iterator

from pipeline.ingest.decoder import Message
from pipeline.ingest.ruview import RuViewDecoder
from replay.readers.interface import Chunk, ReadOptions
from replay.readers.message_log import decoded, logged
from replay.readers.naming import name_tracks
from replay.readers.source import Source

_EMPTY = "RuView saw nobody in this recording: no live message has a person with a position."


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    def chunks() -> Iterator[Chunk]:
        decoder = RuViewDecoder(source.name, source.stem, options.frame, options.metres_per_pixel)
        messages = (
            Message((payload or before).encode(), line=line)
            for line, before, payload in logged(source)
        )
        return decoded(source, decoder, messages, _EMPTY)

    return name_tracks(chunks, options.track, f"{source.stem}/")
