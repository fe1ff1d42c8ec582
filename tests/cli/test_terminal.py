"""status, configure and serve, as an operator meets them."""

import json
import os
import pty
import select
import signal
import socket
import subprocess

import pytest
from pydantic import SecretStr

from faceleaf.local import Child, RedisServer, free_port
from tests.harness import random_faces, wait_for
from tests.harness.worker import FACELEAF

FACES = random_faces(20)


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(partitions=1, max_distance=0.5, model="m\x1b[2J[bold]")
    gallery.serve()
    client = gallery.client(model="m\x1b[2J[bold]")
    client.publish({"id": row, "vector": face} for row, face in enumerate(FACES))
    client.sync()
    return gallery


def test_status_shows_the_gallery_and_its_worker(gallery):
    shown = wait_for(lambda: "all     ready" in (text := gallery.run("status").stdout) and text)
    assert rf"{gallery.name}: 16 numbers, cosine, model m\x1b[2J[bold], max_distance 0.5 (min_similarity 0.5)" in shown
    assert "Faces    20\n" in shown
    assert f":{gallery.workers[0].pid} " in shown


def test_doctor_passes_a_sound_gallery(gallery, tmp_path):
    wait_for(lambda: "fail" not in gallery.run("doctor", status=None).stdout)
    assert "warn  Backup   there is no snapshot: run `faceleaf export`" in gallery.run("doctor").stdout
    gallery.run("export", tmp_path / "faces.snapshot")
    findings = json.loads(gallery.run("doctor", "--json").stdout)
    levels = {finding["subject"]: finding["level"] for finding in findings}
    assert levels == dict.fromkeys(["Topics", "Redis", "Gallery", "Backup", "Workers", "Ingest"], "ok") | {
        "Kafka": "warn"  # one broker holds one copy
    }


def test_configure_reaches_a_running_worker(gallery):
    client = gallery.client(model="m\x1b[2J[bold]")
    assert len(client.search(FACES[0]).matches) < 10
    result = gallery.run("configure", "--no-threshold", "--recall", 0.95)
    assert sorted(result.stderr.splitlines()) == ["max_distance: 0.5 -> off", "recall: 0.99 -> 0.95"]
    wait_for(lambda: len(client.search(FACES[0]).matches) == 10)
    wait_for(lambda: gallery.workers[0].metric("faceleaf_recall_target") == 0.95)

    assert "recall" in gallery.run("configure", "--recall", 95, "--max-distance", 0.4, status=1).stderr
    assert json.loads(gallery.run("configure").stdout) == json.loads(result.stdout)


def test_watch_redraws_a_terminal_and_outlasts_an_outage(new_gallery, tmp_path):
    screen, terminal = pty.openpty()
    seen = bytearray()

    def shows(text):
        while select.select([screen], [], [], 0)[0]:
            seen.extend(os.read(screen, 65536))
        return text in seen

    with RedisServer(tmp_path) as redis, new_gallery(redis=SecretStr(redis.url)).create(partitions=1) as gallery:
        env = gallery.env | {"TERM": "xterm", "COLUMNS": "200"}
        with Child([*FACELEAF, "status", "--watch"], env=env, stdout=terminal, stderr=terminal) as watch:
            wait_for(lambda: shows(b"Lag      0 records"))
            redis.stop()
            wait_for(lambda: shows(b"Redis failed"))
            gallery.send({"op": "delete", "id": "a"})
            redis.start()
            wait_for(lambda: shows(b"Lag      1 record"))
            watch.send_signal(signal.SIGINT)
            assert watch.wait(30) == 0
    assert shows(b"\x1b[1A"), "the cursor never went back up"
    assert b"Traceback" not in seen
    os.close(screen)
    os.close(terminal)


def test_watch_gives_a_pipe_one_json_line_at_a_time(gallery):
    with Child([*FACELEAF, "status", "--watch", "--json"], env=gallery.env, stdout=subprocess.PIPE) as watch:
        assert [json.loads(watch.stdout.readline())["faces"] for _ in range(2)] == [len(FACES)] * 2


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--kafka", "127.0.0.1:{port}", "cannot connect to Kafka at 127.0.0.1:{port}"),
        ("--redis", "redis://127.0.0.1:{port}", "127.0.0.1:{port}"),
        ("--redis", "127.0.0.1:{port}", "FACELEAF_REDIS must look like"),
        ("--gallery", "nowhere", "no gallery named nowhere"),
    ],
)
def test_a_wrong_address_or_name_gives_one_line(gallery, flag, value, cause):
    port = free_port()
    (line,) = gallery.run("status", flag, value.format(port=port), status=1).output.splitlines()
    assert cause.format(port=port) in line


def test_a_taken_port_gives_one_line(gallery):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*FACELEAF, "serve", "--metrics-port", str(taken.getsockname()[1])]
        done = subprocess.run(command, env=os.environ | gallery.env, capture_output=True, text=True, check=False)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line.rpartition("; ")[2]) == (1, "choose another --metrics-port")


def test_every_line_of_a_json_log_parses_even_the_last(gallery, new_gallery):
    assert {"timestamp", "level", "event"} <= set.intersection(
        *(set(json.loads(line)) for line in gallery.workers[0].output().splitlines())
    )
    worker = new_gallery().serve(wait=False)
    assert worker.wait(120) == 1
    assert json.loads(worker.output())["code"] == "no_gallery"
