"""Searching a gallery for the faces in a photo."""

from pathlib import Path
from typing import Any, NamedTuple

from faceleaf.client import Client
from faceleaf.late_imports import import_lock
from faceleaf.protocol.replies import Reply
from faceleaf.vision.detector import Detector
from faceleaf.vision.extractors import Extractor, Vector
from faceleaf.vision.photos import Picture
from faceleaf.vision.twins import stored_twins


class Query(NamedTuple):
    label: str
    box: list[int]  # x, y, width and height, in the pixels of the photo as its owner sees it
    vector: Vector
    aligned: Picture


class PhotoSearch:
    """Turns a photo into queries for one gallery, and answers them."""

    def __init__(self, client: Client, detector: Detector, extractor: Extractor) -> None:
        self._client, self._detector, self._extractor = client, detector, extractor

    def queries(self, path: Path) -> list[Query]:
        """From left to right."""
        faces = sorted(self._detector.in_photo(path), key=lambda face: face.box.x)
        self._extractor.check_gallery(self._client)
        labels = [f"{path.name}#{number + 1}" if len(faces) > 1 else path.name for number in range(len(faces))]
        return [
            Query(label, list(map(round, face.box)), self._extractor.embed(face.aligned), face.aligned)
            for label, face in zip(labels, faces, strict=True)
        ]

    def replies(self, queries: list[Query], options: dict[str, Any]) -> list[Reply]:
        options = options | {"model": self._extractor.model}
        return self._client.search_many([query.vector for query in queries], **options)

    def draw(self, queries: list[Query], replies: list[Reply], options: dict[str, Any], out: Path) -> None:
        """Beside `replies`, the sheet shows what an exact search finds."""
        with import_lock:
            from faceleaf.vision.sheet import MOST_QUERIES, Comparison, draw_sheet  # Matplotlib is slow to load

        exact = self.replies(queries[:MOST_QUERIES], options | {"exact": True, "recall": None, "leaves": None})
        rows = [
            Comparison(query.label, query.aligned, best.matches, found.matches)
            for query, best, found in zip(queries, exact, replies, strict=False)
        ]
        gallery, extractor = self._client.describe(), self._extractor

        def is_stored_as(face_id: str, aligned: Picture, ref: str) -> bool:
            return face_id in stored_twins(self._client, gallery, extractor.embed(aligned), ref, extractor.model)

        draw_sheet(rows, self._detector, is_stored_as).save(out)
