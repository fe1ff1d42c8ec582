"""The pause between alerts for one person or stranger at one camera, shared by all workers."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec

from faceleaf.store import keys
from faceleaf.store.connect import redis_errors
from faceleaf.store.lua import Script
from faceleaf.store.store import Store

MOST_STRANGERS = 4096  # sightings that are remembered for their cool-downs
MOST_COMPARED = 256  # earlier claims of one subject. Only a backlog has several, and past this an alert may repeat

_CLAIMS_AT_ONCE = 512
_claim = Script("claim_alert", flags="allow-oom")  # a full Redis must not silence alerts
_share = Script("share_strangers", flags="allow-oom")


class Claim(NamedTuple):
    """A sighting's claim to the one alert of a cool-down. Its texts are digests, so no name reaches Redis."""

    subject: str  # the person, list, camera and rule
    time_ms: int
    sighting: str
    alert_id: str
    delay_ms: int = 0  # from the sighting's `seen_at` to `time_ms`, which is Kafka's

    def is_within(self, cooldown_ms: int, other: "Claim") -> bool:
        """By both clocks: Kafka's alone makes one visit of a backlog, and a camera's may have stopped."""
        apart = self.time_ms - other.time_ms
        return max(abs(apart), abs(apart - self.delay_ms + other.delay_ms)) < cooldown_ms


def claim_alerts(store: Store, claims: Sequence[Claim], cooldown_ms: int, replay_ms: int) -> list[Claim]:
    """For each, the claim that stands: its sighting's first, or the one whose cool-down it falls in.

    Asking again within `replay_ms` gives the same answer.
    """
    standing = []
    for first in range(0, len(claims), _CLAIMS_AT_ONCE):
        part = claims[first : first + _CLAIMS_AT_ONCE]
        names = [keys.key(store.gallery, f"cooldown:{claim.subject}") for claim in part]
        arguments: Iterable[str | int] = chain.from_iterable(
            (each.time_ms, each.sighting, each.alert_id, each.delay_ms) for each in part
        )
        answers = _claim(store.redis, names, cooldown_ms, cooldown_ms + replay_ms, MOST_COMPARED, *arguments)
        for claim, (member, time_ms) in zip(part, answers, strict=True):
            sighting, alert_id, *delay = member.decode().split()
            standing.append(Claim(claim.subject, int(float(time_ms)), sighting, alert_id, *map(int, delay)))
    return standing


class Stranger(NamedTuple):
    """A stranger's sighting. A stranger has no name, so only the vector can tell whose cool-down it falls in."""

    place: int  # a digest of the rule and the camera
    time_ms: int
    cooldown_ms: int
    max_distance: float  # within which two sightings are of one visitor
    alert_id: str
    vector: bytes
    delay_ms: int = 0  # as in a `Claim`


def share_strangers(store: Store, own: Sequence[Stranger], after: str, kept_ms: int) -> tuple[list[Stranger], str]:
    """All workers' strangers since the position `after`, these included, in one order; and the next position."""
    key = _strangers_key(store)
    entries = _share(store.redis, [key], after, kept_ms, MOST_STRANGERS, *map(msgspec.msgpack.encode, own))
    strangers = [msgspec.msgpack.decode(fields[1], type=Stranger) for _, fields in entries]
    return strangers, entries[-1][0].decode() if entries else after


def forget_strangers(store: Store) -> None:
    """Removes their vectors from Redis. At worst, a stranger who lingers then raises one more alert on each worker."""
    with redis_errors():
        store.redis.unlink(_strangers_key(store))


def _strangers_key(store: Store) -> str:
    return keys.key(store.gallery, "strangers")
