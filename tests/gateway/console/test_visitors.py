"""Naming unknown visitors."""

from playwright.sync_api import expect

from tests.gateway.console.people import MARKUP, people_of, store


def test_naming_unknown_visitors_a_group_at_a_time(desk, client):
    store(client, "Gus")
    regular = store(client, "Gus", (1, 2, 3), named=False, camera="cafe")
    stranger = store(client, "Hal", range(9), named=False, camera=MARKUP) + store(
        client, "Hal", (9,), False, camera="odd"
    )
    desk.go("Unknown visitors")
    groups = desk.main.locator(".visitor")
    expect(groups).to_contain_text(["Seen 10 times", "Seen 3 times"])
    desk.check_layout("visitors")

    desk.press("This is Gus")
    desk.answer("Save the name")
    expect(groups.filter(has_text="cafe")).to_have_count(0)
    assert people_of(client, regular) == ["Gus"] * 3

    desk.press("Give a name…", groups.first)
    desk.page.keyboard.type(f"Hal {MARKUP}")
    desk.dialog.get_by_role("checkbox").first.uncheck()
    desk.check_layout("name-visitor")
    desk.answer("Save the name")
    expect(desk.page.get_by_text(f"9 faces named Hal {MARKUP}")).to_be_visible()
    assert sorted(people_of(client, stranger), key=bool) == [None] + [f"Hal {MARKUP}"] * 9

    docked = store(client, "Ida", range(4), named=False, camera="dock")
    desk.press("Group again")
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
    expect(desk.page.get_by_text("4 faces named Gus")).to_be_visible()
