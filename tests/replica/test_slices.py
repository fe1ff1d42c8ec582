"""Three slices of two shards, against a replica of the whole gallery."""

import random

import numpy as np
import pytest

from faceleaf.protocol.requests import ListPeople, ListWatched
from faceleaf.query import listing
from faceleaf.query.merging import Asked, merge
from faceleaf.replica.freshness import Freshness
from faceleaf.replica.log_tailer import LogTailer
from faceleaf.replica.metadata import MetadataCache
from faceleaf.store.reader import BLOCK_SLOTS
from faceleaf.store.slices import WHOLE, Slice
from tests.harness import random_faces, wait_for

FACES = random_faces(90)
PARTS = [Slice(number, 3) for number in (1, 2, 3)]


def random_event(rng):
    row, person, watchlist = rng.randrange(len(FACES)), f"p{rng.randrange(25)}", rng.choice("ab")
    upsert = {"id": row, "vector": FACES[row].tobytes()}
    return rng.choice(
        [
            *[upsert, upsert | {"person": person}] * 2,
            {"op": "delete", "id": row},
            {"op": "label", "id": row, "person": person},
            {"op": "rename", "person": person, "to": f"p{rng.randrange(25)}"},
            *(
                {"op": op, "watchlist": watchlist, **whom}
                for op in ("watch", "unwatch")
                for whom in ({"id": row}, {"person": person})
            ),
        ]
    )


def caught_up(follower, offset):
    log_tailer, freshness = follower
    wait_for(lambda: log_tailer.step(rest=1) and freshness.reaches([(0, offset + 1)]), every=0.005)
    return log_tailer.replica


def faces(replica):
    return [replica.catalog.face(row) for row in np.flatnonzero(replica.catalog["id"]).tolist()]


def alerts(replica):
    """All that an alert, and its id, rest on."""
    checked = replica.watched.check(FACES, 0.6, 0)
    return [
        [(hit.nearest.face(), hit.nearest.watchlists, hit.first(0.6).face().id) for hit in each.hits]
        for each in checked
    ]


@pytest.mark.parametrize("budget", ["off", "1GiB"])
def test_slices_share_the_faces_and_each_holds_all_that_are_watched(gallery, budget):
    gallery.run("configure", "--memory-budget", budget)
    rng, metadata = random.Random(budget), MetadataCache(gallery.redis, gallery.name)

    def follow(part):
        return LogTailer(metadata, freshness := Freshness(), part=part), freshness

    followers, most_watched = list(map(follow, [WHOLE, *PARTS])), 0
    for _ in range(25):
        _, offset = gallery.send([random_event(rng) for _ in range(20)])
        whole, *slices = (caught_up(follower, offset) for follower in followers)
        assert sorted((face for part in slices for face in faces(part)), key=str) == sorted(faces(whole), key=str)
        for part in (*slices, caught_up(follow(rng.choice(PARTS)), offset)):
            assert alerts(part) == alerts(whole) and len(part.watched) == len(whole.watched)
            assert listing.watched(part, ListWatched()) == listing.watched(whole, ListWatched())
        for request in (ListPeople(), ListPeople(query="p1", limit=3), ListPeople(watchlist="a", limit=2)):
            pages = [listing.people(part, request) for part in slices]
            assert merge([Asked.of(request, None)] * 3, pages) == listing.people(whole, request)
        most_watched = max(most_watched, len(whole.watched))
    assert most_watched > 10
    for part in slices:
        assert part.catalog.size <= whole.catalog.size / 3 + 2
        rows = np.flatnonzero(part.catalog["id"])
        queries = FACES[[int(face.id) for face in faces(part)]]
        assert part.index.search(queries, 1, 1e-3)[0].ravel().tolist() == rows.tolist()


@pytest.mark.parametrize("block", [0, 1, 2])
def test_a_slices_rows_in_a_block_are_its_share_of_the_gallerys(gallery, block):
    store = gallery.store()
    for shard, whole in enumerate(store.readers()):
        shares = []
        for part in PARTS:
            reader = store.readers(part)[shard]
            shares += (rows := [part.gallery_row(row, 2) for row in reader.block_rows(block).tolist()])
            assert rows == whole.block_rows(block)[reader.share_of_block(block)].tolist()
        assert len(set(shares)) == len(shares) == BLOCK_SLOTS


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(partitions=1, shards=2)
    gallery.serve("ingest")
    return gallery
