"""Every kind of source, from real servers."""

import io
import signal
import time
from contextlib import closing
from itertools import islice
from threading import Event

import av
import pytest
from PIL import Image

from faceleaf.errors import BadInput, Unavailable
from faceleaf.local import free_port
from faceleaf.vision.cameras import sources
from faceleaf.vision.cameras.sources import Source
from tests.vision.rtsp import QUOTED_PASSWORD, TLS_NAME, RtspServer, encode
from tests.vision.scenes import serving

SIZE = (64, 48)


def greys(count):
    return [Image.new("RGB", SIZE, (8 * level,) * 3) for level in range(count)]


def opened(source, per_second=10):
    return closing(source.open(per_second, Event(), print))


def pictures(frames, count=None):
    return list(islice((frame for frame in frames if frame.image), count))


def cause_of(url, **options):
    with pytest.raises(Unavailable) as failure, opened(Source(url, **options)) as frames:
        pictures(frames)
    assert "hunter2" not in str(failure.value)
    return str(failure.value)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("video") / "greys.mp4", greys(30))


@pytest.fixture(scope="module")
def server(tmp_path_factory, video):
    with RtspServer(tmp_path_factory.mktemp("rtsp")) as server:
        server.publish("door", video)
        yield server


def web(content, kind="video/mp4", states_length=False, then_waits=None):
    """A handler that counts its requests in `asked`."""

    class Handler:
        asked = 0

        def do_GET(self):
            Handler.asked += 1
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Connection", "close")
            if states_length:
                self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)
            if then_waits:
                then_waits.wait(60)

    return Handler


def test_each_failure_names_its_cause(server):
    assert "password is wrong" in cause_of(server.url("door", "hunter2"))
    assert "no stream at this path" in cause_of(server.url("cellar"))
    assert "port is closed" in cause_of(f"rtsp://guard:hunter2@127.0.0.1:{free_port()}/door")
    assert "this kind of URL" in cause_of("nosuch://guard:hunter2@127.0.0.1/door")
    with serving(web(b"<html>Sign in</html>" * 20, "text/html")) as address:
        assert "format" in cause_of(f"http://guard:hunter2@{address}/")


def test_tls_needs_a_trusted_certificate_for_the_right_name(server):
    url = f"rtsps://guard:{QUOTED_PASSWORD}@{server.tls_address}/door"
    sessions = server.log.read_text().count("[RTSPS] [session")
    assert "--ca-file" in cause_of(url)
    assert "--ca-file" in cause_of(url, tls_name=TLS_NAME)
    assert "--tls-name" in cause_of(url, ca_file=server.ca_file)
    assert server.log.read_text().count("[RTSPS] [session") == sessions
    with opened(Source(url, ca_file=server.ca_file, tls_name=TLS_NAME)) as frames:
        assert pictures(frames, 1)
    assert server.log.read_text().count("[RTSPS] [session") > sessions


def test_a_live_decoder_holds_no_frame_back(server):
    source = Source(server.url("door"))
    container = source._connect()
    with closing(source._decoded(container)) as images:
        next(images)
        assert container.streams.video[0].codec_context.thread_count == 1


def test_a_slow_machine_gets_the_newest_frame(server):
    with opened(Source(server.url("door"))) as frames:
        pictures(frames, 15)  # those that waited while it connected
        time.sleep(1.5)
        woke_at = time.monotonic()
        (frame,) = pictures(frames, 1)
    assert frame.at > woke_at - 1


def test_lag_counts_from_capture_even_in_the_networks_buffers(monkeypatch):
    def sampled(arrivals):
        clock = iter(arrivals)
        monkeypatch.setattr(sources, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
        images = (sources._Decoded(float(stamp), None) for stamp in range(len(arrivals)))
        return [frame.at for frame in sources._sampled(images, 1, Event())]

    assert sampled([100.5, 101, 106, 107, 107]) == pytest.approx([100.5, 101, 102, 103, 104], abs=0.01)
    with pytest.raises(Unavailable, match="over 30 s old"):
        sampled([100, 140])


def test_a_frozen_server_is_noticed(tmp_path, video, monkeypatch):
    assert sources.SILENCE_SECONDS < 10
    with RtspServer(tmp_path) as server:
        server.publish("door", video)
        monkeypatch.setattr(sources, "SILENCE_SECONDS", 2)
        with opened(Source(server.url("door"))) as frames:
            pictures(frames, 1)
            server.process.send_signal(signal.SIGSTOP)
            with pytest.raises(Unavailable, match="no picture for 2 s"):
                pictures(frames)
            server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("flags", ["frag_keyframe+empty_moov", "frag_keyframe"])
def test_fragmented_mp4_that_does_not_end_is_live(flags, tmp_path):
    content, done = encode(tmp_path / "live.mp4", greys(30), movflags=flags).read_bytes(), Event()
    with serving(web(content, then_waits=done)) as address, opened(source := Source(f"http://{address}/")) as frames:
        assert source.is_live and pictures(frames, 1)
        done.set()
        with pytest.raises(Unavailable, match="has ended"):
            pictures(frames)


@pytest.mark.parametrize("states_length", [True, False])
def test_a_download_is_a_recording(states_length, tmp_path):
    content = encode(tmp_path / "clip.mp4", greys(30), movflags="faststart").read_bytes()
    with serving(web(content, states_length=states_length)) as address:
        with opened(source := Source(f"http://{address}/clip.mp4"), 5) as frames:
            assert [frame.at for frame in frames] == pytest.approx([step / 5 for step in range(15)])
        assert not source.is_live


def test_hls_is_live_until_its_playlist_has_an_end(tmp_path):
    playlist = encode(tmp_path / "door.m3u8", greys(30), hls_time="1")
    folder = {"do_GET": lambda request: web((tmp_path / request.path[1:]).read_bytes(), "", True).do_GET(request)}
    with serving(type("Folder", (), folder)) as address:
        with opened(source := Source(f"http://{address}/door.m3u8")) as frames:
            assert len(pictures(frames)) == 30 and not source.is_live
        playlist.write_text(playlist.read_text().replace("#EXT-X-ENDLIST", ""))
        with opened(source := Source(f"http://{address}/door.m3u8")) as frames:
            assert pictures(frames, 2) and source.is_live

        # Its encoder stops. Taken for a recording now, the camera would end as if on purpose, and never come back.
        playlist.write_text(playlist.read_text() + "#EXT-X-ENDLIST\n")
        with pytest.raises(Unavailable, match="has ended"):
            opened(source)
        assert source.is_live


@pytest.mark.parametrize(("path", "kind"), [("snapshot.jpg", "JPEG"), ("picture?channel=1", "JPEG"), ("a.png", "PNG")])
@pytest.mark.parametrize("states_length", [True, False])
def test_a_snapshot_url_is_polled(path, kind, states_length):
    greys(1)[0].save(file := io.BytesIO(), kind)
    handler = web(file.getvalue(), f"image/{kind.lower()}", states_length)
    with serving(handler) as address, opened(source := Source(f"http://u:a%40d@{address}/{path}"), 20) as frames:
        assert len(pictures(frames, 3)) == 3 <= handler.asked and source.is_live


def test_a_recorders_channels_get_names_of_their_own_that_show_no_secret():
    urls = [
        "rtsp://admin:hunter2@nvr.example/Streaming/Channels/101",
        "rtsp://admin:hunter2@nvr.example/Streaming/Channels/201",
        "rtsp://nvr.example/cam?channel=1&password=hunter2",
        "rtsp://nvr.example/cam?channel=2&password=hunter2",
        "rtsp://nvr.example/hunter2",
    ]
    names = [Source(url).name for url in urls]
    assert len(set(names)) == len(urls)
    assert all(name.startswith("nvr.example-") and "hunter2" not in name for name in names)
    assert Source(urls[0].replace("hunter2", "changed")).name == names[0]


@pytest.mark.parametrize("name", ["a:b 100%d é.mp4", "bare.h264", "transport.ts", "matroska.mkv"])
def test_a_file_is_read_whatever_its_name_or_container(name, tmp_path, monkeypatch):
    encode(tmp_path / name, greys(10))
    monkeypatch.chdir(tmp_path)
    with opened(Source(name), 5) as frames:
        assert [frame.at for frame in frames] == pytest.approx([0, 0.2, 0.4, 0.6, 0.8])


def test_a_file_that_is_cut_short_or_has_no_picture_is_named(tmp_path):
    whole = encode(tmp_path / "whole.mp4", greys(30), movflags="faststart").read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: (whole.index(b"mdat") + len(whole)) // 2])
    notes = []
    assert 0 < len(list(Source(str(tmp_path / "cut.mp4")).open(10, Event(), notes.append))) < 30
    assert "may be cut short" in notes[0]
    with av.open(str(tmp_path / "sound.wav"), "w") as file:
        file.add_stream("pcm_s16le")
        file.start_encoding()
    with pytest.raises(BadInput, match=r"sound\.wav: not a video"):
        Source(str(tmp_path / "sound.wav")).open(10, Event(), print)


def test_a_video_whose_metadata_is_not_utf_8_is_read(video, tmp_path):
    content = video.read_bytes()
    assert b"Lavf" in content and b"VideoHandler" in content
    (path := tmp_path / "latin.mp4").write_bytes(content.replace(b"Lavf", b"Caf\xe9").replace(b"VideoH", b"Vid\xe9oH"))
    with opened(Source(str(path))) as frames:
        assert len(pictures(frames)) == 30
