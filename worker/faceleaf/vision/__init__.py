"""From photos and video to face vectors. The modules here need the `vision` extra; this file does not."""

from importlib.util import find_spec
from pathlib import Path

from faceleaf.errors import SetupError

PHOTO_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .jfif .jpe .jpeg .jpg .mpo .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES


def require_extra() -> None:
    if not all(map(find_spec, ("cv2", "huggingface_hub", "pi_heif", "PIL"))):
        raise SetupError(
            "photos and cameras need the vision extra: install Faceleaf again with it, "
            "as in pip install 'PATH[vision]', where PATH is its checkout or wheel"
        )
