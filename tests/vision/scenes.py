"""Photos and video, put together from the research photos as the tests run."""

import io
import queue
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import cv2
import numpy as np
from PIL import Image, ImageFilter, ImageOps

from tests.shared_data import shared_path

FRAME_SIZE = (400, 224)


def photo(person, number=0):
    return shared_path(f"lfw/photos/person-{person:02}/{number}.jpg")


def portrait(person, number=0):
    """Cropped, which leaves bystanders out, and tinted, since the research photos are grey."""
    with Image.open(photo(person, number)) as image:
        return ImageOps.colorize(image.crop((55, 35, 195, 215)), "black", "white", mid=(150, 120, 100))


def side_by_side(*images):
    scene = Image.new("RGB", (sum(image.width + 20 for image in images), max(image.height for image in images)), "grey")
    left = 10
    for image in images:
        scene.paste(image, (left, 0))
        left += image.width + 20
    return scene


def frame(*people, left=20, blur=0):
    scene = Image.new("RGB", FRAME_SIZE, "grey")
    if people:
        scene.paste(side_by_side(*map(portrait, people)).filter(ImageFilter.GaussianBlur(blur)), (left, 20))
    return scene


def write_video(path, frames, per_second=5):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), per_second, FRAME_SIZE)
    for image in frames:
        writer.write(np.ascontiguousarray(np.asarray(image)[..., ::-1]))
    writer.release()
    return path


@contextmanager
def serving(handler):
    """An HTTP server on loopback; yields its `host:port`."""
    quiet = type("Quiet", (handler, BaseHTTPRequestHandler), {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), quiet) as server:
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Stream:
    """An MJPEG camera. Each connection takes the next of `scenes`, and shows it until `drop`; None is a refusal."""

    def __init__(self, *scenes):
        self.scenes = list(scenes)
        self._drops = queue.Queue()

    def drop(self):
        self._drops.put(None)

    def handler(self):
        return type("Handler", (), {"do_GET": lambda request: self._answer(request)})

    def _answer(self, request):
        if not self.scenes or (scene := self.scenes.pop(0)) is None:
            request.send_error(503)
            return
        scene.save(jpeg := io.BytesIO(), "JPEG", quality=90)
        head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        while True:
            try:
                request.wfile.write(head + jpeg.getvalue() + b"\r\n")
                self._drops.get(timeout=0.04)
                return
            except queue.Empty:
                continue
            except ConnectionError:
                return
