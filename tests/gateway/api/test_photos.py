"""Uploaded photos."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor, as_completed

import psutil
import pytest
from PIL import Image

from faceleaf.gateway import limits
from tests.gateway.api.calls import vector
from tests.gateway.harness import form
from tests.harness.waiting import wait_for
from tests.shared_data import shared_path


def photo_of(person, number):
    path = sorted(shared_path(f"lfw/photos/person-{person:02}").iterdir())[number]
    return path.name, path.read_bytes()


def as_png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_photos_enroll_search_verify_and_raise_alerts(api, key):
    photos = [photo_of(0, 0), photo_of(0, 1), ("notes.txt", b"no photo")]
    enrolled = api.post("enroll", key.enroll, **form(photos, person="Photo Ann"))
    assert (enrolled["new"], enrolled["skipped"]) == (2, 1) and enrolled["notes"][0].startswith("notes.txt: ")
    assert api.post("enroll", key.enroll, **form(photos[:2], person="Photo Ann"))["unchanged"] == 2
    assert {face["ref"] for face in api.get("person", key.manage, name="Photo Ann")["faces"]} == {None}
    assert Image.open(io.BytesIO(api.get("pictures/person", key.manage, name="Photo Ann"))).format == "JPEG"

    left, right = (Image.open(io.BytesIO(photo_of(person, 2)[1])) for person in (1, 0))
    pair = Image.new("RGB", (left.width + right.width, left.height))
    pair.paste(left)
    pair.paste(right, (left.width, 0))
    faces = api.post("search", key.search, **form([("pair.png", as_png(pair))], by="person"))["faces"]
    (found,) = [face for face in faces if face["matches"]]
    assert len(faces) > 1 and found["box"][0] > left.width and found["matches"][0]["person"] == "Photo Ann"
    assert api.post("verify", key.search, **form([photo_of(0, 2)], person="Photo Ann"))["verified"]
    assert api.call("POST", "verify", key.search, **form([("two.png", as_png(pair))], person="Photo Ann")).status == 400

    api.post("person/watch", key.manage, {"person": "Photo Ann", "watchlist": "photos"})
    assert api.post("sightings", key.camera, **form([photo_of(0, 2)], camera="door"))["accepted"] >= 1
    (alert,) = wait_for(lambda: api.get("alerts", key.monitor, watchlist="photos")["alerts"])
    wait_for(lambda: api.call("GET", "pictures/alert", key.monitor, id=alert["alert_id"]).status == 200)


def test_an_enrolling_key_cannot_rename_another_senders_photo_or_learn_of_a_watch(api, key):
    theirs, own = [photo_of(2, 0)], [photo_of(3, 0)]
    assert api.post("enroll", key.manage, **form(theirs, person="Photo Bo"))["new"] == 1
    assert api.post("enroll", key.enroll, **form(own, person="Photo Cy"))["new"] == 1
    for person in ("Photo Bo", "Photo Cy"):
        api.post("person/watch", key.manage, {"person": person, "watchlist": "hush"})
    renamed = api.post("enroll", key.enroll, **form(theirs, person="Photo Mal", confirm="true"))
    assert (renamed["changed"], renamed["refused"]) == (0, 1)
    assert api.get("person", key.manage, name="Photo Bo")["total"] == 1
    assert "hush" not in str([renamed, api.post("enroll", key.enroll, **form(own, person="Photo Mal", confirm="true"))])


def test_a_photo_moves_to_another_person_or_joins_a_stranger_only_when_that_is_confirmed(api, key):
    def enroll(sender, person, *photos, **fields):
        return api.call("POST", "enroll", sender, **form(photos, person=person, **fields))

    eve, stranger = photo_of(10, 0), photo_of(11, 0)
    enroll(key.manage, "Photo Eve", eve)
    for sender, is_told in ((key.manage, True), (key.enroll, False)):
        moved = enroll(sender, "Photo Fay", stranger, eve)
        assert (moved.error, "Photo Eve" in moved.json["error"]["message"]) == ((409, "conflict"), is_told)
    for photos in ([stranger], [photo_of(10, 1), stranger]):
        joined = enroll(key.enroll, "Photo Eve", *photos)
        assert joined.status == 409 and f"{stranger[0]} matches none" in joined.json["error"]["message"]
    assert [
        api.call("GET", "person", key.manage, name=name).json.get("total") for name in ("Photo Eve", "Photo Fay")
    ] == [1, None]
    assert enroll(key.enroll, "Photo Eve", photo_of(10, 1)).json["new"] == 1
    assert enroll(key.enroll, "Photo Eve", stranger, confirm="true").json["new"] == 1
    assert enroll(key.manage, "Photo Fay", eve, confirm="true").json["changed"] == 1


def test_visits_are_found_by_photo(api, key):
    api.post("enroll", key.manage, **form([photo_of(7, 0)], person="Photo Gil"))
    (face,) = api.get("person", key.manage, name="Photo Gil")["faces"]
    api.post("events", key.manage, {"op": "update", "id": face["id"], "camera": "gate", "seen_at": 10**12})
    found = api.post("visits", key.search, **form([photo_of(7, 1)], camera="gate", min_similarity="0.3"))
    assert ([visit["id"] for visit in found["visits"]], found["total"], len(found["box"])) == ([face["id"]], 1, 4)
    assert api.call("POST", "visits", key.search, **form([photo_of(7, 1)], face="9")).status == 400


@pytest.fixture(scope="module")
def dee(api, key):
    """Another photo of a person who is enrolled."""
    api.post("enroll", key.enroll, **form([photo_of(4, 0)], person="Photo Dee"))
    return photo_of(4, 1)


def test_options_in_the_query_of_a_photo_are_applied_or_refused(api, key, dee):
    def verify(fields=None, **query):
        return api.call("POST", "verify", key.search, **form([dee], **fields or {}), **query)

    assert verify(person="Photo Dee").json["verified"]
    assert not verify({"person": "Photo Dee"}, min_similarity=0.99).json["verified"]
    assert verify({"person": "Photo Dee"}, min_similarty=0.99).error == (400, "bad_field")
    assert "given twice" in verify({"person": "Photo Dee"}, person="Photo Ann").json["error"]["message"]
    api.post("person/watch", key.manage, {"person": "Photo Dee", "watchlist": "queries"})
    api.call("POST", "sightings", key.camera, dee[1], camera="in the query")
    (alert,) = wait_for(lambda: api.get("alerts", key.monitor, watchlist="queries")["alerts"])
    assert alert["sighting"]["camera"] == "in the query"


def test_a_photo_is_read_as_the_body_in_base64_or_as_a_data_url(api, key, dee):
    text = base64.b64encode(dee[1]).decode()
    url, as_curl_sends = f"data:image/jpeg;base64,{text}", {"Content-Type": "application/x-www-form-urlencoded"}
    expected = api.post("verify", key.search, **form([dee], person="Photo Dee"))
    for sent in ({"body": dee[1], "headers": as_curl_sends}, {"body": text.encode()}, form([], photo=url)):
        assert api.call("POST", "verify", key.search, **sent, person="Photo Dee").json == expected
    assert api.post("verify", key.search, {"photo": url, "person": "Photo Dee"}) == expected
    assert api.post("search", key.search, {"photo": text, "k": 1, "filter": {"named": False}})["faces"][0]["box"]
    assert api.post("enroll", key.enroll, {"photo": [text], "person": "Photo Dee"})["new"] == 1
    assert "is a photo" in api.call("POST", "events", key.manage, dee[1]).json["error"]["message"]
    assert "send a photo" in api.call("POST", "enroll", key.enroll, {"vector": vector()}).json["error"]["message"]


def test_unusable_uploads(api, key):
    def search(*photos, **fields):
        return api.call("POST", "search", key.search, **form(photos, **fields))

    blank = "blank.png", as_png(Image.new("L", (64, 64)))
    assert search(blank).json == {"faces": []}
    assert search(("a.jpg", b"text")).json["error"]["message"].startswith("a.jpg: damaged, or not a photo")
    assert (search().error, search(blank, k="many").error) == ((400, "bad_field"), (400, "bad_field"))
    assert search(blank, blank).error == (413, "too_large")
    assert search(("vast.png", as_png(Image.new("1", (10_001, 10_000))))).error == (413, "too_large")
    assert search(("heavy.jpg", bytes(limits.PHOTO_BYTES + 1))).error == (413, "too_large")
    assert api.call("POST", "search", key.search, b"junk", form([])["headers"]).status == 400
    assert api.call("POST", "enroll", key.enroll, **form([blank], person="x", readmit="true")).status == 403


def test_vectors_are_served_while_photos_are_stuck_and_a_crashed_reader_is_replaced(api, key):
    blank = form([("blank.png", as_png(Image.new("L", (64, 64))))])
    api.post("search", key.search, **blank)
    running = [child for child in psutil.Process(api.pid).children() if child.status() != psutil.STATUS_ZOMBIE]
    (reader,) = [child for child in running if "spawn_main" in str(child.cmdline())]
    reader.suspend()
    with ThreadPoolExecutor(limits.PHOTO_REQUESTS[1] + 1) as pool:
        uploads = [pool.submit(api.call, "POST", "search", key.search, **blank) for _ in range(pool._max_workers)]
        try:
            assert next(as_completed(uploads)).result().error == (429, "rate_limited")
            assert api.post("search", key.search, {"vector": vector()})["matches"] == []
        finally:
            reader.kill()
    assert 503 in {upload.result().status for upload in uploads}
    assert api.post("search", key.search, **blank) == {"faces": []}
