"""From photos and video to matches, through Kafka."""

import hashlib
import itertools
import json
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from faceleaf.cli.photo_options import PhotoOptions
from faceleaf.local import Child
from faceleaf.vision import ModelChoice
from faceleaf.vision.detector import SIDE
from tests.harness import wait_for
from tests.harness.worker import FACELEAF
from tests.vision.scenes import Stream, frame, photo, portrait, serving, side_by_side, write_video

PEOPLE = range(40)


@pytest.fixture(scope="module")
def gallery(new_module_gallery, models_folder, tmp_path_factory):
    """Four photos of each person are enrolled."""
    folder = tmp_path_factory.mktemp("people")
    for person in PEOPLE:
        (folder / f"person-{person}").mkdir()
        for number in range(4):
            shutil.copy(photo(person, number), folder / f"person-{person}")
    gallery = new_module_gallery().create(dim=128, model="sface", max_distance=0.5)
    gallery.serve()
    gallery.run("enroll", folder, "--models", models_folder)
    return gallery


def named(gallery, messages):
    """Whom each of a camera's messages shows, of the people who were enrolled first."""
    client, people = gallery.client(model="sface"), {"person": [f"person-{person}" for person in PEOPLE]}
    replies = client.search_many([np.frombuffer(each["vector"], "<f4") for each in messages], filter=people)
    return [reply.matches[0].person for reply in replies]


def sent_by(gallery, camera, topic):
    return [message for message in gallery.messages(topic) if message.get("camera") == camera and "id" in message]


def test_the_fifth_photo_names_the_right_person(gallery, models_folder):
    photos, client, right = PhotoOptions(ModelChoice(models_folder)), gallery.client(), 0
    for person in PEOPLE:
        found = {match.person for *_, reply in photos.search(client, photo(person, 4)) for match in reply.matches[:1]}
        right += found == {f"person-{person}"}
    assert client.describe().faces >= 156
    print(f"{right} of {len(PEOPLE)} are right; {client.describe().faces} faces are enrolled")
    assert right >= 0.95 * len(PEOPLE)


def test_visits_are_listed_for_each_face_of_a_photo(gallery, tmp_path):
    client = gallery.client()
    seen = client.faces("person-2")[0].id
    client.apply([{"op": "update", "id": seen, "camera": "porch", "seen_at": 10**12}])
    side_by_side(portrait(1, 4), portrait(2, 4)).save(path := tmp_path / "pair.jpg")
    result = gallery.run("visits", path, "--camera", "porch", "--min-similarity", 0.35, "--json")
    assert [(row["query"], row["id"]) for row in json.loads(result.stdout)] == [("pair.jpg#2", seen)]
    assert result.stderr == "pair.jpg#1: 0 visits\npair.jpg#2: 1 visit\n"


def test_enroll_makes_a_second_spelling_only_on_purpose(gallery, tmp_path):
    def enroll(*flags, status=0):
        return gallery.run("enroll", tmp_path, *flags, status=status).stderr

    (folder := tmp_path / "ann quill").mkdir()
    portrait(5, 4).save(folder / "1.png")
    enroll()
    gallery.run("rename", "ann quill", "Ann Quill")
    enroll()  # the stored photo keeps its new name, so there is nothing to ask
    portrait(6, 4).save(folder / "2.png")
    assert "'Ann Quill'" in enroll(status=1)
    assert [each.person for each in gallery.client().people(query="quill")] == ["Ann Quill"]
    enroll("--yes")
    for name in ("Ann Quill", "ann quill"):
        gallery.run("delete", *(row["id"] for row in json.loads(gallery.run("people", name, "--json").stdout)))


def test_search_answers_for_each_face_and_draws_the_sheet(gallery, models, tmp_path):
    side_by_side(portrait(1, 4), portrait(2, 4)).save(tmp_path / "PAIR.JPG")
    answers = json.loads(gallery.run("search", tmp_path / "PAIR.JPG", "--json", "--sheet", tmp_path / "s.png").stdout)
    assert [(each["query"], each["matches"][0]["person"]) for each in answers] == [
        ("PAIR.JPG#1", "person-1"),
        ("PAIR.JPG#2", "person-2"),
    ]

    assert [each["box"][0] // 160 for each in answers] == [0, 1] and all(60 < each["box"][2] < 130 for each in answers)

    best = answers[0]["matches"][0]
    sheet = np.asarray(Image.open(tmp_path / "s.png"))[..., ::-1]
    query = models.detector.in_photo(tmp_path / "PAIR.JPG")[0].aligned
    match = models.detector.in_photo(Path(best["ref"]))[int(best["id"].rpartition("-")[2]) - 1].aligned
    assert len(places_of(query, sheet)) == 1
    assert len(places_of(match, sheet)) == 2  # in the exact row and in the index's


def places_of(tile, sheet):
    corners = np.argwhere((sheet[:-SIDE, :-SIDE] == tile[0, 0]).all(axis=2))
    return [(top, left) for top, left in corners if (sheet[top : top + SIDE, left : left + SIDE] == tile).all()]


def test_search_names_a_photo_without_a_face_and_never_draws_over_it(gallery, tmp_path):
    frame().save(wall := tmp_path / "wall.png")
    assert "wall.png: no face found" in gallery.run("search", wall, status=1).stderr
    assert "overwrite" in gallery.run("search", wall, "--sheet", wall, status=2).stderr


def test_an_untidy_folder(gallery, tmp_path):
    photos = {
        "Zoe\u0308/trip/A.JPG": portrait(4),
        "Zoe\u0308/with-a-friend.png": side_by_side(portrait(2), portrait(4, 1)),
        "Zoe\u0308/strangers.png": side_by_side(portrait(2), portrait(3)),
        "Zoe\u0308/misfiled.png": portrait(2),
        "Zoe\u0308/wall.png": frame(),
        "Zoe\u0308/.thumbnail.png": portrait(4, 2),
        "Pair/both.png": side_by_side(portrait(5), portrait(6)),
        "loose.png": portrait(7),
    }
    for name, image in photos.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / name)
    shutil.copy(tmp_path / "Zoe\u0308/trip/A.JPG", tmp_path / "Zoe\u0308/copy.jpg")
    (tmp_path / "Zoe\u0308/notes.txt").touch()

    client = gallery.client()
    try:
        run = gallery.run("enroll", tmp_path, "--tag", "team=a", status=1)
        for message in (
            "strangers.png: 2 faces, and none of them look like",
            "misfiled.png: its face is unlike",
            "wall.png: no face found",
            "both.png: 2 faces, and no photo shows this person alone",
            "loose.png: not in a person's folder",
            "notes.txt: not named like a photo",
            "no usable photo of Pair",
        ):
            assert message in run.stderr
        faces = client.faces("Zoë")
        nearest = [client.search(id=face.id, filter={"person": ["person-4"]}).matches for face in faces]
        assert len(faces) == 2
        assert all(nearest)

        again = gallery.run("enroll", tmp_path / "Zoe\u0308", "--person", "Zoë", "--tag", "floor=2")
        assert "new: 0; changed: 2; unchanged: 0" in again.stdout
        assert [face.tags for face in client.faces("Zoë")] == [{"team": "a", "floor": "2"}] * 2

        gallery.run("watchlist", "add", "Zoë")
        renamed = gallery.run("enroll", tmp_path / "Zoe\u0308/trip", "--person", "Zoë Ray")
        assert "new: 0; changed: 1; unchanged: 0" in renamed.stdout
        client.catch_up()
        assert [face.tags for face in client.faces("Zoë Ray")] == [{"team": "a", "floor": "2"}]
        assert [watched.person for watched in client.watchlists()] == ["Zoë"]
        assert "A.JPG: its face, now Zoë Ray's, is no longer on the watchlist default" in renamed.stderr
    finally:
        client.erase("Zoë")
        client.erase("Zoë Ray")
        client.sync()


def test_watches_follow_a_renamed_folder(gallery, tmp_path):
    (tmp_path / "Jon").mkdir()
    for number in (0, 1):
        portrait(11, number).save(tmp_path / "Jon" / f"{number}.png")
    client = gallery.client()
    try:
        gallery.run("enroll", tmp_path, "--tag", "watchlist=staff")
        gallery.run("watchlist", "add", "Jon", "--list", "vip")
        (tmp_path / "Jon").rename(tmp_path / "John")
        assert "Jon's photos are now John's, who is put on the watchlist" in gallery.run("enroll", tmp_path).stderr
        client.catch_up()
        assert [(each.person, set(each.watchlists)) for each in client.watchlists()] == [("John", {"staff", "vip"})]

        gallery.run("rename", "John", "John Ray")  # a decision, which the folder's old name does not undo
        assert "watchlist" not in gallery.run("enroll", tmp_path).stderr
        client.catch_up()
        assert [each.person for each in client.watchlists()] == ["John Ray"]
    finally:
        client.apply({"op": "erase", "person": name} for name in ("Jon", "John", "John Ray"))


def test_a_watch_does_not_follow_someones_only_photo_to_another_person(gallery, tmp_path):
    for number, name in enumerate(("misfiled", "owner")):
        (tmp_path / name).mkdir()
        portrait(12, number).save(tmp_path / name / f"{number}.png")
    client = gallery.client()
    try:
        gallery.run("enroll", tmp_path)
        gallery.run("watchlist", "add", "misfiled", "--list", "banned")
        (tmp_path / "misfiled" / "0.png").rename(tmp_path / "owner" / "0.png")
        (tmp_path / "misfiled").rmdir()
        assert "now owner's, is no longer on the watchlist banned" in gallery.run("enroll", tmp_path).stderr
        client.catch_up()
        assert len(client.faces("owner")) == 2
        assert [each.person for each in client.watchlists()] == ["misfiled"]
    finally:
        client.apply({"op": "erase", "person": name} for name in ("misfiled", "owner"))


def test_enrolling_again_undoes_no_decision(gallery, tmp_path):
    for person, number in itertools.product((8, 9, 10), (0, 1)):
        (tmp_path / f"staff-{person}").mkdir(exist_ok=True)
        portrait(person, number).save(tmp_path / f"staff-{person}" / f"{number}.png")
    client, enroll = gallery.client(), ("enroll", tmp_path, "--tag", "watchlist=staff")
    try:
        assert "people: 3; new: 6; changed: 0; unchanged: 0" in gallery.run(*enroll).stdout
        client.catch_up()
        client.label(client.faces("staff-8")[0].id, "corrected")
        client.unwatch(person="staff-9")
        client.erase("staff-10")
        client.sync()
        decided = client.people(), client.watchlists()
        assert "new: 0; changed: 0; unchanged: 4; erased earlier, and left out: 2" in gallery.run(*enroll).stdout
        client.catch_up()
        assert (client.people(), client.watchlists()) == decided

        readmitted = gallery.run("enroll", tmp_path / "staff-10", "--person", "staff-10", "--readmit", *enroll[2:])
        assert "new: 2" in readmitted.stdout
        (tmp_path / "staff-10").rename(moved := tmp_path / "moved")
        assert "changed: 2" in gallery.run("enroll", moved, "--person", "staff-10").stdout
        client.catch_up()
        assert {(Path(face.ref).parent, *face.watchlists) for face in client.faces("staff-10")} == {(moved, "staff")}
    finally:
        client.apply({"op": "erase", "person": name} for name in ("staff-8", "staff-9", "staff-10", "corrected"))


def test_a_photo_with_a_new_caption_is_the_same_face(gallery, models, tmp_path):
    def save(name, caption, quality=90, number=0):
        exif = Image.Exif()
        exif[ExifTags.Base.ImageDescription] = caption
        portrait(11, number).save(folder / name, exif=exif, quality=quality)

    def enrolled():
        gallery.run("enroll", folder, "--person", "captioned")
        client.catch_up()
        return [face.id for face in client.faces("captioned")]

    client, folder = gallery.client(), tmp_path / "photos"
    folder.mkdir()
    try:
        save("a.jpg", "first")
        first = enrolled()
        assert first == [f"photo-{hashlib.sha256((folder / 'a.jpg').read_bytes()).hexdigest()[:24]}-1"]  # as ever
        save("a.jpg", "second")
        save("copy.jpg", "third")
        assert enrolled() == first
        (folder / "copy.jpg").unlink()
        save("a.jpg", "compressed anew", quality=80)
        assert enrolled() == first

        gallery.run("search", photo(11, 2), "--person", "captioned", "--sheet", tmp_path / "s.png")
        (face,) = models.detector.in_photo(folder / "a.jpg")
        assert len(places_of(face.aligned, np.asarray(Image.open(tmp_path / "s.png"))[..., ::-1])) == 2

        save("a.jpg", "another photo", number=1)
        assert len(enrolled()) == 2
    finally:
        client.apply([{"op": "erase", "person": "captioned"}])


def test_a_recording_run_again_gives_no_id_to_a_stranger(gallery, tmp_path):
    video = write_video(tmp_path / "Yard.avi", [frame(), frame(12), frame(), frame(), *[frame(13)] * 6])
    client, camera = gallery.client(), ("camera", video, "--send", "events")
    assert "visits sent: 2" in gallery.run(*camera).stdout
    first, second = sorted(message["id"] for message in sent_by(gallery, "Yard", gallery.topics.events))
    try:
        client.apply([{"op": "label", "id": first, "person": "caller"}, {"op": "watch", "id": first, "watchlist": "w"}])
        assert "visits sent: 1\n" in gallery.run(*camera, "--fps", 2.5).stdout  # which misses the first visitor
        assert "visits sent: 2\n" in gallery.run(*camera).stdout
        sent = sent_by(gallery, "Yard", gallery.topics.events)
        assert set(zip((message["id"] for message in sent), named(gallery, sent), strict=True)) == {
            (first, "person-12"),
            (second, "person-13"),
        }
        client.catch_up()
        assert [(face.id, face.watchlists) for face in client.faces("caller")] == [(first, ["w"])]
    finally:
        client.apply([{"op": "erase", "person": "caller"}, {"op": "delete", "id": second}])
    assert "visits sent: 1; erased earlier, and left out: 1" in gallery.run(*camera).stdout
    client.apply([{"op": "delete", "id": second}])


def test_a_camera_names_a_refused_visit_and_goes_on(gallery, tmp_path):
    video = write_video(tmp_path / "Gate.avi", [frame(14, blur=2.5), frame(15)])
    gallery.run("configure", "--min-quality", 0.6)
    try:
        run = gallery.run("camera", video, status=3)
    finally:
        gallery.run("configure", "--min-quality", 0)
    assert "visits sent: 1; refused: 1" in run.stdout and "below the gallery's minimum of 0.6" in run.stderr


def test_a_recording_sends_each_visit_once_at_its_best_frame(gallery, tmp_path):
    walking = [frame(1, left=20 + 30 * step, blur=blur) for step, blur in enumerate([2, 1.5, 0, 1.5, 2])]
    video = write_video(tmp_path / "Hall 1.AVI", [*walking, *[frame(2, 3)] * 3, *[frame()] * 8, frame(1)])
    arguments = "camera", video, "--send", "both", "--start", "2026-01-01T00:00Z"
    assert "visits sent: 4" in gallery.run(*arguments).stdout

    sightings = sorted(sent_by(gallery, "Hall 1", gallery.topics.sightings), key=lambda message: message["id"])
    assert named(gallery, sightings) == ["person-1", "person-2", "person-3", "person-1"]
    assert (sightings[0]["seen_at"], sightings[0]["ref"]) == (1_767_225_600_400, f"{video}#t=0.40")

    gallery.run(*arguments)
    client = gallery.client()
    client.catch_up()
    stored = {face.id for face, _ in gallery.stored().values() if face.camera == "Hall 1"}
    assert stored == {message["id"] for message in sightings}
    client.publish({"op": "delete", "id": face_id} for face_id in stored)
    client.sync()


def test_a_stream_that_drops_is_reconnected_and_its_password_is_never_shown(gallery, tmp_path):
    stream, log = Stream(frame(1), None, frame(2)), tmp_path / "camera.log"
    with serving(stream.handler()) as address, log.open("wb") as output:
        env = os.environ | gallery.env | {"FACELEAF_SOURCE": f"http://admin:hunter2@{address}/video?key=hunter2"}
        with Child([*FACELEAF, "camera", "--fps=2", "--max-wait=0.2"], env=env, stdout=output, stderr=output) as camera:

            def sightings(count):
                assert camera.poll() is None, log.read_text()
                return len({message["id"] for message in sent_by(gallery, name, gallery.topics.sightings)}) >= count

            name = wait_for(lambda: re.search("watching (.+)", log.read_text()))[1]
            wait_for(lambda: sightings(1), every=0.3)
            stream.drop()
            wait_for(lambda: sightings(2), every=0.3)
            camera.send_signal(signal.SIGTERM)
            assert camera.wait(60) == 0

    sent = sent_by(gallery, name, gallery.topics.sightings)
    assert set(named(gallery, sent)) == {"person-1", "person-2"}
    assert name.startswith(address)
    assert len({message["id"] for message in sent}) < 5  # two, unless a stalled machine made a gap
    assert not sent_by(gallery, name, gallery.topics.events)
    assert log.read_text().count("reconnecting") == log.read_text().count("is back") == 1
    assert "hunter2" not in log.read_text() + repr(sent)


def test_a_live_camera_stops_if_every_visit_would_be_refused(new_gallery):
    other = new_gallery().create(dim=128, model="another")  # with no worker to ask
    with serving(Stream(frame(1)).handler()) as address:
        run = other.run("camera", f"http://{address}/", "--max-wait", 0.2, status=1)
    assert "would refuse every visit" in run.stderr and "from another" in run.stderr
    assert "visits sent" not in run.stdout


def test_a_source_that_cannot_be_used_is_explained(gallery, tmp_path):
    (tmp_path / "clip.mp4").write_text("not a video")
    assert "clip.mp4: not a video" in gallery.run("camera", tmp_path / "clip.mp4", status=1).stderr
    assert "missing.mp4 is not a video file" in gallery.run("camera", tmp_path / "missing.mp4", status=1).stderr
    with serving(Stream().handler()) as address:
        refused = gallery.run("camera", f"http://admin:hunter2@{address}/", status=1).stderr
    assert f"cannot open the camera {address}" in refused
    assert "hunter2" not in refused


def test_a_pca_extractor_fills_a_gallery_of_its_own(gallery, new_gallery, tmp_path):
    folder, extractor, own = tmp_path / "people", tmp_path / "pca.npz", new_gallery()
    for person in range(3):
        shutil.copytree(photo(person).parent, folder / f"person-{person}")
    summary, create, enroll = own.run("pca", folder, extractor, "--components", 10, "--pixels", 200).stdout.splitlines()
    assert "10 components of 200 pixels" in summary
    assert create.strip() in own.run(*shlex.split(enroll)[1:], status=1).stderr.replace(f" --gallery {own.name}", "")
    assert "from sface" in gallery.run(*shlex.split(enroll)[1:], status=1).stderr

    own.run(*shlex.split(create)[1:])
    own.serve()
    own.run(*shlex.split(enroll)[1:])
    portrait(1, 2).save(tmp_path / "again.png")
    (answer,) = json.loads(own.run("search", tmp_path / "again.png", "--extractor", extractor, "--json").stdout)
    assert answer["matches"][0]["ref"] == str(folder / "person-1" / "2.jpg")
    assert "--extractor" in own.run("search", tmp_path / "again.png", status=1).stderr
