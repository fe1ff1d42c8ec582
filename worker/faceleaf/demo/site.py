"""A lived-in site to try the console on: two days of visits and verdicts, and two simulated cameras that go on."""

import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import httpx
import numpy as np

from faceleaf import limits
from faceleaf.client import Client
from faceleaf.demo import gateway, people
from faceleaf.demo.people import Person
from faceleaf.demo.stage import Stage
from faceleaf.errors import Unavailable
from faceleaf.gateway.keys import add_key
from faceleaf.kafka import Cluster
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.rules import Rule

GALLERY = "campus"  # the console opens the first in the alphabet

_FRONT, _BACK = "front-door", "back-door"
_BACKGROUNDS = {_FRONT: "#c9d6c3", _BACK: "#b9bfcc"}
_PORTRAIT_BACKGROUNDS = ("#dfe6ea", "#efe7da")
_PORTRAIT_NOISE, _CAMERA_NOISE = 0.3, 0.6
_LISTS = {"banned": people.BANNED, "guests": people.GUESTS, "staff": people.STAFF}
_GUARDS = "guard-1", "guard-2"
_OPERATORS = ("front desk", "night shift")
_MINUTE_MS = 60_000
_PAST_MINUTES = 48 * 60
_DAY_MS = 24 * 60 * _MINUTE_MS

# It has no model, so that photos of the user's own can be enrolled too.
SETTINGS = GallerySettings.of(
    dim=people.DIM,
    metric="cosine",
    max_distance=0.5,
    thumbnails=True,
    alert_cooldown=20,
    rules=(
        Rule.of(name="staff", watchlist="staff", silent=True),
        Rule.of(name="banned", watchlist="banned"),
        Rule.of(name="greet-guests", watchlist="guests", cameras=(_FRONT,)),
        Rule.of(name="back-door-stranger", unknown_to=("staff", "banned"), cameras=(_BACK,)),
    ),
)


class Site:
    """Cameras write through `Client`. Operators go through the gateway, so that the audit log has their work."""

    def __init__(self, stage: Stage, client: Client, http: httpx.Client, keys: list[str]) -> None:
        self._stage, self._client, self._http, self._keys = stage, client, http, keys
        self._chance, self._rng = random.Random(0), np.random.default_rng(0)
        self._numbers = count(1)
        self._last_face_at: dict[str, int] = {}

    def fill(self) -> None:
        self._enroll()
        self._play_the_past()
        self._post("sightings", {"id": "cut-short", "camera": _BACK, "vector": [0.1] * (people.DIM // 2)})
        self.step()

    def step(self) -> None:
        """Call it every few seconds. Someone passes a camera, and both cameras report."""
        self._visit(*self._next_visit())
        for camera in _BACKGROUNDS:
            lag_ms = self._chance.randint(40, 120)
            self._client.heartbeat(camera, lag_ms=lag_ms, last_face_at=self._last_face_at.get(camera))
        self._client.sync()  # a face of someone whom the user has erased may be refused

    def _enroll(self) -> None:
        for number, person in enumerate([*people.BANNED, *people.GUESTS, *people.STAFF, *people.UNLISTED], 1):
            for photo, background in enumerate(_PORTRAIT_BACKGROUNDS, 1):
                vector, picture = person.vector(self._rng, _PORTRAIT_NOISE), person.picture(background)
                self._client.upsert(f"photo-{number}-{photo}", vector, person=person.name, thumbnail=picture)
        self._client.sync()
        ends = {people.BANNED[-1]: _now_ms() + 30 * _DAY_MS}
        watches = [
            {"op": "watch", "person": person.name, "watchlist": name, "until": ends.get(person)}
            for name, members in _LISTS.items()
            for person in members
        ]
        self._post("events", watches)

    def _play_the_past(self) -> None:
        """It ends with one unhandled alert of each kind. The operators have handled all the earlier ones."""
        for minutes_ago in range(_PAST_MINUTES, 60, -30):
            self._visit(*self._next_visit(), minutes_ago + self._chance.uniform(-10, 10))
        mistaken = self._visit(people.COURIER, _FRONT, 45)
        unhandled = {
            self._visit(people.VISITORS[1], _BACK, 14),
            self._visit(people.STAFF_LOOKALIKE, _FRONT, 9),
            self._visit(people.GUESTS[0], _FRONT, 5),
            self._visit(people.BANNED[1], _FRONT, 2),
        }
        awaited = {mistaken, *unhandled}
        self._stage.wait_until(lambda _: awaited <= {alert.sighting.id for alert in self._alerts()}, "the alerts")
        for alert in self._alerts():
            if alert.sighting.id == mistaken:
                self._give_verdict(alert, "wrong", "This is the courier.")
            elif alert.sighting.id not in unhandled:
                self._give_verdict(alert, "right" if alert.watchlist == "banned" else "seen")

    def _alerts(self) -> list[Alert]:
        return self._client.history(limit=limits.MAX_PAGE).alerts

    def _give_verdict(self, alert: Alert, verdict: str, note: str | None = None) -> None:
        self._post("alerts/verdict", {"alert_id": alert.alert_id, "verdict": verdict, "note": note})

    def _next_visit(self) -> tuple[Person, str]:
        groups = people.STAFF[:-1], people.VISITORS, people.BANNED, people.GUESTS
        (group,) = self._chance.choices(groups, weights=(3, 4, 2, 1))
        return self._chance.choice(group), self._chance.choice((_FRONT, _FRONT, _BACK))

    def _visit(self, person: Person, camera: str, minutes_ago: float = 0) -> str:
        """Checked against the lists and stored without a name, as with a camera's `send = "both"`. Returns its id."""
        at_ms = _now_ms() - round(minutes_ago * _MINUTE_MS)
        face_id, vector = f"{camera}-{next(self._numbers)}", person.vector(self._rng, _CAMERA_NOISE)
        picture = person.picture(_BACKGROUNDS[camera], frame=self._chance)
        self._client.sight(face_id, vector, camera=camera, seen_at=at_ms, thumbnail=picture)
        self._client.upsert(face_id, vector, camera=camera, seen_at=at_ms, thumbnail=picture)
        self._last_face_at[camera] = at_ms
        return face_id

    def _post(self, path: str, body: Any) -> None:
        key = self._chance.choice(self._keys)
        answer = self._http.post(path, json=body, headers={"Authorization": f"Bearer {key}"})
        if answer.is_error:
            raise Unavailable(f"the gateway answered {answer.status_code} to the demo's {path}: {answer.text}")


@contextmanager
def running_site(stage: Stage) -> Iterator[tuple[Site, str, list[str]]]:
    """Starts the site's worker and a gateway, and fills it. Gives the site, its address, and two guards' keys."""
    with stage.beside(GALLERY, SETTINGS) as own, ExitStack() as stack:
        with Cluster(own.settings) as cluster:
            first, second, *operators = (add_key(cluster, name, ["manage"]) for name in (*_GUARDS, *_OPERATORS))
        address = stack.enter_context(gateway.serving(own))
        own.wait_for_worker()
        stack.callback((client := Client(settings=own.settings, timeout=60)).close, confirm=False)
        http = httpx.Client(base_url=f"{address}v1/galleries/{GALLERY}/", timeout=90, trust_env=False)
        (site := Site(own, client, stack.enter_context(http), operators)).fill()
        yield site, address, [first, second]


def _now_ms() -> int:
    return round(time.time() * 1000)
