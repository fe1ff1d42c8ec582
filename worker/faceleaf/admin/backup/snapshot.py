"""What a snapshot's frames hold: a header, the gallery's parts, and an end. docs/internals/storage.md describes them.

A later version can add to format 3: readers ignore fields that they do not know, and frames marked `optional`.
"""

from collections.abc import Iterator
from typing import Annotated, Any, BinaryIO, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from faceleaf.admin.backup.frames import FrameReader, FrameWriter
from faceleaf.admin.migration import format_1
from faceleaf.admin.parts import Exclusions, Faces, Natural, Part, Unconfirmed, Waiting
from faceleaf.errors import BadInput, SetupError
from faceleaf.protocol import vectors
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsChange, SettingsHistory
from faceleaf.store.layouts import VERSION
from faceleaf.store.shard import Ordering, Position

FORMAT = 3

_FRAME_BYTES = 500_000
_PARTS = {kind.__struct_config__.tag: kind for kind in get_args(Part)}

Decoded = TypeVar("Decoded")


class Header(Struct, tag="header"):
    gallery: str
    taken_at: float  # epoch seconds
    settings: dict[str, Any]
    topic_id: str
    kafka_id: str | None  # the cluster's, if Kafka could be reached
    positions: list[dict[Natural, Position]]  # by shard and partition
    # Format 1 has none of these.
    history: list[tuple[int, dict[str, Any]]] | None = None
    salt: Annotated[bytes, Meta(min_length=1, max_length=64)] | None = None
    orderings: list[Ordering] | None = None  # by shard
    unfinished: list[bytes] | None = None  # by shard; since format 3
    first_model: str | None = None


class _Heading(Struct):
    type: str
    optional: bool = False


class SnapshotWriter:
    """Writes a gallery's parts, cut into frames of a bounded size."""

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._frames = FrameWriter(file, FORMAT)
        self._put(header)

    def write(self, part: Part) -> None:
        items: list[Any] = []
        size = 0
        for count, item in enumerate(part.items, 1):
            items.append(msgspec.Raw(msgspec.msgpack.encode(item)))
            size += len(items[-1])
            if size >= _FRAME_BYTES or count == len(part.items):
                self._put(replace(part, items=items))
                items, size = [], 0

    def finish(self) -> None:
        self._put({"type": "end"})

    def _put(self, frame: object) -> None:
        self._frames.write(msgspec.msgpack.encode(frame))


class SnapshotReader:
    """Reads any format as the present one. The file is known to be whole only once `parts` has ended."""

    def __init__(self, file: BinaryIO) -> None:
        self._name = file.name
        self._frames = FrameReader(file)
        self.format = self._frames.format
        if self.format > FORMAT:
            raise SetupError(f"{file.name} is in format {self.format}, newer than {FORMAT}; upgrade Faceleaf")
        self.header = header = self._decode(self._frames.read(), Header)
        changes = header.history or [(0, header.settings)]
        self.history = SettingsHistory(SettingsChange(at, _known_settings(given)) for at, given in changes)
        self.settings = self.history.latest
        self.positions = header.positions
        by_shard = self.positions, header.orderings or self.positions, header.unfinished or self.positions
        numbers = (number for shard in self.positions for position in shard.values() for number in position)
        if set(map(len, by_shard)) != {self.settings.shards} or min(numbers, default=0) < 0:
            raise self._frames.damaged("its positions do not fit its shards")

    def parts(self) -> Iterator[Part]:
        for part in format_1.as_parts(self._old_parts()) if self.format == 1 else self._parts():
            if problem := self._problem(part):
                raise self._frames.damaged(problem)
            yield part

    def _parts(self) -> Iterator[Part]:
        for heading, body in self._bodies():
            if heading.type in _PARTS:
                yield self._decode(body, _PARTS[heading.type])
            elif not heading.optional:
                raise SetupError(f"{self._name} holds {heading.type!r}, which is new to this version; upgrade Faceleaf")

    def _old_parts(self) -> Iterator[format_1.Piece]:
        for _, body in self._bodies():
            part = self._decode(body, format_1.SnapshotPart)
            events = self._decode(part.events, list[format_1.Event])
            if len(part.stamps) != VERSION.size * len(events):
                raise self._frames.damaged("a part's versions do not fit its events")
            versions = (part.stamps[at : at + VERSION.size] for at in range(0, len(part.stamps), VERSION.size))
            yield part.shard, list(zip(versions, events, strict=True))

    def _bodies(self) -> Iterator[tuple[_Heading, bytes]]:
        while (heading := self._decode(body := self._frames.read(), _Heading)).type != "end":
            yield heading, body
        self._frames.check_end()

    def _decode(self, body: bytes, kind: type[Decoded]) -> Decoded:
        try:
            return msgspec.msgpack.decode(body, type=kind)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise self._frames.damaged(str(error)) from None

    def _problem(self, part: Part) -> str | None:
        if isinstance(part, Waiting | Unconfirmed) and part.shard >= self.settings.shards:
            return "a part does not fit the header's shards"
        try:
            if isinstance(part, Waiting):
                part.events()
            elif isinstance(part, Exclusions):
                for _, stored in part.items:
                    vectors.checked(stored.vector, self.settings.dim, self.settings.metric)
            elif isinstance(part, Faces):
                dim = self.settings.dim
                stacked = vectors.stack([vectors.read(face.vector, dim) for face in part.items], dim)
                for fault in vectors.faults(stacked, self.settings.metric).values():
                    return str(fault)
        except BadInput as error:
            return str(error)
        return None


def _known_settings(given: dict[str, Any]) -> GallerySettings:
    return GallerySettings.of(**{name: value for name, value in given.items() if name in GallerySettings.model_fields})
