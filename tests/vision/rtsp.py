"""A real RTSP server on loopback, and cameras that publish to it."""

import base64
import hashlib
import json
import time
from contextlib import ExitStack, suppress
from fractions import Fraction
from threading import Event, Thread

import av
import trustme

from faceleaf.local import Child, free_port, program
from tests.harness import wait_for

PASSWORD = "hunter2/@#+"  # which must be percent-encoded in a URL
QUOTED_PASSWORD = "hunter2%2F%40%23%2B"
TLS_NAME = "camera.example"


def encode(path, images, per_second=10, codec="libx264", aspect=None, **container_options):
    """Writes PIL images or video frames as an IP camera would: no B-frames, and a key frame each second."""
    with av.open(str(path), "w", container_options=container_options) as file:
        stream = file.add_stream(codec, per_second, options={"preset": "ultrafast", "tune": "zerolatency", "crf": "23"})
        encoder = stream.codec_context
        encoder.gop_size, encoder.thread_count = per_second, 1
        for number, image in enumerate(images):
            frame = image if isinstance(image, av.VideoFrame) else av.VideoFrame.from_image(image)
            if not number:
                encoder.width, encoder.height = frame.width, frame.height
                encoder.sample_aspect_ratio = Fraction(aspect or 1)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


class RtspServer(ExitStack):
    """MediaMTX, with RTSP and RTSPS alone. The user `guard` may read, and anyone may publish."""

    def __init__(self, folder):
        super().__init__()
        self.address, self.tls_address = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.ca_file, authority = folder / "ca.pem", trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert(TLS_NAME).private_key_and_cert_chain_pem.write_to_path(own := folder / "camera.pem")
        settings = dict.fromkeys(("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspTransports": ["tcp"],
            "rtspAddress": self.address,
            "rtspsAddress": self.tls_address,
            "rtspEncryption": "optional",
            "rtspServerKey": str(own),
            "rtspServerCert": str(own),
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": "guard", "pass": f"sha256:{_sha256(PASSWORD)}", "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
        }
        (config := folder / "mediamtx.yml").write_text(json.dumps(settings))
        self.log = folder / "mediamtx.log"
        output = self.enter_context(self.log.open("wb"))
        self.process = self.enter_context(Child([program("mediamtx"), config], stdout=output, stderr=output))
        wait_for(self._is_listening)

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()
        return "[RTSPS]" in self.log.read_text()

    def url(self, path, password=QUOTED_PASSWORD):
        return f"rtsp://guard:{password}@{self.address}/{path}"

    def publish(self, path, *videos):
        return self.enter_context(Publisher(f"rtsp://{self.address}/{path}", videos))


class Publisher:
    """Plays H.264 files in real time, and then the last again and again. `starts` has each, with when it began."""

    def __init__(self, url, videos):
        self.videos, self.starts = list(videos), []
        self._url, self._stop, self._is_live = url, Event(), Event()
        self._thread = Thread(target=self._play)

    def __enter__(self):
        self._thread.start()
        assert self._is_live.wait(60)
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._stop.set()
        self._thread.join()

    def _play(self):
        options = {"rtsp_transport": "tcp", "timeout": "5000000"}
        with suppress(av.FFmpegError), av.open(self._url, "w", "rtsp", container_options=options) as output:
            with av.open(str(self.videos[0])) as first:
                stream = output.add_stream_from_template(first.streams.video[0])
                tick = 1 / first.streams.video[0].average_rate
            began = time.time()
            for number, (video, packet) in enumerate(self._packets()):
                if self._stop.wait(max(0, began + number * tick - time.time())):
                    return
                if packet.pts == 0:
                    self.starts.append((video, time.time()))
                packet.stream, packet.time_base, packet.pts, packet.dts = stream, tick, number, number
                packet.duration = 1
                output.mux(packet)
                self._is_live.set()

    def _packets(self):
        while True:
            video = self.videos.pop(0) if len(self.videos) > 1 else self.videos[0]
            with av.open(str(video)) as file:
                yield from ((video, packet) for packet in file.demux(video=0) if packet.size)


def _sha256(text):
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
