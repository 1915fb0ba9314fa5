"""Track names for captures whose ids are only unique within the file."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from replay.readers.interface import Chunk


def name_tracks(
    read: Callable[[], Iterator[Chunk]], given: str | None, prefix: str = ""
) -> Iterator[Chunk]:
    """The chunks of `read()`, whose tracks start with `prefix`, under the name that a user gave.

    It names a capture's only track. With several it takes the place of `prefix`, so that two
    objects are never merged.
    """
    if given is None:
        return read()
    if _has_several(read()):
        return renamed(read(), lambda track: f"{given}/{track.removeprefix(prefix)}")
    return renamed(read(), lambda _: given)


def renamed(chunks: Iterator[Chunk], name: Callable[[str], str]) -> Iterator[Chunk]:
    for chunk in chunks:
        rejects = [
            reject.model_copy(update={"track": name(reject.track)}) if reject.track else reject
            for reject in chunk.rejects
        ]
        yield Chunk(replace(chunk.batch, tracks=tuple(map(name, chunk.batch.tracks))), rejects)


def _has_several(chunks: Iterator[Chunk]) -> bool:
    seen: set[str] = set()
    for chunk in chunks:
        seen.update(chunk.batch.tracks)
        if len(seen) > 1:
            return True
    return False
