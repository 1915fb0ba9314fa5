"""Adding labels, captions and images, and reading an image back."""

import os
from collections.abc import Sequence
from pathlib import Path

from pipeline.events import annotations, images
from pipeline.events.annotations import Caption, Image, Label, unit_vector
from pipeline.events.errors import (
    InputError,
    LimitError,
    NotFoundError,
    VerificationError,
    validated,
)
from pipeline.events.names import encodable
from pipeline.events.topics import Topic
from pipeline.queries.links import member_during
from pipeline.queries.scope import Period, Scope
from pipeline.queries.zones import append_annotations
from pipeline.views.search.annotations import has_room_for_caption, readable
from pipeline.views.search.images import places_of

ImageSource = bytes | str | os.PathLike[str]
_UNCAPTIONED = "camera image"


def label(scope: Scope, track: str, text: str | None) -> None:
    """A link's name labels each of its members."""
    _, names = scope.members(track)
    labels = [validated(Label, "The label", track=name, label=text or None) for name in names]
    append_annotations(scope.view.log, labels)
    scope.view.sync_annotations()


def annotate(
    scope: Scope,
    track: str,
    period: Period,
    text: str | None,
    embedding: Sequence[float] | None,
    image: ImageSource | None = None,
) -> str | None:
    """Return the image's id. A link's caption goes to the member that was seen in the period."""
    if text is None and image is None:
        raise InputError("Give a caption's text, an image, or both.")
    jpeg = None if image is None else _small_jpeg(image)
    reader, names = scope.members(track)
    name = member_during(reader, names, period)
    vector = b"" if embedding is None else unit_vector(embedding)
    fields = {"track": name, "from_ns": period[0], "to_ns": period[1], "embedding": vector}
    if jpeg is None:
        item = validated(Caption, "The caption", **fields, text=text)
    else:
        item = validated(Image, "The caption", **fields, text=text or _UNCAPTIONED, jpeg=jpeg)
    id_ = item.id if isinstance(item, Image) else None
    if id_ and _stored(scope, id_):
        return id_
    if not has_room_for_caption(reader.database, name):
        raise LimitError(
            f"A track holds at most {annotations.CAPTIONS_PER_TRACK:,} captions and images."
        )
    append_annotations(scope.view.log, [item])
    return id_


def read_image(scope: Scope, id_: str) -> bytes:
    scope.view.sync_annotations()
    if found := _stored(scope, id_):
        return found.jpeg
    scope.view.sync_annotations()  # it may just have been erased
    if _offsets(scope, id_):
        raise VerificationError(f"The image {id_} is damaged. `trackseal verify` tells more.")
    raise NotFoundError(f"There is no image {id_[:64]!r}. A search hit lists its images' ids.")


def _offsets(scope: Scope, id_: str) -> list[int]:
    places = places_of(scope.view.database, encodable(id_))
    return [offset for track, offset in places if scope.visible(track)]


def _stored(scope: Scope, id_: str) -> Image | None:
    for offset in _offsets(scope, id_):
        for _, item in readable(scope.view.log.read(Topic.ANNOTATIONS, 0, offset, offset + 1)):
            if isinstance(item, Image) and item.id == id_:
                return item
    return None


def _small_jpeg(image: ImageSource) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return images.small_jpeg(bytes(image), "The image")
    if not isinstance(image, str | os.PathLike):
        raise InputError("An image is a PNG, JPEG or WebP file's path, or its bytes.")
    try:
        with Path(image).expanduser().open("rb") as file:
            data = file.read(images.FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Can't read the image {image}: {error.strerror}.") from None
    return images.small_jpeg(data, str(image))
