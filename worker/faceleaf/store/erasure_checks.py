"""Whether an alert's person or face has been erased since, for programs that must not show such an alert."""

from collections.abc import Sequence

from faceleaf.protocol.alerts import Alert
from faceleaf.store.connect import redis_errors
from faceleaf.store.erasures import Digests, unpack_erasure
from faceleaf.store.faces import time_of
from faceleaf.store.store import Store


def are_erased(store: Store, alerts: Sequence[Alert]) -> list[bool]:
    digests = Digests(store.salt)
    asked = [digest for alert in alerts for digest in subjects(digests, alert)]
    with redis_errors():
        stored = store.redis.hmget(store.shards[0].keys["erasures"], asked) if asked else []
    times = [time_of(unpack_erasure(value).erased) if value else -1 for value in stored]
    return [max(times[2 * at : 2 * at + 2]) >= known_at(alert) for at, alert in enumerate(alerts)]


def subjects(digests: Digests, alert: Alert) -> tuple[bytes, bytes]:
    """The digests of its face and its person. The face's covers a person who was renamed before the erasure."""
    of_face = digests.of_id(alert.face_id or alert.sighting.id)  # a stranger has no face but the sighting's
    return of_face, of_face if alert.person is None else digests.of_person(alert.person)


def known_at(alert: Alert) -> int:
    """The worker that raised it knew of every erasure before this time."""
    return max(0, (alert.at or 0) - alert.behind_ms)
