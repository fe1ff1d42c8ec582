"""The pause between alerts for one person at one camera, shared by all workers."""

import msgspec
from xxhash import xxh3_128_hexdigest

from faceleaf.store import keys
from faceleaf.store.lua import Script
from faceleaf.store.store import Store

_claim = Script("claim_alert", flags="allow-oom")  # a full Redis must not silence alerts


def claim_alert(
    store: Store, subject: tuple[str, str | None], alert_id: str, time_ms: int, cooldown_ms: int, replay_ms: int
) -> bool:
    """Whether to send the alert. Asking again within `replay_ms` gives the same answer."""
    key = keys.key(store.gallery, f"cooldown:{xxh3_128_hexdigest(msgspec.msgpack.encode(subject))}")
    return bool(_claim(store.redis, [key], alert_id, time_ms, cooldown_ms, cooldown_ms + replay_ms))
