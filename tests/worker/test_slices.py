"""A gallery in slices, beside a twin with the same faces that one worker serves whole."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import msgspec
import pytest

from faceleaf.errors import Unavailable
from faceleaf.jobs.erasure import erase_person
from faceleaf.protocol import codec
from tests.harness import random_faces, wait_for
from tests.worker.search.caller import Caller

FACES = random_faces(120)
EVENTS = [
    {
        "id": f"f{row}",
        "vector": vector.tobytes(),
        "person": f"p{row // 3}" if row < 90 else None,
        "camera": f"c{row % 4}",
    }
    for row, vector in enumerate(FACES)
] + [
    {"op": "watch", "person": "p1", "watchlist": "staff"},
    {"op": "watch", "id": "f100", "watchlist": "seen"},
    {"op": "watch", "id": "f101", "watchlist": "late"},
    {"op": "label", "id": "f101", "person": "p2"},
    {"op": "delete", "id": "f30"},
]


def search(row, **options):
    return {"vector": FACES[row].tobytes(), "max_distance": 2, **options}


REQUESTS = [
    search(0),
    search(6, k=200),
    search(3, k=7, by="person"),
    search(5, filter={"camera": ["c1"], "named": True}),
    search(5, filter={"tags": {"watchlist": "late"}}),
    search(9, exact=True),
    {"vector": FACES[8].tobytes()},
    *({"id": f"f{row}", "max_distance": 2} for row in (10, 11, 30)),
    {"op": "people", "prefix": "p1"},
    {"op": "faces", "person": "p2"},
    {"op": "people", "query": "P2", "watchlist": "late"},
    {"op": "watchlists"},
    {"op": "lists"},
    {"op": "visits", "person": "p2", "max_distance": 0.8, "camera": ["c0", "c1"]},
    {"op": "visits", "id": "f7", "max_distance": 0.8},
    {"op": "visits", "person": "nobody"},
    {"op": "get", "ids": ["f7", "nobody", "f2", "f3", "f7", "f101"]},
    {"op": "describe"},
    {"vector": b"short"},
]


class Served:
    def __init__(self, gallery, *slices):
        self.gallery = gallery.create(partitions=2, max_distance=0.1, alert_cooldown=0)
        self.after = [gallery.send(EVENTS)]
        self.workers = {part: self.start(part) for part in slices}
        self.caller = gallery.enter_context(Caller(gallery))

    def start(self, part):
        return self.gallery.serve("all", "--slice", part, wait=False)

    def ask(self, request):
        def whole(each):
            return each | {"after": self.after, "timeout_ms": 60_000}

        sent = self.caller.send(list(map(whole, request)) if isinstance(request, list) else whole(request))
        return comparable(self.caller.reply(sent))


def comparable(answer):
    if isinstance(answer, dict):
        return {
            key: comparable(value) for key, value in answer.items() if key not in ("took_ms", "behind_ms", "generation")
        }
    if isinstance(answer, list):
        return list(map(comparable, answer))
    return pytest.approx(answer, abs=1e-5) if isinstance(answer, float) else answer


@pytest.fixture(scope="module")
def twins(new_module_gallery):
    twins = Served(new_module_gallery(), "1/2", "2/2"), Served(new_module_gallery(), "1/1")
    for worker in (worker for served in twins for worker in served.workers.values()):
        worker.wait_ready()
    return twins


@pytest.fixture
def sliced(twins):
    return twins[0]


def plain(served, request):
    """Without `approx`, so that it can be the left side of a comparison."""
    return json.loads(json.dumps(served.ask(request), default=lambda near: near.expected))


@pytest.mark.parametrize("request_", [*REQUESTS, REQUESTS], ids=range(len(REQUESTS) + 1))
def test_slices_answer_as_one_worker_does(twins, request_):
    assert plain(twins[0], request_) == twins[1].ask(request_)


@pytest.mark.parametrize(
    "listing",
    [
        {"op": "people", "limit": 7},
        {"op": "faces", "person": "p2", "limit": 1},
        {"op": "visits", "person": "p2", "max_distance": 2, "limit": 7},
    ],
)
def test_so_do_their_pages(twins, listing):
    pages = [{"cursor": None}]
    while len(pages) == 1 or pages[-1]["cursor"]:
        pages.append(twins[1].ask(request := listing | {"cursor": pages[-1]["cursor"]}))
        assert plain(twins[0], request) == pages[-1]
    assert len(pages) > 4


def test_an_erasures_receipt_lists_the_slices_answers(sliced):
    client = sliced.gallery.client()
    client.apply([{"id": "brief", "vector": -FACES[0], "person": "Brief"}])
    until = {copy.place: copy.until for copy in erase_person(client, "Brief").remaining}
    assert until[sliced.gallery.topics.partials]


def test_json_is_answered_in_json_and_counted_once(sliced):
    def answered():
        return sum(worker.metric("faceleaf_requests_total", outcome="ok") for worker in sliced.workers.values())

    gallery, before = sliced.gallery, answered()
    headers = [(codec.CORRELATION_ID, b"json")]
    gallery.send(b'{"op": "describe", "timeout_ms": 60000}', topic=gallery.topics.search, headers=headers)
    (reply,) = wait_for(lambda: [each for each in gallery.records(gallery.topics.replies) if each.headers == headers])
    assert msgspec.json.decode(reply.value)["faces"] == len(FACES) - 1
    assert answered() == before + 1


def test_each_sighting_raises_its_alert_once_wherever_the_face_is(sliced):
    gallery, rows = sliced.gallery, (3, 4, 5, 6, 100, 101)
    for partition in (0, 1):
        sightings = [{"id": f"{partition}-{row}", "vector": FACES[row].tobytes()} for row in (*rows, 20)]
        gallery.send(sightings, partition, gallery.topics.sightings)
    wait_for(lambda: len(gallery.messages(gallery.topics.alerts)) >= 2 * len(rows))
    raised = sorted(
        (alert["sighting"]["id"], alert["match"]["id"]) for alert in gallery.messages(gallery.topics.alerts)
    )
    assert raised == sorted((f"{partition}-{row}", f"f{row}") for partition in (0, 1) for row in rows)
    assert [worker.metric("faceleaf_watched_faces") for worker in sliced.workers.values()] == [8, 8]


def test_nearer_names_a_watched_person_whichever_slice_has_their_face(sliced):
    gallery, client = sliced.gallery, sliced.gallery.client()
    faces, noises = random_faces(12, seed=77).reshape(2, 6, -1)
    doubles = faces + 0.2 * noises
    for kind, vectors in (("banned", faces), ("staff", doubles)):
        client.apply(
            {"id": f"{kind}{at}", "vector": vector, "person": f"{kind}{at}", "tags": {"watchlist": kind}}
            for at, vector in enumerate(vectors)
        )
    wait_for(lambda: all(worker.metric("faceleaf_watched_faces") == 20 for worker in sliced.workers.values()))
    for partition in (0, 1):
        sightings = [{"id": at, "vector": each.tobytes(), "camera": "gate"} for at, each in enumerate(doubles)]
        gallery.send(sightings, partition, gallery.topics.sightings)

    def raised():
        alerts = [each for each in gallery.messages(gallery.topics.alerts) if each["sighting"]["camera"] == "gate"]
        return len(alerts) >= 24 and {(its["match"]["id"], its["nearer"] and its["nearer"]["id"]) for its in alerts}

    assert wait_for(raised) == {
        pair for at in range(6) for pair in ((f"banned{at}", f"staff{at}"), (f"staff{at}", None))
    }


def test_a_missing_slice_is_named_unless_another_set_serves(sliced):
    gallery, client = sliced.gallery, sliced.gallery.client()
    sliced.workers["2/2"].stop()
    with pytest.raises(Unavailable, match="no worker is ready for slice 2/2"):
        client.search(FACES[0])
    assert "No worker is ready for slice 2/2" in gallery.run("status").stdout
    assert "slice 2/2, so requests fail" in gallery.run("doctor", status=1).stdout
    wait_for(lambda: 'faceleaf_slice_missing{gallery="' in sliced.workers["1/2"].get("/metrics")[1])

    sliced.start("1/1").wait_ready()
    wait_for(lambda: 'faceleaf_slice_missing{gallery="' not in sliced.workers["1/2"].get("/metrics")[1])
    assert sliced.ask(search(0))["matches"][0]["id"] == "f0"
    refused = sliced.workers["1/2"].metric("faceleaf_requests_total", outcome="unavailable")
    assert refused == 1


def test_the_number_of_slices_changes_under_traffic_without_an_error(twins):
    served, is_done, seen = twins[1], Event(), []
    gallery, client = served.gallery, served.gallery.client()

    def write_search_and_sight():
        while not is_done.wait(0.05):
            client.upsert(name := f"new-{len(seen)}", face := random_faces(1, seed=1 + len(seen))[0])
            assert [match.id for match in client.search(face).matches] == [name]
            gallery.send({"id": name, "vector": FACES[100].tobytes()}, len(seen) % 2, gallery.topics.sightings)
            seen.append(name)

    with ThreadPoolExecutor(1) as thread:
        traffic, old = thread.submit(write_search_and_sight), list(served.workers.values())
        try:
            for count in 2, 3:
                new = [served.start(f"{number}/{count}") for number in range(1, count + 1)]
                for worker in new:
                    worker.wait_ready()
                for worker in old:
                    worker.stop()
                old, enough = new, len(seen) + 5
                wait_for(lambda enough=enough: traffic.done() or len(seen) >= enough)
        finally:
            is_done.set()
        traffic.result()

    def alerted():  # a partition's next owner repeats what was not committed yet, under the same id
        alerts = gallery.messages(gallery.topics.alerts)
        return sorted({alert["alert_id"]: alert["sighting"]["id"] for alert in alerts}.values())

    wait_for(lambda: set(alerted()) == set(seen))
    assert alerted() == sorted(seen)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--slice", "4/3"], "there is no slice 4 of 3"),
        (["--slice", "0/3"], "there is no slice 0 of 3"),
        (["--slice", "2"], "such as 2/4"),
        (["--slice", "1/2", "--role", "ingest"], "holds no faces"),
        (["--galleries", "Site*"], "no gallery could match"),
        (["--galleries", "*", "--gallery", "one"], "either --gallery or --galleries"),
    ],
)
def test_a_wrong_flag_gets_one_line(sliced, flags, said):
    (line,) = sliced.gallery.run("serve", *flags, status=1).output.splitlines()
    assert said in line
