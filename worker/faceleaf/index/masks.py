"""From a column of values to the mask that a search takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceleaf.index import portable
from faceleaf.index.arrays import Mask
from faceleaf.late_imports import import_lock

_kernels: dict[np.dtype[Any], Any] = {}


def mark_within(values: NDArray[Any], lows: NDArray[Any], highs: NDArray[Any], mask: Mask) -> None:
    """Set `mask` where a value is in one of the closed ranges. This never waits for the compiler."""
    plain = lows.dtype == highs.dtype == values.dtype and all(a.flags.carray for a in (values, lows, highs, mask))
    kernel = _kernels.get(values.dtype) if plain else None
    (kernel or portable.mark_within)(values, lows, highs, mask)


def use_kernel() -> None:
    """Compile for keys and for times. Other columns stay with NumPy."""
    with import_lock:
        from faceleaf.index import ranges

    for values in (np.zeros(1, np.uint64), np.zeros(1, np.float64)):
        ranges.mark_within(values, values, values, np.zeros(1, bool))
        _kernels[values.dtype] = ranges.mark_within
