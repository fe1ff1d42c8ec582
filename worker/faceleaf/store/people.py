"""What Redis holds of a person, read a page at a time. A face that changes meanwhile may be missed."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceleaf.store.connect import redis_errors
from faceleaf.store.erasures import Digests, unpack_erasure
from faceleaf.store.faces import time_of
from faceleaf.store.history.tables import read_fields
from faceleaf.store.layouts import NO_SLOT, PERSON_ENTRY
from faceleaf.store.records import Block, key_of
from faceleaf.store.shard import Shard
from faceleaf.store.store import Store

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


def blocks_of(store: Store, person: str) -> Iterator[Block]:
    """The person's faces. One that has just been given another name may be among them."""
    for reader in store.readers():
        for page in named_slots(reader.shard, key_of(person)):
            yield reader.peek_slots(page["slot"].astype(np.int64))


def has_faces(store: Store, person: str) -> bool:
    return any(len(page) for shard in store.shards for page in named_slots(shard, key_of(person)))


def time_of_erasure(store: Store, person: str) -> int | None:
    """When this name was last erased, in epoch milliseconds."""
    return times_of_erasure(store, [person], Digests(store.salt).of_person).get(person)


def times_of_erasure(store: Store, subjects: Iterable[str], digest: Callable[[str], bytes]) -> dict[str, int]:
    """The same for those of these names or face ids that were erased. A former name has the time when it ended."""
    distinct = list(set(subjects))
    found = read_fields(store.redis, store.shards[0].keys["erasures"], list(map(digest, distinct)))
    return {each: time_of(unpack_erasure(its).erased) for each, its in zip(distinct, found, strict=True) if its}
