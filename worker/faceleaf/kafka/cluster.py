"""What Kafka knows about topics and offsets, and their administration."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from math import inf
from threading import Thread
from typing import TYPE_CHECKING, Self

from faceleaf.errors import FaceleafError
from faceleaf.kafka import errors, timeouts
from faceleaf.kafka.backends import EARLIEST, LATEST, OffsetLookup, backend, on_kafka_python, read_partitions
from faceleaf.kafka.reconnecting import Reconnecting
from faceleaf.kafka.records import Acl, Replicas, Topic, TopicPartition
from faceleaf.late_imports import import_lock
from faceleaf.settings import Settings

if TYPE_CHECKING:
    from faceleaf.kafka.kafka_python.administrator import Administrator


class Cluster:
    """Asks the brokers about topics, offsets and groups, and makes and deletes topics. Safe to share between threads.

    A call rides out one broker's death, or raises a `KafkaFailure` after about `timeouts.CALL`. Offsets are looked
    up on the chosen back end; kafka-python does the rest.
    """

    def __init__(self, settings: Settings, *, mostly_idle: bool = False) -> None:
        """If it is `mostly_idle`, kafka-python looks up offsets too."""
        self.settings = settings
        self._reachable = settings
        self._seen_topics: set[str] = set()
        self._administrator: Reconnecting[Administrator] = Reconnecting(self._open_administrator)
        looking_up = on_kafka_python(settings) if mostly_idle else settings
        self._lookup = Reconnecting[OffsetLookup](lambda: backend(looking_up).BackendOffsets(self._reachable))
        self._administrator.attempt(lambda _: None)  # a wrong address or password shows here

    def _open_administrator(self) -> "Administrator":
        with import_lock:
            from faceleaf.kafka.kafka_python.administrator import Administrator  # slow to import

        admin = Administrator(self._reachable, self._seen_topics)
        # From now on the brokers that it saw count too, since the only bootstrap server may be the one that dies.
        servers = dict.fromkeys([*self.settings.kafka_servers, *admin.brokers])
        self._reachable = self.settings.model_copy(update={"kafka": ",".join(servers)})
        return admin

    def for_gallery(self, gallery: str) -> Self:
        """The same connections, under settings that name another gallery. Only the original needs closing."""
        other = copy(self)
        other.settings = self.settings.model_copy(update={"gallery": gallery})
        return other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lookup.close()
        self._administrator.close()

    # Topics and offsets

    def topic(self, name: str) -> Topic:
        if isinstance(described := self._describe([name])[name], FaceleafError):
            raise described
        return described

    def existing(self, names: Iterable[str]) -> dict[str, Topic]:
        """Leaves out those that are missing, or that the ACLs hide."""
        return {name: topic for name, topic in self._describe(list(names)).items() if isinstance(topic, Topic)}

    def starts(self, topic: Topic) -> dict[int, int]:
        return self._offsets(topic, dict.fromkeys(topic.partitions, EARLIEST))

    def ends(self, topic: Topic) -> dict[int, int]:
        """High watermarks: every acknowledged record lies below them."""
        return self._offsets(topic, dict.fromkeys(topic.partitions, LATEST))

    def first_since(self, topic: Topic, time_ms: int) -> dict[int, int]:
        return self.each_first_since(topic, dict.fromkeys(topic.partitions, time_ms))

    def each_first_since(self, topic: Topic, times_ms: Mapping[int, int]) -> dict[int, int]:
        """By partition: the first offset appended at that time or later, or else the end."""
        ends = self.ends(topic)
        found = self._offsets(topic, {partition: max(time_ms, 0) for partition, time_ms in times_ms.items()})
        return {partition: ends[partition] if offset < 0 else offset for partition, offset in found.items()}

    def holds_later(self, topic: Topic, partition: int, offsets: range, time_ms: int) -> bool:
        """Whether a committed record at one of these offsets was appended after `time_ms`."""
        place, deadline = TopicPartition(topic.name, partition), time.monotonic() + timeouts.CALL
        with read_partitions(self.settings, {place: offsets.start}) as consumer:
            while time.monotonic() < deadline:
                records = consumer.poll(0.25).get(place, [])
                if any(record.offset in offsets and record.timestamp > time_ms for record in records):
                    return True
                if (consumer.position(place) or 0) >= offsets.stop:
                    return False
        raise errors.KafkaFailure(f"Kafka did not deliver partition {partition} of {topic.name} in time")

    def committed(self, group: str, topic: Topic) -> dict[int, int]:
        return self._administrator.call(lambda admin: admin.committed(group, topic))

    def _describe(self, names: list[str]) -> dict[str, Topic | FaceleafError]:
        return self._administrator.call(lambda admin: admin.describe(list(dict.fromkeys(names)))) if names else {}

    def _offsets(self, topic: Topic, times_ms: Mapping[int, int]) -> dict[int, int]:
        def look_up(lookup: OffsetLookup) -> dict[int, int]:
            try:
                return lookup.offsets(topic.name, times_ms)
            except errors.KafkaFailure:
                # The libraries' words fit a missing topic, a forbidden one and a missing leader alike.
                described = self._administrator.attempt(lambda admin: admin.describe([topic.name]))[topic.name]
                if isinstance(described, FaceleafError):
                    raise described from None
                raise

        return self._lookup.call(look_up) if times_ms else {}

    # Administration

    def id(self) -> str:
        return self._administrator.call(lambda admin: admin.cluster_id())

    def broker_count(self) -> int:
        """Of the brokers that are alive."""
        return self._administrator.call(lambda admin: admin.broker_count())

    def topic_names(self) -> list[str]:
        return self._administrator.call(lambda admin: admin.topic_names())

    def replicas(self, name: str) -> dict[int, Replicas]:
        """By partition."""
        return self._administrator.call(lambda admin: admin.replicas(name))

    def configs(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        """By topic: every setting that has a value, defaults included."""
        wanted = list(names)
        return self._administrator.call(lambda admin: admin.configs(wanted))

    def group_members(self, group: str) -> int:
        return self._administrator.call(lambda admin: admin.group_members(group))

    def create_topic(self, name: str, partitions: int, replicas: int | None, configs: Mapping[str, str]) -> None:
        """Returns once it can be used. One that exists is left as it is. With no `replicas`, the broker chooses."""
        self._administrator.call(lambda admin: admin.create_topic(name, partitions, replicas, configs))

    def delete_topics(self, names: Iterable[str]) -> None:
        """Passes over those that are missing."""
        if wanted := list(names):
            self._administrator.call(lambda admin: admin.delete_topics(wanted))

    def delete_records(self, name: str, before: Mapping[int, int]) -> None:
        """By partition: the offset that becomes its start."""
        self._administrator.call(lambda admin: admin.delete_records(name, before))

    def allow(self, principal: str, acls: list[Acl]) -> None:
        """From any host. ACLs that exist are left as they are."""
        self._administrator.call(lambda admin: admin.allow(principal, acls))


class PartitionCounts:
    """How many partitions topics have, for senders that choose among them. Safe to share between threads."""

    def __init__(self, cluster: Callable[[], Cluster]) -> None:
        """`cluster` gives the sender's own lasting connection."""
        self._cluster = cluster
        self._counts: dict[str, int] = {}
        self._due: dict[str, float] = {}

    def known(self, topic: str) -> int | None:
        """The count that `look_up` last found. It never waits: an old count is looked up again in the background."""
        if time.monotonic() >= self._due.get(topic, inf):
            self._due[topic] = time.monotonic() + timeouts.CALL
            Thread(target=self._refresh, args=[topic], name="faceleaf-partitions", daemon=True).start()
        return self._counts.get(topic)

    def look_up(self, topic: str) -> int:
        """Waits for Kafka, and raises if the topic is missing or forbidden."""
        self._counts[topic] = count = len(self._cluster().topic(topic).partitions)
        self._due[topic] = time.monotonic() + timeouts.METADATA_AGE
        return count

    def _refresh(self, topic: str) -> None:
        with suppress(FaceleafError):  # a send will report it
            self.look_up(topic)
