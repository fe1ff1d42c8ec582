"""Loading models: YuNet and SFace, from their makers' Hugging Face repositories or a folder, and a user's own."""

from functools import cache, cached_property
from pathlib import Path

from faceleaf.errors import SetupError
from faceleaf.late_imports import import_lock
from faceleaf.vision import ModelChoice
from faceleaf.vision.detector import Detector
from faceleaf.vision.extractors import Extractor, NetworkExtractor, SFace
from faceleaf.vision.pca import Eigenfaces

YUNET = ("opencv/face_detection_yunet", "face_detection_yunet_2023mar")
SFACE = ("opencv/face_recognition_sface", "face_recognition_sface_2021dec")


class Models:
    """Each is fetched and loaded when first used."""

    def __init__(self, folder: Path | None = None, provider: str | None = None) -> None:
        self._folder, self._provider = folder, provider

    @cached_property
    def detector(self) -> Detector:
        return Detector(self._path(*YUNET), self._provider)

    @cached_property
    def sface(self) -> SFace:
        return SFace(self._path(*SFACE), self._provider)

    def paths(self) -> list[Path]:
        return [self._path(*model) for model in (YUNET, SFACE)]

    def _path(self, repository: str, stem: str) -> Path:
        return _find(self._folder, repository, stem) if self._folder else _download(repository, stem)


_shared_models = cache(Models)


@cache
def load(choice: ModelChoice) -> tuple[Models, Extractor]:
    """Once a process, so that all its cameras share them."""
    models = _shared_models(choice.folder, choice.provider)
    if choice.extractor is None:
        return models, models.sface
    extractor: Extractor
    if choice.extractor.suffix.lower() == ".npz" or _is_zip(choice.extractor):
        extractor = Eigenfaces.load(choice.extractor)
    else:
        extractor = NetworkExtractor(choice.extractor, choice.takes, choice.provider, choice.raw)
    if choice.name:
        extractor.model = choice.name
    return models, extractor


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _find(folder: Path, repository: str, stem: str) -> Path:
    """The full-precision file sorts before its quantised forms."""
    if not (found := sorted(folder.rglob(f"{stem}*.onnx"), key=lambda path: path.name)):
        raise SetupError(f"{folder} holds no {stem}.onnx; get it from https://huggingface.co/{repository}")
    return found[0]


def _download(repository: str, stem: str) -> Path:
    with import_lock:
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
