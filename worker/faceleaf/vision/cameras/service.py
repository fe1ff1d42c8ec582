"""Running cameras side by side, each on a thread, with shared models and one connection for each gallery."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event

import cv2

from faceleaf.vision.cameras.camera import Camera
from faceleaf.vision.cameras.delivery import Delivery
from faceleaf.vision.folders import Report

_CHECK_SECONDS = 0.2


def watch(cameras: Sequence[Camera], stop: Event, report: Report, is_patient: bool) -> None:
    """Until all their sources have ended, or `stop` is set. Visits that are under way then are sent too.

    A service that `is_patient` waits for Kafka and the galleries, which must otherwise be there at the start.
    """
    cv2.setNumThreads(1)  # its pool would spin between frames
    deliveries = [Delivery(group, stop, report) for group in _by_gallery(cameras)]
    if not is_patient:
        for delivery in deliveries:
            delivery.connect()
    with ThreadPoolExecutor(len(cameras) + len(deliveries), "camera") as threads:
        delivering = [threads.submit(delivery.run) for delivery in deliveries]
        for future in delivering:
            future.add_done_callback(lambda ended: stop.set() if ended.exception() else None)
        watching = [threads.submit(camera.watch, each.add) for each in deliveries for camera in each.cameras]
        wait(watching)
        while is_patient and not stop.is_set() and any(delivery.waiting for delivery in deliveries):
            stop.wait(_CHECK_SECONDS)
        for delivery in deliveries:
            delivery.close()
    for future in watching + delivering:
        future.result()


def _by_gallery(cameras: Sequence[Camera]) -> list[list[Camera]]:
    """Settings can be compared, but not hashed."""
    settings = [camera.options.settings for camera in cameras]
    distinct = [each for place, each in enumerate(settings) if each not in settings[:place]]
    return [[camera for camera in cameras if camera.options.settings == each] for each in distinct]
