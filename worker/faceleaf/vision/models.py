"""OpenCV's YuNet and SFace, from their makers' Hugging Face repositories or from a folder."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import cv2

from faceleaf.errors import SetupError
from faceleaf.vision.detector import Detector
from faceleaf.vision.extractors import SFace

Loaded = TypeVar("Loaded")

YUNET = ("opencv/face_detection_yunet", "face_detection_yunet_2023mar")
SFACE = ("opencv/face_recognition_sface", "face_recognition_sface_2021dec")


class Models:
    """Each is fetched and loaded when first used."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    @cached_property
    def detector(self) -> Detector:
        return self._load(Detector, *YUNET)

    @cached_property
    def sface(self) -> SFace:
        return self._load(SFace, *SFACE)

    def paths(self) -> list[Path]:
        return [self._path(*model) for model in (YUNET, SFACE)]

    def _path(self, repository: str, stem: str) -> Path:
        return _find(self._folder, repository, stem) if self._folder else _download(repository, stem)

    def _load(self, kind: Callable[[Path], Loaded], repository: str, stem: str) -> Loaded:
        path = self._path(repository, stem)
        try:
            return kind(path)
        except cv2.error:
            raise SetupError(
                f"OpenCV {cv2.__version__} cannot load {path} ({path.stat().st_size:,} bytes): "
                "it may be cut short, or a Git LFS pointer"
            ) from None


def _find(folder: Path, repository: str, stem: str) -> Path:
    """The full-precision file sorts before its quantised forms."""
    if not (found := sorted(folder.rglob(f"{stem}*.onnx"), key=lambda path: path.name)):
        raise SetupError(f"{folder} holds no {stem}.onnx; get it from https://huggingface.co/{repository}")
    return found[0]


def _download(repository: str, stem: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    name = f"{stem}.onnx"
    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the kinds differ between the hub's versions and HTTP libraries
        cause = str(error.__cause__ or error).strip().partition("\n")[0].removesuffix(": None.")
        raise SetupError(
            f"cannot download {name} from https://huggingface.co/{repository} ({cause}); "
            f"put {YUNET[1]}.onnx and {SFACE[1]}.onnx, or their int8 forms, in a folder, "
            "and name it with FACELEAF_MODELS or --models"
        ) from None
