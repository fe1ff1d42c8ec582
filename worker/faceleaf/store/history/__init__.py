"""Past alerts in Redis, whose they are and what was decided about them. See docs/internals/architecture.md."""

from faceleaf.store.history.index import AlertFilter, Page
from faceleaf.store.history.reading import History

__all__ = ["AlertFilter", "History", "Page"]
