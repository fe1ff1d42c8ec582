"""The face index, an IVF-PQ with exact re-ranking: arrays in, arrays out, no I/O."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from faceleaf.index.audit import Auditor
from faceleaf.index.core import Index
from faceleaf.index.trained import TrainedIndex
from faceleaf.late_imports import import_lock

if TYPE_CHECKING:
    from faceleaf.index.redundancy import Redundancy
    from faceleaf.index.training import Build, train_index
    from faceleaf.index.tree import TreeLimits
    from faceleaf.index.warming import warm_up

__all__ = ["Auditor", "Build", "Index", "Redundancy", "TrainedIndex", "TreeLimits", "train_index", "warm_up"]

_HOMES = {
    "Build": "training",
    "Redundancy": "redundancy",
    "TreeLimits": "tree",
    "train_index": "training",
    "warm_up": "warming",
}


def __getattr__(name: str) -> Any:
    # These modules import Numba, which a small gallery never needs.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with import_lock:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
