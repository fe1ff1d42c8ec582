"""One gallery's way from the first release to this version and back, with that release's own commands and worker."""

import signal

import pytest

from faceleaf.admin.migration import migrate
from faceleaf.store import keys
from tests.admin.backup.contents import deletes, faces_of, names, settle, upserts, watched, whole
from tests.admin.migration.released import Released
from tests.harness import freeze, random_faces, wait_for

FACES = random_faces(12)
COMPOSED, DECOMPOSED = "Zo\u00eb", "Zoe\u0308"
IMPORT = [
    *upserts(FACES[:1], person=COMPOSED),
    *upserts(FACES[1:2], 1, person=DECOMPOSED, camera=DECOMPOSED, tags={DECOMPOSED: DECOMPOSED, "watchlist": "staff"}),
    *upserts(FACES[2:3], 2, person="misspelt"),
    *upserts(FACES[3:4], 3, person="pardoned", tags={"watchlist": "banned"}),
    *upserts(FACES[4:7], 4),
]
DECISIONS = [
    {"op": "label", "id": 2, "person": "corrected"},
    {"op": "watch", "id": 3, "watchlist": None},
    {"op": "label", "id": 4, "person": "visitor"},
    {"op": "watch", "id": 5, "watchlist": "banned"},
]
NAMES = {"0": COMPOSED, "1": COMPOSED, "2": "corrected", "3": "pardoned", "4": "visitor", "5": None}
WATCHED = {COMPOSED: ["staff"], ("id", "5"): ["banned"]}


def is_applied(gallery, offset):
    shards = [{name: keys.key(gallery.name, name, shard) for name in ("state", "pending")} for shard in range(2)]
    redis = gallery.redis
    return all(
        int(redis.hget(its["state"], "offset:0") or 0) > offset and not redis.exists(its["pending"]) for its in shards
    )


def test_there_and_back(new_gallery, tmp_path, monkeypatch):
    released, gallery, snapshot = Released(tmp_path / "released", 1), new_gallery(), tmp_path / "old.snapshot"
    settings = "--dim", 16, "--metric", "cosine", "--max-distance", 0.3, "--unnamed-lifetime", "9d", "--shards", 2
    released.run(gallery, "create", *settings, "--partitions", 2)
    old_worker = released.serve(gallery)
    gallery.send(IMPORT)
    _, offset = gallery.send(DECISIONS + deletes([6]))
    wait_for(lambda: is_applied(gallery, offset))
    released.run(gallery, "export", snapshot)

    new_worker = gallery.serve(wait=False)
    for command in (["status"], ["create"], ["export", tmp_path / "x"], ["restore", snapshot]):
        assert "run `faceleaf migrate`" in gallery.run(*command, status=1).stderr
    with monkeypatch.context() as patch:
        patch.setattr(migrate, "_GRACE_SECONDS", -gallery.settings.kafka_session_timeout)
        assert f":{old_worker.pid}): stop them all" in gallery.run("migrate", status=1).stderr
    assert new_worker.wait(120) == 1
    assert "run `faceleaf migrate`" in new_worker.output()

    # A frozen worker passes for dead, and wakes when the gallery is no longer its own.
    freeze(old_worker.pid)
    monkeypatch.setattr(migrate, "_GRACE_SECONDS", 60)
    assert "migrated 6 faces" in gallery.run("migrate").stdout
    assert "already" in gallery.run("migrate").stdout
    assert (names(gallery), watched(gallery)) == (NAMES, WATCHED)
    face = faces_of(gallery)["1"][0]
    assert (face.camera, face.tags) == (COMPOSED, {COMPOSED: COMPOSED})
    assert gallery.store().settings.unnamed_lifetime == 9 * 86_400
    assert [state.tombstones for state in gallery.store().states()] in ([0, 1], [1, 0])

    before, its_keys = whole(gallery), set(gallery.redis.scan_iter(keys.pattern(gallery.name), count=10_000))
    gallery.send(upserts(FACES[7:8], 7), partition=1)
    old_worker.send_signal(signal.SIGCONT)
    assert old_worker.wait(120) == 1
    assert "upgrade Faceleaf" in old_worker.output()
    assert whole(gallery) == before
    assert set(gallery.redis.scan_iter(keys.pattern(gallery.name), count=10_000)) <= its_keys

    def check_that_decisions_stand():
        assert settle(gallery, *IMPORT[:-1]) == []
        assert settle(gallery, *upserts(FACES[8:10], 4)) == [("4", "conflict"), ("5", "conflict")]
        assert (names(gallery), watched(gallery)) == (NAMES, WATCHED)

    check_that_decisions_stand()

    # The way back, and two ways forward again: by migrating, and from the old snapshot.
    for forward in (["migrate"], ["restore", snapshot, "--replace"]):
        assert "restored 6 faces" in released.run(gallery, "restore", snapshot, "--replace")
        released.run(gallery, "configure", "--recall", 0.9)
        gallery.run(*forward)
        assert gallery.store().settings.recall == pytest.approx(0.9)
        assert whole(gallery)[0] == before[0]
