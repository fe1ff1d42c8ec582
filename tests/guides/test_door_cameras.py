import json
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.guides.reader import Reader
from tests.vision.conftest import commands_use_those_models, models_folder  # noqa: F401
from tests.vision.scenes import Stream, frame, portrait, serving, write_video

ALEX, ROBIN, STRANGER = 0, 1, 2


def copy_photos_and_video(folder):
    for name, person in (("Alex Marsh", ALEX), ("Robin Vale", ROBIN)):
        (folder / "people" / name).mkdir(parents=True)
        for number in (1, 2):
            portrait(person, number).save(folder / "people" / name / f"{number}.jpg")
    portrait(ALEX, 3).save(folder / "visitor.jpg")
    portrait(STRANGER, 1).save(folder / "stranger.jpg")
    write_video(folder / "door.mp4", [frame(STRANGER)] * 2 + [frame(ALEX)] * 2)


@pytest.mark.timeout(900)  # each command is a new process, on a machine that may be busy
def test_the_guide(tmp_path):
    stream = Stream(frame(ALEX))
    with (
        serving(stream.handler()) as camera,
        Reader(
            "docs/guides/door-cameras.md",
            tmp_path,
            {"rtsp://user:password@door.example": f"http://user:password@{camera}"},
        ) as reader,
    ):
        reader.follow(until="faceleaf enroll")
        copy_photos_and_video(tmp_path / "faceleaf-doors")
        reader.follow(until="kill $CAMERA")

        # What the console asks for once the reader has signed in.
        headers = {"Authorization": "Bearer " + re.search(r"(?m)^(\S{40,})$", reader.printed)[1]}
        with closing(HTTPConnection("127.0.0.1", reader.ports["8464"], timeout=60)) as gateway:
            gateway.request("GET", "/v1/galleries/doors/alerts", headers=headers)
            alerts = json.load(gateway.getresponse())["alerts"]
            assert [alert["sighting"]["camera"] for alert in alerts] == ["side-door", "front-door"]
            gateway.request("GET", f"/v1/galleries/doors/pictures/alert?id={alerts[1]['alert_id']}", headers=headers)
            assert gateway.getresponse().read().startswith(b"\xff\xd8")
        reader.follow(until="faceleaf watchlist remove")
        assert "Robin Vale: " not in reader.printed and reader.printed.count("a stranger: ") == 1
        reader.follow()
