"""Naming unknown visitors."""

import re

from playwright.sync_api import expect

from tests.gateway.console.people import MARKUP, now_ms, people_of, store


def test_naming_unknown_visitors_a_group_at_a_time(desk, client):
    desk.go("Unknown visitors")
    desk.sees("grouped just now")
    desk.go("People")
    store(client, "Gus")
    regular = store(client, "Gus", (1, 2, 3), named=False, camera="cafe")
    stranger = store(client, "Hal", range(39), named=False, camera=MARKUP, seen_at=now_ms()) + store(
        client, "Hal", (39,), False, camera="odd", seen_at=now_ms()
    )
    desk.go("Unknown visitors")
    groups = desk.main.locator(".visitor")
    expect(groups).to_contain_text(["Seen 40 times", "Seen 3 times"])
    desk.check_layout("visitors")

    desk.press("This is Gus")
    desk.answer("Save the name")
    expect(groups.filter(has_text="cafe")).to_have_count(0)
    assert people_of(client, regular) == ["Gus"] * 3

    desk.press("Give a name…", groups.first)
    desk.page.keyboard.type(f"Hal {MARKUP}")
    expect(desk.dialog.locator(".face-choice li")).to_have_text([re.compile(r"^(odd|<img.*%)Today, \d")] * 40)
    desk.dialog.get_by_label("odd").uncheck()
    desk.check_layout("name-visitor")
    desk.answer("Save the name")
    desk.is_told(f"39 faces named Hal {MARKUP}")
    assert people_of(client, stranger) == [f"Hal {MARKUP}"] * 39 + [None]
    expect(groups.first).to_contain_text("Seen onceAt odd")

    docked = store(client, "Ida", range(4), named=False, camera="dock")
    desk.press("Look for new visitors")
    expect(groups.first).to_contain_text("dock")

    desk.press("Give a name…", groups.first)
    desk.page.keyboard.type("GUS\n")
    desk.answer("Yes, use that person")
    expect(doubt := desk.dialog.filter(has_text="Is this really them?")).to_contain_text("match none of theirs")
    desk.press("Cancel", doubt)
    assert people_of(client, docked) == [None] * 4
    desk.answer("Save the name")
    desk.answer("Yes, use that person")
    desk.answer("Yes, it is them")
    desk.is_told("4 faces named Gus")
