"""Which slots hold named faces, read from a shard a page at a time. A face that changes meanwhile may be missed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceleaf.store.connect import redis_errors
from faceleaf.store.layouts import NO_SLOT, PERSON_ENTRY
from faceleaf.store.shard import Shard

_PAGE = 2048


def named_slots(shard: Shard, person: int | None = None) -> Iterator[NDArray[Any]]:
    """Pages of `PERSON_ENTRY`, for the person with this key or for everyone."""
    if person is None:
        start, end = b"(" + PERSON_ENTRY.pack(0, NO_SLOT), b"+"  # the key 0 lists watched faces, not a person's
    else:
        start, end = b"[" + PERSON_ENTRY.pack(person, 0), b"[" + PERSON_ENTRY.pack(person, NO_SLOT)
    while True:
        with redis_errors():
            entries = shard.redis.zrangebylex(shard.keys["people"], start, end, 0, _PAGE)
        if entries:
            yield np.frombuffer(b"".join(entries), PERSON_ENTRY.dtype)
        if len(entries) < _PAGE:
            return
        start = b"(" + entries[-1]
