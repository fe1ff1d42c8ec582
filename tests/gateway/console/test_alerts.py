"""The shared inbox of alerts."""

import re
import time
from contextlib import contextmanager
from datetime import UTC, datetime

from playwright.sync_api import expect

from tests.gateway.console.people import HOUR_MS, MARKUP, now_ms, raise_alerts, sight, store, vector_of
from tests.gateway.harness import add_key


def sightings(desk):
    """The id of each card's sighting."""
    return desk.alerts.locator(".facts > div:first-child dd")


@contextmanager
def bounded(desk):
    """No more than a page of cards at any moment, and calls that grow with the time taken, not with the alerts."""
    desk.page.evaluate("""() => {
        const note = () => (window.mostCards = Math.max(window.mostCards, document.querySelectorAll(".alert").length));
        window.mostCards = 0;
        new MutationObserver(note).observe(document.querySelector(".screen"), { childList: true, subtree: true });
    }""")
    started = time.monotonic()
    desk.page.evaluate("0")  # so that earlier requests have been noted
    desk.requests.clear()
    yield
    assert desk.page.evaluate("mostCards") == 20
    assert sum("/alerts?" in url for url in desk.requests) <= 20 + 5 * (time.monotonic() - started)


def test_alerts_come_live_on_one_card_for_two_lists(desk, client):
    who, camera = f"Ann {MARKUP}", f"door {MARKUP}"
    client.watch(person=who, watchlist="second")
    store(client, who, tags={"watchlist": f"list {MARKUP}"})
    desk.open("alerts", person=who)
    desk.sees("No alerts match")
    desk.sees("Live")
    desk.check_layout("alerts-empty")

    sight(client, who, camera, ref="javascript:alert(1)", tags={MARKUP: MARKUP})
    for text in (who, f"Seen at {camera}", f"list {MARKUP}", "second", re.compile(r"Similarity 0\.[78]\d")):
        expect(desk.alerts).to_contain_text(text)
    expect(desk.alerts).to_have_count(1)
    desk.shows_pictures(desk.alerts, 2)
    expect(desk.alerts.get_by_role("link")).to_have_text([who])
    desk.press("Enlarge the faces")
    desk.shows_pictures(desk.dialog, 2)
    assert desk.dialog.locator(".picture").first.bounding_box()["width"] > 300
    desk.check_layout("enlarged")
    desk.answer("Close")
    desk.press("Mark this page as seen")
    expect(desk.alerts).to_contain_text("Marked as seen by")

    desk.go("Health")
    sight(client, who, "yard")
    expect(desk.page).to_have_title("(2) Health · Faceleaf")
    desk.go("Alerts")
    expect(desk.alerts).to_contain_text(["yard"])
    desk.press("Seen")
    expect(desk.page).to_have_title("Alerts · Faceleaf")
    desk.tab("All alerts")
    expect(desk.alerts).to_contain_text(["yard", camera])
    desk.alerts.get_by_text("Technical details").nth(1).click()
    desk.check_layout("alerts")
    desk.filter(Camera="yard")
    expect(desk.alerts).to_have_count(1)
    expect(desk.alerts).to_contain_text(["yard"])


def test_verdicts_decide_what_is_handled_for_every_guard(desk, new_desk, gallery, client, manager):
    key, guard, keyboard = add_key(gallery, "monitor", galleries=gallery.name), new_desk, desk.page.keyboard
    store(client, "Ben", tags={"watchlist": "banned"})
    guard.sign_in(key)
    desk.go("Alerts")
    for camera in ("first", "second", "third"):
        sight(client, "Ben", camera, seen_at=now_ms())
    for each in (desk, guard):
        expect(each.alerts).to_contain_text(["third", "second", "first"])
    expect(guard.alerts.first.locator(".verdict button")).to_have_text(["SeenS"])
    desk.check_layout("inbox")

    keyboard.type("n")
    desk.is_told("Press J to choose an alert first")
    keyboard.type("jy")
    expect(guard.alerts.first).to_contain_text(f"Confirmed by {manager.name}")
    guard.press("Seen", guard.alerts.nth(1))
    expect(desk.alerts.nth(1)).to_contain_text(f"Marked as seen by {key.name}")
    keyboard.type("a")
    desk.answer("Add the face")
    expect(desk.dialog).to_have_count(0)
    client.catch_up()
    assert len(client.faces("Ben")) == 2

    guard.page.reload()
    expect(guard.alerts).to_have_text([re.compile("first")])
    guard.press("Sign out")
    expect(guard.page.get_by_label("Your key")).to_be_visible()
    expect(guard.sign_in(key).alerts).to_have_text([re.compile("first")])

    desk.press("No, someone else", desk.alerts.last)
    expect(desk.alerts.last).to_contain_text("This look-alike will raise no more alerts")
    guard.sees("To handle 0")
    desk.check_layout("inbox-handled")
    keyboard.type("u")
    guard.sees("To handle 1")
    desk.press("No, someone else", desk.alerts.last)
    guard.sees("To handle 0")

    desk.alerts.last.get_by_role("link").click()
    desk.tab("Look-alikes 1")
    desk.sees(f"Marked as someone else by {manager.name}")
    desk.shows_pictures(desk.main.locator(".record"), 1)
    desk.check_layout("look-alikes")
    desk.press("Remove…")
    desk.answer("Remove")
    desk.sees("No look-alikes")
    assert client.exclusions("Ben") == []


def test_help_explains_the_answers_and_the_enlarged_view_takes_one(desk, gallery, client, manager):
    keyboard = desk.page.keyboard
    raise_alerts(gallery, "hatch", [now_ms() - 1000, now_ms()])
    desk.open("alerts", show="all", camera="hatch")
    expect(desk.alerts).to_have_count(2)
    desk.press("Help")
    for text in ("without saying whether it is right", "A match needs similarity 0.50 or more", "J and K choose"):
        expect(desk.dialog).to_contain_text(text)
    desk.check_layout("alert-help")
    desk.answer("Close")

    keyboard.type("je")
    expect(desk.dialog.get_by_role("button", name="Close")).to_be_focused()
    keyboard.type("jn")
    expect(desk.dialog).to_have_count(0)
    expect(desk.alerts.first).to_contain_text(re.compile(f"false alarm by {manager.name}.*They stay a stranger"))

    desk.press("Enlarge the faces", desk.alerts.last)
    client.apply([{"op": "verdict", "alert_id": "hatch-0", "verdict": "seen", "by": "a colleague"}])
    expect(desk.alerts.last).to_contain_text("Marked as seen by a colleague")
    desk.requests.clear()
    desk.answer("Yes, a stranger")
    expect(desk.dialog).to_have_count(0)
    assert not any(url.endswith("/verdict") for url in desk.requests)


def test_a_strangers_alert_leads_to_their_visits_if_its_face_is_stored(desk, gallery, client):
    times = [now_ms() - 1000 * place for place in range(3)]
    client.upsert("n0", vector_of("Prowler"), camera="fence", seen_at=times[0])
    client.upsert("n1", vector_of("Someone else"), camera="fence", seen_at=times[1] - HOUR_MS)
    store(client, "Prowler", (1,), named=False, camera="shed", seen_at=times[0] - HOUR_MS)
    client.catch_up()
    client.visits(id="Prowler-1")  # the worker has them
    raise_alerts(gallery, "fence", times)
    for place, text in enumerate(("2 visits", "This face is not stored", "This face is not stored")):
        desk.open("alerts", camera="fence")
        expect(desk.alerts).to_have_count(3)
        desk.alerts.nth(place).get_by_role("link", name="Visits").click()
        desk.sees(text)
    client.apply({"op": "delete", "id": face_id} for face_id in ("n0", "n1", "Prowler-1"))
    client.apply({"op": "verdict", "alert_id": f"fence-{place}", "verdict": "seen"} for place in range(3))


def test_an_alert_names_who_looks_nearer_and_leads_to_its_person_after_a_rename(desk, client):
    client.upsert("twin", vector_of("Cal", 99), person="Cal's twin")
    store(client, "Cal", tags={"watchlist": "banned"})
    desk.open("alerts", camera="ramp")
    sight(client, "Cal", "ramp")
    expect(desk.alerts).to_contain_text("Looks more like Cal's twin (similarity 1.00)")
    client.apply([{"op": "rename", "person": "Cal", "to": "Calvin"}])
    desk.alerts.get_by_role("heading").get_by_role("link").click()
    expect(desk.main.get_by_role("heading", level=1)).to_have_text("Calvin")
    desk.page.go_back()
    expect(desk.alerts.get_by_role("heading")).to_have_text("Calvin")


def test_sound_stays_on_through_a_reload(desk, client):
    store(client, "Dot", tags={"watchlist": "banned"})
    desk.go("Alerts")
    desk.main.get_by_label("Sound").check()
    desk.page.reload()
    expect(sound := desk.main.get_by_label("Sound")).to_be_checked()
    desk.sees("Live")
    desk.page.evaluate("() => { OscillatorNode.prototype.stop = () => (document.body.dataset.rang = 'yes') }")
    sight(client, "Dot", "bell")
    expect(desk.page.locator("body")).to_have_attribute("data-rang", "yes")
    sound.uncheck()


def test_a_burst_is_in_order_and_an_old_alert_is_found_by_its_time(desk, gallery):
    now = now_ms() // 60_000 * 60_000
    desk.open("alerts", camera="burst")
    desk.sees("No alerts match")
    with bounded(desk):
        raise_alerts(gallery, "burst", range(now - 300, now))
        desk.sees("1–20 of 300")
        expect(sightings(desk)).to_have_text([f"n{place}" for place in range(299, 279, -1)])
    expect(desk.alerts.first).to_contain_text("A stranger")

    times = range(now - 4000 * 120_000, now, 120_000)
    desk.go("Rejections")
    raise_alerts(gallery, "archive", times)
    wanted = datetime.fromtimestamp((now - 96 * HOUR_MS) / 1000, UTC)
    desk.open("alerts", show="all", camera="archive")
    desk.sees("4,000 alerts")
    with bounded(desk):
        for first in (21, 41, 61):
            desk.press("Next")
            desk.sees(f"{first}–{first + 19} of 4,000")
    desk.filter(From_day=f"{wanted:%Y-%m-%d}", From_time=f"{wanted:%H:%M}", To_time=f"{wanted:%H:%M}")
    expect(sightings(desk)).to_have_text([f"n{times.index(now - 96 * HOUR_MS)}"])
    desk.check_layout("alerts-by-time")
    desk.filter(To_day="2020-01-01")
    desk.sees("“From” is later than “To”")


def test_a_lost_connection_is_shown_and_all_its_alerts_are_counted_afterwards(new_desk, gallery, client):
    desk, page, is_cut = new_desk, new_desk.page, True
    store(client, "Bo", tags={"watchlist": "banned"})
    page.route("**/alerts?*", lambda route: route.abort() if is_cut else route.continue_())
    page.route("**/alerts", lambda route: route.abort() if is_cut else route.continue_())
    desk.sign_in(add_key(gallery, "monitor", galleries=gallery.name))
    expect(page.get_by_text("new alerts are not arriving")).to_be_visible()
    desk.check_layout("alerts-lost")
    before = client.history(verdict="none").total
    raise_alerts(gallery, "outage", range(now_ms() - 1079, now_ms() - 900)[:79])
    sight(client, "Bo", "gate")
    is_cut = False
    desk.sees(f"To handle {before + 80:,}")
    expect(card := desk.alerts.first).to_contain_text("gate")
    expect(page.get_by_text("new alerts are not arriving")).to_be_hidden()
    desk.shows_pictures(card, 2)
    expect(card.get_by_role("link")).to_have_count(0)


def test_many_tabs_all_load_and_get_alerts(new_desk, gallery, client):
    store(client, "Kim", tags={"watchlist": "staff"})
    new_desk.sign_in(add_key(gallery, "monitor", galleries=gallery.name)).open("alerts", camera="roof")
    tabs = [new_desk.context.new_page() for _ in range(5)]  # six streams would use up the browser's connections
    for tab in tabs:
        tab.goto(new_desk.page.url)
        expect(tab.get_by_text("Live", exact=True)).to_be_visible()
    sight(client, "Kim", "roof")
    for tab in tabs:
        expect(tab.locator(".alert")).to_contain_text("roof")
