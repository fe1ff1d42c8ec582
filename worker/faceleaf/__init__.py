"""Faceleaf: streaming 1:N face search on Kafka and Redis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from faceleaf.late_imports import import_lock

if TYPE_CHECKING:
    from faceleaf.client import AsyncClient, Client
    from faceleaf.index import Index

__all__ = ["AsyncClient", "Client", "Index"]

_HOMES = {"AsyncClient": "faceleaf.client", "Client": "faceleaf.client", "Index": "faceleaf.index"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a camera box never loads the compiler.
    if name not in _HOMES:
        raise AttributeError(f"module 'faceleaf' has no attribute {name!r}")
    with import_lock:
        return getattr(import_module(_HOMES[name]), name)
