"""Turning a camera's picture into the small JPEG that the log keeps."""

import io
import threading
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pipeline.events.annotations import IMAGE_BYTES
from pipeline.events.errors import InputError, LimitError
from pipeline.late_imports import IMPORT_LOCK

if TYPE_CHECKING:
    from PIL.Image import Image

FILE_BYTES = 20 * 2**20
PIXELS = 52_000_000
SIDE_PIXELS = 640
_FORMATS = ("PNG", "JPEG", "WEBP")
_QUALITIES = (80, 60, 40, 20, 5)
_ORIENTATION = 0x0112
# Each scan of a progressive JPEG is a pass over all its pixels. Cameras write about ten.
_SCANS = 1000
# One at a time, since a picture at the limit takes some 200 MB once decoded.
_DECODING = threading.Lock()


def small_jpeg(data: bytes, name: str) -> bytes:
    """The picture upright and scaled down, with none of its metadata. `name` is for errors."""
    with IMPORT_LOCK:
        from PIL import Image, ImageOps, UnidentifiedImageError  # slow, and no query needs it

    if len(data) > FILE_BYTES:
        raise LimitError(f"{name} is over {FILE_BYTES >> 20} MiB. Scale it down first.")
    too_large = LimitError(f"{name} has over {PIXELS:,} pixels. Scale it down first.")
    try:
        with _DECODING, Image.open(io.BytesIO(data), formats=_FORMATS) as picture:
            if picture.width * picture.height > PIXELS:
                raise too_large
            if picture.info.get("progressive") and data.count(b"\xff\xda") > _SCANS:
                raise LimitError(f"{name} has over {_SCANS:,} scans. Save it as a baseline JPEG.")
            picture.draft(None, (2 * SIDE_PIXELS, 2 * SIDE_PIXELS))
            shown = Image.fromarray(_eight_bits(picture)) if picture.mode[0] == "I" else picture
            shown = shown.convert("RGBA" if shown.has_transparency_data else "RGB")
            shown.thumbnail((SIDE_PIXELS, SIDE_PIXELS))
            # Only the pixels reach a new image.
            clean = Image.new("RGB", shown.size, "white")
            clean.paste(shown, mask=shown if shown.mode == "RGBA" else None)
            clean.getexif()[_ORIENTATION] = picture.getexif().get(_ORIENTATION, 1)
            ImageOps.exif_transpose(clean, in_place=True)
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is not a PNG, JPEG or WebP image. Convert it to one.") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise InputError(f"{name} is cut short or damaged. Save it again.") from None
    return next(jpeg for q in _QUALITIES if len(jpeg := _encoded(clean, q)) <= IMAGE_BYTES)


def _eight_bits(picture: "Image") -> NDArray[np.uint8]:
    """A depth or thermal camera's 16-bit greys, stretched. Pillow would clip them to white."""
    values = np.asarray(picture)
    return np.asarray(values // (int(values.max()) // 256 + 1), np.uint8)


def _encoded(picture: "Image", quality: int) -> bytes:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()
