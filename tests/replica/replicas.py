"""A replica filled as a worker fills it, without servers."""

import numpy as np

from faceleaf.index import train_index
from faceleaf.protocol.events import Upsert
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.requests import read_request
from faceleaf.query.answers import answer_all
from faceleaf.replica.replica import Generation, Replica
from faceleaf.store.faces import Membership, StoredFace
from faceleaf.store.layouts import VERSION
from faceleaf.store.records import LEAF, Block, pack_face

_CHECKSUM = 1
_BLOCK = 4096


class Replicated:
    """`describe(row)` gives each face's fields, and any `watches` of its own. Its id is its row."""

    def __init__(self, vectors, describe, metric="cosine", fetch=None, **settings):
        self.gallery = GallerySettings.of(dim=vectors.shape[1], metric=metric, **settings)
        build = train_index(vectors, metric)
        self.replica = Replica(Generation(1, _CHECKSUM, build.trained), fetch)
        self.replica.catalog.reserve(len(vectors))
        for first in range(0, len(vectors), _BLOCK):
            rows = np.arange(first, min(first + _BLOCK, len(vectors)))
            self.put(rows, vectors[rows], map(describe, rows.tolist()), build.leaves[rows].astype(LEAF))

    def put(self, rows, vectors, fields, leaves=None, settle=True):
        placed = [b""] * len(rows) if leaves is None else map(np.ndarray.tobytes, leaves)
        records = [
            _record(row, vector, its_leaves, **its_fields)
            for row, vector, its_fields, its_leaves in zip(rows.tolist(), vectors, fields, placed, strict=True)
        ]
        self.replica.apply(Block(rows, records, self.gallery.dim))
        if settle:
            self.watch({})

    def watch(self, people, whole=False):
        """Set people's lists, as the log tailer does after each read of the log."""
        self.replica.watch_people(whole, {person: _memberships(lists) for person, lists in people.items()})
        self.replica.update_watched()
        self.replica.update_directories()

    def answer(self, requests):
        return answer_all(self.replica, self.gallery, requests, lambda *_: None)

    def ask(self, **request):
        return self.answer([read_request(request)])[0]


def _memberships(lists):
    return [Membership(name, VERSION.pack(joined, 0, 0, 0), True) for joined, name in enumerate(lists)]


def _record(row, vector, leaves, watches=(), **fields):
    face = StoredFace.of(Upsert(row, vector.tobytes(), **fields), VERSION.pack(0, 0, row, 0))
    face.decisions.watches = _memberships(watches)
    return pack_face(face, face.expires_at or 0, (_CHECKSUM, leaves))


def search_request(query, **options):
    return read_request({"vector": query.astype(np.float32).tobytes(), **options})
