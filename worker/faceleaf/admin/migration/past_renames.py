"""Format 2 kept no lineage. The events topic still has the renames that its alerts must follow."""

from collections.abc import Callable, Iterator
from operator import itemgetter

from faceleaf.kafka import Cluster, whole_topic
from faceleaf.protocol.events import Erase, Rename, check_records
from faceleaf.protocol.gallery import Topics
from faceleaf.store import Store
from faceleaf.store.connect import redis_errors
from faceleaf.store.history.decisions import HistoryChanges
from faceleaf.store.history.tables import tables_of
from faceleaf.store.layouts import VERSION


def build_lineage(cluster: Cluster, store: Store, hold_on: Callable[[], object]) -> None:
    """Starts afresh each time, so a killed migration can run it again. It reads no event if there is no alert."""
    alerts, tables = cluster.topic(Topics(store.gallery).alerts), tables_of(store)
    if cluster.starts(alerts) == cluster.ends(alerts):
        return
    with redis_errors():
        store.redis.unlink(tables.keys.lineage)
    through, changes = min(state.ordering.through for state in store.states()), HistoryChanges(tables)
    for version, event in sorted(_renames_and_erasures(cluster, store, hold_on), key=itemgetter(0)):
        if version > through:
            break
        if isinstance(event, Erase):
            changes.erase(tables.digests.of_person(str(event.person)), version)
        elif event.person != event.to:
            changes.rename(str(event.person), str(event.to), version)
        hold_on()
    with redis_errors(), store.redis.pipeline(transaction=False) as pipeline:
        for command in changes.commands():
            pipeline.execute_command(*command)
        pipeline.execute()


def _renames_and_erasures(
    cluster: Cluster, store: Store, hold_on: Callable[[], object]
) -> Iterator[tuple[bytes, Rename | Erase]]:
    topic = cluster.topic(Topics(store.gallery).events)
    starts, times = cluster.starts(topic), dict.fromkeys(topic.partitions, 0)
    spans = {partition: range(starts[partition], end) for partition, end in cluster.ends(topic).items()}
    for records in whole_topic.read_spans(cluster, topic.name, spans):
        hold_on()
        for record in records:
            time_ms = times[record.partition] = max(times[record.partition], record.timestamp)
            if record.value and (b"rename" in record.value or b"erase" in record.value):  # most need no decoding
                for _, place, event in check_records([record.value], store.settings).accepted:
                    if isinstance(event, Rename | Erase):
                        yield VERSION.pack(time_ms, record.partition, record.offset, place), event
