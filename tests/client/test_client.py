"""`Client` and `AsyncClient` against a live worker."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from unittest import mock

import numpy as np
import pytest

from faceleaf import AsyncClient, Client, errors
from faceleaf.client import UnconfirmedWarning, pacing
from faceleaf.local import free_port
from tests.harness import freeze, random_faces, wait_for

FACES = random_faces(300)


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(max_distance=0.01)
    gallery.serve()
    client = gallery.client()
    client.publish({"id": row, "vector": face} for row, face in enumerate(FACES))
    assert client.sync() == []
    return gallery


@pytest.fixture(scope="module")
def client(gallery):
    return gallery.client()


def test_a_search_sees_each_write_before_it(client):
    for number, face in enumerate(random_faces(20, seed=1)):
        client.upsert("moving", face, ref=str(number))
        assert [(match.id, match.ref) for match in client.search(face).matches] == [("moving", str(number))]
    client.delete("moving")
    assert client.search(face).matches == []


def test_flush_gives_another_client_the_same_view(gallery, client):
    (face,) = random_faces(1, seed=2)
    client.upsert(np.int64(9000), face, seen_at=datetime(2026, 1, 1, tzinfo=UTC))
    (match,) = gallery.client().search(face, after=client.flush()).matches
    assert (match.id, match.seen_at) == ("9000", 1_767_225_600_000)


def test_many_requests_in_flight_from_many_threads_each_get_their_own_reply(client):
    with ThreadPoolExecutor(8) as pool:
        futures = list(pool.map(client.submit, FACES))
    assert [future.result().matches[0].id for future in futures] == [str(row) for row in range(len(FACES))]


def test_the_asyncio_client_writes_and_searches(gallery):
    (face,) = random_faces(1, seed=3)

    async def use():
        async with AsyncClient(settings=gallery.settings, timeout=60) as client:
            await client.upsert("async", face, person="p1")
            with pytest.raises(errors.BadVector):
                await client.search([1.0])
            return await asyncio.gather(*map(client.search, [face, *FACES[:100]]))

    assert [reply.matches[0].id for reply in asyncio.run(use())] == ["async", *map(str, range(100))]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"vector": [1.0, 2.0]}, errors.BadVector, "dimension is 16"),
        ({"vector": np.zeros(16)}, errors.BadVector, "zeros"),
        ({"vector": FACES[:2]}, errors.BadVector, "one vector"),
        ({"id": "nobody"}, errors.NotFound, "nobody"),
        ({"vector": FACES[0], "k": 0}, errors.BadField, "k"),
        ({"vector": FACES[0], "filter": {"camra": ["door"]}}, errors.BadField, "camra"),
        ({"vector": FACES[0], "after": [(0, 10**9)], "timeout": 3}, (errors.Stale, errors.Timeout), "after|no reply"),
    ],
)
def test_a_bad_request_raises_a_typed_error(client, options, error, cause):
    with pytest.raises(error, match=cause):
        client.search(**options)


def test_sync_returns_this_clients_refused_writes_once(gallery):
    mine, other = gallery.client(), gallery.client()
    other.upsert("theirs", np.zeros(16))
    other.flush()
    mine.upsert("mine", np.zeros(16))
    assert [(rejection.id, rejection.code) for rejection in mine.sync()] == [("mine", "bad_vector")]
    assert mine.sync() == []


def test_the_asyncio_client_works_outside_a_with_block_and_gives_each_task_its_own_refusals(gallery):
    async def use():
        client, written, asked = AsyncClient(settings=gallery.settings, timeout=60), asyncio.Event(), asyncio.Event()

        async def careless():
            await client.upsert("careless", np.zeros(16))
            written.set()
            await asked.wait()
            return await client.sync()

        async def careful():
            await written.wait()
            await client.delete("none")
            try:
                return await client.sync()
            finally:
                asked.set()

        theirs, ours = await asyncio.gather(careless(), careful())
        assert ([rejection.id for rejection in theirs], ours) == (["careless"], [])
        assert "careless" in [rejection.id async for rejection in client.rejections(since=0, seconds=0)]
        await client.upsert("unread", np.zeros(16))
        with pytest.raises(errors.BadVector, match="unread"):
            await client.close()

    asyncio.run(use())


def test_the_asyncio_client_has_every_method_of_the_blocking_one():
    missing = {name for name in vars(Client) if not name.startswith("_") and not hasattr(AsyncClient, name)}
    assert missing == {"submit"}
    assert {name for name in dir(AsyncClient) if not name.startswith("_")} <= vars(Client).keys()


def test_once_connected_the_asyncio_client_writes_and_searches_without_a_thread(gallery):
    (face,) = random_faces(1, seed=4)

    async def write_and_find(client, name):
        await client.upsert("threadless", face, person="before")
        await client.rename("before", name)
        await client.flush()
        assert await client.verify(name, face)
        assert [each.id for each in await client.faces(name)] == ["threadless"]
        await client.delete("threadless")

    async def use():
        async with AsyncClient(settings=gallery.settings, timeout=60) as client:
            await write_and_find(client, "first")
            with mock.patch.object(asyncio.get_running_loop(), "run_in_executor", side_effect=AssertionError):
                await write_and_find(client, "second")

    asyncio.run(use())


def test_the_blocking_client_works_inside_an_event_loop(client):
    """As in a notebook."""

    async def use():
        return client.search(FACES[3]).matches[0].id

    assert asyncio.run(use()) == "3"


def test_closing_raises_a_refusal_that_nobody_asked_for(gallery):
    with pytest.raises(errors.BadVector, match=r"'blank'.*zeros.*1 more"), Client(settings=gallery.settings) as client:
        client.upsert("blank", np.zeros(16))
        client.upsert("blank", np.zeros(16))
    with pytest.raises(errors.Unavailable, match="closed"):
        client.delete("blank")


def test_closing_is_quiet_once_the_refusals_were_read(gallery, recwarn):
    with Client(settings=gallery.settings) as client:
        client.upsert("blank", np.zeros(16))
        assert [rejection.id for rejection in wait_for(client.refused)] == ["blank"]
        client.delete("blank")
    assert not [warning for warning in recwarn if warning.category is UnconfirmedWarning]


NEVER_CLOSES = """
import atexit, csv, tempfile
atexit.register(print, "an earlier handler")
log, scratch = open("log.txt", "w"), tempfile.NamedTemporaryFile(dir=".")
csv.held_by_a_library = open("library.txt", "w")
from faceleaf import Client
atexit.register(log.write, " and at exit")
log.write("before")
csv.held_by_a_library.write("kept")
Client().upsert("dropped", [0] * 16)
print("the end")
"""


def test_a_program_that_never_closes_fails_for_a_refused_write_and_otherwise_ends_as_usual(gallery, tmp_path):
    command, env = [sys.executable, "-c", NEVER_CLOSES], os.environ | gallery.env
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "the end\nan earlier handler\n")
    assert "refused the write of 'dropped'" in done.stderr and "Traceback" not in done.stderr
    left = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert left == {"log.txt": "before and at exit", "library.txt": "kept"}


def test_publish_waits_for_the_workers_between_windows(gallery, monkeypatch):
    monkeypatch.setattr(pacing, "_FIRST_WINDOW_ROWS", 256)
    client, (worker,), made = gallery.client(), gallery.workers, []
    client.describe()

    def deletes():
        for number in range(3000):
            made.append(number)
            yield {"op": "delete", "id": f"absent {number}"}

    with ThreadPoolExecutor(1) as pool:
        freeze(worker.pid)
        try:
            publishing = pool.submit(client.publish, deletes())
            wait_for(lambda: len(made) >= 512, every=0.01)
            time.sleep(0.3)
            assert len(made) == 512
        finally:
            worker.send_signal(signal.SIGCONT)
        publishing.result()
    assert len(made) == 3000


def test_a_misspelt_field_is_caught_before_it_is_lost(client):
    with pytest.raises(errors.BadField, match="persn"):
        client.upsert("f", FACES[0], persn="p1")
    for event in ({"id": "f", "vector": FACES[0]}, {"op": "label", "id": 0}):  # the label would clear the name
        with pytest.raises(errors.BadField, match="persn"):
            client.publish([event | {"persn": "p1"}])


def test_live_recall_and_the_other_promised_metrics_are_served(gallery, client):
    (worker,) = gallery.workers
    wait_for(lambda: client.search(FACES[0]) and worker.metric("faceleaf_search_recall") == 1)
    wait_for(lambda: worker.metric("faceleaf_faces") == client.describe().faces)
    wait_for(lambda: worker.metric("faceleaf_index_generation") >= 1, seconds=240)
    assert worker.metric("faceleaf_search_seconds_count") > 0
    assert worker.metric("faceleaf_events_total", op="upsert") >= len(FACES)
    assert worker.get("/healthz")[0] == 200


def test_a_request_without_a_worker_times_out(new_gallery):
    with pytest.raises(errors.Timeout, match="faceleaf serve"):
        new_gallery().create(partitions=1).client().search(FACES[0], timeout=0.2)


def test_a_missing_gallery_is_named(new_gallery):
    with pytest.raises(errors.SetupError, match="faceleaf create"):
        new_gallery().client().upsert("f", FACES[0])


def test_a_wrong_address_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(errors.Unavailable, match=address):
        Client(address)


def test_the_client_stays_light_and_needs_nothing_that_windows_lacks(gallery):
    code = """
import os, signal, sys
import concurrent.futures.thread, logging, random, threading  # these ask for themselves whether there is a fork
del os.fork, os.register_at_fork, signal.SIGKILL, signal.SIGHUP
sys.modules.update(fcntl=None, resource=None, termios=None)
from faceleaf import Client
with Client() as client:
    client.describe()
print(*{name.split(".")[0] for name in sys.modules})
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], env=os.environ | gallery.env, text=True).split()
    assert {"kafka", "confluent_kafka"} & set(loaded)
    assert not {"numba", "sklearn", "scipy", "redis", "pyarrow", "cv2"} & set(loaded)


def test_a_program_that_ends_without_closing_its_client_loses_no_write(gallery, client):
    code = """
import threading, time
from faceleaf import Client
client, stalled = Client(), threading.Event()
client.delete("none")
client.flush()
# Holds up the sending thread, as a slow broker would, for longer than kafka-python waits at exit.
stall = lambda _: (stalled.set(), time.sleep(1.3))
core = client._operations._core
core.producer().send(core.topics.replies, b"-", done=stall)
stalled.wait()
client.upsert("unclosed", range(16))
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | gallery.env, check=True, timeout=120)
    client.catch_up()
    assert client.search(id="unclosed").matches[0].id == "unclosed"


def test_a_long_lived_client_recovers_when_the_events_topic_is_made_again(new_gallery):
    gallery = new_gallery().create(partitions=1)
    worker, client = gallery.serve(), gallery.client()
    for row in range(5):
        client.upsert(row, FACES[row])
    client.sync()
    worker.stop()
    gallery.cluster.delete_topics([gallery.topics.events])
    wait_for(lambda: not gallery.cluster.existing([gallery.topics.events]))
    gallery.run("create", status=None)
    gallery.run("reattach", "--yes")
    gallery.serve()
    assert client.search(FACES[4], timeout=4).matches[0].id == "4"
    client.upsert("new", FACES[5])
    assert client.search(FACES[5]).matches[0].id == "new"
