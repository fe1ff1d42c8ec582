"""What was decided since a snapshot, and must outlast its restore: changes of settings, and erasures."""

from contextlib import suppress
from typing import NamedTuple

from faceleaf.admin import configuration, durability
from faceleaf.admin.backup.snapshot import Header, SnapshotReader
from faceleaf.admin.migration.old_gallery import OldGallery
from faceleaf.errors import NoGallery, SetupError
from faceleaf.kafka import Cluster, Denied, Topic, erasures_topic, settings_topic
from faceleaf.kafka.erasures_topic import Erasures
from faceleaf.kafka.records import NO_TOPIC_ID
from faceleaf.protocol.gallery import GallerySettings, Topics
from faceleaf.protocol.history import SettingsChange, SettingsHistory
from faceleaf.store import Store
from faceleaf.store.connect import Connection
from faceleaf.store.store import read_head

_NO_ERASURES = Erasures(b"", [])


class Present(NamedTuple):
    """What Redis holds under the gallery's name before the restore."""

    topic_id: str
    history: SettingsHistory
    erasures: Erasures

    def follows(self, header: Header) -> bool:
        return self.topic_id == header.topic_id != NO_TOPIC_ID


def is_followed(cluster: Cluster, header: Header, topic: Topic) -> bool:
    """Whether the snapshot's offsets are of this topic. Without topic ids, its name and its cluster must do."""
    if NO_TOPIC_ID not in (topic.id, header.topic_id):
        return topic.id == header.topic_id
    return topic.name == Topics(header.gallery).events and header.kafka_id == cluster.id()


def find_present(redis: Connection, gallery: str) -> Present | None:
    if old := OldGallery.find(redis, gallery):
        return Present(old.topic_id, SettingsHistory.of(old.settings), _NO_ERASURES)
    try:
        head = read_head(redis, gallery, to_migrate=True)
    except SetupError:  # there is none, or it is of a newer format
        return None
    with suppress(NoGallery):  # its first shard may be lost
        erasures = durability.stored_erasures(Store(redis, gallery, head.epoch, head.history, head.salt))
        return Present(head.topic_id, head.history, erasures)
    return Present(head.topic_id, head.history, _NO_ERASURES)


def settings(
    cluster: Cluster, snapshot: SnapshotReader, is_same_topic: bool, present: Present | None
) -> tuple[SettingsHistory, GallerySettings | None]:
    """The history to restore, and the settings that the gallery's name had before."""
    later = settings_topic.read_history(cluster)
    if present and not (later and later.continues(present.history)):
        later = present.history
    if later is None:
        return snapshot.history, None
    is_same_gallery = is_same_topic or (present is not None and present.follows(snapshot.header))
    return combined(snapshot.history, int(snapshot.header.taken_at * 1000), later, is_same_gallery), later.latest


def combined(saved: SettingsHistory, taken_ms: int, other: SettingsHistory, is_same_gallery: bool) -> SettingsHistory:
    """A snapshot's history, with the changes that `other` has made since."""
    # The gallery may have been given its model since.
    if not any(configuration.fit_same_vectors(saved.latest, each) for _, each in other.changes):
        return saved
    other = configuration.with_shards(other, saved.latest.shards)
    if saved.continues(other):
        return saved
    if is_same_gallery or other.continues(saved):
        return other
    changes = list(saved.changes)
    for (_, before), (time_ms, after) in zip(other.changes, other.changes[1:], strict=False):
        if time_ms >= taken_ms:
            made = {name: value for name, (_, value) in configuration.differences(before, after).items()}
            changes.append(SettingsChange(time_ms, changes[-1].settings.changed(**made)))
    return SettingsHistory(changes)


def erasures(
    cluster: Cluster, snapshot: SnapshotReader, has_hashes: bool, present: Present | None
) -> tuple[Erasures, bool]:
    """The salt to go on with and the records to apply, and whether they hold the erasures since the snapshot."""
    header, gallery = snapshot.header, cluster.settings.gallery
    own = [erasures_topic.read(cluster), present.erasures if present else _NO_ERASURES]
    origin = own[0] if header.gallery == gallery else _NO_ERASURES
    if header.gallery != gallery:
        with suppress(Denied):
            origin = erasures_topic.read(cluster, header.gallery)
    # A copy has its original's salt, so on another Kafka the salt alone says nothing. Format 1 has none.
    events = cluster.existing([Topics(header.gallery).events]).values()
    has_topic = any(is_followed(cluster, header, topic) for topic in events)
    salt = header.salt or (origin.salt if has_topic else b"")
    is_known = bool(salt) and origin.salt == salt and (has_topic or header.kafka_id == cluster.id())

    sources = [*own, origin] if origin.salt == salt else own
    needed = {source.salt for source in sources if source.records} | ({salt} if has_hashes else set())
    if len(needed) > 1:
        raise SetupError(
            f"{gallery} and the snapshot are of different galleries, whose erasure hashes cannot be merged. "
            "Restore under another --gallery, or run `faceleaf drop` first"
        )
    salt = next(iter(needed), salt or own[0].salt)
    records = erasures_topic.latest(record for source in sources for record in source.records)
    return durability.salted(Erasures(salt, records)), is_known
