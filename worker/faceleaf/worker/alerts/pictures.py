"""Stores the pictures and vectors of sightings that raise alerts, without ever holding an alert up for long."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future, wait
from threading import Lock

from faceleaf.errors import FaceleafError
from faceleaf.store.history import sightings
from faceleaf.store.history.sightings import KeptSighting
from faceleaf.telemetry.logs import log
from faceleaf.worker.gallery_state import GalleryState

_PATIENCE = 0.1  # seconds, so that whoever gets an alert usually finds its picture
_MOST_WAITING_BYTES = 2**26  # beyond that, Redis is in trouble and pictures are dropped


class AlertPictures:
    """Writes to Redis on another thread. Each write takes all that has gathered, so it keeps up with any burst."""

    def __init__(self, gallery: GalleryState, thread: Executor) -> None:
        self._gallery = gallery
        self._thread = thread
        self._lock = Lock()
        self._waiting: list[KeptSighting] = []
        self._waiting_bytes = 0
        self._last_write: Future[None] | None = None

    def keep(self, seen: Sequence[KeptSighting]) -> None:
        if not seen:
            return
        with self._lock:
            if self._waiting_bytes > _MOST_WAITING_BYTES:
                self._report_loss(len(seen), "Redis is too slow")
                return
            is_write_due = bool(self._waiting)
            self._waiting += seen
            self._waiting_bytes += sum(len(each.vector) + len(each.jpeg or b"") for each in seen)
        if not is_write_due:
            is_idle = self._last_write is None or self._last_write.done()
            self._last_write = self._thread.submit(self._write)
            wait([self._last_write], _PATIENCE if is_idle else 0)

    def _write(self) -> None:
        with self._lock:
            seen, self._waiting, self._waiting_bytes = self._waiting, [], 0
        try:
            sightings.keep(self._gallery.metadata.current().store, seen)
        except FaceleafError as error:
            self._report_loss(len(seen), str(error))

    def _report_loss(self, count: int, cause: str) -> None:
        self._gallery.metrics.errors.labels("watchlist").inc()
        log.warning("alerts go without their pictures", alerts=count, cause=cause)
