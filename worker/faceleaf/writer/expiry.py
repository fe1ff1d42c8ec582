"""Removing faces, watches and tombstones whose time is up, and keeping deadlines in line with the unnamed lifetime."""

from collections.abc import Container
from typing import NamedTuple

from faceleaf.protocol.history import SettingsHistory
from faceleaf.store.commit import Commit
from faceleaf.store.entries import Entry
from faceleaf.store.faces import StoredFace, lifetime_revision
from faceleaf.store.shard import ShardState
from faceleaf.store.working_set import WorkingSet

# Kafka's ends leave out a record until its replicas have it, though a producer with `acks=1` was already answered.
# A slow replica can hold it back for 45 s at Kafka's defaults, and a tombstone must outlast that.
TOMBSTONE_LIFE_MS = 120_000
# Tombstones go in batches, so that an otherwise idle gallery takes few commits.
_TOMBSTONE_SLACK = 1.1


class Spared(NamedTuple):
    """The ids and people that events which cannot run yet could still save from expiry."""

    names: Container[str]
    until_ms: int  # every event before this time has been looked at


def is_due(state: ShardState, history: SettingsHistory, time_ms: int) -> bool:
    is_outdated = bool(state.unreviewed) or state.lifetime_revision < lifetime_revision(history)
    has_leftovers = _has_old_tombstones(state, time_ms) or _has_ended_watches(state, time_ms)
    return has_expired(state, time_ms) or has_leftovers or is_outdated


def has_expired(state: ShardState, time_ms: int) -> bool:
    return state.next_deadline is not None and state.next_deadline <= time_ms


def expire(gallery: WorkingSet, settled_ms: int) -> None:
    """A page of each kind of work on each shard. No event that has yet to run is earlier than `settled_ms`."""
    for shard, commit in enumerate(gallery.commits):
        view = commit.view
        if has_expired(view.state, settled_ms):
            for slot, record in view.expired(settled_ms, 0, gallery.shard_page):
                _expire(gallery, gallery.adopt(shard, slot, record), settled_ms)
        if _has_old_tombstones(view.state, settled_ms):
            until = settled_ms - TOMBSTONE_LIFE_MS
            ids = view.read("ZRANGE", "tombstones", 0, until, "BYSCORE", "LIMIT", 0, 2 * gallery.shard_page)
            commit.add("HDEL", "ids", ids)
            commit.add("ZREM", "tombstones", ids)
        _review(gallery, shard, commit)
    if _has_ended_watches(gallery.views[0].state, settled_ms):
        found = gallery.views[0].read("ZRANGE", "watch_ends", 0, settled_ms, "BYSCORE", "LIMIT", 0, gallery.page)
        gallery.load_watches(people := [name.decode() for name in found])
        for person in people:
            gallery.set_watches(person, [each for each in gallery.watches(person) if not each.has_ended(settled_ms)])


def expire_ahead(gallery: WorkingSet, spared: Spared) -> None:
    """Expire although events are stuck, but for the faces that those could still save, or that hold a decision."""
    names, time_ms = spared
    for shard, view in enumerate(gallery.views):
        skip, removed = 0, 0
        while removed < gallery.shard_page and (found := view.expired(time_ms, skip, gallery.shard_page)):
            skip += len(found)
            for entry in (gallery.adopt(shard, slot, record) for slot, record in found):
                if (face := entry.face) and not (face.id in names or face.person in names or _holds_decision(face)):
                    _expire(gallery, entry, time_ms)
                    removed += 1


def _has_old_tombstones(state: ShardState, time_ms: int) -> bool:
    oldest = state.oldest_tombstone
    return oldest is not None and oldest <= time_ms - TOMBSTONE_LIFE_MS * _TOMBSTONE_SLACK


def _has_ended_watches(state: ShardState, time_ms: int) -> bool:
    return state.next_watch_end is not None and state.next_watch_end <= time_ms


def _review(gallery: WorkingSet, shard: int, commit: Commit) -> None:
    """After the unnamed lifetime changes, every slot is visited once."""
    state, revision = commit.view.state, lifetime_revision(gallery.history)
    unreviewed = state.slots if state.lifetime_revision < revision else state.unreviewed
    left = max(0, unreviewed - gallery.shard_page)
    for slot, record in commit.view.at_slots(range(left, unreviewed)) if unreviewed else ():
        _refresh(gallery, gallery.adopt(shard, slot, record))
    commit.set_state(unreviewed=left, lifetime_revision=max(revision, state.lifetime_revision))


def _holds_decision(face: StoredFace) -> bool:
    decisions = face.decisions
    return decisions.name_decided or bool(decisions.watches) or decisions.sent_watchlist is not None


def _expire(gallery: WorkingSet, entry: Entry, time_ms: int) -> None:
    if entry.face and 0 < entry.face.deadline(gallery.history) <= time_ms:
        gallery.alerts.change_face(entry.face, None, gallery.through + b"\0")  # sorts before the next event
        gallery.remove(entry, entry.version)
    else:
        _refresh(gallery, entry)


def _refresh(gallery: WorkingSet, entry: Entry) -> None:
    if entry.face and entry.stored and entry.stored.deadline != entry.face.deadline(gallery.history):
        gallery.put(entry, entry.face)
