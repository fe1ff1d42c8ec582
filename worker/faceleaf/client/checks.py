"""Refusing at the call what a worker would refuse later."""

import time
from collections.abc import Mapping
from math import inf
from threading import Lock
from typing import Any

from faceleaf.client.arguments import plain
from faceleaf.client.core import Core
from faceleaf.client.waiting import off_loop
from faceleaf.client.writer import Encoded, encode, encode_heartbeat
from faceleaf.errors import BadField, BadInput, SetupError, Unavailable
from faceleaf.kafka.settings_topic import read_history
from faceleaf.protocol import vectors
from faceleaf.protocol.cameras import read_heartbeat
from faceleaf.protocol.events import KINDS, Upsert, check_guards, checked_thumbnail, read_event
from faceleaf.protocol.gallery import GallerySettings

_FIELDS = {kind: frozenset(("op", *kind.__struct_fields__)) for kind in KINDS.values()}
_REREAD_SECONDS = 1


class Checks:
    """A client's checks on its writes. Those that need the gallery's settings are made if it may read `G.settings`."""

    def __init__(self, core: Core, model: str | None) -> None:
        self._core = core
        self._model = model
        self._gallery: GallerySettings | None = None
        self._reading = Lock()
        self._read_at = -inf

    @property
    def knows_gallery(self) -> bool:
        return self._gallery is not None

    async def checked(self, given: Mapping[str, Any], is_sighting: bool = False) -> Encoded:
        message = plain(given, self._model)
        if is_sighting and (heartbeat := read_heartbeat(message)):
            return encode_heartbeat(heartbeat)
        event = read_event(message, is_sighting=is_sighting)
        # Workers ignore unknown fields, so a misspelt one must be caught here.
        if not given.keys() <= (known := _FIELDS[type(event)]):
            raise BadField(f"`{message.get('op', 'upsert')}` has no field {min(map(str, given.keys() - known))!r}")
        if type(event) is Upsert:
            if self._read_at == -inf:
                await off_loop(self._read_settings)
            try:
                self._admit(event, is_sighting)
            except BadInput:
                if time.monotonic() - self._read_at < _REREAD_SECONDS:
                    raise
                await off_loop(self._read_settings)  # they may have changed
                self._admit(event, is_sighting)
        return encode(message, event)

    def _admit(self, face: Upsert, is_sighting: bool) -> None:
        if (gallery := self._gallery) is None:
            return
        check_guards(face, gallery)
        vector = vectors.read(face.vector, gallery.dim)
        if face.thumbnail is not None:
            checked_thumbnail(face.thumbnail, gallery, is_sighting)
        if is_sighting:  # no request can wait for a sighting, so this is the one sure moment to refuse it
            if gallery.max_distance is None:
                raise BadField("the gallery has no threshold to raise an alert by; find one with `faceleaf calibrate`")
            if fault := vectors.faults(vectors.stack([vector], gallery.dim), gallery.metric).get(0):
                raise fault

    def _read_settings(self) -> None:
        asked_at = time.monotonic()
        with self._reading:
            if self._read_at > asked_at:  # another caller has just read them
                return
            try:
                history = read_history(self._core.cluster())
            except (Unavailable, SetupError):
                history = None
            self._gallery, self._read_at = history.latest if history else None, time.monotonic()
