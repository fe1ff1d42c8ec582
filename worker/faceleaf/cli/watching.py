"""Running cameras until a signal, for `faceleaf camera` and `faceleaf cameras run`."""

import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from threading import Event
from typing import TYPE_CHECKING

from faceleaf.vision import require_extra
from faceleaf.vision.cameras import CameraOptions

if TYPE_CHECKING:
    from faceleaf.vision.cameras.camera import Camera


def watch(options: Sequence[CameraOptions], report: Callable[[str], None], is_patient: bool) -> list["Camera"]:
    require_extra()
    from faceleaf.vision.cameras import service
    from faceleaf.vision.cameras.camera import Camera

    stop = Event()
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            restore.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        cameras = [Camera(each, stop, report, is_patient) for each in options]
        service.watch(cameras, stop, report, is_patient)
    return cameras
