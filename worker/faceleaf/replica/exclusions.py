"""The look-alikes that operators marked as wrong, in memory for the alert path."""

from collections import defaultdict

from faceleaf.protocol import vectors
from faceleaf.replica.range_search import Floats, distances_to
from faceleaf.store import Store
from faceleaf.store.history import History


class Exclusions:
    """One thread calls `follow`, and any may ask."""

    def __init__(self, dim: int, metric: str) -> None:
        self._dim, self._metric = dim, metric
        self._revision: bytes | None = b""  # none that Redis can have
        self._vectors: dict[tuple[str | None, str | None], Floats] = {}  # replaced, never changed

    def follow(self, store: Store) -> None:
        """Reads them all again if any has changed. They are few, since each took an operator's verdict."""
        history = History(store)
        if (revision := history.exclusions_revision()) != self._revision:
            self.replace([(each.exclusion.person, each.exclusion.id, each.vector) for each in history.exclusions()])
            self._revision = revision

    def replace(self, exclusions: list[tuple[str | None, str, bytes]]) -> None:
        """Each is a person, the face that matched, and the look-alike's vector."""
        packed = defaultdict(list)
        for person, face_id, vector in exclusions:
            packed[_subject(person, face_id)].append(vector)
        self._vectors = {subject: vectors.stack(its, self._dim) for subject, its in packed.items()}

    def lookalikes(self, person: str) -> Floats | None:
        return self._vectors.get(_subject(person, ""))

    def excludes(self, person: str | None, face_id: str, vector: Floats, distance: float) -> bool:
        """Whether the sighting is nearer to a look-alike than `distance`, which is that to the person's own faces."""
        if (lookalikes := self._vectors.get(_subject(person, face_id))) is None:
            return False
        return bool(distances_to(vector, lookalikes, self._metric).min() < distance)


def _subject(person: str | None, face_id: str) -> tuple[str | None, str | None]:
    return person, face_id if person is None else None
