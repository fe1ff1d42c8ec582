"""Redis: the gallery's faces, their leaves, the change log and the applied offsets."""

from faceleaf.store.store import Store

__all__ = ["Store"]
