"""Each face's packed text, by row."""

from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

_PAGE = 16
_EVERY_PLACE = list(range(_PAGE))
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[bytes]).decode
_EMPTY = _pack([b""] * _PAGE)


class Texts:
    """Neighbouring rows share one object, since Python spends more on an object than a face's text takes."""

    def __init__(self) -> None:
        self._pages: list[bytes] = []

    def __getitem__(self, row: int) -> bytes:
        return _unpack(self._pages[row // _PAGE])[row % _PAGE]

    def put(self, rows: NDArray[np.int64], texts: list[bytes]) -> None:
        numbers, places = rows // _PAGE, (rows % _PAGE).tolist()
        self._pages += [_EMPTY] * (int(numbers.max(initial=-1)) + 1 - len(self._pages))
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))  # of runs within one page
        for number, (start, end) in zip(numbers[starts].tolist(), pairwise([*starts.tolist(), len(rows)]), strict=True):
            page = texts[start:end]
            if places[start:end] != _EVERY_PLACE:
                page = _unpack(self._pages[number])
                for at in range(start, end):
                    page[places[at]] = texts[at]
            self._pages[number] = bytes(memoryview(_pack(page)))  # a copy without the encoder's spare room
