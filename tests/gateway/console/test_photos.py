"""Adding a person from photos, and searching by one."""

import numpy as np
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.gateway.console.browser import upload
from tests.gateway.console.people import MARKUP
from tests.vision.scenes import frame, portrait, side_by_side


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
    picker = desk.main.get_by_label("Choose a photo")
    picker.set_input_files(upload(frame()))
    desk.sees("No face found")
    picker.set_input_files({"name": "notes.jpg", "mimeType": "image/jpeg", "buffer": b"no photo"})
    expect(desk.main.get_by_role("alert")).to_be_visible()

    # As a phone saves it: on its side, with a note to turn it.
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    scene = upload(side_by_side(portrait(2, 4), portrait(1, 4)).rotate(90, expand=True), exif=exif)
    dropped = page.evaluate_handle(
        "bytes => { const drop = new DataTransfer(); drop.items.add(new File([Uint8Array.from(bytes)], 'a.jpg'));"
        " return drop }",
        list(scene["buffer"]),
    )
    desk.main.dispatch_event("drop", {"dataTransfer": dropped})
    expect(desk.main.locator(".found-face")).to_contain_text(["Nobody in the gallery matches", who])
    photo = desk.main.get_by_alt_text("Your photo").bounding_box()
    boxes = [box.bounding_box() for box in desk.main.locator(".box").all()]
    centres = [(box["x"] + box["width"] / 2 - photo["x"]) / photo["width"] for box in boxes]
    assert np.allclose(centres, [0.25, 0.75], atol=0.06)
    desk.check_layout("search")

    client.erase(who)
    client.sync()
    desk.open("enroll", name=who)
    desk.main.get_by_label("Choose photos").set_input_files(photos[0])
    desk.press("Add")
    desk.sees("erased earlier, and kept out")
    desk.press("Bring them back…")
    desk.answer("Store them again")
    desk.sees(f"1 photo added for {who}")
