"""The routines that every index needs: in NumPy at first, and compiled once something else has needed the compiler.

So a small gallery is searched at once, and never imports Numba.
"""

from collections.abc import Callable

import numpy as np

from faceleaf.index import portable
from faceleaf.index.widths import LANES
from faceleaf.late_imports import import_lock

normalise = portable.normalise
compare_all = portable.compare_all
in_order = portable.in_order
scan_bytes: Callable[..., int] | None = None  # NumPy has no fast product of bytes


def use_kernels() -> None:
    """Each kernel is run before it takes over, so that no other thread's search waits for the compiler."""
    global normalise, compare_all, in_order, scan_bytes
    if in_order is not portable.in_order:
        return
    with import_lock:
        from faceleaf.index import byte_scan, exact

    vectors, rows = np.ones((1, LANES), np.float32), np.zeros(1, np.int64)
    exact.normalise(vectors, True)
    exact.nearest(vectors, vectors, rows, 1, False)
    numbers, facts, words = (np.zeros((0, 0, 0), kind) for kind in (np.uint8, np.float32, np.uint32))
    byte_scan.scan_bytes(numbers, facts, words, vectors[:0], np.zeros((0, 2), np.int64))
    scan_bytes = byte_scan.scan_bytes
    normalise, compare_all, in_order = exact.normalise, exact.compare_all, exact.in_order
