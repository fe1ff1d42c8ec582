"""Made-up people for the console to show."""

import time
import zlib

from faceleaf.demo.people import drawn_face
from faceleaf.protocol import codec
from faceleaf.protocol.alerts import Alert, Sighting
from faceleaf.store import cameras
from tests.harness import random_faces
from tests.harness.waiting import wait_for

HOUR_MS = 3_600_000
MARKUP = '<img src=x onerror="alert(1)"><b>&amp; #?/%'


def vector_of(who, shot=0):
    """Shots of one person have a similarity of about 0.8."""
    seed = zlib.crc32(who.encode())
    return random_faces(1, 128, seed)[0] + 0.5 * random_faces(1, 128, seed + 1 + shot)[0]


def store(client, who, shots=(0,), named=True, **fields):
    ids = [f"{who}-{shot}" for shot in shots]
    for face_id, shot in zip(ids, shots, strict=True):
        client.upsert(face_id, vector_of(who, shot), person=who if named else None, thumbnail=drawn_face(who), **fields)
    assert client.sync() == []
    return ids


def sight(client, who, camera, **fields):
    client.sight(f"{who}-at-{camera}", vector_of(who, 99), camera=camera, thumbnail=drawn_face(who, "#9aa"), **fields)
    client.flush()


def raise_alerts(gallery, camera, times):
    """A stranger's alert for each time, put on the topic as a worker would. Each sighting's id is its place."""
    for place, at in enumerate(times):
        alert = Alert(f"{camera}-{place}", Sighting(f"n{place}", camera, at), None, at)
        gallery.producer.send(gallery.topics.alerts, codec.encode(alert), partition=0)
    gallery.producer.flush()


def report(client, camera, state, **fields):
    """Sends a heartbeat, and waits until it is stored."""
    client.heartbeat(camera, state, **fields)
    client.flush()
    store = client.open_history().store
    wait_for(lambda: (camera, state) in [(each.camera, each.state) for each in cameras.health(store)])


def now_ms():
    return int(time.time() * 1000)


def people_of(client, ids):
    client.catch_up()
    found = client.stored(ids)
    return [found[face_id][0].person if face_id in found else "gone" for face_id in ids]
