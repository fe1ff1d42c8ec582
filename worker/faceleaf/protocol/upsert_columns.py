"""Many upserts as a column for each field, so that ingest checks and packs them without a step for each face."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from faceleaf import limits
from faceleaf.protocol import fields, vectors
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.plain_upserts import UpsertFields

_NAMES = "id", "person", "camera", "model", "gateway_key"
_TIMES = "seen_at", "expires_at"


class UpsertColumns(NamedTuple):
    """At least one upsert."""

    by_field: dict[str, Sequence[Any]]
    vectors: NDArray[np.float32]

    @classmethod
    def of(cls, checked: Iterable[UpsertFields], dim: int) -> Self:
        by_field = _columns(checked)
        return cls(by_field, vectors.stack(by_field["vector"], dim))

    @classmethod
    def if_flawless(cls, unchecked: Iterable[UpsertFields], gallery: GallerySettings) -> Self | None:
        """None unless `events.check_records` would surely accept every upsert and change nothing in it."""
        by_field = _columns(unchecked)
        if not by_field or set(map(len, by_field["vector"])) != {gallery.dim * vectors.FLOAT.itemsize}:
            return None
        given = {name: _given(column) for name, column in by_field.items() if name != "vector"}
        tag_texts = [*chain.from_iterable(given["tags"]), *chain.from_iterable(map(dict.values, given["tags"]))]
        least_quality = -math.inf if gallery.min_quality is None else gallery.min_quality
        is_flawless = (
            all(_are_short_ascii(given[name], limits.MAX_NAME) for name in _NAMES)
            and _are_short_ascii(given["ref"], limits.MAX_REF)
            and _are_short_ascii(tag_texts, limits.MAX_NAME)
            and max(map(len, given["tags"]), default=0) <= limits.MAX_TAGS
            and all(_are_whole_milliseconds(given[name]) for name in _TIMES)
            and all(map(math.isfinite, given["quality"]))
            and min(given["quality"], default=math.inf) >= least_quality
            and (gallery.model is None or set(by_field["model"]) == {gallery.model})
            and not given["thumbnail"]
        )
        stacked = vectors.stack(by_field["vector"], gallery.dim)
        return cls(by_field, stacked) if is_flawless and not vectors.faults(stacked, gallery.metric) else None


def _columns(upserts: Iterable[UpsertFields]) -> dict[str, Sequence[Any]]:
    return dict(zip(UpsertFields.__struct_fields__, zip(*map(astuple, upserts), strict=True), strict=False))


def _given(column: Sequence[Any]) -> Sequence[Any]:
    return () if column.count(None) == len(column) else [value for value in column if value is not None]


def _are_short_ascii(values: Sequence[Any], longest: int) -> bool:
    if not values:
        return True
    return (
        set(map(type, values)) == {str}
        and all(values)
        and max(map(len, values)) <= longest
        and "".join(values).isascii()
    )


def _are_whole_milliseconds(values: Sequence[Any]) -> bool:
    if not values:
        return True
    return set(map(type, values)) == {int} and min(values) >= fields.EARLIEST_MS and max(values) < fields.LATEST_MS
