"""A topic's records in pages, newest first. A cursor is an offset for each partition, so any gateway can go on."""

import heapq
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Annotated, Generic, NamedTuple, TypeVar

from msgspec import Meta

from faceleaf.client.feeds import read_entry
from faceleaf.gateway import limits
from faceleaf.kafka import Cluster, Record, whole_topic

Item = TypeVar("Item")

Cursor = Annotated[str, Meta(pattern=r"^[0-9]{1,9}-[0-9]{1,18}(_[0-9]{1,9}-[0-9]{1,18})*$")]

_FIRST_WINDOW, _LARGEST_WINDOW = 256, 8192
_JUDGED_AT_ONCE = 256


class Page(NamedTuple, Generic[Item]):
    entries: list[tuple[int, Item]]  # each with its append time
    cursor: str | None
    start: str  # where this page began


def cursor_of(offsets: Mapping[int, int]) -> str:
    return "_".join(f"{partition}-{offset}" for partition, offset in sorted(offsets.items()))


def within(ends: Mapping[int, int], cursor: str | None) -> dict[int, int]:
    """The cursor's offsets, for the partitions that exist and no further than their ends."""
    given = {int(partition): int(offset) for partition, offset in re.findall("([0-9]+)-([0-9]+)", cursor or "")}
    return {partition: min(end, given.get(partition, end)) for partition, end in ends.items()}


def read_page(
    cluster: Cluster,
    name: str,
    kind: type[Item],
    limit: int,
    cursor: str | None,
    since_ms: int | None,
    are_wanted: Callable[[list[Item]], Sequence[bool]],
) -> Page[Item]:
    """Blocks. It reads for a limited time, so a page of rare entries may be short and yet not the last."""
    topic = cluster.topic(name)
    firsts = cluster.starts(topic) if since_ms is None else cluster.first_since(topic, since_ms)
    offsets = within(cluster.ends(topic), cursor)
    start = cursor_of(offsets)
    each = [_backwards(cluster, name, partition, firsts[partition], end) for partition, end in offsets.items()]
    records = heapq.merge(*each, key=lambda record: -record.timestamp)
    found: list[tuple[int, Item]] = []
    deadline = time.monotonic() + limits.TOPIC_SEARCH_SECONDS
    while True:
        if not (batch := list(islice(records, _JUDGED_AT_ONCE))):
            return Page(found, None, start)
        entries = [read_entry(record.value, kind) for record in batch]
        verdicts = iter(are_wanted([entry for entry in entries if entry is not None]))
        for record, entry in zip(batch, entries, strict=True):
            if entry is not None and next(verdicts):
                if len(found) == limit:
                    return Page(found, cursor_of(offsets), start)
                found.append((record.timestamp, entry))
            offsets[record.partition] = record.offset
        if (len(found) == limit and len(batch) == _JUDGED_AT_ONCE) or time.monotonic() >= deadline:
            return Page(found, cursor_of(offsets), start)


def read_between(
    cluster: Cluster, name: str, kind: type[Item], firsts: Mapping[int, int], ends: Mapping[int, int]
) -> Iterator[list[Item]]:
    """Blocks. The entries between these offsets of each partition, in batches, oldest first."""
    spans = {partition: range(first, ends[partition]) for partition, first in firsts.items()}
    for records in whole_topic.read_spans(cluster, name, spans):
        yield [entry for record in records if (entry := read_entry(record.value, kind)) is not None]


def _backwards(cluster: Cluster, name: str, partition: int, first: int, end: int) -> Iterator[Record]:
    window = _FIRST_WINDOW
    while end > first:
        span = range(max(first, end - window), end)
        yield from reversed(list(chain.from_iterable(whole_topic.read_spans(cluster, name, {partition: span}))))
        end, window = span.start, min(4 * window, _LARGEST_WINDOW)
