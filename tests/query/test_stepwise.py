"""Exact searches on a replica that keeps only codes."""

from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import numpy as np
import pytest

from faceleaf.query.stepwise import answer_stepwise
from tests.harness import random_faces, wait_for
from tests.replica.replicas import Replicated, search_request

VECTORS = random_faces(9000)
QUERIES = random_faces(3, seed=1)


@pytest.fixture(scope="module")
def on_fetch():
    return []


@pytest.fixture(scope="module")
def replicated(on_fetch):
    def fetch(rows):
        for watcher in on_fetch:
            watcher()
        return VECTORS[rows]

    return Replicated(VECTORS, lambda row: {"person": row % 50 or None, "camera": row % 3}, fetch=fetch)


def stepwise(replicated, requests, has_time=True):
    return answer_stepwise(replicated.replica, replicated.gallery, requests, lambda: has_time)


def test_the_answers_are_those_of_one_whole_scan(replicated):
    choices = [{}, {"k": 300}, {"max_distance": 0.25}, {"by": "person"}, {"filter": {"camera": [1]}, "by": "person"}]
    requests = [search_request(query, exact=True, **options) for query in QUERIES for options in choices]
    requests += [search_request(QUERIES[0], exact=True, filter={"camera": ["nowhere"]})]
    answers = stepwise(replicated, requests)
    assert answers == replicated.answer(requests)
    assert [len(answer.matches) for answer in answers[:2]] == [10, 300]


def test_a_change_is_applied_between_two_blocks(replicated, on_fetch):
    replica, faces_seen = replicated.replica, []
    writer = Thread(target=replica.remove, args=(np.array([8999]),))

    def watch():
        faces_seen.append(replica.catalog.faces)
        if len(faces_seen) == 1:
            writer.start()
            wait_for(replica._writer_waits.locked)

    on_fetch.append(watch)
    (answer,) = stepwise(replicated, [search_request(VECTORS[8999], exact=True, max_distance=0.001)])
    on_fetch.clear()
    assert faces_seen == [9000, 8999, 8999]
    assert answer.matches == []


def test_a_face_that_redis_has_replaced_is_found_once_the_replica_has_it_too():
    row, new, stored, fetched = np.array([7]), QUERIES[:1], VECTORS[:100].copy(), []
    stored[row] = np.nan  # what a fetch gives for a vector that is newer than the replica's fields

    def fetch(rows):
        fetched.append(rows.tolist())
        return stored[rows]

    replicated = Replicated(VECTORS[:100], lambda row: {}, fetch=fetch)
    with ThreadPoolExecutor() as pool:
        scan = pool.submit(stepwise, replicated, [search_request(new[0], exact=True, k=1)])
        wait_for(lambda: [7] in fetched or scan.done())
        replicated.put(row, new, [{"ref": "new"}])
        stored[row] = new
    assert [(match.id, match.ref) for match in scan.result()[0].matches] == [("7", "new")]


def test_it_gives_up_when_nobody_waits_any_more(replicated):
    (answer,) = stepwise(replicated, [search_request(QUERIES[0], exact=True)], has_time=False)
    assert answer.error.code == "overloaded"
