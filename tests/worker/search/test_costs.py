"""Which requests are long scans. That follows from what the search will do, not from how it was asked for."""

from types import SimpleNamespace

import pytest

from faceleaf.protocol.requests import read_request
from faceleaf.replica.freshness import Freshness
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.fleet import Fleet
from faceleaf.worker.search import costs
from faceleaf.worker.search.answering import Answerer
from faceleaf.worker.search.jobs import Job
from tests.harness import random_faces
from tests.replica.replicas import Replicated, search_request

FACES = random_faces(600)
VERIFY = {"filter": {"person": ["7"]}, "k": 1, "exact": True}


@pytest.fixture(scope="module")
def replicas():
    def describe(row):
        return {"person": row // 3, "camera": "door"}

    return {"kept": Replicated(FACES, describe), "budget": Replicated(FACES, describe, fetch=FACES.__getitem__)}


def is_long(replicated, *requests, recall=0.99):
    asked = [read_request(each if "op" in each else each | {"vector": FACES[0].tobytes()}) for each in requests]
    gallery = replicated.gallery.model_copy(update={"recall": recall})
    return costs.time_cost(Job(None, 0, [], dict(enumerate(asked))), gallery, replicated.replica) >= costs.LONG_SCAN


@pytest.mark.parametrize("vectors", ["kept", "budget"])
@pytest.mark.parametrize(
    ("options", "recall", "long"),
    [
        ({}, 0.99, False),
        ({}, 1, True),
        ({"recall": 1}, 0.99, True),
        ({"exact": True}, 0.99, True),
        ({"leaves": 10**6}, 0.99, True),
        ({"recall": 0.9}, 1, False),
        ({"leaves": 8}, 1, False),
        ({"filter": {"camera": ["door"]}}, 1, True),
        ({"filter": {"camera": ["roof"]}}, 1, False),
        (VERIFY, 0.99, False),
        ({"k": 101}, 0.99, True),
        ({"op": "people"}, 0.99, True),
        ({"op": "describe"}, 1, False),
    ],
)
def test_in_a_large_gallery_a_search_costs_by_the_faces_that_it_compares(
    replicas, monkeypatch, vectors, options, recall, long
):
    monkeypatch.setattr(costs, "_FEW_FACES", len(FACES) - 1)
    assert is_long(replicas[vectors], options, recall=recall) == long


def test_a_scan_of_a_small_gallery_is_quick_unless_it_reads_redis(replicas):
    assert [is_long(replicas[vectors], {}, recall=1) for vectors in ("kept", "budget")] == [False, True]


def test_an_array_costs_what_its_requests_do(replicas):
    assert [is_long(replicas["kept"], *[{}] * count) for count in (256, 257)] == [False, True]


@pytest.mark.parametrize(("vectors", "first_batch"), [("kept", 16), ("budget", 1)])
def test_exact_searches_of_several_callers_share_a_scan_of_memory(replicas, vectors, first_batch):
    gallery = SimpleNamespace(
        metadata=SimpleNamespace(settings=replicas[vectors].gallery),
        replica=replicas[vectors].replica,
        freshness=Freshness(),
        is_recent=lambda: True,
        fleet=Fleet(),
        metrics=Metrics(),
    )
    jobs = [Job(None, 0, [None], {0: search_request(face, exact=True)}) for face in FACES[:20]]
    Answerer(gallery, None, None).answer_part(jobs, has_time=lambda: True)
    assert [job.answers[0].matches[0].id for job in jobs if not job.open] == list(map(str, range(first_batch)))
    assert [job.has_started for job in jobs] == [not job.open for job in jobs]
