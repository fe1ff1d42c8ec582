"""Signing in, and the screens that a key gets."""

import re

from playwright.sync_api import expect

from tests.gateway.harness import add_key


def test_signing_in_and_out_and_a_revoked_key(new_desk, gallery):
    desk, page, key = new_desk, new_desk.page, add_key(gallery, "monitor", galleries=gallery.name)
    page.goto(desk.url)
    expect(page.get_by_label("Your key")).to_be_focused()
    page.keyboard.type("not a key\n")
    desk.sees("That key is wrong")
    desk.check_layout("sign-in")

    desk.sign_in(key)
    page.reload()
    desk.sees("Live")
    assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]
    desk.press("Sign out")
    expect(page.get_by_label("Your key")).to_have_value("")

    desk.sign_in(key).sees("Live")
    gallery.run("key", "revoke", key.name)
    desk.sees("Your sign-in has ended")


def test_a_key_gets_only_the_screens_of_its_scopes(new_desk, gallery):
    for scopes, screens in {
        ("monitor",): ["Alerts", "Cameras", "Rules", "Health", "Rejections"],
        ("review",): ["Alerts"],
        ("search", "enroll"): ["Search", "Add a person"],
        ("camera",): [],
    }.items():
        new_desk.sign_in(add_key(gallery, *scopes, galleries=gallery.name))
        new_desk.open("audit")
        new_desk.sees(screens[0] if screens else "This key is for a camera")
        expect(new_desk.menu.get_by_role("link")).to_have_text([re.compile(f"^{each}") for each in screens])
        if "search" in scopes:
            new_desk.sees("Your key can search by photo, but not by name")
        new_desk.press("Sign out")
        expect(new_desk.page.get_by_label("Your key")).to_be_visible()


def test_a_link_to_another_gallery_does_not_pass_this_one_off_as_it(desk):
    desk.go("Rejections")
    desk.sees("newest first")
    # In one step, since a toast goes away by itself.
    shown = desk.page.evaluate("""() => new Promise((resolve) => {
        addEventListener("hashchange", () => resolve(document.getElementById("toasts").textContent), { once: true });
        location.hash = "#/elsewhere/alerts";
    })""")
    assert f"That gallery is not here. This is {desk.gallery}." in shown


def test_a_proxys_refusal_names_the_proxy(new_desk):
    desk = new_desk
    desk.page.goto(desk.url)
    for status, cause in ((413, "client_max_body_size"), (401, "its own password")):
        desk.page.get_by_label("Your key").fill("any")
        page = {"status": status, "content_type": "text/html", "body": "<h1>nginx</h1>"}
        desk.page.route("**/v1/session", lambda route, _request, page=page: route.fulfill(**page))
        desk.page.keyboard.press("Enter")
        desk.sees(cause)
