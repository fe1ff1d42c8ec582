import os
import signal
import subprocess
import sys
import time
import tracemalloc

import pytest

from faceleaf.admin.backup import export, spool
from faceleaf.errors import Unavailable
from faceleaf.local import Child, free_port
from faceleaf.store import consistent_read, reader, view
from faceleaf.store.keyspace import delete_keys
from tests.admin.backup.contents import apply, deletes, faces_of, names, send_and_apply, settle, upserts, whole
from tests.harness import random_faces


@pytest.fixture
def path(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups" / "faces.snapshot"


@pytest.fixture(scope="module")
def small(new_module_gallery):
    gallery = new_module_gallery().create()
    send_and_apply(gallery, upserts(random_faces(20)))
    return gallery


@pytest.mark.parametrize("shards", [1, 3])
def test_writes_between_any_two_reads_leave_one_moment_and_no_trace(new_gallery, path, monkeypatch, shards):
    gallery, faces = new_gallery().create(shards=shards), random_faces(600)
    send_and_apply(gallery, upserts(faces[:300], person="p"))
    keep, rounds = spool.Spool.keep, iter(range(12))

    def keep_then_write(self, block):
        keep(self, block)
        if not gallery.store().states()[0].is_paused and (turn := next(rounds, None)) is not None:
            # Freed slots are used again, so an id moves between rows that were read and rows that were not.
            moved = [turn, 299 - turn]
            events = deletes([*moved, 100 + turn]) + upserts(faces[300 + turn :][:1], turn)
            events += upserts(faces[400 + turn :][:1], 299 - turn) + upserts(faces[500 + turn :][:1], 500 + turn)
            send_and_apply(gallery, events, turn % 3)
            send_and_apply(gallery, [{"op": "label", "id": 50 + turn, "person": "q"}], turn % 3)

    monkeypatch.setattr(reader, "BLOCK_SLOTS", 24)
    monkeypatch.setattr(view, "PAGE", 5)
    monkeypatch.setattr(spool.Spool, "keep", keep_then_write)
    gallery.run("export", path)
    assert next(rounds, None) is None
    expected, content = whole(gallery), path.read_bytes()
    assert len(expected[0]) == 300
    assert [row for row in range(112) if faces[row].tobytes() not in content] == [*range(12), *range(100, 112)]

    gallery.run("restore", path, "--replace")
    assert whole(gallery) == expected


def test_a_commit_in_the_last_instant_is_in_both_the_faces_and_the_positions(new_gallery, path, monkeypatch):
    gallery, faces = new_gallery().create(), random_faces(12)
    settle(gallery, *upserts(faces[:10]), *deletes(range(20, 27)))
    read_shard, late = consistent_read._GalleryRead._read_shard, [upserts(faces[10:], 10) + deletes([0, 19])]

    def write_then_read(*arguments):
        if late:
            gallery.store().shards[0].pause_writer(0)  # as if the writer had not heard of the pause
            time.sleep(0.01)
            send_and_apply(gallery, late.pop())
        return read_shard(*arguments)

    monkeypatch.setattr(view, "PAGE", 5)
    with monkeypatch.context() as patch:
        patch.setattr(consistent_read._GalleryRead, "_read_shard", write_then_read)
        assert "exported 11 faces" in gallery.run("export", path).stdout
    expected = whole(gallery)
    gallery.run("restore", path, "--replace")
    assert whole(gallery) == expected


def test_a_rename_that_is_half_done_is_finished_in_the_copy_without_its_event(new_gallery, path, monkeypatch):
    gallery, copy = new_gallery().create(shards=2), new_gallery()
    monkeypatch.setattr(view, "PAGE", 8)
    settle(gallery, *upserts(random_faces(40), person="Jhon"))
    send_and_apply(gallery, [{"op": "rename", "person": "Jhon", "to": "John"}], commits=3)
    assert set(names(gallery).values()) == {"Jhon", "John"}
    gallery.run("export", path)
    copy.run("restore", path)
    settle(copy, *deletes(["nobody"]))
    assert list(names(copy).values()) == ["John"] * 40


def test_the_file_is_private_and_status_shows_the_export(small, path):
    path.touch(0o666)
    before = os.umask(0)
    try:
        assert small.run("export", path).stderr == ""
    finally:
        os.umask(before)
    assert path.stat().st_mode & 0o777 == 0o600
    assert small.store().head().exported_at == pytest.approx(path.stat().st_mtime, abs=60)


def test_a_failed_export_leaves_the_good_one_and_nothing_else(small, path, monkeypatch):
    small.run("export", path)
    good = path.read_bytes()

    def fail(self):
        raise Unavailable("Redis failed")

    monkeypatch.setattr(export.SnapshotWriter, "finish", fail)
    assert "Redis failed" in small.run("export", path, status=1).stderr
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], good)


@pytest.mark.parametrize(("ending", "partials"), [(signal.SIGTERM, 0), (signal.SIGKILL, 1)])
def test_a_killed_export_leaves_the_good_one(small, path, ending, partials):
    small.run("export", path)
    good = path.read_bytes()
    program = (
        "import signal; from faceleaf.admin.backup.snapshot import SnapshotWriter; from faceleaf.cli.app import main;"
        f"SnapshotWriter.finish = lambda self: signal.raise_signal({int(ending)}); main()"
    )
    with Child(
        [sys.executable, "-c", program, "export", path], env=os.environ | small.env, stderr=subprocess.PIPE
    ) as run:
        assert run.wait(120) != 0
    assert path.read_bytes() == good
    assert [left.stat().st_mode & 0o777 for left in path.parent.glob("*.partial")] == [0o600] * partials


def test_an_export_removes_what_a_killed_one_left_and_not_a_running_ones_file(small, path):
    program = (
        "import os, sys; from pathlib import Path; from faceleaf.admin.backup.export import _replacing\n"
        "with _replacing(Path(sys.argv[1])) as file: file.write(b'faces'); file.flush(); os._exit(1)"
    )
    with Child([sys.executable, "-c", program, path.with_name("yesterday")]) as killed:
        assert killed.wait(120) == 1
    assert len(list(path.parent.glob("yesterday.*"))) == 1
    (download := path.with_name("download.partial")).write_bytes(b"faces")
    with export._replacing(running := path.with_name("running")) as file:
        file.write(b"faces")
        file.flush()
        small.run("export", path)
    assert set(path.parent.iterdir()) == {path, running, download}


def test_a_file_of_another_kind_is_not_overwritten(small, path):
    path.write_text("id,vector\n")
    assert "is not a snapshot" in small.run("export", path, status=1).stderr
    assert path.read_text() == "id,vector\n"
    assert "no folder" in small.run("export", path.parent / "missing" / "file", status=1).stderr


def test_it_says_what_it_may_lack(new_gallery, path):
    gallery = new_gallery().create()
    send_and_apply(gallery, upserts(random_faces(3)))
    gallery.send(deletes([0]))
    assert "1 records of" in gallery.run("export", path).stderr

    config = path.with_name("quick.toml")
    config.write_text("kafka_options = {bootstrap_timeout_ms = 200}")
    result = gallery.run("export", path, "--kafka", f"127.0.0.1:{free_port()}", "--config", config)
    assert "could not be compared with Kafka" in result.stderr
    assert "exported 3 faces" in result.stdout


def test_memory_does_not_grow_with_the_gallery(new_gallery, path, monkeypatch):
    gallery = new_gallery().create(dim=2048)
    for first in range(0, 6000, 100):
        apply(gallery, upserts(random_faces(100, 2048, first), first))
    copy = new_gallery()
    monkeypatch.setattr(reader, "BLOCK_SLOTS", 128)

    tracemalloc.start()
    try:
        gallery.run("export", path)
        copy.run("restore", path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    assert faces_of(copy) == faces_of(gallery)
    for each in (gallery, copy):
        delete_keys(each.redis, each.name)
