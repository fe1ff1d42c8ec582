"""Searches that must tell a missing face, person or camera from an empty answer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import Any, Unpack

import numpy as np

from faceleaf.client import Client
from faceleaf.client.arguments import SearchOptions
from faceleaf.errors import NotFound
from faceleaf.protocol.replies import Reply

_SEARCHES_AT_ONCE = 32


def search_remaining(client: Client, ids: Sequence[str], **options: Unpack[SearchOptions]) -> Iterator[Reply]:
    """As `Client.search_stored`, but it passes over faces that have been deleted or have expired."""
    for first in range(0, len(ids), _SEARCHES_AT_ONCE):
        some = ids[first : first + _SEARCHES_AT_ONCE]
        try:
            yield from client.search_stored(some, **options)
        except NotFound:
            for face_id in some:
                with suppress(NotFound):
                    yield client.search(**options | {"id": face_id})


def check_filter(
    client: Client, wanted: Mapping[str, Any], after: Sequence[tuple[int, int]] | None = None
) -> list[str]:
    """A note for each person, camera or tag that no face has. Raises `NotFound` if no given person or camera exists."""
    if not wanted.keys() & {"person", "camera", "tags"}:
        return []
    gallery = client.describe()

    def is_known(single: dict[str, Any]) -> bool:
        anything = np.ones(gallery.dim)
        reply = client.search(anything, k=1, max_distance=inf, filter=single, model=gallery.model, after=after)
        return bool(reply.matches)

    notes = []
    for field in ("person", "camera"):
        names = wanted.get(field, ())
        unknown = [f"unknown {field} {name!r}: no face has it" for name in names if not is_known({field: [name]})]
        if names and len(unknown) == len(names):
            raise NotFound("; ".join(unknown) + ". Names must match exactly")
        notes += unknown
    tags = wanted.get("tags", {}).items()
    return notes + [
        f"unknown tag {key}={value}: no face has it" for key, value in tags if not is_known({"tags": {key: value}})
    ]
