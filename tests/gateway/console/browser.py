"""Chromium, and the few things that someone at a desk does in every test."""

import io
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

WIDE, NARROW = {"width": 1200, "height": 800}, {"width": 360, "height": 740}
_PATIENCE_MS = 60_000  # the machine may be busy
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser:
        yield browser


def upload(image, name="photo.jpg", **options):
    image.save(jpeg := io.BytesIO(), "JPEG", quality=92, **options)
    return {"name": name, "mimeType": "image/jpeg", "buffer": jpeg.getvalue()}


class Desk:
    """One browser tab on the console. `faults` gathers its script errors, policy violations and foreign requests."""

    def __init__(self, browser, url, gallery):
        self.url, self.gallery, self.faults = url, gallery, []
        self.context = browser.new_context(viewport=WIDE, locale="en-GB")
        self.context.set_default_timeout(_PATIENCE_MS)
        self.page = page = self.context.new_page()
        self.main, self.menu = page.get_by_role("main"), page.get_by_role("navigation")
        self.dialog, self.alerts = page.get_by_role("dialog"), self.main.locator(".alert")
        page.on("pageerror", lambda error: self.faults.append(error.stack))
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
        self.menu.get_by_role("link", name=entry).click()

    def press(self, label, within=None):
        (within or self.page).get_by_role("button", name=label, exact=True).click()

    def answer(self, label):
        self.press(label, self.dialog)

    def sees(self, text):
        expect(self.main).to_contain_text(text)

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
        """Nothing sticks out at either width. With CONSOLE_SCREENSHOTS=FOLDER, also saves how it looks."""
        for size, scheme, label in ((NARROW, "dark", "narrow"), (WIDE, "light", "wide")):
            self.page.set_viewport_size(size)
            for box in self.page.locator("html, dialog").all():
                assert box.evaluate("box => box.scrollWidth <= box.clientWidth"), f"{name} is too wide when {label}"
            if folder := os.environ.get("CONSOLE_SCREENSHOTS"):
                self.page.emulate_media(color_scheme=scheme)
                self.page.screenshot(path=Path(folder) / f"{name}-{label}.png")
        assert not self.page.locator("#app :is(b, script, [onerror]), dialog :is(b, [onerror])").count()

    def _note_message(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _note_request(self, request):
        if not request.url.removeprefix("blob:").startswith(self.url):
            self.faults.append(f"a request to {request.url}")
