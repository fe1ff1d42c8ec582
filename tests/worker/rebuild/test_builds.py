"""Builders on a real Redis. No worker runs, so each test decides when a build happens."""

import subprocess
import time
from contextlib import ExitStack, closing

import msgspec
import psutil
import pytest
from pydantic import SecretStr

from faceleaf.index import TrainedIndex
from faceleaf.index.reflection import reflects
from faceleaf.local import Child
from faceleaf.store import keys, rebuild_trigger
from faceleaf.store.connect import connect
from faceleaf.store.rebuild_trigger import holds_erased, note_erased
from faceleaf.store.view import ShardView
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.rebuild import builder, lease
from faceleaf.worker.rebuild.builder_process import OUTAGE_STATUS, BuildOrder
from faceleaf.worker.rebuild.rebuilds import Rebuilds, _Running
from faceleaf.worker.turns import Turns
from tests.harness import random_faces, wait_for
from tests.store.feed import Feed

DIM = 64
FACES = random_faces(1000, DIM)
FRAMES = random_faces(1, DIM, seed=1) + 0.4 * random_faces(300, DIM, seed=2)


def upserts(prefix, vectors, **fields):
    return [{"id": f"{prefix}{number}", "vector": vector.tobytes(), **fields} for number, vector in enumerate(vectors)]


def new_feed(redis):
    feed = Feed(redis, shards=2, dim=DIM, metric="cosine", max_distance=0.2, memory_budget="512MiB")
    feed.run(*upserts("face", FACES), *upserts("frame", FRAMES, person="regular"))
    return feed


@pytest.fixture(scope="module")
def redis(server_settings):
    with closing(connect(server_settings)) as redis:
        yield redis


@pytest.fixture(scope="module")
def feed(redis):
    return new_feed(redis)


@pytest.fixture
def store(feed):
    build(feed.store)
    return feed.store


@pytest.fixture
def settings(server_settings, store):
    return server_settings.model_copy(update={"gallery": store.gallery})


def build(store, **options):
    with lease.hold(store.generations) as token:
        return builder.build(store, token, **options)


def published(store):
    return TrainedIndex.from_bytes(store.generations.trained_index(store.head().built.checksum))


def while_training(monkeypatch, action):
    """Once, after the builder has read its sample."""
    train = builder._train

    def interrupted(*arguments):
        monkeypatch.setattr(builder, "_train", train)
        action()
        return train(*arguments)

    monkeypatch.setattr(builder, "_train", interrupted)


def test_erasing_someone_whom_a_centre_reflects_is_owed_a_rebuild_until_that_ends(redis, monkeypatch):
    feed = new_feed(redis)
    store = feed.store
    feed.run({"op": "label", "id": "face0", "person": "seen once"})
    build(store)
    feed.run({"op": "erase", "person": "seen once"})
    assert not holds_erased(store.head())
    feed.run({"op": "erase", "person": "regular"})
    head = store.head()
    assert holds_erased(head)
    assert rebuild_trigger.progress(head, head.built.changes, now=head.built.at + head.built.rest + 1) >= 1
    meanwhile = []
    while_training(monkeypatch, lambda: meanwhile.append(holds_erased(store.head())))
    build(store)
    assert (meanwhile, holds_erased(store.head())) == ([True], False)
    assert not reflects(published(store), FRAMES, 0.2)


def test_a_build_that_has_read_the_erased_faces_does_not_count(store, monkeypatch):
    while_training(monkeypatch, lambda: note_erased(store, FACES[:1]))
    build(store)
    assert holds_erased(store.head())
    build(store)
    assert not holds_erased(store.head())


def test_nor_does_one_that_began_while_a_dead_workers_erasure_was_half_committed(redis, monkeypatch):
    feed = new_feed(redis)

    def die_at_the_second_shard(*_):
        raise InterruptedError

    with monkeypatch.context() as patched, pytest.raises(InterruptedError):
        patched.setattr(ShardView, "commit_prepared", die_at_the_second_shard)
        feed.run({"op": "erase", "person": "regular"})
    assert "regular" in feed.names().values()
    build(feed.store)
    feed.take_over()
    feed.finish()
    assert holds_erased(feed.store.head())
    build(feed.store)
    assert not holds_erased(feed.store.head())
    assert not reflects(published(feed.store), FRAMES, 0.2)


def test_an_index_that_was_published_during_the_check_counts_as_unchecked(store):
    store.generations.note_erasure(store.head().generation - 1, reflected=False)
    assert holds_erased(store.head())


def test_a_budgeted_build_finishes_though_the_change_log_moves_on(feed, store, monkeypatch):
    before = store.head().generation

    def ingest():
        feed.run(*upserts("later", random_faces(40, DIM, seed=3)))
        for shard in store.shards:  # as after millions of changes
            assert store.redis.xtrim(shard.keys["log"], maxlen=1, approximate=False)

    while_training(monkeypatch, ingest)
    assert build(store) == before + 1
    checksum = store.head().built.checksum
    placements = [store.generations.placement(checksum, shard, 0, builder.BLOCK_SLOTS) for shard in range(2)]
    assert sum((placement.leaves[:, 0] >= 0).sum() for placement in placements) == len(feed.faces())
    assert published(store).leaf_count > 1


def test_a_build_earns_a_rest_of_three_times_its_whole_run(store):
    build(store, started=time.monotonic() - 100)
    built = store.head().built
    assert built.rest == pytest.approx(3 * (100 + built.seconds), rel=0.01)


def test_the_sample_suits_the_room(store):
    settings = store.settings.model_copy(update={"dim": 512, "memory_budget": None})
    roomy, tight = (builder._affordable(settings, 10**6, room) for room in (None, 2**30))
    assert roomy == 2**18
    assert 2**28 < 5 * tight * 512 * 4 < 2**30


def test_a_builder_with_no_room_for_its_libraries_gives_up_before_it_loads_them(store):
    with pytest.raises(MemoryError):
        build(store, room=50 * 2**20)


def test_damage_can_be_reported_in_a_generation_that_an_older_version_built(store):
    key = keys.key(store.gallery, "gallery")
    fields = msgspec.json.decode(store.redis.hget(key, "built"))
    del fields["rest"], fields["wanted_code_bytes"]
    store.redis.hset(key, "built", msgspec.json.encode(fields))
    assert store.generations.report_damage(store.head().built)


class Metadata:
    """As a worker's cache whose head has not been refreshed."""

    def __init__(self, store):
        self.store, self.head = store, store.head()

    def current(self):
        return self


def builders_of(store):
    return [child for child in psutil.Process().children() if child.cmdline()[-1:] == [store.gallery]]


def test_of_several_workers_one_starts_a_builder_and_it_has_their_settings(store, settings, monkeypatch):
    """The protocol comes from `--config` and the password from a variable, which alone is a bad setting."""
    monkeypatch.setenv("FACELEAF_KAFKA_PASSWORD", "hunter2")
    filed = {"kafka_security_protocol": "SASL_SSL", "kafka_sasl_mechanism": "PLAIN", "kafka_username": "worker"}
    settings = settings.model_copy(update=filed | {"kafka_password": SecretStr("hunter2")})
    before = store.head().generation
    store.generations.report_damage(store.head().built)
    with ExitStack() as stack:
        workers = [
            stack.enter_context(closing(Rebuilds(settings, Metadata(store), Metrics(), Turns()))) for _ in range(3)
        ]
        for worker in workers:
            worker.poll()
        (process,) = builders_of(store)
        assert not any(secret in " ".join(process.cmdline()) for secret in ("hunter2", "redis://"))
        wait_for(lambda: workers[0].poll() and not workers[0]._running, seconds=240)
        assert store.head().generation == before + 1
        for worker in workers:  # their cached heads still say that it is due
            worker.poll()
        assert not builders_of(store)
        assert not store.generations.is_leased()


@pytest.mark.parametrize(("status", "rests"), [(1, True), (OUTAGE_STATUS, False)])
def test_a_failed_build_earns_a_rest_too_unless_a_server_was_at_fault(store, settings, status, rests):
    with closing(Rebuilds(settings, Metadata(store), Metrics(), Turns())) as rebuilds:
        process = Child(["sh", "-c", f"exit {status}"], stdout=subprocess.PIPE)
        process.wait()
        rebuilds._report(_Running(process, store, BuildOrder(settings, "", started=time.monotonic() - 100)))
        assert (rebuilds._paused_until - time.monotonic() > 290) == rests


def test_a_stopping_worker_ends_its_builder_and_frees_the_lease(store, settings):
    store.generations.report_damage(store.head().built)
    with closing(Rebuilds(settings, Metadata(store), Metrics(), Turns())) as rebuilds:
        rebuilds.poll()
        assert builders_of(store) and store.generations.is_leased()
    assert not builders_of(store) and not store.generations.is_leased()
