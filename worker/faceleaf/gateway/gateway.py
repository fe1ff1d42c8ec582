"""One gateway's connections, threads and processes."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from threading import Event, Thread

from faceleaf.gateway import limits
from faceleaf.gateway.audit import AuditLog
from faceleaf.gateway.authentication import Authenticator
from faceleaf.gateway.galleries import Galleries, SharedRedis
from faceleaf.gateway.grouping import Grouper
from faceleaf.gateway.keys import Keyring
from faceleaf.gateway.photos import Photos, PhotoSetup
from faceleaf.gateway.throttles import Slots, Threads
from faceleaf.kafka import Cluster, open_producer
from faceleaf.late_imports import import_lock
from faceleaf.settings import Settings
from faceleaf.telemetry.logs import log

_THREADS = {"lookups": 16, "readings": 16, "jobs": 8, "grouping": 1, "unpacking": 2, "keys": 4}
_JOIN_SECONDS = 12  # for a delivery in progress


@dataclass(frozen=True)
class Options:
    is_behind_proxy: bool = False
    rate: float = limits.REQUESTS_A_SECOND
    photos: PhotoSetup = field(default_factory=PhotoSetup)
    address_header: str | None = None  # in which a proxy gives the caller's address


class Gateway:
    """What the endpoints work with. All of it is a connection, a limit or a copy, so gateways can run side by side."""

    def __init__(self, settings: Settings, options: Options, held: ExitStack) -> None:
        """Closing `held` ends it."""
        self.stopping = Event()
        self.cluster = held.enter_context(Cluster(settings))
        self.producer = producer = held.enter_context(open_producer(settings))
        # Lookups are what a camera's requests need, and must never queue behind readings of Redis or jobs.
        self.lookups, self.readings, self.jobs, self.grouping_thread, self.unpacking, key_threads = (
            held.enter_context(closing(Threads(name, count))) for name, count in _THREADS.items()
        )
        self.keyring = Keyring(self.cluster, producer)
        self.keyring.refresh()
        self.authenticator = Authenticator(
            self.keyring, key_threads, options.rate, options.is_behind_proxy, options.address_header
        )
        self.audit = AuditLog(producer)
        redis = SharedRedis(settings)
        self.galleries = held.enter_context(closing(Galleries(settings, self.cluster, redis, self.lookups)))
        self.photos = held.enter_context(closing(Photos(options.photos)))
        self.grouper = held.enter_context(closing(Grouper()))
        self.request_slots = Slots("requests", *limits.REQUESTS)
        self.photo_slots = Slots("photos", *limits.PHOTO_REQUESTS)
        self.stream_slots = Slots("streams", *limits.STREAMS)

        self._start("keyring", self.keyring.follow, held)
        if settings.destinations:
            self._start_deliveries(settings, redis, held)

    def _start_deliveries(self, settings: Settings, redis: SharedRedis, held: ExitStack) -> None:
        with import_lock:
            from faceleaf.gateway.delivery import Deliverer  # slow to import

        if settings.notifications and not settings.console_url:
            log.warning("notifications have no link to the console", advice="set console_url")
        for name, destination in settings.destinations.items():
            deliverer = Deliverer(name, destination, settings, self.cluster, redis)
            self._start(f"deliver-{name}", deliverer.run, held)
            self._start(f"report-{name}", deliverer.keep_reporting, held)

    def _start(self, name: str, run: Callable[[Event], None], held: ExitStack) -> None:
        thread = Thread(target=run, args=[self.stopping], name=f"faceleaf-{name}", daemon=True)
        thread.start()
        held.callback(thread.join, _JOIN_SECONDS)
        held.callback(self.stopping.set)
