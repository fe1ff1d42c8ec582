"""Whether a fleet serves whole: writes become searchable, and sightings raise alerts, on every partition."""

from itertools import count

from faceleaf.errors import Overloaded, Stale, Timeout, Unavailable
from tests.faults.rig.events import DIM, NEAR
from tests.faults.rig.traffic import open_client
from tests.harness import random_faces

IDS = [f"probe-{number}" for number in range(16)]  # enough to fall on every partition
WATCHED = "probe"

_VECTORS = random_faces(len(IDS), DIM) - NEAR


class Probe:
    """It writes through long-lived `Client`s, one on each back end, as a user's programs would."""

    def __init__(self, fleet, kafka_clients):
        self._fleet = fleet
        self._clients = [open_client(fleet.gallery, name) for name in kafka_clients]
        self._rounds = count()

    def await_service(self):
        name, fleet = f"round-{next(self._rounds)}", self._fleet
        partitions = fleet.traffic.partitions
        for number, client in enumerate(self._clients):
            rows = range(number, len(IDS), len(self._clients))
            fields = {"person": WATCHED, "tags": {"watchlist": WATCHED}, "ref": name}
            client.publish({"id": IDS[row], "vector": _VECTORS[row], **fields} for row in rows)
        after = [place for client in self._clients for place in client.flush()]

        def searchable(client):
            replies = [client.submit(_VECTORS[0], k=100, max_distance=NEAR, after=after, timeout=2) for _ in partitions]
            try:
                found = [{match.id: match.ref for match in reply.result().matches} for reply in replies]
            except (Stale, Timeout, Overloaded, Unavailable):
                return False
            assert all(each == dict.fromkeys(IDS, name) for each in found), found
            return True

        for client in self._clients:
            fleet.eventually(lambda each=client: searchable(each))
        self.await_alerts()

    def await_alerts(self):
        """After an `await_service`, which stores the watched faces."""
        name, fleet, gallery = f"round-{next(self._rounds)}", self._fleet, self._fleet.gallery
        cameras = {f"{name}-{partition}": partition for partition in fleet.traffic.partitions}
        for camera, partition in cameras.items():
            sighting = {"id": camera, "camera": camera, "vector": _VECTORS[0].tobytes()}
            fleet.traffic.sender.send(gallery.topics.sightings, partition, sighting)

        def alerted():
            return {alert["sighting"]["id"] for alert in gallery.messages(gallery.topics.alerts)}

        fleet.eventually(lambda: cameras.keys() <= alerted())
