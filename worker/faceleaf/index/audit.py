"""Live recall, from exact re-checks of sampled searches."""

from collections import deque

from numpy.typing import ArrayLike

from faceleaf.index.core import Index


class Auditor:
    def __init__(self, window: int = 2000) -> None:
        self._recent: deque[tuple[int, int]] = deque(maxlen=window)

    def check(
        self, index: Index, queries: ArrayLike, k: int = 10, max_distance: float | None = None, recall: float = 0.99
    ) -> tuple[int, int]:
        planned = index.search(queries, k, max_distance, recall)[0]
        exact = index.search(queries, k, max_distance, exact=True)[0]
        pairs = [(len((set(a) & set(b)) - {-1}), int((b >= 0).sum())) for a, b in zip(planned, exact, strict=True)]
        self._recent.extend(pairs)
        return sum(found for found, _ in pairs), sum(expected for _, expected in pairs)

    @property
    def samples(self) -> int:
        return len(self._recent)

    @property
    def recall(self) -> float | None:
        recent = list(self._recent)
        expected = sum(expected for _, expected in recent)
        return sum(found for found, _ in recent) / expected if expected else None
