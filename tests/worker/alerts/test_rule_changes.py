"""A worker of many galleries reads each one's settings only every few seconds, unless sightings come."""

import time

from faceleaf.client import rules
from faceleaf.kafka import SharedProducer
from faceleaf.replica.metadata import MetadataCache
from faceleaf.worker.alerts.sightings import AlertHelpers, SightingHandler
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.outbox import Outbox
from tests.harness import random_faces
from tests.replica.replicas import Replicated


def test_a_sighting_waits_for_the_rules_to_be_read_again(new_gallery):
    gallery, (known, stranger) = new_gallery().create(partitions=1, max_distance=0.05), random_faces(2)
    state = GalleryState(gallery.name, MetadataCache(gallery.redis, gallery.name))
    state.log_tailer.replica = Replicated(known[None], lambda _: {"watches": ["staff"]}).replica
    state.metadata.read_at -= 1
    rules.add(gallery.cluster, gallery.store(), {"name": "silent", "watchlist": "staff", "silent": True})
    rules.add(gallery.cluster, gallery.store(), {"name": "strangers", "unknown_to": ["staff"]})
    for name, face in (("known", known), ("stranger", stranger)):
        gallery.send({"id": name, "vector": face.tobytes()}, topic=gallery.topics.sightings)

    with SharedProducer(gallery.settings) as producer:
        handler = SightingHandler(gallery.cluster, state, AlertHelpers())
        handler.outbox = Outbox(producer, state)
        handler.open()
        now = time.monotonic()
        handler.submit({0: gallery.records(gallery.topics.sightings)})
        state.freshness.whole_at = time.monotonic()
        handler.poll(now)
        assert state.settings_wanted.is_set() and not handler.committable()
        state.metadata.refresh()
        handler.poll(now)
        handler.outbox.confirm()
    assert [alert["sighting"]["id"] for alert in gallery.messages(gallery.topics.alerts)] == ["stranger"]
