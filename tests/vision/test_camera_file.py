"""The file of `faceleaf cameras run`."""

import pytest

from faceleaf.cli.camera_options import read_cameras
from faceleaf.errors import BadInput
from faceleaf.vision import NetworkInput
from faceleaf.vision.cameras import Zone
from tests.ops.programs import OPS

DOOR = '[cameras.door]\nsource = "rtsp://guard:hunter2@door.example/1"\n'


def read(tmp_path, text, encoding="utf-8", **flags):
    (tmp_path / "cameras.toml").write_text(text, encoding)
    return read_cameras(tmp_path / "cameras.toml", **flags)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_takes_any_option_of_the_command(encoding, tmp_path):
    (tmp_path / "own.onnx").touch()
    text = f"""
        send = "both"
        gallery = "shop"
        {DOOR}
        min-face = 60
        max_wait = 1.5
        zone = [0.25, 0, 0.5, 1]
        rotate = -90
        extractor = "own.onnx"
        extractor_input = ["bgr", 0, 255]
        extractor_raw = true
        [cameras."Zoë's till.2"]
        source = "clips/till.mp4"
        start = 2024-03-05T14:30:00Z
        send = "events"
        gallery = "tills"
        [cameras.7]
        source = 0
    """
    door, till, webcam = read(tmp_path, text, encoding, kafka="broker.example:9092", gallery=None)
    assert (door.name, door.send, door.min_face, door.max_wait, door.rotate) == ("door", "both", 60, 1.5, 270)
    assert (door.zone, door.settings.gallery, door.settings.kafka) == (
        Zone(0.25, 0, 0.5, 1),
        "shop",
        "broker.example:9092",
    )
    assert door.models[1:5] == (tmp_path / "own.onnx", None, NetworkInput("bgr", 0, 255), True)
    assert (till.name, till.send, till.settings.gallery, till.start) == ("Zoë's till.2", "events", "tills", 1709649000)
    assert (till.source, till.min_face, till.rotate) == (str(tmp_path / "clips/till.mp4"), 40, None)
    assert (webcam.name, webcam.source) == ("7", "0")


def test_passwords_come_from_variables_and_files(tmp_path, monkeypatch):
    monkeypatch.setenv("DOOR_PASSWORD", "a@b/c")
    monkeypatch.setenv("YARD_URL", "rtsp://guard:a%40b@yard.example/1")
    (tmp_path / "till.txt").write_text("d #e\r\n")
    text = """
        cameras.door.source = "rtsp://guard:${DOOR_PASSWORD}@door.example/1"
        cameras.till.source = "http://till.example/now.jpg?password=${file:till.txt}"
        cameras.yard.source = "${YARD_URL}"
    """
    assert [camera.source for camera in read(tmp_path, text)] == [
        "rtsp://guard:a%40b%2Fc@door.example/1",
        "http://till.example/now.jpg?password=d%20%23e",
        "rtsp://guard:a%40b@yard.example/1",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a table for each camera"),
        (DOOR.replace("cameras", "camera"), "needs a table for each camera"),
        ('[[cameras]]\nsource = "0"', "needs a table for each camera"),
        ("[cameras.door]\nfps = 5", r"\[cameras.door\]: Missing option 'source'"),
        (DOOR + DOOR, "not valid TOML"),
        ("[cameras.door]\nsource = rtsp://guard:hunter2@door.example", "not valid TOML.*line 2"),
        (DOOR + "min_faces = 3", "did you mean min_face"),
        ("fsp = 3\n" + DOOR, "before the first table: there is no option fsp"),
        (DOOR + "fps = nan", "'fps': nan is not"),
        (DOOR + "fps = true", "fps cannot be"),
        (DOOR + "fps = 0.5", "gap must span"),
        (DOOR + "zone = [100, 0, 500, 400]", "fractions"),
        (DOOR + "rotate = 45", "0, 90, 180 or 270"),
        (DOOR + 'gallery = "Shop 1"', "gallery"),
        (DOOR + 'password = "hunter2"', "goes into the source"),
        (DOOR + 'camera = "other"', "that of its table"),
        (DOOR + 'ca_file = "missing.pem"', "missing.pem' does not exist"),
        (DOOR.replace("door]", "hall.1]"), "needs quotes"),
        (DOOR.replace("door]", '""]'), "empty"),
        (DOOR.replace("hunter2", "${NOT_SET_ANYWHERE}"), "NOT_SET_ANYWHERE, which is not set"),
        (DOOR.replace("hunter2", "${file:gone}"), "the file gone: No such file"),
        ("# " + "x" * 2**20, "over the limit"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_named_with_its_place_and_no_password(text, cause, tmp_path):
    with pytest.raises(BadInput, match=cause) as refusal:
        read(tmp_path, text)
    assert "cameras.toml" in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_the_example_file_is_valid(monkeypatch):
    monkeypatch.setenv("CAMERA_PASSWORD", "secret")
    assert len(read_cameras(OPS / "cameras/cameras.toml")) == 3
