"""Array types, and arrays that grow without ever needing twice their memory."""

import math
import mmap
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
SignedBytes = NDArray[np.int8]
Shorts = NDArray[np.int16]
Ints = NDArray[np.int32]
Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]
Answer = tuple[Rows, Floats]  # rows and distances, (queries, k) each
Stored = tuple[Floats, Shorts, Floats]  # vectors as floats, or else as 16-bit integers and a scale for each
RowTest = Callable[[Rows], Mask]  # which of these rows a filter lets through

_MOVE_BYTES = 2**24


class Growing:
    """Zeros, aligned to pages, which cost no memory until they are written."""

    def __init__(self, entry_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.array: NDArray[Any] = np.zeros((0, *entry_shape), dtype)
        self._pages = mmap.mmap(-1, 1)

    def reserve(self, entries: int) -> None:
        if entries <= len(self.array):
            return
        shape = (2 * entries, *self.array.shape[1:])
        pages = mmap.mmap(-1, math.prod(shape) * self.array.itemsize, access=mmap.ACCESS_COPY)
        if sys.platform == "linux":
            with suppress(OSError):  # a kernel without huge pages is only slower
                pages.madvise(mmap.MADV_HUGEPAGE)
        old, new = np.frombuffer(self._pages, np.uint8), np.frombuffer(pages, np.uint8)
        for start in range(0, len(old), _MOVE_BYTES):
            if (part := old[start : start + _MOVE_BYTES]).any():
                new[start : start + len(part)] = part
            if sys.platform == "linux":
                self._pages.madvise(mmap.MADV_DONTNEED, start, len(part))
        self._pages, self.array = pages, new.view(self.array.dtype).reshape(shape)


_NO_SHORTS, _NO_SCALES = np.zeros((0, 0), np.int16), np.zeros(0, np.float32)


def as_stored(vectors: Floats) -> Stored:
    return vectors, _NO_SHORTS, _NO_SCALES


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
