"""Made-up people for the console to show."""

import zlib

from tests.gateway.console.drawn_faces import drawn_face
from tests.harness import random_faces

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


def people_of(client, ids):
    client.catch_up()
    found = client.stored(ids)
    return [found[face_id][0].person if face_id in found else "gone" for face_id in ids]
