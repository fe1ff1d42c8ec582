"""Running cameras until a signal, for `faceleaf camera` and `faceleaf cameras run`."""

import signal
from collections.abc import Sequence
from contextlib import ExitStack
from threading import Event
from typing import TYPE_CHECKING

from faceleaf.vision import require_extra
from faceleaf.vision.cameras import CameraOptions
from faceleaf.vision.folders import Report

if TYPE_CHECKING:
    from faceleaf.vision.cameras.camera import Camera


def watch(options: Sequence[CameraOptions], report: Report, announce: Report, is_patient: bool) -> list["Camera"]:
    require_extra()
    from faceleaf.vision.cameras import service
    from faceleaf.vision.cameras.camera import Camera

    stop = Event()
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            restore.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        cameras = [Camera(each, stop, report, announce, is_patient) for each in options]
        service.watch(cameras, stop, report, is_patient)
    return cameras
