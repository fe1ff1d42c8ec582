"""The galleries that a gateway is connected to. Each is opened when first asked for, and closed when idle or gone."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import TypeVar

from faceleaf.admin.galleries import gallery_names
from faceleaf.client import Client
from faceleaf.errors import FaceleafError, NoGallery
from faceleaf.gateway.errors import no_gallery
from faceleaf.gateway.relay import Relay
from faceleaf.gateway.throttles import Threads
from faceleaf.kafka import Cluster, MissingTopic, settings_topic, whole_topic
from faceleaf.protocol.gallery import GallerySettings, Topics
from faceleaf.settings import Settings
from faceleaf.store import Store
from faceleaf.store.connect import Connection, connect

Result = TypeVar("Result")

_FRESH_SECONDS = 1  # older settings are read again in the background
_USABLE_SECONDS = 60  # and these before they are used
_IDLE_SECONDS = 900
_JOB_TIMEOUT_SECONDS = 15


class SharedRedis:
    """Connects on first use, since searches, sightings and live alerts must go on while Redis is down."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection: Connection | None = None

    def store(self, settings: Settings) -> Store:
        """Blocks. Opened anew each time, since a restore replaces it."""
        self._connection = self._connection or connect(self._settings)
        return Store.open(settings, self._connection)


class Gallery:
    """One gallery's connections and settings. Its own methods all block."""

    def __init__(self, settings: Settings, cluster: Cluster, redis: SharedRedis, threads: Threads) -> None:
        self.name, self.topics, self.connection_settings = settings.gallery, Topics(settings.gallery), settings
        self._cluster, self._redis = cluster, redis
        self.used_at = self.read_at = time.monotonic()
        self._version = self._settings_version()
        self.settings = self._read_settings()
        self.relay = Relay(settings, threads)
        self._clients: dict[bool, Client] = {}
        self._connecting = Lock()

    def close(self) -> None:
        self.relay.close()
        for client in list(self._clients.values()):
            with suppress(FaceleafError):  # each job has told its own caller
                client.close(confirm=False)

    def store(self) -> Store:
        return self._redis.store(self.connection_settings)

    def with_client(self, job: Callable[[Client], Result], is_current: bool) -> Result:
        """Jobs that catch up have a client of their own, since its requests then wait for all of ingest's backlog."""
        with self._connecting:
            if is_current not in self._clients:
                self._clients[is_current] = Client(settings=self.connection_settings, timeout=_JOB_TIMEOUT_SECONDS)
        client = self._clients[is_current]
        with client.separately():
            if is_current:
                client.catch_up()
            return job(client)

    def refresh(self) -> None:
        """Raises NoGallery if it was dropped, even if it has been made again."""
        started, version = time.monotonic(), self._settings_version()
        if version[0] != self._version[0] or version[1] < self._version[1]:
            raise no_gallery(self.name)
        if version != self._version:
            self.settings, self._version = self._read_settings(), version
        self.read_at = started

    def _settings_version(self) -> tuple[str, int]:
        try:
            topic = self._cluster.topic(self.topics.settings)
            return topic.id, self._cluster.ends(topic)[whole_topic.PARTITION]
        except MissingTopic:
            raise no_gallery(self.name) from None

    def _read_settings(self) -> GallerySettings:
        if (history := settings_topic.read_history(self._cluster.for_gallery(self.name))) is None:
            raise no_gallery(self.name)
        return history.latest


class Galleries:
    """Gives each request its gallery's connections, which all requests share."""

    def __init__(self, settings: Settings, cluster: Cluster, redis: SharedRedis, threads: Threads) -> None:
        self._settings, self._cluster, self._redis, self._threads = settings, cluster, redis, threads
        self._open: dict[str, Gallery] = {}
        self._updates: dict[str, asyncio.Task[Gallery]] = {}

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    async def names(self) -> list[str]:
        return await self._threads(lambda: gallery_names(self._cluster))

    async def get(self, name: str, fresh: bool = False) -> Gallery:
        """With `fresh`, its settings are no older than this call."""
        gallery, now = self._open.get(name), time.monotonic()
        while gallery is None or gallery.read_at < now - (0 if fresh else _USABLE_SECONDS):
            gallery = await asyncio.shield(self._update(name))
        if gallery.read_at < now - _FRESH_SECONDS:
            self._update(name)
        gallery.used_at = now
        return gallery

    async def close_idle(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(_IDLE_SECONDS / 4)
            for name, gallery in list(self._open.items()):
                if time.monotonic() - gallery.used_at > _IDLE_SECONDS and name not in self._updates:
                    await self._close(name)

    def _update(self, name: str) -> asyncio.Task[Gallery]:
        """One at a time for a gallery, shared by all who wait for it."""
        if name not in self._updates:
            self._updates[name] = task = asyncio.create_task(self._open_or_refresh(name))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # maybe nobody waits
        return self._updates[name]

    async def _open_or_refresh(self, name: str) -> Gallery:
        try:
            if gallery := self._open.get(name):
                with suppress(NoGallery):
                    await self._threads(gallery.refresh)
                    return gallery
                await self._close(name)
            settings = self._settings.model_copy(update={"gallery": name})
            self._open[name] = await self._threads(lambda: Gallery(settings, self._cluster, self._redis, self._threads))
            return self._open[name]
        finally:
            del self._updates[name]

    async def _close(self, name: str) -> None:
        if gallery := self._open.pop(name, None):
            await self._threads(gallery.close)
