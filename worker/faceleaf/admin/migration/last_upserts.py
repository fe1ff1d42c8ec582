"""What the last upsert of a relabelled face had sent, which format 1 did not store and Kafka may still hold.

An upsert's name and `watchlist` tag count only where they differ from the last upsert's. So without this, an import
that is run again after the migration would undo a correction from before it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from faceleaf.admin.migration import format_1
from faceleaf.admin.parts import Faces, Part
from faceleaf.errors import BadInput
from faceleaf.kafka import Cluster, Record, Topic, whole_topic
from faceleaf.protocol import codec
from faceleaf.protocol.events import WATCHLIST_TAG
from faceleaf.store.faces import StoredFace, name_fingerprint
from faceleaf.store.layouts import VERSION
from faceleaf.store.shard import Position

_OPS = "label", "watch"


def with_last_upserts(
    parts: Iterable[Part],
    cluster: Cluster,
    topic: Topic,
    positions: Iterable[Mapping[int, Position]],
    hold_on: Callable[[], object],
) -> Iterator[Part]:
    """The same parts, of a gallery that has applied `topic` up to `positions`. `hold_on` is called while it reads."""
    starts, ends = cluster.starts(topic), cluster.ends(topic)
    applied = dict(sorted((part, at.offset) for shard in positions for part, at in shard.items()))
    spans = {part: range(start, min(ends[part], applied.get(part, 0))) for part, start in starts.items()}

    def records(wanted: Mapping[int, range]) -> Iterator[Record]:
        for batch in whole_topic.read_spans(cluster, topic.name, wanted):
            hold_on()
            yield from batch

    decided = {face_id for record in records(spans) for face_id in _decided_ids(record)}
    held: dict[tuple[int, int], list[StoredFace]] = {}  # by the partition and offset of their last upsert
    for part in parts:
        if isinstance(part, Faces):
            for face in (face for face in part.items if face.id in decided):
                held.setdefault(VERSION.unpack(face.version)[1:3], []).append(face)
            yield Faces([face for face in part.items if face.id not in decided])
        else:
            yield part

    offsets = {part: [at for its, at in held if its == part and at in span] for part, span in spans.items()}
    for record in records({part: range(min(its), max(its) + 1) for part, its in offsets.items() if its}):
        if faces := held.get((record.partition, record.offset)):
            _note_sent(faces, _messages(record))
    yield Faces([face for faces in held.values() for face in faces])


def _decided_ids(record: Record) -> Iterator[str]:
    if record.value and any(op.encode() in record.value for op in _OPS):  # most records need no decoding
        yield from (str(each.get("id")) for each in _messages(record) if each.get("op") in _OPS)


def _note_sent(faces: list[StoredFace], messages: list[dict[str, Any]]) -> None:
    for face in faces:
        place = VERSION.number(face.version, "place")
        # The face may be from an earlier topic, whose offsets mean nothing here.
        if place < len(messages) and str((sent := messages[place]).get("id")) == face.id and "vector" in sent:
            tags = sent.get("tags")
            watchlist = tags.get(WATCHLIST_TAG) if isinstance(tags, dict) else None
            face.decisions.sent_watchlist = _name(watchlist)
            if (person := _name(sent.get("person"))) != face.person:
                face.decisions.earlier_name = name_fingerprint(face.id, person)


def _name(value: object) -> str | None:
    return None if value is None else format_1.name(str(value))


def _messages(record: Record) -> list[dict[str, Any]]:
    with suppress(BadInput):
        return [each if isinstance(each, dict) else {} for each in codec.decode(record.value).messages]
    return []
