"""Lets faces expire while Redis is full, although events that could save some of them are stuck in Kafka."""

import time
from collections.abc import Mapping

from faceleaf.kafka import Cluster, Record, whole_topic
from faceleaf.protocol.events import Erase, Label, Update, Watch, check_records
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.writer.expiry import Spared

_SECONDS_A_CALL = 2.0


class Lookahead:
    """Reads each stuck event once, and keeps only the ids and people that it decides about.

    One thread may call `read` while another uses `spared`.
    """

    def __init__(self, cluster: Cluster, topic: str, settings: GallerySettings) -> None:
        self.spared: Spared | None = None
        self._cluster, self._topic, self._settings = cluster, topic, settings
        self._names: set[str] = set()
        self._read_to: dict[int, int] = {}
        self._goal: tuple[int, dict[int, int]] | None = None  # a time, and Kafka's ends just after it

    def read(self, applied: Mapping[int, int]) -> bool:
        """Goes on for a short while. Returns whether it has brought `spared` up to date."""
        self._goal = self._goal or (int(time.time() * 1000), self._cluster.ends(self._cluster.topic(self._topic)))
        (time_ms, ends), stop_at = self._goal, time.monotonic() + _SECONDS_A_CALL
        spans = {part: range(max(applied.get(part, 0), self._read_to.get(part, 0)), end) for part, end in ends.items()}
        for records in filter(None, whole_topic.read_spans(self._cluster, self._topic, spans)):
            self._note(records)
            self._read_to[records[-1].partition] = records[-1].offset + 1
            if time.monotonic() > stop_at:
                return False
        self._read_to, self._goal, self.spared = dict(ends), None, Spared(self._names, time_ms)
        return True

    def _note(self, records: list[Record]) -> None:
        for _, _, event in check_records((record.value for record in records), self._settings).accepted:
            if isinstance(event, Label | Update | Watch) and event.id is not None:
                self._names.add(str(event.id))
            elif isinstance(event, Erase):  # which can keep out only the faces that it finds
                self._names.add(str(event.person))
