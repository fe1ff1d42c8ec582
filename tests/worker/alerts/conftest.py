import pytest

from tests.harness import wait_for

DIM = 64


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    """Two workers that share the sightings, for each file that asks."""
    gallery = new_module_gallery().create(DIM, partitions=2, max_distance=0.3, alert_cooldown=3600)
    for worker in [gallery.serve(wait=False) for _ in range(2)]:
        worker.wait_ready()

    def both_take_sightings():
        for partition in range(2):
            gallery.send({"id": "nobody", "vector": [1] * DIM}, partition, gallery.topics.sightings)
        return all(worker.metric("faceleaf_sightings_total") for worker in gallery.workers)

    wait_for(both_take_sightings, every=0.3)
    return gallery
