"""Changing a gallery's settings. G.settings is the record of them, and Redis holds a copy for the workers."""

import time
from typing import Any

from faceleaf.kafka import Cluster, settings_topic, whole_topic
from faceleaf.protocol.gallery import GallerySettings, Topics
from faceleaf.protocol.history import SettingsChange, SettingsHistory
from faceleaf.store import Store
from faceleaf.store.keyspace import creation_lock
from faceleaf.store.store import Head

_ASK_EVERY_SECONDS = 10
_OF_THE_VECTORS = ("dim", "metric", "model")


def configure(cluster: Cluster, store: Store, **changes: Any) -> GallerySettings:
    """Returns the settings now in force. After a crash between its two steps, workers take the second."""
    history = agreed_history(cluster, store)
    if (written := history.latest.changed(**changes)) != history.latest:
        # 1. Append to G.settings.
        settings_topic.append_change(cluster, written, changes)
        history = settings_topic.read_back(cluster, written) or history
    # 2. Set Redis.
    store.set_history(history)
    return history.latest


def agreed_history(cluster: Cluster, store: Store) -> SettingsHistory:
    """The history in G.settings. If that topic lacks some of Redis's, it is given Redis's first."""

    def kept() -> SettingsHistory | None:
        stored = store.head().history  # read first: a change reaches Redis last
        history = settings_topic.read_history(cluster)
        return history if history and history.continues(stored) else None

    if history := kept():
        return history
    with creation_lock(store.redis, store.gallery):
        if not (history := kept()):
            settings_topic.replace_history(cluster, history := store.head().history)
    return history


def differences(first: GallerySettings, second: GallerySettings) -> dict[str, tuple[Any, Any]]:
    return {name: (value, getattr(second, name)) for name, value in first if value != getattr(second, name)}


def fit_same_vectors(first: GallerySettings, second: GallerySettings) -> bool:
    return differences(first, second).keys().isdisjoint(_OF_THE_VECTORS)


def with_shards(history: SettingsHistory, shards: int) -> SettingsHistory:
    """A gallery that is filled anew can take another number of shards."""
    changes = history.changes
    return SettingsHistory(
        SettingsChange(at, settings.model_copy(update={"shards": shards})) for at, settings in changes
    )


class SettingsRecovery:
    """Brings back, for a worker, the changes that Redis lost in a rollback or never got from a killed `configure`."""

    def __init__(self, cluster: Cluster, every: float = _ASK_EVERY_SECONDS) -> None:
        self._cluster = cluster
        self._every = every
        self._compared: tuple[str, SettingsHistory, int] | None = None  # epoch, Redis's history, the topic's end
        self._ask_at = 0.0

    def head(self, store: Store) -> Head:
        """With the settings in force. It asks Kafka only if Redis's have changed, or after `every` seconds."""
        head = store.head()
        if self._compared and self._compared[:2] == (head.epoch, head.history) and time.monotonic() < self._ask_at:
            return head
        state = head.epoch, head.history, whole_topic.end_of(self._cluster, Topics(store.gallery).settings)
        history = None if state == self._compared else settings_topic.read_history(self._cluster)
        if history and history != head.history and history.continues(head.history):
            store.set_history(history)
            return store.head()
        self._compared, self._ask_at = state, time.monotonic() + self._every
        return head
