"""`faceleaf cameras run` on a real RTSP server, and the cameras' health wherever it shows."""

import json
import os
import signal
from contextlib import ExitStack

from faceleaf.local import Child, free_port
from tests.faults.rig.proxy import Proxy
from tests.harness import wait_for
from tests.harness.worker import FACELEAF
from tests.vision.rtsp import PASSWORD, RtspServer, encode
from tests.vision.scenes import Stream, frame, photo, serving


def states(gallery):
    return {each["camera"]: each["state"] for each in json.loads(gallery.run("cameras", "list", "--json").stdout)}


def alerted(gallery):
    return {(each["sighting"]["camera"], each["match"]["person"]) for each in gallery.messages(gallery.topics.alerts)}


def service(gallery, file, log, **variables):
    env = os.environ | gallery.env | variables
    with log.open("wb") as output:
        return Child([*FACELEAF, "cameras", "run", file], env=env, stdout=output, stderr=output)


def test_a_site_after_a_power_cut(new_gallery, tmp_path):
    gallery, log, file = new_gallery(), tmp_path / "cameras.log", tmp_path / "cameras.toml"
    videos = [encode(tmp_path / f"{person}.mp4", [frame(person)] * 10) for person in range(3)]
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    (tmp_path / "broken.mp4").write_text("not a video")
    with ExitStack() as running:
        rtsp = running.enter_context(RtspServer(tmp_path))
        file.write_text(f"""
            fps = 4
            cameras.front.source = "{rtsp.url("front", "${DOOR_PASSWORD}")}"
            cameras.back.source = "{rtsp.url("back", "${file:password}")}"
            cameras.locked.source = "{rtsp.url("front", "hunter2")}"
            cameras.yesterday.source = "2.mp4"
            cameras.broken.source = "broken.mp4"
            cameras.gone.source = "recorder.example/hunter2/stream"
        """)
        rtsp.publish("front", videos[0])
        cameras = running.enter_context(service(gallery, file, log, DOOR_PASSWORD=PASSWORD))

        def logged(text):
            assert cameras.poll() is None, log.read_text()
            return text in log.read_text()

        # Neither the gallery nor the back door's stream is there yet.
        wait_for(lambda: logged("there is no gallery") and logged("waiting for the camera back"))
        worker = gallery.create(dim=128, model="sface", max_distance=0.5).serve()
        wait_for(
            lambda: states(gallery) == {"front": "up"} | dict.fromkeys(("back", "locked", "gone"), "down"), every=0.3
        )
        status = gallery.run("status").stdout
        assert "locked is down: the user name or password is wrong" in status
        assert "gone is down: the source is not a video file" in status
        wait_for(lambda: "yesterday" in repr(gallery.messages(gallery.topics.sightings)), every=0.3)

        # The person at the front door has been standing there since before they were watched.
        for person in range(2):
            gallery.run("enroll", photo(person), "--person", f"person-{person}", "--tag", "watchlist=banned")
        back = rtsp.publish("back", videos[1])
        wait_for(lambda: alerted(gallery) == {("front", "person-0"), ("back", "person-1")}, every=0.3)

        back.stop()
        wait_for(lambda: states(gallery)["back"] == "down", every=0.3)
        rtsp.publish("back", videos[0])
        wait_for(lambda: ("back", "person-0") in alerted(gallery), every=0.3)
        assert not logged("lost the camera front")

        cameras.send_signal(signal.SIGTERM)
        assert cameras.wait(60) == 1 and "could not be read, as the log says: broken, gone" in log.read_text()
    stopped = dict.fromkeys(("front", "back", "locked"), "stopped")
    wait_for(lambda: states(gallery) == stopped | {"gone": "down"}, every=0.3)
    assert not gallery.messages(gallery.topics.rejected)
    assert "hunter2" not in log.read_text() + worker.output() + repr(gallery.messages(gallery.topics.sightings))


def test_cameras_that_cannot_store_or_start_show_as_down_and_hold_up_no_other(new_gallery, tmp_path):
    gallery, log = new_gallery().create(dim=128, model="sface", max_distance=0.5), tmp_path / "cameras.log"
    gallery.cluster.delete_topics([gallery.topics.events])  # each event fails, as for an account that may send none
    door, till = Stream(frame(0)), Stream(frame(1))

    def sent():
        messages = gallery.messages(gallery.topics.sightings)
        beats = {each["camera"]: each["state"] for each in messages if each.get("op") == "heartbeat"}
        return beats, {each["camera"] for each in messages if "vector" in each}

    with (
        serving(door.handler()) as storing,
        serving(till.handler()) as plain,
        serving(Stream(frame(2)).handler()) as misset,
    ):
        (file := tmp_path / "cameras.toml").write_text(f"""
            cameras.door = {{source = "http://{storing}/", send = "both"}}
            cameras.till = {{source = "http://{plain}/"}}
            cameras.hall = {{source = "http://{misset}/", start = 2024-03-05T14:30:00Z}}
        """)
        with service(gallery, file, log):
            wait_for(lambda: sent() == ({"door": "down", "till": "up", "hall": "down"}, {"door", "till"}), every=0.3)


def test_the_service_waits_for_kafka(new_gallery, tmp_path):
    gallery, log = new_gallery().create(dim=128, model="sface", max_distance=0.5), tmp_path / "cameras.log"
    encode(tmp_path / "clip.mp4", [frame(1)] * 2)
    (file := tmp_path / "cameras.toml").write_text(f'gallery = "{gallery.name}"\ncameras.hall.source = "clip.mp4"')
    with Proxy([broker := int(gallery.settings.kafka.rpartition(":")[2])]) as proxy:
        proxy.detours[broker] = free_port()
        kafka = f"127.0.0.1:{proxy.ports[broker]}"
        with service(gallery, file, log, FACELEAF_KAFKA=kafka, FACELEAF_GALLERY="another") as cameras:
            wait_for(lambda: cameras.poll() is not None or "waiting for Kafka" in log.read_text())
            proxy.detours.clear()
            assert cameras.wait(90) == 0, log.read_text()
    assert [each["camera"] for each in gallery.messages(gallery.topics.sightings)] == ["hall"]
