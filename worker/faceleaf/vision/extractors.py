"""What turns an aligned face into a vector, and the gallery that such vectors need."""

import hashlib
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from faceleaf import limits
from faceleaf.client import Client
from faceleaf.errors import BadInput, NoGallery, WrongModel
from faceleaf.kafka import MissingTopic
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Description
from faceleaf.vision import NetworkInput
from faceleaf.vision.detector import SIDE
from faceleaf.vision.networks import Network, first_line
from faceleaf.vision.photos import Picture

Vector = NDArray[np.float32]
GalleryFacts = Description | GallerySettings  # what a worker says of a gallery, or what its settings topic does

SAME_PERSON = 0.45  # SFace's cosine similarity, among a few faces; a gallery of many needs more

_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


class Extractor(ABC):
    """Turns an aligned face into a vector of one model."""

    model: str
    dim: int
    matching: str  # the flags for its metric and threshold
    is_unit = False  # whether its vectors have length 1

    @abstractmethod
    def embed(self, aligned: Picture) -> Vector: ...

    def create_command(self, gallery: str | None = None) -> str:
        named = f" --gallery {gallery}" if gallery else ""
        return f"faceleaf create{named} --dim {self.dim} {self.matching} --model {self.model}"

    def no_gallery(self, name: str) -> NoGallery:
        return NoGallery(f"there is no gallery {name}; run `{self.create_command(name)}`, then `faceleaf serve`")

    def check_gallery(self, client: Client) -> Description:
        name = client.settings.gallery
        try:
            gallery = client.describe()
        except MissingTopic:
            raise self.no_gallery(name) from None
        self.check_fit(name, gallery)
        return gallery

    def check_fit(self, name: str, gallery: GalleryFacts) -> None:
        """Vectors of two models can be compared, and the result means nothing."""
        if gallery.dim != self.dim or gallery.model not in (None, self.model):
            naming = f" and --extractor-name {gallery.model}" if gallery.model not in (None, SFace.model) else ""
            raise WrongModel(
                f"the gallery {name} holds {gallery.dim} numbers a face from {gallery.model or 'an unnamed model'}, "
                f"not {self.dim} from {self.model}; choose its extractor with --extractor{naming}, "
                f"or run `{self.create_command('NEW')}`"
            )


class NetworkExtractor(Extractor):
    """Any ONNX network that takes one aligned face and gives one vector. Its file states the face's size and layout."""

    matching = "--metric cosine --min-similarity 0.5"

    def __init__(self, path: Path, takes: NetworkInput, provider: str | None = None, raw: bool = False) -> None:
        self._path, self._takes, self.is_unit = path, takes, not raw
        self._network = Network(path, provider)
        self._read_input()
        self.dim = self._count_outputs()

    @cached_property
    def model(self) -> str:  # type: ignore[override]
        """A fingerprint of all that decides the vectors, so that a gallery refuses those of any other network."""
        with self._path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(f"{self._takes.colors} {self._takes.mean:g} {self._takes.std:g} {self.is_unit}".encode())
        return f"onnx{self.dim}-{digest.hexdigest()[:16]}"

    def embed(self, aligned: Picture) -> Vector:
        vector = self._run(aligned).ravel()
        return unit(vector) if self.is_unit else vector

    def _run(self, aligned: Picture) -> Vector:
        """A network that takes a narrower picture, as SphereFace does, gets the middle of the aligned face."""
        margin = max(0, round(SIDE * (1 - self._width / self._height) / 2))
        face = cv2.resize(aligned[:, margin : SIDE - margin], (self._width, self._height))
        if self._channels == 1:
            face = cv2.cvtColor(face, cv2.COLOR_BGR2GRAY)[..., None]
        elif self._takes.colors == "rgb":
            face = face[..., ::-1]
        face = face.transpose(2, 0, 1) if self._has_channels_first else face
        values = (face[None].astype(np.float32) - self._takes.mean) / self._takes.std
        answer = self._network.run(np.ascontiguousarray(values, self._type))
        return np.asarray(answer[self._network.outputs[0]], np.float32)

    def _read_input(self) -> None:
        if len(inputs := self._network.inputs) != 1:
            raise self._unfit(f"it has {len(inputs)} inputs, not one picture")
        shape = [side if isinstance(side, int) else None for side in inputs[0].shape]
        if len(shape) != 4 or not {shape[1], shape[3]} & {1, 3} or inputs[0].type not in _INPUT_TYPES:
            raise self._unfit(f"its input is a {inputs[0].type} of the shape {inputs[0].shape}, not a picture")
        self._has_channels_first, self._type = shape[1] in (1, 3), _INPUT_TYPES[inputs[0].type]
        self._channels, height, width = shape[1:] if self._has_channels_first else (shape[3], *shape[1:3])
        self._height, self._width = height or SIDE, width or SIDE

    def _count_outputs(self) -> int:
        try:
            answer = self._run(np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8))
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise self._unfit(f"it fails on a picture of one face ({first_line(error)})") from None
        if answer.squeeze().ndim != 1 or answer.size > limits.MAX_DIM:
            raise self._unfit(f"its output has the shape {list(answer.shape)}, not 2 to {limits.MAX_DIM:,} numbers")
        if not (np.isfinite(answer).all() and answer.any()):
            raise self._unfit("it gives zeros or NaN for a picture")
        return answer.size

    def _unfit(self, cause: str) -> BadInput:
        return BadInput(f"{self._path} is not a face embedding network: {cause}")


class SFace(NetworkExtractor):
    """The default extractor. Its vectors have length 1, so that a dot product is a cosine similarity."""

    model = "sface"

    def __init__(self, weights: Path, provider: str | None = None) -> None:
        super().__init__(weights, NetworkInput("rgb", mean=0, std=1), provider)


def unit(vector: Vector) -> Vector:
    return np.asarray(vector / (np.linalg.norm(vector) or 1), np.float32)
