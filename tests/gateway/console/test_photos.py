"""Adding a person from photos, and searching by one."""

import re
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from playwright.sync_api import expect

from faceleaf.vision import ModelChoice
from faceleaf.vision.models import load
from tests.gateway.console.browser import upload
from tests.gateway.console.people import HOUR_MS, MARKUP, now_ms
from tests.vision import scenes
from tests.vision.scenes import frame, portrait, side_by_side


def centres_of_boxes(result):
    """As shares of the photo's width and height."""
    photo = result.get_by_alt_text("Your photo").bounding_box()
    boxes = [box.bounding_box() for box in result.locator(".box").all()]
    axes = ("x", "width"), ("y", "height")
    return [[(box[at] + box[size] / 2 - photo[at]) / photo[size] for at, size in axes] for box in boxes]


def test_enrolling_from_photos_then_searching_by_one(desk, client):
    who, page = f"Cy {MARKUP}", desk.page
    desk.go("Add a person")
    desk.main.get_by_label("Name").fill(who)
    desk.press("Add")
    desk.sees("Choose at least one photo")
    photos = [upload(portrait(1, shot), f"{shot}.jpg") for shot in range(3)] + [upload(frame(), "<b>wall.jpg")]
    desk.main.get_by_label("Choose photos").set_input_files(photos)
    desk.shows_pictures(desk.main, 4)
    desk.check_layout("enroll")
    desk.press("Add")
    desk.sees(f"3 photos added for {who}")
    desk.sees("wall.jpg")
    desk.check_layout("enrolled")
    client.catch_up()
    assert len(client.faces(who)) == 3
    desk.sees("only while they are on a watchlist")
    desk.press("Watch…")
    expect(desk.dialog.get_by_role("heading")).to_have_text(f"Watch {who}")
    desk.answer("Cancel")

    desk.main.get_by_label("Name").fill(who)
    desk.main.get_by_label("Choose photos").set_input_files(photos[0])
    desk.press("Add")
    desk.answer("Yes, add the photos")
    desk.sees("1 photo was there already")

    desk.main.get_by_label("Name").fill("Not Cy")
    desk.main.get_by_label("Choose photos").set_input_files(photos[2])
    desk.press("Add")
    expect(desk.dialog).to_contain_text(f"is stored as {who}")
    desk.answer("Cancel")
    desk.main.get_by_label("Name").fill(who)
    desk.press("Remove 2.jpg")
    desk.main.get_by_label("Choose photos").set_input_files(upload(portrait(3, 0), "stranger.jpg"))
    desk.press("Add")
    desk.answer("Yes, add the photos")
    desk.answer("Yes, it is them")
    desk.sees(f"1 photo added for {who}")

    desk.go("Search")
    picker = desk.main.get_by_label("Choose photos")
    picker.set_input_files(Path(scenes.__file__).with_name("gradient.heic"))
    desk.sees("No face found")
    picker.set_input_files({"name": "notes.jpg", "mimeType": "image/jpeg", "buffer": b"no photo"})
    expect(desk.main.get_by_role("alert")).to_be_visible()

    # As a phone saves it: on its side, with a note to turn it. A browser reads no TIFF, and does not turn a WebP.
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    scene = side_by_side(portrait(2, 4), portrait(1, 4))
    turned = [upload(scene.rotate(90, expand=True), f"a.{kind}", kind, exif=exif) for kind in ("JPEG", "WEBP")]
    files = [*turned, upload(scene.resize((2560, 1440)), "large.tiff", "TIFF", compression="jpeg")]
    dropped = page.evaluate_handle(
        "files => { const drop = new DataTransfer(); for (const [name, text] of files)"
        " drop.items.add(new File([Uint8Array.from(atob(text), each => each.charCodeAt(0))], name)); return drop }",
        [[file["name"], b64encode(file["buffer"]).decode()] for file in files],
    )
    desk.main.dispatch_event("drop", {"dataTransfer": dropped})
    expect(results := desk.main.locator(".photo-search")).to_contain_text([file["name"] for file in files])
    for result in results.all():
        expect(result.locator(".found-face")).to_contain_text(["Nobody in the gallery matches", who])
        assert np.allclose(centres_of_boxes(result), [(0.25, 0.5), (0.75, 0.5)], atol=0.09)
    desk.check_layout("search")
    desk.press("New search")

    client.erase(who)
    client.sync()
    desk.open("enroll", name=who)
    desk.main.get_by_label("Choose photos").set_input_files(photos[0])
    desk.press("Add")
    desk.sees("erased earlier, and kept out")
    desk.press("Bring them back…")
    desk.answer("Store them again")
    desk.sees(f"1 photo added for {who}")


def test_an_upload_outlasts_its_screen_and_keeps_a_photo_chosen_meanwhile(desk):
    desk.go("Add a person")
    desk.main.get_by_label("Name").fill("Uma")
    (picker := desk.main.get_by_label("Choose photos")).set_input_files(upload(portrait(5, 0), "first.jpg"))
    with desk.holding("**/enroll"):
        with desk.page.expect_request("**/enroll"):
            desk.press("Add")
        picker.set_input_files(upload(portrait(5, 1), "second.jpg"))
        desk.go("Rejections")
        desk.sees("newest first")
    desk.is_told("1 photo added for Uma")
    desk.go("Add a person")
    desk.sees("1 photo added for Uma")
    expect(desk.main.locator(".chosen-photos li")).to_contain_text(["second.jpg"])
    desk.press("Remove second.jpg")

    desk.go("Search")
    with desk.holding("**/search"):
        with desk.page.expect_request("**/search"):
            picker.set_input_files(upload(portrait(5, 2), "one.jpg"))
        picker.set_input_files(upload(portrait(5, 0), "two.jpg"))
        desk.sees("Uma")
        desk.go("Rejections")
        desk.sees("newest first")
    desk.go("Search")
    expect(desk.main.locator(".photo-search")).to_contain_text([re.compile(f"{each}.*Uma") for each in ("one", "two")])
    desk.press("New search")


def test_a_photo_finds_an_unknown_visitors_visits_and_outlasts_back_and_a_reload(desk, client, models_folder):
    page, now = desk.page, now_ms()
    models, extractor = load(ModelChoice(models_folder))
    vector = extractor.embed(models.detector.in_picture(np.asarray(portrait(6, 0))[..., ::-1].copy())[0].aligned)
    for shot, camera in enumerate(("gate", "lift")):
        client.upsert(f"visitor-{shot}", vector, camera=camera, seen_at=now - shot * 50 * HOUR_MS)
    client.sync()
    client.visits(id="visitor-0")  # the worker has them
    visits = desk.main.locator(".visits strong")
    desk.go("Search")
    desk.main.get_by_label("Choose photos").set_input_files(upload(portrait(6, 0)))
    desk.sees("An unknown visitor")
    expect(visits).to_have_text(["gate", "lift"])
    desk.check_layout("search-visits")
    desk.filter(To_day=f"{datetime.now(UTC) - timedelta(1):%Y-%m-%d}")
    expect(visits).to_have_text(["lift"])

    client.apply([{"op": "watch", "id": "visitor-0", "watchlist": "prowlers"}])
    desk.go("Rejections")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(desk.main.get_by_alt_text("Your photo")).to_be_visible()
        expect(desk.main.locator(".found-face")).to_contain_text(re.compile("A watched face with no name.*prowlers"))
        expect(visits).to_have_text(["lift"])
    desk.press("New search")
    assert page.evaluate("Object.keys(sessionStorage).filter(name => name.startsWith('photos'))") == []
    client.apply({"op": "delete", "id": f"visitor-{shot}"} for shot in range(2))
