"""Past alerts in Redis, with whom they belong to and what was decided about them. docs/architecture.md explains it."""

from faceleaf.store.history.index import AlertFilter, Page
from faceleaf.store.history.reading import History

__all__ = ["AlertFilter", "History", "Page"]
