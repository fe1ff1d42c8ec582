"""A photo file as the upright 8-bit colour picture that its owner sees."""

import hashlib
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from faceleaf.errors import BadInput, TooLarge

Picture = NDArray[Any]  # (height, width, 3) bytes: blue, green, red

MAX_PIXELS = 250_000_000  # phones take 200 million
_LONGEST_SIDE = 4096
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM")

pi_heif.register_heif_opener()


def limit_pixels(most: int) -> None:
    """For the whole process."""
    Image.MAX_IMAGE_PIXELS = most // 2  # Pillow warns at this, and refuses at twice this


limit_pixels(MAX_PIXELS)


class BadPhoto(BadInput):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path}: {cause}")


class NoFace(BadPhoto):
    pass


class Photo(NamedTuple):
    picture: Picture
    scale: float  # the picture's size over the file's


def read_photo(path: Path) -> Picture:
    return open_photo(path).picture


def open_photo(path: Path, longest: int = _LONGEST_SIDE) -> Photo:
    """A photo with a side over `longest` is shrunk as it is read."""
    try:
        # Pillow warns of flaws in metadata, which do the picture no harm.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            full_side = max(image.size)
            image.draft(None, _fitted(image.size, longest))
            ImageOps.exif_transpose(image, in_place=True)
            colour = _as_rgb(image)
            colour = colour.resize(_fitted(colour.size, longest), reducing_gap=2)
            return Photo(np.ascontiguousarray(np.asarray(colour)[..., ::-1]), max(colour.size) / full_side)
    except Image.DecompressionBombError:
        raise TooLarge(f"{path}: the photo is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels") from None
    except UnidentifiedImageError:
        cause = f"damaged, or not a photo ({', '.join(_FORMATS)})" if path.stat().st_size else "the file is empty"
        raise BadPhoto(path, cause) from None
    except Exception as error:  # the decoders' errors share no base class
        raise BadPhoto(path, getattr(error, "strerror", None) or f"damaged or cut short ({error})") from None


def photo_id(path: Path) -> str:
    """From the content alone, so that a copied, moved or renamed photo is the same photo."""
    with path.open("rb") as file:
        return f"photo-{hashlib.file_digest(file, 'sha256').hexdigest()[:24]}"


def _fitted(size: tuple[int, int], longest: int) -> tuple[int, int]:
    """No side is left empty, as Pillow's `thumbnail` leaves that of a thin strip."""
    shrink = max(1, max(size) / longest)
    width, height = (max(1, round(side / shrink)) for side in size)
    return width, height


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # deep grey, which `convert` would clip at 255
        levels = np.asarray(image, np.float32).clip(min=0)
        levels *= 255 / (levels.max() or 1)
        image = Image.fromarray(levels.round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
