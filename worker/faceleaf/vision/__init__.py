"""From photos and video to face vectors. The modules here need the `vision` extra; this file does not."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from faceleaf.errors import SetupError

PHOTO_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .jfif .jpe .jpeg .jpg .mpo .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)


class NetworkInput(NamedTuple):
    """How a network takes a picture: each level, from 0 to 255, as (level - mean) / std. The defaults are ArcFace's."""

    colors: str = "rgb"
    mean: float = 127.5
    std: float = 127.5


class ModelChoice(NamedTuple):
    """Which models turn pictures into vectors, and where they run."""

    folder: Path | None = None  # with YuNet and SFace
    extractor: Path | None = None  # in place of SFace
    name: str | None = None  # the extractor's, as its gallery knows it
    takes: NetworkInput = NetworkInput()
    raw: bool = False  # the network's vectors keep their length
    provider: str | None = None  # of ONNX Runtime


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES


def require_extra() -> None:
    if not all(map(find_spec, ("av", "cv2", "huggingface_hub", "onnx", "onnxruntime", "pi_heif", "PIL"))):
        raise SetupError(
            "photos and cameras need the vision extra: install Faceleaf again with it, "
            "as in pip install 'PATH[vision]', where PATH is its checkout or wheel"
        )
