"""Finding people, and a person's screen."""

import json
import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.gateway.console.people import HOUR_MS, MARKUP, now_ms, people_of, sight, store, vector_of
from tests.gateway.harness import add_key
from tests.harness.waiting import wait_for


def lists_of(client, person):
    client.catch_up()
    return [name for entry in client.watchlists() if entry.person == person for name in entry.watchlists]


def test_finding_a_person_among_many_by_keyboard(desk, client):
    page, names = desk.page, [f"Crowd {number:03}" for number in range(80)]
    for name in names:
        client.upsert(name, vector_of(name), person=name)
    store(client, "José Álvarez")
    store(client, "W" * 200, tags={"watchlist": "L" * 100})
    tiles, finder = desk.main.locator(".tile"), desk.main.get_by_label("Find a person")
    desk.go("People")
    expect(tiles).to_have_count(36)
    desk.check_layout("people")

    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.type("crowd 07")
    expect(tiles.locator("strong")).to_have_text(names[70:])
    page.keyboard.type("9")
    expect(tiles).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(desk.main.get_by_role("heading", level=1)).to_have_text("Crowd 079")
    page.go_back()
    expect(finder).to_have_value("crowd 079")

    finder.fill("Crowd")
    desk.sees("80 people found")
    for first in (0, 36):
        expect(tiles.locator("strong")).to_have_text(names[first : first + 36])
        desk.press("Next")
    expect(tiles.locator("strong")).to_have_text(names[72:])
    finder.fill("alvarez")
    expect(tiles).to_contain_text(["José Álvarez"])
    finder.fill(MARKUP + "zz")
    desk.sees(f"Nobody here is called “{MARKUP}zz”")
    finder.fill("www")
    tiles.click()
    desk.sees("Stored faces")
    desk.check_layout("person-long-name")


def test_every_name_field_suggests_whatever_the_capitals_and_accents(desk, client):
    store(client, "Zoë Müller")
    for screen, opener, label in (
        ("search", None, "Or a name"),
        ("enroll", None, "Name"),
        ("alerts", "Filter", "Person"),
        ("audit", "Filter", "Person"),
        ("watchlists", "Add someone…", "Person"),
    ):
        desk.open(screen)
        expect(desk.page).to_have_title(re.compile(screen.replace("enroll", "add"), re.I))
        if opener:
            desk.main.get_by_text(opener, exact=True).click()
        (field := desk.page.get_by_role("combobox", name=label, exact=True)).fill("muller")
        expect(desk.page.get_by_role("listbox").get_by_role("option")).to_have_text(["Zoë Müller"])
        desk.page.keyboard.press("ArrowDown")
        desk.page.keyboard.press("Enter")
        expect(field).to_have_value("Zoë Müller")
    desk.answer("Cancel")


def test_search_finds_visits_by_a_name_a_recent_alert_or_a_stored_face(desk, client):
    store(client, "Ravi Okafor", tags={"watchlist": "banned"})
    store(client, "Tess Okafor")
    [visit] = store(client, "Ravi Okafor", (1,), named=False, camera="kiosk", seen_at=now_ms())
    visits = desk.main.locator(".visits strong")
    desk.open("search", person="okafor")
    desk.sees("2 people found")
    desk.main.get_by_role("link", name="Ravi Okafor").click()
    expect(visits).to_have_text(["kiosk"])
    desk.check_layout("search-name")

    desk.open("search", id=visit)
    expect(desk.main.locator(".found-face")).to_contain_text("Ravi Okafor")
    expect(visits).to_have_text(["kiosk"])

    sight(client, "Ravi Okafor", "till")
    wait_for(lambda: client.history(camera="till").total)
    desk.press("New search")
    desk.sees("from the latest alerts")
    desk.check_layout("search-start")
    desk.main.get_by_role("link", name="Ravi Okafor").click()
    expect(visits).to_have_text(["kiosk"])


def test_a_long_list_is_shown_alone_in_order_and_keeps_its_place(desk, client):
    page, names = desk.page, [f"Guest {number:04}" for number in range(2000)]
    client.apply({"op": "watch", "person": name, "watchlist": "Guests"} for name in reversed(names))
    store(client, "Guest 0040 on another list", tags={"watchlist": "Hosts"})
    shown = desk.main.locator(".tile strong")
    desk.open("watchlists", list="Guests")
    desk.sees("2,000 people")
    expect(shown).to_have_text(names[:36])
    desk.press("Next")
    expect(shown).to_have_text(names[36:72])
    desk.sees("37–72 of 2,000")

    (last := desk.main.get_by_role("link", name=names[71])).click()
    expect(desk.main.get_by_role("heading", level=1)).to_have_text(names[71])
    for come_back in (page.go_back, page.reload):
        desk.requests.clear()
        come_back()
        expect(shown).to_have_text(names[36:72])
        expect(last).to_be_in_viewport()
        expect(shown.first).not_to_be_in_viewport()
        assert sum("/watchlists?" in url for url in desk.requests) == 1


def test_a_ban_with_a_last_day(desk, client):
    store(client, "Pia")
    last_day = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(30)
    desk.go("Watchlists")
    desk.press("Add someone…")
    desk.dialog.get_by_label("Person").fill("Nobody at all")
    desk.dialog.get_by_label("Watchlist").fill("Barred")
    desk.dialog.get_by_label("Last day").fill(f"{last_day:%Y-%m-%d}")
    desk.answer("Watch")
    expect(desk.dialog).to_contain_text("Nobody has that name")
    desk.check_layout("watch")
    desk.dialog.get_by_label("Person").fill("Pia")
    desk.answer("Watch")
    expect(desk.main.locator(".tile")).to_contain_text([re.compile(f"Pia.*Until {last_day.day} ")])
    assert desk.main.locator(".tile .grow").bounding_box()["width"] > 150  # a long surname is not broken
    client.catch_up()
    assert client.watchlists(like="Pia")[0].until == {"Barred": 1000 * (last_day + timedelta(1)).timestamp()}

    desk.press("End date of Pia")
    last_day += timedelta(1)
    desk.dialog.get_by_label("Last day").fill(f"{last_day:%Y-%m-%d}")
    desk.answer("Watch")
    desk.sees(f"Until {last_day.day} ")
    desk.check_layout("watchlist")

    desk.main.get_by_role("link", name="Pia").click()
    desk.press("End date on Barred")
    expect(field := desk.dialog.get_by_label("Last day")).to_have_value(f"{last_day:%Y-%m-%d}")
    field.clear()
    desk.answer("Watch")
    expect(desk.main.locator(".watches .tag")).to_have_text("On the watchlist Barred")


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
    desk.open("watchlists", list=MARKUP)
    expect(desk.main.locator(".tile", has_text="Deirdre")).to_be_visible()
    desk.check_layout("watchlists")
    desk.open("watchlists", list="thieves")
    desk.press("Take off this face")
    desk.answer("Take off")
    desk.sees("Nobody is on thieves")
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


def test_a_persons_visits_alerts_and_faces_run_newest_first_and_faces_are_corrected(desk, client):
    now, cameras = now_ms(), [f"c{shot:02}" for shot in range(35)]
    for shot, camera in enumerate(cameras):
        client.upsert(f"Eve-{shot}", vector_of("Eve", shot), person="Eve", camera=camera, seen_at=now - shot * HOUR_MS)
    store(client, "Eve", (50,), named=False, camera="unnamed", seen_at=now - 50 * HOUR_MS)
    client.apply([{"op": "watch", "person": "Eve", "watchlist": "staff"}])
    client.person("Eve")  # the worker has the watch
    desk.open("alerts", person="Eve")
    for camera, hours in (("late", 0.5), ("early", 32.5)):
        sight(client, "Eve", camera, seen_at=int(now - hours * HOUR_MS))
    expect(desk.alerts).to_have_count(2)

    desk.alerts.get_by_role("link").first.click()
    desk.sees("Last seen at c00")
    expect(visits := desk.main.locator(".visits strong")).to_have_text(cameras[:24])
    desk.check_layout("person")
    desk.press("Next")
    expect(visits).to_have_text([*cameras[24:], "unnamed"])
    desk.filter(Camera="c07")
    expect(visits).to_have_text(["c07"])
    desk.press("Clear")
    desk.sees("36 visits")
    desk.tab("Alerts 2")
    expect(desk.alerts).to_contain_text(["late", "early"])
    desk.tab("Stored faces 35")
    expect(desk.main.locator(".record")).to_contain_text(cameras[:20])
    desk.check_layout("person-faces")

    for step, answer, left in (("Not them…", "Remove the name", 34), ("Delete…", "Delete", 33)):
        desk.press(step, desk.main.locator(".record").first)
        desk.answer(answer)
        desk.sees(f"{left} stored faces")
    assert people_of(client, ["Eve-0", "Eve-1", "Eve-2"]) == [None, "gone", "Eve"]


def test_exporting_then_erasing_with_a_receipt(desk, new_desk, gallery, client):
    who, page = f"Fay {MARKUP}", desk.page
    named = store(client, who, (0, 1), tags={"watchlist": "vip"}, ref="photos/fay.jpg")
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
    desk.check_layout("receipt")
    page.reload()
    desk.sees(f"{who} was erased")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    for text in (*named, unnamed[0], "photos/fay.jpg", f"{gallery.name}.audit"):
        expect(desk.main).to_contain_text(text, use_inner_text=True)
    assert sorted(face["id"] for face in json.loads(desk.download("Save"))["faces"]) == [*named, unnamed[0]]
    assert people_of(client, named + unnamed) == ["gone", "gone", "gone", None]
    expect(guard.alerts.filter(has_text=who)).to_have_count(0)

    desk.open("person", name=who)
    desk.sees("Nobody has this name")
