"""Galleries that lack a worker, photos or pictures. This file runs last, since it changes the gallery."""

from playwright.sync_api import expect

from tests.gateway.console.people import sight, store


def test_another_gallery_with_no_worker_and_no_photos(new_desk, gallery, manager, new_module_gallery):
    desk, other = new_desk, new_module_gallery(gallery=f"{gallery.name}-2").create(4, "l2", partitions=1)
    choice = desk.sign_in(manager).page.get_by_label("Gallery")
    expect(choice.get_by_role("option")).to_have_text([gallery.name, other.name])
    desk.go("Search")
    choice.select_option(other.name)
    desk.sees("Photos cannot be used with this gallery")
    desk.page.get_by_role("link", name="See why").click()
    desk.sees("Something is not working")
    desk.sees("0 of 0")
    desk.check_layout("health-failing")
    desk.go("Alerts")
    desk.sees("When a camera sees someone")
    desk.sees("raises no alerts until one is set")
    desk.go("Rejections")
    desk.sees("Nothing was refused")

    choice.select_option(gallery.name)
    expect(desk.page.get_by_role("link", name="See why")).to_have_count(0)


def test_without_pictures(desk, gallery, client):
    gallery.run("configure", "--no-thumbnails")
    store(client, "Lee", tags={"watchlist": "vip"})
    sight(client, "Lee", "porch")
    for screen, query, text in (
        ("alerts", {}, "porch"),
        ("people", {"prefix": "Lee"}, "1 face"),
        ("person", {"name": "Lee"}, "porch"),
    ):
        desk.open(screen, **query)
        desk.sees(text)
        expect(desk.main.locator(".picture")).to_have_count(0)
        desk.check_layout(f"{screen}-without-pictures")
