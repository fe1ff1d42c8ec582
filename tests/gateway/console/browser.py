"""Chromium, and the few things that someone at a desk does in every test."""

import io
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.waiting import wait_for

WIDE, NARROW = {"width": 1200, "height": 800}, {"width": 360, "height": 740}
_PATIENCE_MS = 60_000  # the machine may be busy
_ENGINEERS_WORDS = re.compile(r"`|partition|offset|Kafka|Redis|faceleaf \w|undefined|null|NaN|\[object")
_KEEP_TOASTS = """addEventListener("DOMContentLoaded", () => {
    window.told = [];
    const keep = (changes) => told.push(...changes.flatMap((each) => [...each.addedNodes].map((p) => p.textContent)));
    const toasts = document.getElementById("toasts");
    if (toasts) new MutationObserver(keep).observe(toasts, { childList: true });
})"""
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser:
        yield browser


def upload(image, name="photo.jpg", kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **({"quality": 92} if kind != "TIFF" else {}), **options)
    return {"name": name, "mimeType": f"image/{kind.lower()}", "buffer": file.getvalue()}


class Desk:
    """One browser tab on the console. `faults` gathers its script errors, policy violations and foreign requests."""

    def __init__(self, browser, url, gallery):
        self.url, self.gallery, self.faults, self.requests = url, gallery, [], []
        self.context = browser.new_context(viewport=WIDE, locale="en-GB", timezone_id="UTC")
        self.context.set_default_timeout(_PATIENCE_MS)
        self.context.add_init_script(_KEEP_TOASTS)
        self.page = page = self.context.new_page()
        self.main, self.menu = page.get_by_role("main"), page.get_by_role("navigation")
        self.dialog, self.alerts = page.get_by_role("dialog"), self.main.locator(".alert")
        page.on("pageerror", lambda error: self.faults.append(error.stack or error.message))
        page.on("console", self._note_message)
        page.on("request", self._note_request)

    def sign_in(self, key):
        self.page.goto(self.url)
        self.page.get_by_label("Your key").fill(key.secret)
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_role("button", name="Sign out")).to_be_visible()
        return self

    def open(self, screen, **query):
        self.page.goto(f"{self.url}/#/{self.gallery}/{screen}?{urlencode(query)}")

    def go(self, entry):
        """Returns once the last screen is gone, since the next may have controls with the same labels."""
        last = self.main.locator("> .screen").element_handle()
        self.menu.get_by_role("link", name=entry).click()
        self.page.wait_for_function("screen => !screen.isConnected", arg=last)

    def tab(self, label):
        (tab := self.main.locator(".tabs").get_by_role("link", name=label)).click()
        expect(tab).to_have_attribute("aria-current", "true")

    def filter(self, **values):
        """An underscore in a label stands for a space."""
        if not (filters := self.main.locator(".filters")).evaluate("filters => filters.open"):
            filters.locator("summary").first.click()
        for label, value in values.items():
            filters.get_by_label(label.replace("_", " "), exact=True).fill(value)
        self.page.keyboard.press("Enter")

    @contextmanager
    def holding(self, pattern):
        """The first request for this address is sent only when the block ends."""
        held = []
        self.page.route(pattern, lambda route: held.append(route), times=1)
        yield
        held[0].continue_()

    def press(self, label, within=None):
        (within or self.page).get_by_role("button", name=label, exact=True).click()

    def answer(self, label):
        self.press(label, self.dialog)

    def sees(self, text):
        expect(self.main).to_contain_text(text)

    def is_told(self, text):
        """By a toast, which may have gone again before a busy machine looks."""
        wait_for(lambda: any(text in toast for toast in self.page.evaluate("told")))

    def shows_pictures(self, within, count):
        expect(images := within.locator(".picture img")).to_have_count(count)
        for image in images.all():
            image.scroll_into_view_if_needed()
            expect(image).not_to_have_js_property("naturalWidth", 0)

    def download(self, label):
        with self.page.expect_download() as started:
            self.press(label)
        return started.value.path().read_text()

    def check_layout(self, name):
        """Nothing sticks out at either width, and no words for engineers show.

        With CONSOLE_SCREENSHOTS=FOLDER, it also saves how the screen looks.
        """
        for size, scheme, label in ((NARROW, "dark", "narrow"), (WIDE, "light", "wide")):
            self.page.set_viewport_size(size)
            for box in self.page.locator("html, dialog").all():
                assert box.evaluate("box => box.scrollWidth <= box.clientWidth"), f"{name} is too wide when {label}"
            if folder := os.environ.get("CONSOLE_SCREENSHOTS"):
                self.page.emulate_media(color_scheme=scheme)
                self.page.screenshot(path=Path(folder) / f"{name}-{label}.png")
        assert not _ENGINEERS_WORDS.search(self.page.locator("body").inner_text())
        assert not self.page.locator("#app :is(b, script, [onerror]), dialog :is(b, [onerror])").count()

    def _note_message(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _note_request(self, request):
        self.requests.append(request.url)
        if not request.url.removeprefix("blob:").startswith((self.url, "data:")):
            self.faults.append(f"a request to {request.url}")
