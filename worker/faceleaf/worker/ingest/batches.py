"""From a partition's records to what each shard must store."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceleaf.kafka import Record, in_batches
from faceleaf.protocol import codec
from faceleaf.protocol.events import Event, Refused, Upsert, check_records
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsHistory
from faceleaf.protocol.plain_upserts import decode_all_plain
from faceleaf.protocol.upsert_columns import UpsertColumns
from faceleaf.replica.replica import Generation
from faceleaf.store.erasures import Digests
from faceleaf.store.layouts import VERSION
from faceleaf.store.new_records import ChosenLeaves
from faceleaf.store.queue import Sender
from faceleaf.store.shard import Position
from faceleaf.store.writes import Packer, Writes
from faceleaf.worker.outbox import correlation_id


class Batch(NamedTuple):
    """The range [start, end) of one partition."""

    partition: int
    start: int
    end: Position
    writes: list[Writes]  # by shard
    records: Sequence[Record]
    kinds: Mapping[type[Event], int]  # counts of the accepted events
    refused: list[Refused]
    begun: float

    def before_first_upsert(self) -> "Batch":
        """Its end has that upsert's time, so that the barrier can run what is earlier on any partition."""
        time_ms, _, offset, _ = VERSION.unpack(min(part.versions[0] for part in self.writes if part.versions))
        return self._replace(
            end=Position(offset, time_ms), writes=[part.without_upserts(offset) for part in self.writes]
        )


class _Packed(NamedTuple):
    writes: list[Writes]
    kinds: Mapping[type[Event], int]
    refused: list[Refused]


class Batcher(NamedTuple):
    """Checks each record by the settings of its time, and chooses its faces' leaves."""

    history: SettingsHistory
    digests: Digests | None
    generation: Generation

    def batches(self, partition: int, start: Position, records: list[Record], end: int) -> Iterator[Batch]:
        """`end` may lie beyond the last record, past transaction markers."""
        runs = [run for same in self._by_settings(start, records) for run in in_batches(same)] or [[]]
        for run in runs:
            batch = self._batch(partition, start, run, end if run is runs[-1] else run[-1].offset + 1)
            yield batch
            start = batch.end

    def _by_settings(self, start: Position, records: list[Record]) -> Iterator[list[Record]]:
        if records and max(start.time, records[0].timestamp) >= max(change.time_ms for change in self.history.changes):
            yield records
            return
        timed = zip(_times(start, records)[1:], records, strict=True)
        for _, same in groupby(timed, lambda entry: id(self.history.at(entry[0]))):
            yield [record for _, record in same]

    def _settings_at(self, time_ms: int) -> GallerySettings:
        """Turning pictures off removes them all, so a replay keeps none from before that."""
        settings = self.history.at(time_ms)
        since = (change.settings for change in self.history.changes if change.time_ms > time_ms)
        if settings.thumbnails and not all(later.thumbnails for later in since):
            return settings.model_copy(update={"thumbnails": False})
        return settings

    def _batch(self, partition: int, start: Position, records: list[Record], end: int) -> Batch:
        begun, times = time.perf_counter(), _times(start, records)
        settings = self._settings_at(times[-1])
        pack = self._flawless_upserts(partition, times[1:], records, settings)
        pack = pack or self._any_events(partition, times[1:], records, settings)
        return Batch(
            partition, start.offset, Position(end, times[-1]), pack.writes, records, pack.kinds, pack.refused, begun
        )

    def _flawless_upserts(
        self, partition: int, times: list[int], records: list[Record], settings: GallerySettings
    ) -> _Packed | None:
        """What a bulk load consists of. It gives the same as `_any_events`, in half the time."""
        decoded = decode_all_plain([record.value for record in records], settings.dim)
        if not decoded or not (upserts := UpsertColumns.if_flawless(chain.from_iterable(decoded), settings)):
            return None
        counts = np.fromiter(map(len, decoded), np.int64, len(decoded))
        versions = np.empty(counts.sum(), VERSION.dtype)
        versions["time"], versions["partition"] = np.repeat(times, counts), partition
        versions["offset"] = np.repeat([record.offset for record in records], counts)
        versions["place"] = np.arange(len(versions)) - np.repeat(counts.cumsum() - counts, counts)
        packer = Packer(self.history, self.digests, _senders(records))
        return _Packed(packer.upserts(upserts, versions, self._leaves(upserts.vectors)), {Upsert: len(versions)}, [])

    def _any_events(
        self, partition: int, times: list[int], records: list[Record], settings: GallerySettings
    ) -> _Packed:
        accepted, vectors, refused = check_records((record.value for record in records), settings)
        versioned = (
            (VERSION.pack(times[source], partition, records[source].offset, place), event)
            for source, place, event in accepted
        )
        sources = dict.fromkeys(source for source, _, event in accepted if isinstance(event, Upsert))
        packer = Packer(self.history, self.digests, _senders([records[source] for source in sources]))
        kinds = Counter(type(event) for _, _, event in accepted)
        return _Packed(packer.events(versioned, self._leaves(vectors)), kinds, refused)

    def _leaves(self, vectors: NDArray[np.float32]) -> ChosenLeaves:
        return self.generation.checksum, self.generation.trained.assign(vectors)


def _times(start: Position, records: Sequence[Record]) -> list[int]:
    """The partition's latest append time before the first record, and after each."""
    return list(accumulate((record.timestamp for record in records), max, initial=start.time))


def _senders(records: Sequence[Record]) -> list[Sender]:
    """One for each run of records that want their rejections alike."""
    senders: list[Sender] = []
    start, headers = None, None
    for record in records:
        if (value := record.value or b"")[:3] != start or record.headers != headers:  # or else it is like the last
            start, headers = value[:3], record.headers
            sender = Sender(record.offset, codec.is_json(value), correlation_id(record))
            if not senders or senders[-1][1:] != sender[1:]:
                senders.append(sender)
    return senders
