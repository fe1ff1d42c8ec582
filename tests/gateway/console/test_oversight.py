"""Rejections, the audit log, and a screen that fails."""

import pytest
from playwright.sync_api import expect

from tests.gateway.console.people import MARKUP, store


def test_rejections_and_the_audit_log(desk, gallery, client, manager):
    desk.go("Rejections")
    desk.sees("newest first")
    expect(desk.main.locator(".rejection").first.or_(desk.main.get_by_text("Nothing was refused"))).to_be_visible()
    gallery.send({"id": MARKUP, "vector": [1, 2], "model": "sface", "camera": "back-door"})
    client.catch_up()
    client.sync()
    desk.press("Refresh")
    expect(desk.main.locator(".rejection", has_text=MARKUP)).to_contain_text(
        "The camera back-door sent a face that is damaged or of the wrong size."
    )
    desk.check_layout("rejections")

    store(client, who := f"Jo {MARKUP}")
    desk.open("person", name=who)
    desk.download("Export")
    desk.go("Audit log")
    expect(desk.main.get_by_role("table")).to_contain_text("Exported")
    desk.check_layout("audit")
    desk.main.get_by_text("Filter").click()
    desk.main.get_by_label("Did").select_option("Exported")
    desk.filter(Person="jo")
    desk.sees("Did you mean")
    desk.main.get_by_role("link", name=who).click()
    expect(rows := desk.main.locator("tbody tr")).to_have_count(1)
    expect(rows.get_by_role("cell")).to_contain_text([manager.name, "Exported", who])


@pytest.mark.parametrize("address", ["**/people?*", "**/v1/galleries/*"])
def test_a_screen_that_was_opened_during_a_network_cut_recovers_by_itself(desk, client, address):
    store(client, "Nia")
    desk.go("Rejections")
    desk.sees("newest first")
    desk.page.route(address, lambda route: route.abort())
    desk.open("people", find="nia")
    desk.sees("Faceleaf cannot be reached")
    expect(desk.main.get_by_role("button", name="Try again")).to_be_visible()
    desk.check_layout("error")
    desk.page.unroute(address)
    desk.sees("1 person found")


def test_the_audit_log_does_not_word_a_failed_erasure_as_done(desk, gallery):
    refused = {"data": {"person": "Never here", "similar": []}, "headers": {"X-Faceleaf-Console": "1"}}
    assert desk.page.request.post(f"{desk.url}/v1/galleries/{gallery.name}/person/erase", **refused).status == 404
    desk.open("audit", person="Never here", action="erase")
    expect(desk.main.locator("tbody tr")).to_contain_text("Failed: erasing")
