"""What a camera makes of its frames, and what it does with the result while Kafka is away."""

import math
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from faceleaf.errors import Unavailable
from faceleaf.protocol.replies import Description
from faceleaf.vision.cameras import Zone, delivery
from faceleaf.vision.cameras.camera import Parcel
from faceleaf.vision.cameras.finder import Finder
from faceleaf.vision.cameras.sources import Frame, Source
from faceleaf.vision.cameras.visit_ids import LiveIds
from faceleaf.vision.cameras.visits import Visits
from faceleaf.vision.detector import Box
from faceleaf.vision.extractors import unit
from tests.harness import wait_for
from tests.vision.rtsp import encode
from tests.vision.scenes import frame, portrait

A, B, TURNED_A = np.eye(3, dtype=np.float32)[0], np.eye(3, dtype=np.float32)[1], unit(np.array([0.6, 0, 0.8]))


class Painted:
    """Stands for a network: a face's vector is painted into its first pixel, and the rest is a pattern of its own."""

    is_unit = True

    def __init__(self):
        self.calls = 0

    @staticmethod
    def face(vector, quality):
        aligned = np.random.default_rng(int(vector @ [1e3, 1e5, 1e7])).random((112, 112, 3), np.float32)
        aligned[0, 0] = vector
        return SimpleNamespace(aligned=aligned, quality=quality, box=Box(0, 0, 50, 50))

    def embed(self, aligned):
        self.calls += 1
        return aligned[0, 0]


def sent(frames, max_wait=math.inf, network=None):
    """`frames` has (vector, quality) pairs for each second. Gives what was sent, each with when."""
    visits = Visits(network := network or Painted(), network, gap=2)
    visits.max_wait = max_wait
    due = [
        (pooled, now)
        for now, faces in enumerate(frames)
        for pooled in visits.see(now, [Painted.face(*face) for face in faces])
    ]
    return due + [(pooled, None) for pooled in visits.end()]


def outline(due):
    return [(pooled.visit, pooled.best.at, now) for pooled, now in due]


def test_a_visit_outlasts_a_short_gap_and_not_a_long_one():
    frames = [[(A, 0.3)], [], [(A, 0.9)], [(A, 0.5)], [], [], [(A, 0.4)]]
    assert outline(sent(frames)) == [(1, 2, 6), (2, 6, None)]


def test_people_who_overlap_have_a_visit_each():
    assert outline(sent([[(A, 0.3)], [(B, 0.8), (A, 0.6)], [(B, 0.7)]])) == [(1, 1, None), (2, 1, None)]


def test_the_next_in_a_queue_stands_in_the_same_place_and_has_a_visit_of_their_own():
    assert [pooled.vector.argmax() for pooled, _ in sent([[(A, 0.5)]] * 5 + [[(B, 0.5)]])] == [0, 1]


def test_frames_are_pooled_by_the_square_of_their_quality():
    ((pooled, _),) = sent([[(A, 0.3)], [(TURNED_A, 0.6)]])
    assert pooled.vector == pytest.approx(unit(A + 4 * TURNED_A))


def test_someone_who_stays_is_sent_soon_then_rechecked_and_sent_anew_if_their_vector_changes():
    due = sent([[(A, 0.4)]] * 13 + [[(TURNED_A, 1)]] * 2, max_wait=1)
    assert [(now, pooled.is_recheck) for pooled, now in due] == [(1, False), (6, True), (11, True), (14, False)]


@pytest.mark.parametrize(
    ("metric", "threshold", "endings"),
    [("cosine", 0.3, ["7", "7", "7.2"]), ("l2", 1, ["7", "7", "7.2"]), ("cosine", None, ["7", "7.2", "7.3"])],
)
def test_a_newer_vector_keeps_its_id_only_where_that_is_no_conflict(metric, threshold, endings):
    ids, gallery = LiveIds("key"), Description(0, 0, 2, metric, None, threshold)
    vectors = np.array([[1, 0], [0.8, 0.6], [-0.6, 0.8]])
    assert [ids.id_for(7, vector, gallery) for vector in vectors] == [f"visit-key-{ending}" for ending in endings]
    assert ids.id_for(7, None, gallery) == f"visit-key-{endings[-1]}"


class Watched:
    """Real models on some frames, five a second. It counts the networks' runs."""

    def __init__(self, models, monkeypatch, frames, rotate=None, zone=None):
        self.notes, self.runs, self._models = [], {"detector": 0, "sface": 0}, models
        finder = Finder(models.detector, 40, rotate, zone or Zone(), self.notes.append)
        visits, self.visits = Visits(models.sface, models.sface, 2), []
        with monkeypatch.context() as patch:
            for name in self.runs:
                network = getattr(models, name)._network
                patch.setattr(network, "run", self._counting(name, network.run))
            for number, each in enumerate(frames):
                each = each if isinstance(each, Frame) else Frame(number / 5, av.VideoFrame.from_image(each))
                self.visits += visits.see(each.at, finder.faces_in(each, visits.places))
        self.visits += visits.end()

    def _counting(self, name, run):
        def counted(values):
            self.runs[name] += 1
            return run(values)

        return counted

    def likeness(self, person, number=0):
        """Of the likest visit, to one of the person's photos."""
        (face,) = self._models.detector.in_picture(np.asarray(portrait(person, number))[..., ::-1])
        return max((self._models.sface.embed(face.aligned) @ visit.vector for visit in self.visits), default=0)


@pytest.fixture
def watch(models, monkeypatch):
    return lambda frames, **options: Watched(models, monkeypatch, frames, **options)


def noisy(image, count):
    noise = np.random.default_rng(0).normal(0, 4, (count, image.height, image.width, 1))
    return [Image.fromarray((np.asarray(image) + each).clip(0, 255).astype(np.uint8)) for each in noise]


def test_an_empty_noisy_scene_is_searched_only_now_and_then(watch):
    watched = watch(noisy(frame(), 40), rotate=0)
    assert watched.runs == {"detector": 2, "sface": 0}


def test_someone_who_stands_still_stays_seen_through_a_change_of_light_for_few_embeddings(watch):
    still = noisy(frame(1), 20)
    watched = watch(still + [ImageEnhance.Brightness(each).enhance(0.7) for each in still])
    (visit,) = watched.visits
    assert visit.last_seen == 39 / 5 and watched.runs["sface"] <= 8 and not watched.notes


@pytest.mark.parametrize("person", range(4))
def test_a_stranger_who_crosses_in_front_spoils_no_visit(person, watch):
    def crossed(left):
        scene = frame(person, left=120, blur=1)
        scene.paste(portrait(20 + person), (left, 20))
        return scene

    clear, watched = watch([crossed(-140)] * 3), watch(map(crossed, range(-140, 400, 35)))
    assert watched.likeness(person, 1) > clear.likeness(person, 1) - 0.05
    assert watched.likeness(20 + person) > 0.85


def test_frames_of_half_width_are_stretched_as_their_file_says(watch, tmp_path):
    halved = frame(1).resize((200, 224))
    video = encode(tmp_path / "half.mp4", [halved] * 3, 5, aspect=2)
    assert watch(Source(str(video)).open(5, Event(), print)).likeness(1) > 0.85


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_camera_on_its_side_finds_its_turn_and_says_so(degrees, watch):
    frames = [frame(*people).rotate(degrees, expand=True) for people in [()] * 6 + [(1,)] * 2 + [(2,)] * 2]
    found, told = watch(frames), watch(frames, rotate=degrees)
    (note,) = found.notes
    assert f"--rotate {degrees}," in note and not told.notes
    assert min(each.likeness(person) for each in (found, told) for person in (1, 2)) > 0.85


def test_a_phones_video_is_turned_as_its_file_says(watch, tmp_path):
    stored = encode(tmp_path / "stored.mp4", [frame(1).rotate(90, expand=True)] * 2, 5)
    with av.open(str(stored)) as given, av.open(str(tmp_path / "phone.mp4"), "w") as file:
        stream = file.add_stream_from_template(given.streams.video[0])
        stream.set_display_rotation(-90)
        for packet in filter(lambda packet: packet.size, given.demux()):
            packet.stream = stream
            file.mux(packet)
    assert watch(Source(str(tmp_path / "phone.mp4")).open(5, Event(), print), rotate=0).likeness(1) > 0.85


def test_only_the_zone_is_looked_at(watch):
    watched = watch([frame(1, 2)], zone=Zone(0.45, 0, 0.55, 1))
    assert len(watched.visits) == 1 and watched.likeness(2) > 0.85


def parcel(number, is_recheck=False):
    return Parcel(None, {"id": number}, is_recheck)


def test_faces_wait_out_a_failure_in_order(monkeypatch):
    monkeypatch.setattr(delivery, "_RETRY_SECONDS", 0.01)
    delivered, notes, is_back = [], [], Event()

    def deliver(parcels):
        if not is_back.is_set():
            raise Unavailable("down")
        delivered.extend(each.face["id"] for each in parcels)

    outbox = delivery.Outbox(deliver, notes.append)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(outbox.run)
        outbox.add([parcel(1), parcel(2)])
        wait_for(lambda: outbox.fault)
        outbox.add([parcel(2, is_recheck=True), parcel(3)])
        is_back.set()
        wait_for(lambda: delivered)
        outbox.close()
    running.result()
    assert delivered == [1, 2, 3]


def test_faces_left_undelivered_are_an_error():
    def deliver(_):
        raise Unavailable("down")

    outbox = delivery.Outbox(deliver, print)
    outbox.add([parcel(1), parcel(2)])
    outbox.close()
    with pytest.raises(Unavailable, match="2 faces were not sent"):
        outbox.run()
