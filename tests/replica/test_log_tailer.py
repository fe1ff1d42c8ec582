"""What answers while a replica is loaded again."""

import gc
import time
import weakref

import pytest

from faceleaf.replica.freshness import Freshness
from faceleaf.replica.log_tailer import LogTailer
from faceleaf.replica.metadata import MetadataCache
from faceleaf.store.lua import BrokenLog
from tests.harness import random_faces, wait_for

FACES = random_faces(20)


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(partitions=1, shards=2)
    gallery.serve("ingest")
    gallery.send([{"id": row, "vector": face.tobytes()} for row, face in enumerate(FACES)])
    wait_for(lambda: len(gallery.stored()) == len(FACES))
    return gallery


@pytest.fixture
def following(gallery):
    metadata, freshness = MetadataCache(gallery.redis, gallery.name), Freshness()
    log_tailer = LogTailer(metadata, freshness)
    log_tailer.step()
    freshness.note_ends(time.monotonic(), {0: 1})
    wait_for(lambda: log_tailer.step() and freshness.is_recent(time.monotonic(), 600))
    return log_tailer, metadata, freshness


def test_answers_go_on_while_the_memory_budget_is_turned_on_and_off(gallery, following):
    log_tailer, metadata, freshness = following
    for budget, keeps_vectors in [("1GiB", False), ("off", True)]:
        gallery.run("configure", "--memory-budget", budget)
        metadata.refresh()
        steps = 0
        while log_tailer.replica.index.keeps_vectors != keeps_vectors:
            log_tailer.step()
            steps += 1
            assert freshness.is_recent(time.monotonic(), 600)
            assert log_tailer.replica.index.search(FACES[3], 1, 0.001)[0].min() >= 0
        assert steps > 1, "no search came during the load"
    assert freshness.losses == 0


def test_a_replaced_replica_is_freed_without_the_garbage_collector(gallery, following, request):
    log_tailer, metadata, _ = following
    gc.disable()
    request.addfinalizer(gc.enable)
    for budget in "1GiB", "off":
        replaced = [
            weakref.ref(part) for part in (log_tailer.replica, log_tailer.replica.index, log_tailer.replica.catalog)
        ]
        gallery.run("configure", "--memory-budget", budget)
        metadata.refresh()
        while log_tailer.replica is replaced[0]():
            log_tailer.step()
        assert [part() for part in replaced] == [None] * 3


def test_a_replica_whose_log_is_broken_answers_no_request_but_stays_for_alerts(gallery, following):
    log_tailer, _, freshness = following
    old, whole_at = log_tailer.replica, freshness.whole_at
    gallery.send([{"id": row, "vector": face.tobytes(), "camera": "new"} for row, face in enumerate(FACES)])
    wait_for(lambda: all(face.camera for face, _ in gallery.stored().values()))
    for shard in gallery.store().shards:
        gallery.redis.xtrim(shard.keys["log"], maxlen=1, approximate=False)
    with pytest.raises(BrokenLog):
        log_tailer.step()
    assert not freshness.is_recent(time.monotonic(), 600)
    assert (log_tailer.replica, old.catalog.faces, len(old.index), freshness.whole_at) == (old, 20, 0, whole_at)

    log_tailer.step()
    log_tailer.step()
    assert len(log_tailer.replica.index) == 20
    assert not freshness.is_recent(time.monotonic(), 600), "it has reached no sample taken since the loss"
    freshness.note_ends(time.monotonic(), {0: 2})
    wait_for(lambda: log_tailer.step() and freshness.is_recent(time.monotonic(), 600))
