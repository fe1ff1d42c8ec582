"""The screen of live alerts."""

import re

from playwright.sync_api import expect

from tests.gateway.console.people import MARKUP, sight, store
from tests.gateway.harness import add_key


def test_alerts_come_live_and_stay_in_history(desk, client):
    who, camera = f"Ann {MARKUP}", f"door {MARKUP}"
    store(client, who, tags={"watchlist": f"list {MARKUP}"})
    desk.open("alerts", person=who)
    desk.sees("No alerts match")
    desk.sees("Live")
    desk.main.get_by_label("Sound").check()
    desk.check_layout("alerts-empty")

    sight(client, who, camera, ref="javascript:alert(1)", tags={MARKUP: MARKUP})
    expect(desk.alerts).to_have_count(1)
    for text in (who, f"Seen at {camera}", f"list {MARKUP}", re.compile(r"Similarity 0\.[78]\d")):
        expect(desk.alerts).to_contain_text(text)
    desk.shows_pictures(desk.alerts, 2)
    expect(desk.alerts.get_by_role("link")).to_have_text([who])
    desk.press("Mark all as seen")
    expect(desk.alerts.get_by_text("New", exact=True)).to_be_hidden()

    desk.go("Health")
    sight(client, who, "yard")
    expect(desk.page).to_have_title("(1) Health · Faceleaf")
    desk.go("Alerts")
    expect(desk.alerts.filter(has_text=who)).to_contain_text(["yard", camera])
    desk.alerts.get_by_text("Details").nth(1).click()
    desk.check_layout("alerts")

    desk.main.get_by_text("Filter").click()
    desk.main.get_by_label("Camera", exact=True).fill("yard")
    desk.press("Apply")
    expect(desk.alerts).to_contain_text(["yard"])
    expect(desk.alerts).to_have_count(1)


def test_a_lost_connection_is_shown_and_its_alerts_come_afterwards(new_desk, gallery, client):
    desk, page, is_cut = new_desk, new_desk.page, True
    store(client, "Bo", tags={"watchlist": "banned"})
    page.route("**/alerts?after=*", lambda route: route.abort() if is_cut else route.continue_())
    desk.sign_in(add_key(gallery, "monitor", galleries=gallery.name))
    expect(page.get_by_text("new alerts are not arriving")).to_be_visible()
    desk.check_layout("alerts-lost")
    sight(client, "Bo", "gate")
    is_cut = False
    expect(card := desk.alerts.filter(has_text="gate")).to_have_count(1)
    expect(card.get_by_text("New", exact=True)).to_be_visible()
    expect(page.get_by_text("new alerts are not arriving")).to_be_hidden()
    desk.shows_pictures(card, 2)
    expect(card.get_by_role("link")).to_have_count(0)


def test_many_tabs_all_load_and_get_alerts(new_desk, gallery, client):
    store(client, "Kim", tags={"watchlist": "staff"})
    new_desk.sign_in(add_key(gallery, "monitor", galleries=gallery.name))
    tabs = [new_desk.context.new_page() for _ in range(5)]  # six streams would use up the browser's connections
    for tab in tabs:
        tab.goto(new_desk.url)
        expect(tab.get_by_text("Live", exact=True)).to_be_visible()
    sight(client, "Kim", "roof")
    for tab in tabs:
        expect(tab.locator(".alert.new")).to_contain_text("roof")
