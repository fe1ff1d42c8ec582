"""G.settings, which keeps a gallery's settings and their history for when Redis loses them.

Each record has a key of its own, so compaction drops none. Its value is all the settings, as JSON. One of three headers
says how it joins the history:

- `changed` names the settings that it sets. Others stay as the records before left them, so two writers at once undo
  nothing of each other's. The change dates from the record's append time.
- `rule` names the one alert rule that it adds, replaces or, if its value lacks that rule, removes.
- `history` holds a whole history, compressed, which replaces all before it.
"""

import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from uuid import uuid4

import msgspec

from faceleaf.kafka import whole_topic
from faceleaf.kafka.backends import open_producer
from faceleaf.kafka.cluster import Cluster
from faceleaf.kafka.records import Record
from faceleaf.protocol.gallery import GallerySettings, Topics
from faceleaf.protocol.history import SettingsChange, SettingsHistory


def read_history(cluster: Cluster) -> SettingsHistory | None:
    """None if the topic is missing or empty."""
    return history_of(whole_topic.read(cluster, Topics(cluster.settings.gallery).settings))


def history_of(records: Iterable[Record]) -> SettingsHistory | None:
    changes: list[SettingsChange] = []
    for record in records:
        headers = dict(record.headers)
        # A record that another program wrote must not make the gallery unrecoverable.
        with suppress(ValueError, TypeError, LookupError, zlib.error, msgspec.DecodeError):
            if whole := headers.get("history"):
                changes = SettingsHistory.from_json(zlib.decompress(whole)).changes
            elif (after := _changed(changes[-1].settings, record, headers)) != changes[-1].settings:
                changes.append(SettingsChange(record.timestamp, after))
    return SettingsHistory(changes) if changes else None


def _changed(before: GallerySettings, record: Record, headers: Mapping[str, bytes | None]) -> GallerySettings:
    given = msgspec.json.decode(record.value or b"")
    if name := (headers.get("rule") or b"").decode():
        return before.with_rule(name, before.changed(rules=given["rules"]).rule(name))
    names = (headers.get("changed") or b"").decode()
    return before.changed(**{name: given[name] for name in names.split(",") if name})


def append_change(cluster: Cluster, settings: GallerySettings, changed: Collection[str]) -> None:
    _append(cluster, settings, ("changed", ",".join(changed).encode()))


def append_rule(cluster: Cluster, settings: GallerySettings, name: str) -> None:
    _append(cluster, settings, ("rule", name.encode()))


def read_back(cluster: Cluster, written: GallerySettings) -> SettingsHistory | None:
    """The history after an append of these settings."""
    while (history := read_history(cluster)) and history.latest != written:
        # Another change came in between. Programs that read only the last record must find both in it.
        append_change(cluster, written := history.latest, ())
    return history


def replace_history(cluster: Cluster, history: SettingsHistory) -> None:
    _append(cluster, history.latest, ("history", zlib.compress(history.to_json())))


def _append(cluster: Cluster, settings: GallerySettings, header: tuple[str, bytes]) -> None:
    topic, value = Topics(cluster.settings.gallery).settings, settings.model_dump_json().encode()
    with open_producer(cluster.settings) as producer:
        producer.deliver(topic, value, key=uuid4().hex.encode(), partition=whole_topic.PARTITION, headers=[header])
