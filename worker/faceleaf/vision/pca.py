"""The L-K paper's features: principal components of grey, aligned faces, fitted on the user's own photos."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self
from zipfile import BadZipFile

import cv2
import numpy as np
from numpy.typing import NDArray

from faceleaf.errors import BadInput
from faceleaf.late_imports import import_lock
from faceleaf.vision.extractors import Extractor, Vector
from faceleaf.vision.photos import Picture

SIDE = 56
_FORMAT = 1  # stands for `grey_pixels` and the alignment, which a saved extractor depends on


def grey_pixels(aligned: Picture) -> Vector:
    """Equalised, or the first components would describe the light."""
    small = cv2.resize(cv2.cvtColor(aligned, cv2.COLOR_BGR2GRAY), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return cv2.equalizeHist(small).ravel().astype(np.float32)


class Eigenfaces(Extractor):
    """An extractor that projects a face's grey pixels onto fitted components."""

    matching = "--metric l1 --no-threshold"  # no distance tells a stranger from an enrolled person

    def __init__(self, pixels: NDArray[np.integer], mean: Vector, components: Vector) -> None:
        self.pixels = pixels.astype("<i4")
        self.mean = mean.astype("<f4")
        self.components = components.astype("<f4")
        self.dim = len(components)
        content = bytes([_FORMAT]) + self.pixels.tobytes() + self.mean.tobytes() + self.components.tobytes()
        self.model = f"pca{self.dim}-{hashlib.sha256(content).hexdigest()[:16]}"

    @classmethod
    def fit(cls, faces: Sequence[Vector], components: int, pixels: int | Literal["all", "auto"] = "all") -> Self:
        """`faces` come from `grey_pixels`. Fewer faces or pixels than `components` give fewer components."""
        with import_lock:
            from sklearn.decomposition import PCA

        with import_lock:
            from faceleaf.methods import AFDPCFS

        samples = np.unique(np.reshape(faces, (-1, SIDE * SIDE)), axis=0)
        if len(samples) < 2:
            raise BadInput(f"PCA needs at least 2 different faces, and there are {len(samples)}")
        chosen = np.arange(SIDE * SIDE)
        if pixels != "all":
            chosen = AFDPCFS(None if pixels == "auto" else pixels).fit(samples).get_support(indices=True)
        if pixels == "auto" and len(chosen) < components:
            return cls.fit(faces, components, min(components, int(np.ptp(samples, axis=0).astype(bool).sum())))
        pca = PCA(min(components, len(samples) - 1, len(chosen)), random_state=0).fit(samples[:, chosen])
        return cls(chosen, pca.mean_, pca.components_)

    def embed(self, aligned: Picture) -> Vector:
        return np.asarray(self.components @ (grey_pixels(aligned)[self.pixels] - self.mean))

    def save(self, path: Path) -> None:
        """Never replaces a file: a gallery is useless without the extractor that filled it."""
        with path.open("xb") as file:
            np.savez(file, model=self.model, pixels=self.pixels, mean=self.mean, components=self.components)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                extractor = cls(saved["pixels"], saved["mean"], saved["components"])
                if extractor.model == str(saved["model"]):
                    return extractor
        except (BadZipFile, EOFError, KeyError, TypeError, ValueError):
            pass
        raise BadInput(f"{path} is not an extractor as `faceleaf pca` saves it, or is damaged")
