"""Keeping in Kafka what must outlive Redis: the settings, the salt and the erasure hashes."""

import secrets
from collections.abc import Iterable, Iterator

from faceleaf.admin import configuration
from faceleaf.kafka import Cluster, erasures_topic, settings_topic
from faceleaf.kafka.erasures_topic import Erasures
from faceleaf.protocol.erasures import ErasureRecord
from faceleaf.protocol.gallery import Topics
from faceleaf.protocol.history import SettingsHistory
from faceleaf.store import Store
from faceleaf.store.loading import read_erasures

_SALT_BYTES = 32


def salted(erasures: Erasures) -> Erasures:
    """A new gallery gets its salt here."""
    return erasures if erasures.salt else Erasures(secrets.token_bytes(_SALT_BYTES), [])


def keep(cluster: Cluster, history: SettingsHistory, erasures: Erasures, events_id: str) -> None:
    """Write what the two topics lack of these, for a gallery that is about to be published."""
    if settings_topic.read_history(cluster) != history:
        settings_topic.replace_history(cluster, history)
    keep_erasures(cluster, erasures)
    erasures_topic.note_origin(cluster, events_id)


def keep_erasures(cluster: Cluster, erasures: Erasures) -> None:
    kept = erasures_topic.read(cluster)
    missing = _missing(kept, erasures.records)
    if missing or kept.salt != erasures.salt:
        erasures_topic.write(cluster, erasures.salt, missing)


def stored_erasures(store: Store) -> Erasures:
    return Erasures(store.salt, list(read_erasures(store)))


def refill(cluster: Cluster, store: Store) -> None:
    """After Kafka lost the two topics or some of their records, fill them again from Redis."""
    store.set_history(configuration.agreed_history(cluster, store))
    keep_erasures(cluster, stored_erasures(store))
    erasures_topic.note_origin(cluster, store.head().topic_id)
    if any(state.ordering.has_gap for state in store.states()):
        erasures_topic.note_gap(cluster)


def problems(cluster: Cluster, store: Store) -> Iterator[str]:
    """What Redis alone holds."""
    names, stored = Topics(store.gallery), store.head().history
    history = settings_topic.read_history(cluster)
    if not (history and history.continues(stored)):
        yield f"{names.settings} lacks the gallery's settings"
    erasures = stored_erasures(store)
    kept = erasures_topic.read(cluster)
    if kept.salt != erasures.salt or _missing(kept, erasures.records):
        yield f"{names.erasures} lacks the gallery's salt or erasure hashes"


def _missing(kept: Erasures, records: Iterable[ErasureRecord]) -> list[ErasureRecord]:
    versions = {record.digest: record.version for record in kept.records}
    return [record for record in records if record.version > versions.get(record.digest, b"")]
