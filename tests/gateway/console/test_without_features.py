"""Galleries that lack a worker, a threshold, Redis or pictures. This file runs last, since it changes the gallery."""

import re
from contextlib import ExitStack

from playwright.sync_api import expect
from pydantic import SecretStr

from faceleaf.local import RedisServer
from tests.gateway.console.browser import Desk
from tests.gateway.console.people import now_ms, raise_alerts, report, sight, store, vector_of
from tests.gateway.harness import GatewayProcess, add_key


def test_another_gallery_with_no_worker_and_no_photos(new_desk, gallery, manager, new_module_gallery):
    desk, other = new_desk, new_module_gallery(gallery=f"{gallery.name}-2").create(4, "l2", partitions=1)
    choice = desk.sign_in(manager).page.get_by_label("Gallery")
    expect(choice.get_by_role("option")).to_have_text([gallery.name, other.name])
    desk.go("Search")
    choice.select_option(other.name)
    desk.sees("Photos cannot be used with this gallery")
    desk.page.get_by_role("link", name="See why").click()
    desk.sees("No alert can arrive")
    desk.sees("0 of 0")
    desk.check_layout("health-failing")
    desk.go("Alerts")
    desk.sees("When a camera sees someone")
    desk.go("Rejections")
    desk.sees("Nothing was refused")

    raise_alerts(gallery, "elsewhere", [now_ms()])
    desk.go("Alerts")
    choice.select_option(gallery.name)
    expect(desk.alerts.first).to_contain_text("elsewhere")
    expect(desk.alerts.first).to_have_attribute("data-verdict", "none")
    expect(desk.page.get_by_text("The part that checks faces is not running")).to_have_count(0)


def test_health_says_working_only_when_an_alert_could_arrive(browser, new_gallery, tmp_path):
    with ExitStack() as running:
        redis = running.enter_context(RedisServer(tmp_path / "redis"))
        gallery = new_gallery(redis=SecretStr(redis.url)).create(128, partitions=1)
        gallery.serve(wait=False)
        gateway, client = running.enter_context(GatewayProcess(gallery)), gallery.client()
        desk = Desk(browser, gateway.url, gallery.name)
        running.callback(desk.context.close)
        gallery.workers[0].wait_ready()
        desk.sign_in(add_key(gallery, "monitor"))
        desk.sees("No alert can arrive")

        def says(headline, cause):
            desk.go("Health")
            expect(desk.main.get_by_role("status")).to_have_text(headline)
            desk.sees(cause)

        says("No alert can arrive", "No limit for a match is set, so this gallery cannot alert")
        gallery.run("configure", "--max-distance", "0.5")
        says("No alert can arrive", "A match needs similarity 0.50 or more")
        desk.sees("Nobody is on a watchlist")
        expect(desk.main.get_by_role("link", name=re.compile("Open (rules|watchlists)"))).to_have_count(0)
        desk.go("Cameras")
        desk.sees("To add one, ask whoever looks after Faceleaf")
        desk.check_layout("no-cameras")
        manager = Desk(browser, gateway.url, gallery.name).sign_in(add_key(gallery, "manage"))
        manager.main.get_by_role("link", name="Open watchlists").click()
        manager.sees("Nobody is watched")
        manager.context.close()
        client.apply([{"id": "Max", "vector": vector_of("Max"), "person": "Max", "tags": {"watchlist": "banned"}}])
        says("Faceleaf cannot tell whether alerts can arrive", "No camera has reported")
        report(client, "gate", "down")
        says("No alert can arrive", "No camera is working: gate (no picture)")
        report(client, "gate", "up")
        says("Everything is working", "1 of 1")
        desk.check_layout("health")

        # Alerts go on without Redis, and the rest of the screen comes back with it.
        desk.go("Alerts")
        desk.sees("Nothing to handle")
        redis.stop()
        desk.page.reload()
        desk.sees("Part of Faceleaf is not working")
        desk.sees("Live")
        client.sight("max-1", vector_of("Max", 1), camera="gate")
        client.flush()
        expect(desk.alerts).to_contain_text("Max")
        desk.check_layout("alerts-without-history")
        redis.start()
        expect(desk.main.get_by_role("alert")).to_have_count(0)
        desk.sees("To handle 1")
        assert desk.faults == []


def test_without_pictures(desk, gallery, client):
    gallery.run("configure", "--no-thumbnails")
    store(client, "Lee", tags={"watchlist": "vip"})
    sight(client, "Lee", "porch")
    for screen, query, text in (
        ("alerts", {}, "porch"),
        ("people", {"find": "Lee"}, "1 face"),
        ("person", {"name": "Lee"}, "porch"),
    ):
        desk.open(screen, **query)
        desk.sees(text)
        expect(desk.main.locator(".picture")).to_have_count(0)
        desk.check_layout(f"{screen}-without-pictures")
