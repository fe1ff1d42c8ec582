"""The screens of cameras and rules, and the menu on a phone."""

from playwright.sync_api import expect

from tests.gateway.console.browser import NARROW, WIDE
from tests.gateway.console.people import MARKUP, report, sight, store


def test_a_camera_that_is_down_shows_everywhere_until_it_is_removed(desk, client):
    report(client, "hall", "up")
    report(client, broken := f"yard {MARKUP}", "down", cause="the password is wrong")
    desk.go("Cameras")
    expect(cameras := desk.main.locator(".camera")).to_contain_text(["No picture", "hall"])
    expect(bar := desk.page.locator(".warning-bar")).to_contain_text(f"{broken} (no picture)")
    desk.check_layout("cameras")
    desk.press(f"Remove {broken}")
    desk.answer("Take it off")
    expect(cameras).to_have_count(1)
    expect(bar).not_to_contain_text("yard")
    report(client, "hall", "stopped")


def test_adding_changing_and_removing_rules(desk, client):
    name, dialog = f"night {MARKUP}", desk.dialog
    store(client, "Una", tags={"watchlist": "crew"})
    desk.go("Rules")
    desk.sees("No rules")
    desk.press("Add a rule…")
    dialog.get_by_label("Name").fill(name)
    dialog.get_by_label("What it does").select_option("Alerts for strangers")
    desk.answer("Save the rule")
    expect(dialog).to_contain_text("Tick the lists")
    dialog.get_by_label("crew").check()
    dialog.get_by_label("Another camera").fill("back-*")
    dialog.get_by_label("From", exact=True).fill("22:00")
    dialog.get_by_label("To", exact=True).fill("06:00")
    for day in ("Sat", "Sun"):
        dialog.get_by_label(day, exact=True).uncheck()
    desk.check_layout("rule")
    desk.answer("Save the rule")
    desk.sees("Mon to Fri, 22:00 to 06:00 (UTC time)")
    [rule] = client.rules()
    assert (rule.unknown_to, rule.cameras, rule.days) == (["crew"], ["back-*"], "mon,tue,wed,thu,fri")

    # What the form leaves alone stays as it was.
    client.add_rule(
        "rate", watchlist="crew", false_alert_rate=0.002, days="fri-mon", timezone="Asia/Tokyo", cooldown=90
    )
    desk.go("Rules")
    desk.sees("one false alert in 500")
    desk.check_layout("rules")
    desk.press("Change rate")
    desk.answer("Save the rule")
    expect(dialog).to_have_count(0)
    rate = next(rule for rule in client.rules() if rule.name == "rate")
    assert (rate.false_alert_rate, rate.days, rate.timezone, rate.cooldown) == (
        0.002,
        "mon,fri,sat,sun",
        "Asia/Tokyo",
        90,
    )

    desk.press(f"Change {name}")
    for label in ("From", "To"):
        dialog.get_by_label(label, exact=True).clear()
    for day in ("Sat", "Sun"):
        dialog.get_by_label(day, exact=True).check()
    desk.answer("Save the rule")
    desk.sees("Always")
    desk.open("alerts", rule=name)
    sight(client, "A passer-by", "back-door")
    expect(desk.alerts).to_contain_text(["A stranger"])
    desk.press("Yes, a stranger")
    desk.sees("Confirmed as a stranger")

    desk.go("Rules")
    for each, consequence in ((name, "It raises no more alerts"), ("rate", "at every camera and hour")):
        desk.press(f"Remove {each}")
        expect(dialog).to_contain_text(consequence)
        desk.answer("Remove")
        expect(desk.main.get_by_role("heading", name=each)).to_have_count(0)
    assert client.rules() == []


def test_health_counts_silent_lists_the_cameras_of_rules_and_destinations(desk):
    def troubles(rules=(), destinations=()):
        status = {
            "workers": [{"ready": True, "role": "all"}],
            "problems": [],
            "cameras": [{"camera": "back-1", "state": "up"}],
            "settings": {"metric": "cosine", "max_distance": 0.5, "rules": [{"name": "r", **each} for each in rules]},
            "destinations": [{"name": "chat", "backlog": 2, "latest_set_aside": [], **each} for each in destinations],
        }
        check = "async status => (await import('./js/health-checks.js')).checksOf(status, [{ name: 'banned' }])"
        found = desk.page.evaluate(check, status)
        return [(each["title"], bool(each.get("blocks"))) for each in found if each["level"] != "ok"]

    silent = {"watchlist": "banned", "silent": True}
    assert troubles() == troubles([silent, {"unknown_to": ["banned"]}], [{"state": "ok"}]) == []
    assert troubles([silent]) == [("Watching", True)]
    for pattern in ("back-1", "back-*", "b?ck-[0-3]", "back-[!2]"):
        assert troubles([{"watchlist": "banned", "cameras": [pattern]}]) == []
    for pattern in ("front-*", "back.1", "back-[!1]", "back-[", "back-[9-0]"):
        assert troubles([{"watchlist": "banned", "cameras": [pattern]}]) == [("Watching", True)]
    for state in ("late", "failing", "silent"):
        assert troubles(destinations=[{"state": state}]) == [("Alerts to chat", False)]


def test_a_phone_reaches_every_screen(desk):
    desk.page.set_viewport_size(NARROW)
    expect(desk.menu.get_by_role("link")).to_have_count(4)
    desk.press("More")
    expect(desk.menu.get_by_role("link")).to_have_count(11)
    desk.go("Audit log")
    desk.sees("Who searched")
    expect(desk.menu.get_by_role("link")).to_have_count(4)
    desk.page.set_viewport_size(WIDE)
