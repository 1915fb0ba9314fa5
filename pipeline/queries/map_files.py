"""Reading a floor plan: a Nav2 map.yaml with its image, or an image alone.

The pixels are written out anew, so that nothing else in the file is stored or served.
"""

import io
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
import yaml
from PIL import Image, ImageOps
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from pipeline.events import site
from pipeline.events.errors import InputError, LimitError, validated
from pipeline.events.text import read_text

FILE_BYTES = 256 * 2**20
PIXELS = 64_000_000
_YAML_BYTES = 16 * 2**10
_FORMATS = ("PNG", "PPM", "JPEG", "BMP", "TIFF", "WEBP", "GIF")
_JPEG_QUALITIES = (90, 70)


class Nav2Map(BaseModel):
    """`origin` is the pose of the image's lower left corner: x, y and a yaw in radians.

    The thresholds are left out, since a plan shows its greys as they are.
    """

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    image: str = Field(min_length=1, pattern="^[^\x00]*$")
    resolution: float = Field(gt=0)
    origin: tuple[float, float, float]
    negate: bool = False
    mode: Annotated[
        Literal["trinary", "scale", "raw"], BeforeValidator(lambda text: str(text).lower())
    ] = "trinary"

    @property
    def rotate_degrees(self) -> float:
        return math.degrees(math.remainder(self.origin[2], math.tau))

    def shown(self, image: Image.Image) -> Image.Image:
        """With what is occupied dark, and what is free white."""
        if self.mode == "raw":  # per cent occupied, and unknown above 100
            greys = [round(255 - 2.55 * value) if value <= 100 else 205 for value in range(256)]
            return image.convert("L").point(greys)
        if not self.negate:
            return image
        inverted = ImageOps.invert(image.convert("L"))
        if image.has_transparency_data:
            inverted.putalpha(image.getchannel("A"))
        return inverted


class Encoded(NamedTuple):
    data: bytes
    media_type: str
    width: int
    height: int


def parse_yaml(text: str, name: object) -> Nav2Map:
    try:
        # It gives only text, lists and maps. ROS reads 5e-2 as a number, and YAML 1.1 doesn't.
        fields = yaml.load(text.replace("\t", " "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}," if mark else ""
        raise InputError(f"{name}{place} is not YAML. Give the map.yaml that Nav2 saved.") from None
    if not isinstance(fields, dict):
        raise InputError(f"{name} is not a Nav2 map: it needs image, resolution and origin.")
    known = {key: fields[key] for key in Nav2Map.model_fields if key in fields}
    if not isinstance(known.get("mode", ""), str):
        known["mode"] = ""
    match known.get("origin"):
        case [x, y, "nan" | "-nan"]:  # ROS 1 saves this yaw for a map with no orientation
            known["origin"] = x, y, 0
    return validated(Nav2Map, f"The map {name}", **known)


def read_yaml(path: Path) -> tuple[Nav2Map, Path]:
    """The description, and its image: where it says, or else beside it."""
    with path.open("rb") as file:
        text = read_text(file, path, _YAML_BYTES, "Give the map.yaml that Nav2 saved.")
    found = parse_yaml(text, path)
    # A map that was copied off a robot still names its image by the robot's path.
    places = path.parent / found.image, path.parent / found.image.replace("\\", "/").split("/")[-1]
    if image := next((place for place in places if place.is_file()), None):
        return found, image
    raise InputError(f"{path} names the image {found.image!r}, which is missing. Put it beside it.")


def read_image(path: Path) -> bytes:
    with path.open("rb") as file:
        if len(data := file.read(FILE_BYTES + 1)) > FILE_BYTES:
            raise LimitError(f"{path} is over {FILE_BYTES >> 20} MiB. Crop it or scale it down.")
    return data


def encoded(
    data: bytes, name: object, shown: Callable[[Image.Image], Image.Image] | None = None
) -> Encoded:
    """As a PNG, or as a JPEG if it was one or would be too large."""
    image, was_jpeg = _decoded(data, name)
    image = shown(image) if shown else image
    image.info.clear()
    if not was_jpeg and len(png := _saved(image, "PNG")) <= site.IMAGE_BYTES:
        return Encoded(png, "image/png", *image.size)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB")
    for quality in _JPEG_QUALITIES:
        if len(jpeg := _saved(image, "JPEG", quality=quality)) <= site.IMAGE_BYTES:
            return Encoded(jpeg, "image/jpeg", *image.size)
    raise LimitError(
        f"{name} takes over {site.IMAGE_BYTES >> 20} MiB even as a JPEG. Crop it or scale it down."
    )


def _decoded(data: bytes, name: object) -> tuple[Image.Image, bool]:
    """Upright, with 8 bits a channel, and whether it was a JPEG."""
    too_large = LimitError(
        f"{name} is over {PIXELS:,} pixels, or {site.IMAGE_SIDE:,} on a side. Crop it or scale it "
        "down."
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            file = Image.open(io.BytesIO(data), formats=_FORMATS)
            if file.width * file.height > PIXELS or max(file.size) > site.IMAGE_SIDE:
                raise too_large
            image = ImageOps.exif_transpose(file)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError):
        raise InputError(
            f"{name} is cut short, or is not a PNG, PGM, JPEG, BMP, TIFF, WebP or GIF image. "
            "Export a PDF, SVG or CAD drawing as a PNG first."
        ) from None
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip and not scale
        image = Image.fromarray((np.asarray(image).clip(0, 65_535) >> 8).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA", "F") else "RGB"
    return image.convert(mode + "A" * image.has_transparency_data), file.format in ("JPEG", "MPO")


def _saved(image: Image.Image, format: str, **options: int) -> bytes:
    image.save(out := io.BytesIO(), format, **options)
    return out.getvalue()
