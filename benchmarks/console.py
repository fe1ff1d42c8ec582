"""What each screen of the console asks for and holds on a large site, in Chromium.

    python -m benchmarks.console [--people N] [--alerts N] [--servers KAFKA,REDIS_URL] [--write]

People, visits and alerts are generated, and reach Redis through Kafka and a worker. With `--servers`, a later run
reuses the gallery that an earlier one filled.
"""

import argparse
import random
import time
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from itertools import count
from threading import Event, Thread

from benchmarks import report
from benchmarks.people import name_of
from benchmarks.stage import LONG, compile_kernels, galleries
from faceleaf.demo.people import drawn_face
from faceleaf.errors import FaceleafError
from faceleaf.protocol import codec
from faceleaf.protocol.alerts import Alert, Sighting
from faceleaf.protocol.replies import Match
from faceleaf.protocol.rules import Rule
from tests.gateway.console.browser import Desk, chromium
from tests.gateway.harness import GatewayProcess, add_key
from tests.harness import random_faces, wait_for

DIM, CAMERAS, LISTS, WEEK_MS = 32, 40, 3, 7 * 86_400_000
VISITS, STRANGERS, REJECTIONS = 5000, 500, 2000
TURNS, LIVE_SECONDS, ALERTS_A_SECOND = 20, 5, 50
REGULAR = name_of(0)  # has a tenth of the alerts, and half of the visits
SCREENS = {
    "Alerts to handle": ("alerts", {}),
    "All alerts": ("alerts", {"show": "all"}),
    "Alerts of six days ago": ("alerts", {"show": "all", "to": date.today() - timedelta(6)}),
    "Alerts of a camera and a list": ("alerts", {"show": "all", "camera": "camera-1", "watchlist": "list-1"}),
    "Search": ("search", {}),
    "Search for a common name": ("search", {"person": "anna"}),
    "Search for a person's visits": ("search", {"person": REGULAR}),
    "People": ("people", {}),
    "People of a common name": ("people", {"find": "zoe"}),
    "A person's visits": ("person", {"name": REGULAR}),
    "A person's alerts": ("person", {"name": REGULAR, "show": "alerts"}),
    "Watchlists": ("watchlists", {}),
    "Add a person": ("enroll", {}),
    "Unknown visitors": ("visitors", {}),
    "Cameras": ("cameras", {}),
    "Rules": ("rules", {}),
    "Health": ("health", {}),
    "Rejections": ("rejections", {}),
    "Audit log": ("audit", {}),
}


def fill(gallery, faces, alerts):
    rules = (Rule.of(name="first-list", watchlist="list-0"),)
    gallery.create(DIM, max_distance=0.1, thumbnails=True, alert_cooldown=0, rules=rules).serve()
    client, rng, start = gallery.client(), random.Random(0), int(time.time() * 1000) - WEEK_MS
    picture, people = drawn_face(0), len(faces)
    client.publish({"id": row, "vector": faces[row], "person": name_of(row)} for row in range(people))
    client.publish({"op": "watch", "person": name_of(row), "watchlist": f"list-{row % LISTS}"} for row in range(people))
    strangers, noise = random_faces(STRANGERS, DIM, seed=1), 0.1 * random_faces(VISITS, DIM, seed=2)
    for number in range(VISITS):
        vector = noise[number] + (faces[0] if number % 2 else strangers[number // 2 % STRANGERS])
        seen = {"camera": f"camera-{number % CAMERAS}", "seen_at": start + number * WEEK_MS // VISITS}
        client.upsert(f"visit-{number}", vector, thumbnail=picture, **seen)
    assert client.sync() == []
    for _ in range(REJECTIONS):
        gallery.producer.send(gallery.topics.events, b"not a message", partition=0)
    for number in range(alerts):
        row, at = 0 if rng.random() < 0.1 else rng.randrange(people), start + number * WEEK_MS // alerts
        watchlist, sighting = f"list-{row % LISTS}", Sighting(f"past-{number}", f"camera-{rng.randrange(CAMERAS)}", at)
        match = Match(str(row), 0.05, name_of(row), tags={"watchlist": watchlist}, watchlists=[watchlist])
        alert = Alert(rng.randbytes(16).hex(), sighting, match, at)
        gallery.producer.send(gallery.topics.alerts, codec.encode(alert), partition=0)
    gallery.producer.flush()


@contextmanager
def arriving(client, faces):
    """Cameras see watched people, and the worker raises their alerts."""

    def sight():
        picture, rng = drawn_face(1), random.Random()
        for number in count():
            row = 0 if number % 10 == 0 else rng.randrange(len(faces))
            client.sight(rng.randbytes(8).hex(), faces[row], camera=f"camera-{number % CAMERAS}", thumbnail=picture)
            if stop.wait(1 / ALERTS_A_SECOND):
                return

    stop, before = Event(), client.history(limit=1).total
    (thread := Thread(target=sight)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    wait_for(lambda: client.history(limit=1).total > before)


def cards(desk):
    return desk.main.locator(".card, tbody tr").count()


def settle(desk):
    """A screen that shows a timeout tries again by itself, and that counts towards its time and its calls."""
    desk.page.wait_for_function(
        """() => document.querySelector("main .screen") &&
            !document.querySelector("main :is(.loading, [aria-busy], [role=alert])")""",
        timeout=300_000,
    )


def requests(desk):
    """Since the last time: (to the API, for pictures). The page's own files are left out."""
    desk.page.wait_for_timeout(300)  # pictures are asked for once their cards are laid out
    urls, desk.requests = [url for url in desk.requests if "/v1/" in url], []
    pictures = sum("/pictures/" in url for url in urls)
    return len(urls) - pictures, pictures


def load(desk, screen, query):
    """Seconds from an empty tab until the screen is drawn."""
    desk.page.goto("about:blank")
    desk.requests = []
    return report.timed(lambda: (desk.open(screen, **query), settle(desk)))[1]


def page_on(desk):
    """The most requests and cards of any page, each scrolled to its end. None for a screen with one page."""
    turns, onward = [], desk.main.get_by_role("button", name="Next", exact=True)
    while len(turns) < TURNS and onward.is_visible() and onward.is_enabled():
        if not turns:
            onward.scroll_into_view_if_needed()
            requests(desk)
        onward.click()
        settle(desk)
        desk.page.evaluate("scrollTo(0, document.body.scrollHeight)")
        turns.append((*requests(desk), cards(desk)))
    return tuple(map(max, zip(*turns, strict=True))) or None


def watch(desk):
    """Requests a second, and the most cards at any look."""
    requests(desk)
    started, most = time.monotonic(), 0
    while time.monotonic() < started + LIVE_SECONDS:
        desk.page.wait_for_timeout(200)
        most = max(most, cards(desk))
    return *(round(made / (time.monotonic() - started), 1) for made in requests(desk)), most


def measure(desk, client, faces):
    rows = []
    for label, (screen, query) in SCREENS.items():
        for number in range(CAMERAS):
            client.heartbeat(f"camera-{number}")
        first = load(desk, screen, query)
        again, loaded = load(desk, screen, query), (*requests(desk), cards(desk))
        if paged := page_on(desk):
            load(desk, screen, query)
        with arriving(client, faces):
            live = watch(desk)
        counts = (each and "{:g} + {:g}, {}".format(*each) for each in (loaded, paged, live))
        rows.append([label, first, again, *counts])
        print(*rows[-1], sep=" | ", flush=True)
    assert desk.faults == []
    return rows


def is_filled(gallery):
    with suppress(FaceleafError):
        return bool(gallery.store())
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--people", type=int, default=200_000)
    parser.add_argument("--alerts", type=int, default=1_000_000)
    parser.add_argument("--servers", metavar="KAFKA,REDIS_URL", help="use a running `faceleaf local`")
    report.add_write_option(parser)
    options = parser.parse_args()
    faces = random_faces(options.people, DIM)
    compile_kernels()
    with galleries(options.servers) as named, named(f"console-{options.people}-{options.alerts}") as gallery:
        if is_filled(gallery):
            gallery.serve()
        else:
            fill(gallery, faces, options.alerts)
        client = gallery.client()
        wait_for(lambda: client.history(limit=1).total >= options.alerts, LONG, every=2)
        with GatewayProcess(gallery) as gateway, chromium() as browser:
            desk = Desk(browser, gateway.url, gallery.name).sign_in(add_key(gallery, "manage"))
            rows = measure(desk, client, faces)
    headers = [
        f"{options.people:,} generated people, {options.alerts:,} alerts",
        "First load, s",
        "Second, s",
        "A load: calls + pictures, cards",
        f"The most in {TURNS} further pages",
        "Each second while alerts arrive",
    ]
    report.publish(f"{report.table(headers, rows)}\n\n{report.machine()}.", "console", options.write)


if __name__ == "__main__":
    main()
