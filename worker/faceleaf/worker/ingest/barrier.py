"""Runs the events that wait in Redis, once no unread event can come before them.

Whatever was acknowledged before an event lies below the ends that Kafka reports after that event was read. So once
ingest has reached such ends, the event's effect no longer depends on the order in which partitions were read.
"""

from math import inf

from faceleaf.admin.configuration import SettingsRecovery
from faceleaf.admin.recorder import Recorder
from faceleaf.kafka import Cluster, SharedProducer
from faceleaf.store.ordering.rules import Outcome
from faceleaf.store.ordering.sequencer import Progress, Sequencer
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.ingest.events import EventHandler
from faceleaf.worker.ingest.lookahead import Lookahead

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.25


class Barrier:
    """Takes the sequencer's steps on a thread of the worker. Ingest wakes it after each batch."""

    def __init__(self, cluster: Cluster, gallery: GalleryState, producer: SharedProducer, events: EventHandler) -> None:
        self._events = events
        self._cluster = cluster
        self._gallery = gallery
        self._recorder = Recorder(cluster.settings, producer)
        self._settings_recovery = SettingsRecovery(cluster)
        self._lookahead = Lookahead(cluster, gallery.topics.events)
        self._sequencer: Sequencer | None = None
        self._pause = _FIRST_PAUSE

    def close(self) -> None:
        self._lookahead.close()

    def step(self) -> float:
        """Returns the seconds until the next is due."""
        store = self._gallery.metadata.current().store
        self._settings_recovery.head(store)  # or faces could expire by an outdated lifetime
        self._events.is_check_wanted = True
        if self._sequencer is None or self._sequencer.store is not store:
            self._sequencer = Sequencer(store, self._record)
        if self._events.is_held_up:
            spared = self._lookahead.spared(store, stay_connected=False)
        else:
            spared = None
            self._lookahead.close()
        progress = self._sequencer.step(self._read_ends, spared)
        pause, self._pause = self._pause, _FIRST_PAUSE
        if progress is Progress.BLOCKED:
            self._pause = min(2 * pause, _LONGEST_PAUSE)
            return pause
        return inf if progress is Progress.IDLE else 0

    def _read_ends(self) -> dict[int, int]:
        # The partitions are asked for each time: an earlier event may be on one that was just added.
        return self._cluster.ends(self._cluster.topic(self._gallery.topics.events))

    def _record(self, outcome: Outcome) -> None:
        self._recorder.record(outcome)
        for refusal in outcome.refusals:
            self._gallery.metrics.rejections.labels(refusal.error.code).inc()
