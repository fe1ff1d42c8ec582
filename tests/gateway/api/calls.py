"""What the tests of the API send and look up again and again."""

import base64
import secrets

import numpy as np

from tests.harness.waiting import wait_for

DIM = 128
JPEG = b"\xff\xd8\xff" + bytes(range(200))
PICTURE = base64.b64encode(JPEG).decode()


def vector():
    return np.random.default_rng().standard_normal(DIM).round(4).tolist()


def near(values):
    return (np.array(values) + 0.1 * np.array(vector())).tolist()


def new_face(api, key, **fields):
    face = {"id": secrets.token_hex(6), "vector": vector(), **fields}
    assert api.post("events", key, face) == {"accepted": 1, "rejected": []}
    return face


def new_person(api, key, **fields):
    return new_face(api, key.manage, person=f"../<b>Zoë & {secrets.token_hex(4)}</b>?", **fields)


def stored(api, key, face_id):
    return next(iter(api.post("search", key.manage, {"op": "get", "ids": [face_id]})["faces"]), None)


def raise_alert(api, key, face, **fields):
    sighting = {"id": secrets.token_hex(6), "vector": near(face["vector"]), "camera": secrets.token_hex(3), **fields}
    assert api.post("sightings", key.camera, sighting) == {"accepted": 1, "rejected": []}
    return wait_for(lambda: api.get("alerts", key.monitor, camera=sighting["camera"])["alerts"])[0]


def audited(api, key, **query):
    return api.get("audit", key.manage, **query)["records"]


def operations(api):
    for path, by_method in api.openapi["paths"].items():
        for method, operation in by_method.items():
            yield method.upper(), path.format(gallery=api.gallery.name), operation
