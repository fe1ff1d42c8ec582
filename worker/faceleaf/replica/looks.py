"""The people of one watchlist as the means of their faces, for rules with a false-alert rate.

A *look* is the mean of those of a person's faces that resemble each other. Most people have one. A new beard or a wrong
photo makes a second, so it cannot pull the first away. Vectors are compared by direction here, whatever the metric.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from math import sqrt
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from faceleaf.replica.lookup import Rows
from faceleaf.replica.range_search import Floats, unit

_SAMPLE = 512  # looks that stand for a longer list
_TILE = 4096
_MOST_MEANS = 16  # for one person; each face that fits none of them is a look of its own
_PEOPLE_AT_ONCE = 1024  # alerts wait while so many are put in


class Looks:
    """Follows the watched faces. A *subject* is a person, or a watched face without a name.

    Its owner holds `lock` for every call but `update`, which only the replica's writer makes.
    """

    def __init__(self, dim: int, lock: Lock) -> None:
        self.slots_of: dict[int, set[int]] = {}  # by subject: its watched faces
        self.revision = 0
        self._centre: Floats = np.zeros(dim, np.float32)  # what all the list's photos have in common
        self._lock = lock
        self._means = np.zeros((0, dim), np.float32)
        self._subjects: dict[int, int] = {}  # by row of `_means`
        self._rows_of: dict[int, list[int]] = {}  # by subject
        self._free: list[int] = []
        self._due: set[int] = set()

    def __len__(self) -> int:
        return len(self._subjects)

    @property
    def same_face(self) -> float:
        """The cosine above which two vectors show one face: halfway from that of two strangers to 1.

        Very short vectors often come that close by chance, so for them it is four standard deviations of chance.
        """
        return max((1 + float(self._centre @ self._centre)) / 2, min(0.9, 4 / sqrt(len(self._centre))))

    def join(self, subject: int, slot: int) -> None:
        self.slots_of.setdefault(subject, set()).add(slot)
        self._due.add(subject)

    def leave(self, subject: int, slot: int) -> None:
        self.slots_of[subject].remove(slot)
        if not self.slots_of[subject]:
            del self.slots_of[subject]
        self._due.add(subject)

    def update(self, vectors_of: Callable[[Rows], Floats]) -> None:
        """Work out again the looks of those whose faces have changed, and of nobody else."""
        due, self._due = list(self._due), set()
        for first in range(0, len(due), _PEOPLE_AT_ONCE):
            part = due[first : first + _PEOPLE_AT_ONCE]
            faces = {each: unit(vectors_of(np.array(sorted(self.slots_of.get(each, ())), np.int64))) for each in part}
            others = (self._means[rows[0]] for subject, rows in self._rows_of.items() if subject not in faces)
            changed = (vectors.mean(axis=0) for vectors in faces.values() if len(vectors))
            if people := [*islice(others, _SAMPLE), *islice(changed, _SAMPLE)]:
                self._centre = _common_part(np.array(people))
            means = {subject: list(_means(vectors, self.same_face)) for subject, vectors in faces.items()}
            with self._lock:
                for subject, its_means in means.items():
                    self._replace(subject, its_means)
                self.revision += 1

    def sample(self) -> Floats:
        """Some of the looks, or all of a short list's, in the form in which they are scored."""
        rows = list(islice(self._subjects, 0, None, len(self) // (_SAMPLE + 1) + 1))
        return unit(self._means[rows] - self._centre)

    def above(self, queries: Floats, floor: float) -> Iterator[tuple[NDArray[np.int_], Floats, list[int]]]:
        """In parts: each query whose cosine to a look is above the positive `floor`, that look, and its subject."""
        centre = self._centre
        for first in range(0, len(self._means), _TILE):
            tile = self._means[first : first + _TILE]
            # The centre is taken off inside the products, which saves making a centred copy of the list.
            squares = np.einsum("ij,ij->i", tile, tile) - 2 * tile @ centre + centre @ centre
            products = queries @ tile.T - (queries @ centre)[:, None]
            asked, rows = np.nonzero(products > floor * np.sqrt(np.maximum(squares, 1e-6)))
            live = np.array([first + row in self._subjects for row in rows.tolist()], bool)
            asked, rows = asked[live], rows[live] + first
            if len(asked):
                yield asked, unit(self._means[rows] - centre), [self._subjects[row] for row in rows.tolist()]

    def _replace(self, subject: int, means: list[Floats]) -> None:
        for row in self._rows_of.pop(subject, ()):
            self._means[row] = 0
            del self._subjects[row]
            self._free.append(row)
        for mean in means:
            row = self._free.pop() if self._free else len(self._subjects)
            if row == len(self._means):
                self._means = np.pad(self._means, ((0, row // 4 + 1), (0, 0)))
            self._means[row], self._subjects[row] = mean, subject
            self._rows_of.setdefault(subject, []).append(row)


def _means(faces: Floats, same_face: float) -> Iterator[Floats]:
    """Each look starts from the most typical face that is left, and takes those that resemble it or their mean."""
    for _ in range(_MOST_MEANS):
        if len(faces) < 2:
            break
        typical = int(np.argmax(faces @ faces.mean(axis=0)))
        alike = faces @ faces[typical] > same_face
        alike[typical] = True
        alike |= faces @ unit(faces[alike].mean(axis=0)) > same_face
        yield faces[alike].mean(axis=0)
        faces = faces[~alike]
    yield from faces


def _common_part(people: Floats) -> Floats:
    """Their mean, less the part of it that chance explains (James-Stein). For a short list that is nearly all."""
    mean: Floats = people.mean(axis=0)
    by_chance = float(people.var(axis=0, ddof=1).sum()) / len(people) if len(people) > 1 else np.inf
    return mean * max(0.0, 1 - by_chance / max(float(mean @ mean), 1e-12))
