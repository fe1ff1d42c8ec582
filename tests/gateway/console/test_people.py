"""Finding people, and a person's screen."""

import json
import time

from playwright.sync_api import expect

from tests.gateway.console.people import MARKUP, people_of, sight, store, vector_of
from tests.gateway.harness import add_key


def lists_of(client, person):
    client.catch_up()
    return [name for entry in client.watchlists() if entry.person == person for name in entry.watchlists]


def test_finding_a_person_among_many_by_keyboard(desk, client):
    page, names = desk.page, [f"Crowd {number:03}" for number in range(130)]
    for name in names:
        client.upsert(name, vector_of(name), person=name)
    store(client, "W" * 200, tags={"watchlist": "L" * 100})
    tiles = desk.main.locator(".tile")
    desk.go("People")
    desk.sees("only some of the people")
    expect(tiles).to_have_count(60)
    desk.check_layout("people")

    page.keyboard.press("Tab")
    page.keyboard.type("crowd 1")
    expect(tiles.locator("strong")).to_have_text(names[100:])
    page.keyboard.type("29")
    expect(tiles).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(desk.main.get_by_role("heading", level=1)).to_have_text("Crowd 129")
    page.go_back()
    expect(finder := desk.main.get_by_label("Find a person")).to_have_value("crowd 129")

    finder.fill("Crowd")
    for shown in (60, 120):
        expect(tiles).to_have_count(shown)
        desk.press("Show more")
    expect(tiles).to_have_count(130)
    assert sorted(tiles.locator("strong").all_inner_texts()) == names
    finder.fill(MARKUP)
    desk.sees(f"No name starts with “{MARKUP}”")
    finder.fill("www")
    tiles.click()
    desk.sees("Timeline")
    desk.check_layout("person-long-name")


def test_watching_renaming_and_merging(desk, client):
    who, renamed = "Dee", f"Dee {MARKUP}"
    ids = store(client, who, (0, 1)) + store(client, "Deirdre")
    desk.open("person", name=who)
    for watchlist in ("vip", MARKUP):
        desk.press("Watch…")
        desk.page.keyboard.type(f"{watchlist}\n")
        expect(desk.main.get_by_role("button", name=f"Take off {watchlist}")).to_be_visible()
    desk.press("Take off vip")
    desk.answer("Take off")
    expect(desk.main.locator(".watches li")).to_have_count(1)
    assert lists_of(client, who) == [MARKUP]

    desk.press("Rename or merge…")
    desk.page.keyboard.type(f"{renamed}\n")
    expect(desk.main.get_by_role("heading", level=1)).to_have_text(renamed)

    for answer, people in (("Cancel", [renamed, renamed, "Deirdre"]), ("Merge", ["Deirdre"] * 3)):
        desk.press("Rename or merge…")
        desk.page.keyboard.type("Deirdre\n")
        expect(desk.dialog).to_contain_text("Merge two people?")
        desk.check_layout("merge")
        desk.answer(answer)
        expect(desk.dialog).to_have_count(0)
        assert people_of(client, ids) == people
    desk.sees("3 stored faces")

    [unnamed] = store(client, "Dex", named=False, tags={"watchlist": "thieves"})
    desk.go("Watchlists")
    expect(desk.main.locator(".tile", has_text="Deirdre")).to_contain_text(MARKUP)
    desk.check_layout("watchlists")
    desk.press("Stop watching", tile := desk.main.locator(".tile", has_text=unnamed))
    desk.answer("Stop watching")
    expect(tile).to_have_count(0)
    client.catch_up()
    assert unnamed not in [entry.id for entry in client.watchlists()]


def test_a_second_spelling_of_a_list_or_a_name_is_asked_about(desk, client):
    store(client, "Léa Moss", tags={"watchlist": "Night shift"})
    ids = store(client, "Kit")
    desk.open("person", name="Kit")
    for answer, chosen in (("Yes, use that list", "Night shift"), ("No, make a second list", "nightshift")):
        desk.press("Watch…")
        desk.page.keyboard.type("nightshift\n")
        desk.answer(answer)
        expect(desk.main.get_by_role("button", name=f"Take off {chosen}")).to_be_visible()
    desk.press("Rename or merge…")
    desk.page.keyboard.type("lea moss\n")
    expect(desk.dialog.last).to_contain_text("Did you mean Léa Moss?")
    desk.check_layout("spelling")
    desk.answer("Yes, use that person")
    desk.answer("Merge")
    desk.sees("2 stored faces")
    assert people_of(client, ids) == ["Léa Moss"]


def test_the_timeline_runs_newest_first_over_pages_and_corrects_faces(desk, client):
    now, hour = int(time.time() * 1000), 3_600_000
    for shot in range(35):
        client.upsert(f"Eve-{shot}", vector_of("Eve", shot), person="Eve", camera=f"c{shot}", seen_at=now - shot * hour)
    client.watch(person="Eve", watchlist="staff")
    client.sync()
    desk.open("alerts", person="Eve")
    for camera, hours in (("early", 32.5), ("late", 0.5)):
        sight(client, "Eve", camera, seen_at=int(now - hours * hour))
    expect(desk.alerts).to_have_count(2)

    desk.alerts.get_by_role("link").first.click()
    entries = desk.main.locator(".cards > li")
    expect(entries).to_have_count(31)
    desk.check_layout("person")
    desk.press("Show more")
    cameras = [f"c{shot} ·" for shot in range(35)]
    expect(entries).to_contain_text([cameras[0], "late", *cameras[1:33], "early", *cameras[33:]])

    for step, answer, left in (("Not them…", "Remove the name", 34), ("Delete…", "Delete", 33)):
        desk.press(step, desk.main.locator(".stored-face").first)
        desk.answer(answer)
        desk.sees(f"{left} stored faces")
    assert people_of(client, ["Eve-0", "Eve-1", "Eve-2"]) == [None, "gone", "Eve"]


def test_exporting_then_erasing_with_a_receipt(desk, new_desk, gallery, client):
    who, page = f"Fay {MARKUP}", desk.page
    named = store(client, who, (0, 1), tags={"watchlist": "vip"})
    unnamed = store(client, who, (2,), named=False, camera="hall") + store(
        client, who, (3,), named=False, camera="twin"
    )
    guard = new_desk.sign_in(add_key(gallery, "monitor", galleries=gallery.name))
    sight(client, who, "lobby")
    expect(guard.alerts.filter(has_text=who)).to_have_count(1)

    desk.open("person", name=who)
    assert sorted(face["id"] for face in json.loads(desk.download("Export"))["faces"]) == named

    desk.press("Erase…")
    expect(desk.dialog).to_contain_text("2 stored faces")
    page.keyboard.press("Enter")  # a stray one cancels
    expect(desk.dialog).to_have_count(0)
    assert people_of(client, named) == [who, who]

    desk.press("Erase…")
    desk.dialog.get_by_label("twin").uncheck()
    desk.check_layout("erase")
    desk.answer("Erase for good")
    desk.sees(f"{who} was erased")
    desk.sees(f"{gallery.name}.audit")
    desk.check_layout("receipt")
    assert sorted(face["id"] for face in json.loads(desk.download("Save"))["faces"]) == [*named, unnamed[0]]
    assert people_of(client, named + unnamed) == ["gone", "gone", "gone", None]
    expect(guard.alerts.filter(has_text=who)).to_have_count(0)

    desk.open("person", name=who)
    desk.sees("Nobody has this name")
