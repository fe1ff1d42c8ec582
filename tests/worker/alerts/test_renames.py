"""A sighting that is checked while the replica holds half of a rename. The test stands in for the log tailer."""

import time
from unittest.mock import Mock

import numpy as np
import pytest

from faceleaf.replica.freshness import Freshness
from faceleaf.replica.metadata import MetadataCache
from faceleaf.worker.alerts.sightings import AlertHelpers, SightingHandler
from tests.harness import random_faces, wait_for
from tests.replica.replicas import Replicated

FACES = random_faces(4)


@pytest.mark.parametrize("is_second_check", [False, True])
def test_a_rename_during_a_check_hides_no_match(new_gallery, is_second_check):
    gallery = new_gallery().create(partitions=1, max_distance=0.05)
    replicated, freshness = Replicated(FACES, lambda row: {"person": f"p{row}"}), Freshness()
    state = Mock(topics=gallery.topics, replica=replicated.replica, freshness=freshness)
    state.metadata = MetadataCache(gallery.redis, gallery.name)
    handler = SightingHandler(gallery.cluster, state, AlertHelpers())
    handler.outbox = Mock()
    handler.open()

    def poll_until(is_done):
        wait_for(lambda: handler.poll(time.monotonic()) and is_done())

    gallery.send({"id": "seen", "vector": FACES[0].tobytes()}, topic=gallery.topics.sightings)
    handler.submit({0: gallery.records(gallery.topics.sightings)})
    if is_second_check:
        poll_until(handler.committable)
    replicated.watch({"p0": ["banned"], "p1": ["banned"]})
    freshness.whole_at = time.monotonic()
    replicated.watch({"renamed": ["banned"], "p1": ["banned"]}, whole=True)
    poll_until(lambda: handler.committable() and not handler._rereader.spans)
    assert (handler.committable(), handler.outbox.answer.call_count) == ({0: 0}, 0)

    replicated.put(np.array([0]), FACES[:1], [{"person": "renamed"}])
    freshness.whole_at = time.monotonic()
    poll_until(lambda: handler.committable() == {0: 1})
    assert [call.args[1].match.person for call in handler.outbox.answer.call_args_list] == ["renamed"]
