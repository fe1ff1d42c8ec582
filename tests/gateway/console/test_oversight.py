"""Health, rejections, the audit log, and a screen that fails."""

import re

from playwright.sync_api import expect

from tests.gateway.console.people import MARKUP, store


def test_health_rejections_and_the_audit_log(desk, gallery, client, manager):
    desk.go("Health")
    desk.sees("1 of 1")
    desk.sees("A match needs similarity 0.50 or more")
    desk.check_layout("health")

    desk.go("Rejections")
    desk.sees("newest first")
    expect(desk.main.get_by_role("table").or_(desk.main.get_by_text("Nothing was refused"))).to_be_visible()
    gallery.send({"id": MARKUP, "vector": [1, 2], "model": "sface", "camera": "back-door"})
    client.catch_up()
    client.sync()
    desk.press("Refresh")
    expect(desk.main.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("of the wrong size")
    desk.sees("back-door")
    desk.check_layout("rejections")

    store(client, who := f"Jo {MARKUP}")
    desk.open("person", name=who)
    desk.download("Export")
    desk.go("Audit log")
    desk.sees("Exported")
    desk.check_layout("audit")
    desk.main.get_by_text("Filter").click()
    desk.main.get_by_label("Person", exact=True).fill(who)
    desk.main.get_by_label("Did").select_option("Exported")
    desk.press("Apply")
    expect(rows := desk.main.locator("tbody tr")).to_have_count(1)
    expect(rows.get_by_role("cell")).to_contain_text([manager.name, "Exported", who])


def test_a_screen_that_failed_can_be_tried_again(desk):
    desk.go("Health")
    desk.page.route("**/watchlists?*", lambda route: route.abort(), times=1)
    desk.go("Watchlists")
    desk.sees("Faceleaf cannot be reached")
    desk.check_layout("error")
    desk.press("Try again")
    desk.sees(re.compile("On the watchlist|Nobody is watched"))


def test_the_audit_log_does_not_word_a_failed_erasure_as_done(desk, gallery):
    refused = {"data": {"person": "Never here", "similar": []}, "headers": {"X-Faceleaf-Console": "1"}}
    assert desk.page.request.post(f"{desk.url}/v1/galleries/{gallery.name}/person/erase", **refused).status == 404
    desk.open("audit", person="Never here", action="erase")
    expect(desk.main.locator("tbody tr")).to_contain_text("Failed: erasing")
