"""Changing a gallery's model."""

import json
import shutil

import numpy as np
import pytest

from faceleaf.errors import BadInput
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.store import thumbnails
from faceleaf.store.faces import StoredFace
from faceleaf.vision.photos import photo_id
from faceleaf.vision.reembedding import Pictures
from tests.harness import random_faces, wait_for
from tests.vision.networks import random_features
from tests.vision.rtsp import encode
from tests.vision.scenes import frame, portrait, side_by_side

LAST_DAY = 4 * 10**12


def contents(gallery, client):
    client.catch_up()
    watched = client.watchlists()
    faces = {face_id: face for face_id, (face, _) in gallery.stored().items() if face_id != "no-photo"}
    return faces, watched, thumbnails.of_faces(gallery.store(), sorted(faces))


def test_one_command_keeps_names_lists_rules_and_pictures_and_can_be_run_again(new_gallery, tmp_path):
    old, new, people = new_gallery(), new_gallery(), tmp_path / "people"
    for number, name in enumerate(("Ann", "Bob", "Cara", "Dan", "Erased")):
        (people / name).mkdir(parents=True)
        portrait(number).save(people / name / "1.png")
    old.create(dim=128, model="sface", max_distance=0.5, thumbnails=True, alert_cooldown=7).serve()
    old.run("enroll", people, "--tag", "site=north")
    client = old.client(model="sface")
    client.upsert("no-photo", random_faces(1, 128)[0], person="Imported", ref="https://photos.example/1.jpg")
    client.apply({"op": "watch", "person": name, "watchlist": on} for name in ("Ann", "Bob") for on in ("vip", "staff"))
    client.apply([{"op": "watch", "person": "Bob", "watchlist": "vip", "until": LAST_DAY}])
    client.erase("Erased")
    assert client.sync() == []
    old.run("camera", people / "Ann/1.png")
    wait_for(lambda: client.history().total == 2)
    old.run("rule", "add", "night", "--list", "vip", "--camera", "back*", "--min-similarity", 0.7)
    shutil.rmtree(people / "Bob")  # so that only his thumbnail is left

    model = "--extractor", random_features(tmp_path / "own.onnx"), "--extractor-name", "ours"
    assert "threshold" in old.run("reembed", new.name, *model, status=1).stderr
    first = old.run("reembed", new.name, *model, "--min-similarity", 0.8, "--json", status=3)
    assert [(each["id"], each["person"]) for each in json.loads(first.stdout)] == [("no-photo", "Imported")]
    assert "from photos: 3; from thumbnails: 1; left out: 1" in first.stderr and "the rule night" in first.stderr
    assert "past alerts (2) and exclusions (0)" in first.stderr

    new.serve()
    theirs = new.client(model="ours")
    assert contents(new, theirs) == contents(old, client)
    settings = new.store().settings
    assert (settings.dim, settings.model, settings.max_distance, settings.alert_cooldown) == (48, "ours", 0.2, 7)
    assert [(rule.name, rule.cameras, rule.max_distance) for rule in settings.rules] == [("night", ("back*",), None)]

    # Every command takes the new model, and the erased stay out.
    assert "--extractor-name ours" in new.run("search", people / "Ann/1.png", *model[:2], status=1).stderr
    assert "Ann" in new.run("search", people / "Ann/1.png", *model).stdout
    new.run("verify", "Ann", people / "Ann/1.png", *model)
    assert "erased earlier, and left out: 1" in new.run("enroll", people, *model).stdout
    new.run("camera", encode(tmp_path / "hall.mp4", [frame(0)] * 3, 5), *model)
    (sighting,) = new.messages(new.topics.sightings)
    assert (sighting["model"], len(sighting["vector"])) == ("ours", 4 * 48)

    # What changes in the old gallery comes over, and what was done in the new one stays.
    theirs.apply(
        [{"id": "own", "vector": random_faces(1, 48)[0]}, {"op": "unwatch", "person": "Ann", "watchlist": "vip"}]
    )
    client.apply([{"op": "watch", "person": "Ann", "watchlist": "staff", "until": LAST_DAY + 1}])
    client.rename("Bob", "Robert")
    client.erase("Cara")
    client.apply([{"op": "delete", "id": client.faces("Dan")[0].id}, {"op": "delete", "id": "no-photo"}])
    old.run("rule", "remove", "night")
    assert "changed: 1; removed: 2; unchanged: 1" in old.run("reembed", new.name, *model).stderr
    faces, watched, _ = contents(new, theirs)
    assert {face.person for face in faces.values()} == {"Ann", "Robert", None} and not new.store().settings.rules
    assert {each.person: set(each.watchlists) for each in watched} == {"Ann": {"staff"}, "Robert": {"vip", "staff"}}
    assert {each.person: each.until for each in watched} == {
        "Ann": {"staff": LAST_DAY + 1},
        "Robert": {"vip": LAST_DAY},
    }
    assert "erased earlier" in new.run("enroll", people / "Cara", "--person", "Cara", *model).stdout


@pytest.mark.parametrize("old_model", ["sface", "another"])
def test_no_other_face_in_a_photo_takes_a_name(old_model, models, tmp_path):
    side_by_side(portrait(1), portrait(2)).save(path := tmp_path / "pair.png")
    right = models.detector.in_photo(path)[1]
    face = StoredFace(f"{photo_id(path)}-2", models.sface.embed(right.aligned).tobytes(), b"", "Ann", ref="pair.png")
    pictures = Pictures(models, GallerySettings(dim=128, metric="cosine", model=old_model), tmp_path)
    assert np.array_equal(pictures.aligned(face)[0], right.aligned)
    side_by_side(portrait(1), portrait(3)).save(path)
    with pytest.raises(BadInput, match=r"someone else|has changed"):
        pictures.aligned(face)
