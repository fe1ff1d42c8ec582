"""Builds a generation from the stored faces and publishes it, under a lease. Workers run it as a process of its own."""

import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from faceleaf.index import TrainedIndex
from faceleaf.index.shape import FEWEST_FACES, sample_size
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.store import Store, rebuild_trigger
from faceleaf.store.generations import Built, LeaseLost, Placement
from faceleaf.store.lua import BrokenLog
from faceleaf.store.reader import BLOCK_SLOTS, ShardReader
from faceleaf.store.records import Block
from faceleaf.worker.rebuild.lease import LEASE_SECONDS

REST = 3  # times as long as a build took, so that rebuilds take at most a quarter of the time
_COMMIT_SECONDS = 0.5  # far longer than a running worker takes from one shard to the next

# Of a memory budget: what the interpreter and libraries take, and the catalog's share of each face.
_BASE_BYTES = 300 * 2**20
_CATALOG_BYTES = 130
_MOST_INDEX_BYTES = 150
_LEAST_INDEX_BYTES = 80
_TRAINING_OVERHEAD = 5  # training needs about this many times its sample
_SMALLEST_SAMPLE = 4 * FEWEST_FACES
_LEAST_ROOM = 160 * 2**20  # for the libraries that train. With less, loading them can crash or spin for ever


def build(store: Store, token: str, *, room: int | None = None, started: float | None = None) -> int:
    """Returns the new generation's number. Faces that change meanwhile are reassigned by each replica.

    `room` is the memory that it may take. `started` is when its process was started, on the monotonic clock.
    """
    began, settings, states = time.monotonic(), store.head().settings, store.states()
    faces = sum(state.faces for state in states)

    # 1. Train on a sample.
    trained, compiling = TrainedIndex.flat(settings.dim, settings.metric), 0.0
    if faces >= FEWEST_FACES:
        if room is not None and room < _LEAST_ROOM:
            raise MemoryError(f"training needs at least {_LEAST_ROOM >> 20} MiB")
        store.generations.begin_training(token)
        if _is_half_committed(store):  # it may be an erasure, whose faces some shards still hold
            store.generations.note_erasure(store.head().generation, reflected=False)
        trained, compiling = _train(_sample(store, faces, _affordable(settings, faces, room)), settings, faces)
    stored = trained.to_bytes()
    checksum = xxh3_64_intdigest(stored)

    # 2. Choose every face's leaves, a block at a time.
    for reader, number, block in _blocks(store):
        places = np.searchsorted(reader.block_rows(number), block.rows)
        placement = Placement(np.zeros(BLOCK_SLOTS, np.uint64), np.full((BLOCK_SLOTS, trained.copies), -1, np.int32))
        placement.versions[places], placement.leaves[places] = block.versions, trained.assign(block.vectors)
        if not store.generations.extend_lease(token, LEASE_SECONDS):
            raise LeaseLost
        store.generations.write_placement(checksum, reader.shard.number, number, placement)

    # 3. Publish.
    ended = time.monotonic()
    built = Built(
        checksum=checksum,
        faces=faces,
        changes=sum(state.changes for state in states),
        leaves=trained.leaf_count,
        tree=settings.tree,
        memory_budget=settings.memory_budget and int(settings.memory_budget),
        at=time.time(),
        seconds=ended - began,
        rest=REST * (ended - (started or began) - compiling),
        wanted_code_bytes=rebuild_trigger.wanted_code_bytes(settings) if trained.ivf_pq else None,
    )
    number = store.generations.publish(token, stored, built)
    store.generations.keep_placements(checksum, settings.shards)
    return number


def _is_half_committed(store: Store) -> bool:
    """Whether a worker stopped in the middle of a commit, and no other has finished it yet."""
    commits = [state.commit_id for state in store.states()]
    if len(set(commits)) == 1:
        return False
    time.sleep(_COMMIT_SECONDS)
    return commits == [state.commit_id for state in store.states()]


def _blocks(store: Store) -> Iterator[tuple[ShardReader, int, Block]]:
    """Each block has a reader of its own, since under steady ingest the change log leaves an older reader behind.

    A build needs no unbroken history: replicas use its leaves only for faces whose version is unchanged.
    """
    for shard in store.shards:
        number, count = 0, ShardReader(shard, store.settings).block_count
        while number < count:
            reader = ShardReader(shard, store.settings)
            try:
                block = reader.peek(reader.block_rows(number))
            except BrokenLog:
                continue
            yield reader, number, block
            number += 1


def _affordable(settings: GallerySettings, faces: int, room: int | None) -> int:
    """How many faces to train on."""
    limits = [limit - _BASE_BYTES for limit in (settings.memory_budget, room) if limit is not None]
    fitting = [max(_SMALLEST_SAMPLE, limit // (_TRAINING_OVERHEAD * 4 * settings.dim)) for limit in limits]
    return min([sample_size(faces), *fitting])


def _sample(store: Store, faces: int, size: int) -> NDArray[np.float32]:
    sample, rng, count = np.empty((size, store.settings.dim), np.float32), np.random.default_rng(0), 0
    for _, _, block in _blocks(store):
        chosen = block.vectors[rng.random(len(block)) * faces <= size][: size - count]
        sample[count : count + len(chosen)] = chosen
        count += len(chosen)
    return sample[:count]


def _train(sample: NDArray[np.float32], settings: GallerySettings, faces: int) -> tuple[TrainedIndex, float]:
    """Also returns the seconds spent on compiling, which the next build will not spend again."""
    from numba.core.event import install_timer  # not for a small gallery

    from faceleaf.index import train_index

    allowed = None
    if settings.memory_budget:  # two generations' codes are in memory while a replica moves from one to the next
        a_face = (settings.memory_budget - _BASE_BYTES) // faces - _CATALOG_BYTES
        allowed = int(np.clip(a_face // 2, _LEAST_INDEX_BYTES, _MOST_INDEX_BYTES))
    compiling: list[float] = []
    with install_timer("numba:compile", compiling.append):
        trained, _ = train_index(
            sample,
            settings.metric,
            tree=settings.tree,
            max_distance=settings.max_distance,
            recall=settings.recall,
            faces=faces,
            max_bytes_per_face=allowed,
        )
    return trained, sum(compiling)
