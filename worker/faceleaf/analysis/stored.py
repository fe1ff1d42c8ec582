"""The faces in blocks read from Redis, as calibration, grouping and erasure take them."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from faceleaf.analysis.trials import Faces
from faceleaf.protocol.replies import Face
from faceleaf.replica.range_search import range_search
from faceleaf.store.records import Block, unpack_text

_FACES_AT_ONCE = 256


def compared_faces(block: Block, now_ms: float, named_only: bool = True) -> Faces:
    faces = Faces(block.headers["id"], block.headers["person"], block.vectors)
    return faces.take(_unexpired(block, now_ms) & ((faces.people != 0) | (not named_only)))


def unnamed_faces(blocks: Iterable[Block], dim: int, now_ms: float) -> tuple[list[Face], NDArray[np.float32]]:
    faces, vectors = [], [np.empty((0, dim), np.float32)]
    for block in blocks:
        rows, texts = np.flatnonzero(_unexpired(block, now_ms) & (block.headers["person"] == 0)), block.texts()
        faces += [unpack_text(texts[row]) for row in rows.tolist()]
        vectors.append(block.vectors[rows])
    return faces, np.concatenate(vectors)


def names_of(blocks: Iterable[Block], keys: Collection[int]) -> dict[int, str]:
    """The people whose names have these hashes."""
    names, wanted = {}, np.array(list(keys), np.uint64)
    for block in blocks:
        people, texts = block.headers["person"], block.texts()
        for row in np.flatnonzero(np.isin(people, wanted)).tolist():
            names[int(people[row])] = str(unpack_text(texts[row]).person)
    return names


def unnamed_lookalikes(
    blocks: Iterable[Block], own: Sequence[NDArray[np.float32]], metric: str, max_distance: float
) -> list[tuple[Face, float]]:
    """Every unnamed face within `max_distance` of one of the `own` vectors, nearest first. Exact, so none is missed."""
    if not (count := sum(map(len, own))):
        return []
    known, found = range_search(own[0].shape[1], metric), []
    known.put(np.arange(count), np.concatenate(own))
    for block in blocks:
        unnamed, texts = np.flatnonzero(block.headers["person"] == 0), block.texts()
        for first in range(0, len(unnamed), _FACES_AT_ONCE):
            rows = unnamed[first : first + _FACES_AT_ONCE]
            # A range of 0 spares listing all the faces that each one matches, when only the nearest is wanted.
            neighbours = zip(rows.tolist(), known.search(block.vectors[rows], 0, None), strict=True)
            found += [(unpack_text(texts[row]), its.nearest) for row, its in neighbours if its.nearest <= max_distance]
    return sorted(found, key=lambda entry: entry[1])


def _unexpired(block: Block, now_ms: float) -> NDArray[np.bool_]:
    deadlines = block.headers["deadline"]
    unexpired: NDArray[np.bool_] = (deadlines == 0) | (deadlines > now_ms)
    return unexpired
