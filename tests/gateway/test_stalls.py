"""Callers who stop reading, and photo work that never ends."""

import asyncio
import multiprocessing
import signal
import time
from contextlib import closing
from http.client import IncompleteRead

import pytest
from PIL import Image

from faceleaf.errors import Overloaded, Timeout
from faceleaf.gateway import limits
from faceleaf.gateway.keys import revoke_key
from faceleaf.gateway.photos import Photos, PhotoSetup, Upload
from faceleaf.vision import ModelChoice
from tests.gateway.harness import STREAM, GatewayProcess, add_key
from tests.harness import freeze, wait_for

ONE_STREAM = {"STREAMS": (1, 1)}


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    """With 16 MB of alerts, more than a connection's buffers take."""
    gallery = new_module_gallery().create(128, partitions=1, max_distance=0.5)
    for number in range(32):
        alert = {
            "alert_id": str(number),
            "sighting": {"id": "s", "ref": "r" * 2**19},
            "match": {"id": "f", "distance": 0},
        }
        gallery.send(alert, topic=gallery.topics.alerts)
    return gallery


def has_room(api, key):
    with api.open("GET", "alerts", key, headers=STREAM) as stream:
        return stream.status == 200


def wait_until_stalled(gallery, key):
    """Alerts are audited just before they are sent."""

    def audited():
        return sum(record["key"] == key.name for record in gallery.messages(gallery.topics.audit))

    def is_stalled():
        before = audited()
        time.sleep(1)
        return audited() == before > 1

    wait_for(is_stalled)


def test_revoking_a_key_frees_the_slot_of_its_stalled_stream(gallery):
    stalling, waiting = add_key(gallery, "monitor"), add_key(gallery, "monitor")
    with (
        GatewayProcess(gallery, limits=ONE_STREAM | {"STALLED_SECONDS": 3600}) as api,
        api.open("GET", "alerts", stalling, headers=STREAM, after="0-0"),
    ):
        wait_until_stalled(gallery, stalling)
        assert not has_room(api, waiting)
        revoke_key(gallery.cluster, stalling.name)
        wait_for(lambda: has_room(api, waiting), every=0.25)
        assert not api.logged("failed")


def test_a_caller_who_stops_reading_loses_the_connection_and_the_slot(gallery):
    key = add_key(gallery, "monitor")
    with (
        GatewayProcess(gallery, limits=ONE_STREAM | {"STALLED_SECONDS": 0.5}) as api,
        api.open("GET", "alerts", key, headers=STREAM, after="0-0") as stalled,
    ):
        assert stalled.status == 200
        wait_for(lambda: has_room(api, key), every=0.25)
        with pytest.raises((IncompleteRead, ConnectionResetError)):
            stalled.read()


def test_a_stuck_photo_process_is_killed_and_replaced(models_folder, tmp_path, monkeypatch):
    Image.new("L", (64, 64)).save(blank := tmp_path / "blank.png")

    async def read(photos, seconds=120):
        monkeypatch.setattr(limits, "PHOTO_SECONDS", seconds)
        return await photos.faces_in(Upload(blank.name, blank))

    async def get_stuck(photos):
        others = set(multiprocessing.active_children())
        assert await read(photos) == []
        (process,) = set(multiprocessing.active_children()) - others
        freeze(process.pid)
        stuck, behind = await asyncio.gather(read(photos, 1), read(photos, 0), return_exceptions=True)
        assert isinstance(stuck, Timeout) and "not read within" in str(stuck)
        assert isinstance(behind, Overloaded)
        assert await read(photos) == []
        wait_for(lambda: process.exitcode == -signal.SIGKILL)

    with closing(Photos(PhotoSetup(ModelChoice(models_folder)))) as photos:
        asyncio.run(get_stuck(photos))
