"""The records of a batch of upserts, packed by columns. Each equals what `records.pack_face` gives for its face."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from faceleaf.protocol.history import SettingsHistory
from faceleaf.protocol.upsert_columns import UpsertColumns
from faceleaf.store.faces import Decisions, split_tags
from faceleaf.store.layouts import RECORD
from faceleaf.store.records import KEY, LEAF, TEXT_FIELDS, pack_tag_keys

ChosenLeaves = tuple[int, NDArray[np.int32]]  # the checksum of a trained index, and what it chose for each upsert

_pack = msgspec.msgpack.Encoder().encode


class NewRecords(NamedTuple):
    records: list[bytes]
    id_keys: NDArray[np.uint64]
    have_watchlist_tag: bytes  # a 0 or a 1 each


def pack_upserts(
    upserts: UpsertColumns, versions: NDArray[Any], history: SettingsHistory, leaves: ChosenLeaves | None
) -> NewRecords:
    """`versions` is an array of `layouts.VERSION`."""
    sent, count = upserts.by_field, len(versions)
    generation, chosen = leaves or (0, np.empty((count, 0), LEAF))
    stored: dict[str, Iterable[Any]] = {**sent, "decisions": repeat(None), "checksum": _checksums(sent["vector"])}
    tag_keys, have_watchlist_tag = [], bytes(count)
    if any(sent["tags"]):
        stored["tags"], watchlists = zip(*map(split_tags, sent["tags"]), strict=True)
        stored["decisions"] = [None if name is None else Decisions(sent_watchlist=name) for name in watchlists]
        tag_keys = list(map(pack_tag_keys, stored["tags"]))
        have_watchlist_tag = bytes(name is not None for name in watchlists)
    texts = list(map(_pack, zip(*(stored[name] for name in TEXT_FIELDS), strict=False)))

    headers = np.zeros(count, RECORD.dtype)
    for name in versions.dtype.names or ():
        headers[name] = versions[name]
    for name in ("id", "person", "camera"):
        headers[name] = _keys(sent[name])
    for name in ("seen_at", "replace", "readmit"):
        headers[name] = _numbers(sent[name])
    headers["deadline"] = _deadlines(headers, _numbers(sent["expires_at"]), history)
    headers["generation"], headers["leaf_count"] = generation, chosen.shape[1]
    parts = [headers.reshape(count, 1), upserts.vectors, np.ascontiguousarray(chosen, LEAF)]
    fixed_size, tag_bytes = sum(part[0].nbytes for part in parts), _lengths(tag_keys) if tag_keys else 0
    headers["tag_count"] = tag_bytes // KEY.itemsize
    headers["text_at"] = fixed_size + tag_bytes
    headers["text_end"] = headers["text_at"] + _lengths(texts)

    fixed = np.concatenate([part.view(np.uint8) for part in parts], axis=1).view(f"V{fixed_size}")[:, 0].tolist()
    pieces = [fixed, tag_keys, texts, [each or b"" for each in sent["thumbnail"]] if any(sent["thumbnail"]) else []]
    records = list(map(b"".join, zip(*filter(None, pieces), strict=True)))
    return NewRecords(records, headers["id"], have_watchlist_tag)


def _deadlines(headers: NDArray[Any], expires_at: NDArray[np.int64] | int, history: SettingsHistory) -> Any:
    """As `StoredFace.deadline`."""
    if not (unnamed := headers["person"] == 0).any():
        return expires_at
    times, places = np.unique(headers["time"], return_inverse=True)
    by_lifetime = np.array([history.unnamed_deadline(time_ms, 0) or 0 for time_ms in times.tolist()])[places] * unnamed
    earlier, later = np.minimum(by_lifetime, expires_at), np.maximum(by_lifetime, expires_at)
    return np.where(earlier > 0, earlier, later)


def _keys(names: Sequence[str | None]) -> NDArray[np.uint64]:
    """As `records.key_of`."""
    keys = [0 if name is None else xxh3_64_intdigest(name.encode()) or 1 for name in names]
    return np.array(keys, np.uint64)


def _checksums(vectors: Sequence[bytes]) -> list[int]:
    return [xxh3_64_intdigest(vector) & 0xFFFFFFFF for vector in vectors]


def _numbers(column: Sequence[int | None]) -> NDArray[np.int64] | int:
    return np.array([value or 0 for value in column], np.int64) if any(column) else 0


def _lengths(values: Sequence[bytes]) -> NDArray[np.int64]:
    return np.fromiter(map(len, values), np.int64, len(values))
