"""API keys and sign-ins, as Kafka holds them. Redis has no part in this, so no loss or rollback of it revives a key.

A record only ever grants or revokes one secret, named by its hash, and a revocation is final in whatever order the
records are read.
"""

import hashlib
import re
import secrets
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain
from math import inf
from threading import Event, Lock
from typing import Literal, get_args

import msgspec

from faceleaf.admin import topics
from faceleaf.errors import BadField, FaceleafError, NotFound, Unavailable
from faceleaf.gateway import limits
from faceleaf.kafka import Cluster, MissingTopic, Producer, Record, open_producer, whole_topic
from faceleaf.protocol.gallery import KEYS_TOPIC, SESSIONS_TOPIC
from faceleaf.telemetry.logs import log, log_fault

Scope = Literal["camera", "enroll", "search", "monitor", "review", "manage"]
SCOPES: tuple[Scope, ...] = get_args(Scope)

UNREADABLE = "the gateway cannot read its keys from Kafka; its log has the cause"
_REFRESH_SECONDS = 0.5
_TRUSTED_SECONDS = 15  # outlasts the election after a broker's death
_NAME = re.compile(r"\w[\w.@ -]{0,63}")
_PATTERN = re.compile(r"[a-z0-9*?!\[\]-]{1,256}")


class Key(msgspec.Struct, frozen=True, tag="key"):
    digest: str
    name: str
    scopes: tuple[Scope, ...]
    galleries: str  # a shell pattern
    created_at: int

    @property
    def id(self) -> str:
        """Tells apart the keys that had one name in turn."""
        return self.digest[:12]

    def has(self, *scopes: Scope) -> bool:
        """Any of these."""
        return "manage" in self.scopes or any(scope in self.scopes for scope in scopes)

    def sees(self, gallery: str) -> bool:
        return fnmatchcase(gallery, self.galleries)


class SignIn(msgspec.Struct, frozen=True, tag="sign_in"):
    digest: str  # of the cookie
    key: str  # the key's digest
    expires_at: int


class Revocation(msgspec.Struct, frozen=True, tag="revocation"):
    digest: str
    at: int


KeyRecord = Key | SignIn | Revocation
_decode = msgspec.json.Decoder(KeyRecord).decode


class Credentials:
    """What the records of one topic add up to."""

    def __init__(self) -> None:
        self.granted: dict[str, Key | SignIn] = {}
        self.revoked: dict[str, int] = {}

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            with suppress(msgspec.DecodeError, UnicodeError):  # another program's record must not lock everyone out
                entry = _decode(record.value or b"")
                if isinstance(entry, Revocation):
                    self.revoked.setdefault(entry.digest, entry.at)
                else:
                    self.granted.setdefault(entry.digest, entry)

    def valid(self, digest: str) -> Key | SignIn | None:
        return None if digest in self.revoked else self.granted.get(digest)


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(32)}"


def digest_of(secret: str) -> str:
    """A secret has 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def now_ms() -> int:
    return int(time.time() * 1000)


def append(producer: Producer, topic: str, entry: KeyRecord) -> None:
    key = f"{type(entry).__name__}:{entry.digest}".encode()  # its own, so that compaction drops nothing
    producer.deliver(topic, msgspec.json.encode(entry), key=key, partition=whole_topic.PARTITION)


def list_keys(cluster: Cluster) -> list[tuple[Key, int | None]]:
    """Oldest first, each with the time of its revocation."""
    credentials = Credentials()
    credentials.add(whole_topic.read(cluster, KEYS_TOPIC))
    keys = (key for key in credentials.granted.values() if isinstance(key, Key))
    return [(key, credentials.revoked.get(key.digest)) for key in keys]


def add_key(cluster: Cluster, name: str, scopes: Collection[Scope], galleries: str = "*") -> str:
    """Returns the secret, which nothing keeps."""
    if not _NAME.fullmatch(name):
        raise BadField("a key's name has up to 64 letters, digits, spaces and the signs . @ _ -")
    if not _PATTERN.fullmatch(galleries):
        raise BadField(
            "the galleries are one shell pattern, such as 'shop-*', of lower-case letters, digits and hyphens"
        )
    if _valid_keys(cluster, name):
        raise BadField(f"there is a key named {name!r}; revoke it first, or choose another name")
    topics.create_missing(cluster, topics.GATEWAY_PLANS)
    secret = new_secret("flk")
    key = Key(digest_of(secret), name, tuple(scope for scope in SCOPES if scope in scopes), galleries, now_ms())
    with open_producer(cluster.settings) as producer:
        append(producer, KEYS_TOPIC, key)
    return secret


def revoke_key(cluster: Cluster, name: str) -> None:
    if not (keys := _valid_keys(cluster, name)):
        raise NotFound(f"no valid key is named {name!r}; `faceleaf key list` gives the names")
    with open_producer(cluster.settings) as producer:
        for key in keys:  # several, if two commands added that name at once
            append(producer, KEYS_TOPIC, Revocation(key.digest, now_ms()))


def _valid_keys(cluster: Cluster, name: str) -> list[Key]:
    return [key for key, revoked_at in list_keys(cluster) if key.name == name and revoked_at is None]


class _Copy:
    """A gateway's copy of the credentials in one topic."""

    def __init__(self, name: str) -> None:
        self.credentials = Credentials()
        self._name = name
        self._topic_id: str | None = None
        self._next = 0

    def refresh(self, cluster: Cluster) -> None:
        try:
            topic = cluster.topic(self._name)
            end = cluster.ends(topic)[whole_topic.PARTITION]
        except MissingTopic:  # until the first `faceleaf key add`
            self.credentials, self._topic_id = Credentials(), None
            return
        is_same = topic.id == self._topic_id and end >= self._next
        credentials = self.credentials if is_same else Credentials()
        start = self._next if is_same else cluster.starts(topic)[whole_topic.PARTITION]
        spans = {whole_topic.PARTITION: range(start, end)}
        credentials.add(chain.from_iterable(whole_topic.read_spans(cluster, self._name, spans)))
        self.credentials, self._topic_id, self._next = credentials, topic.id, end


class Keyring:
    """Says which key a secret stands for. Once it cannot tell whether any was revoked, it accepts none."""

    def __init__(self, cluster: Cluster, producer: Producer) -> None:
        self._cluster = cluster
        self._producer = producer
        self._keys, self._sessions = _Copy(KEYS_TOPIC), _Copy(SESSIONS_TOPIC)
        self._refreshing = Lock()
        self._current_at = -inf

    def check_current(self) -> None:
        if time.monotonic() - self._current_at > _TRUSTED_SECONDS:
            raise Unavailable(UNREADABLE)

    def key(self, digest: str) -> Key | None:
        self.check_current()
        key = self._keys.credentials.valid(digest)
        return key if isinstance(key, Key) else None

    def key_of_session(self, digest: str) -> Key | None:
        self.check_current()
        sign_in = self._sessions.credentials.valid(digest)
        return self.key(sign_in.key) if isinstance(sign_in, SignIn) and sign_in.expires_at > now_ms() else None

    def sign_in(self, key: Key) -> str:
        """Returns the cookie's value, which every gateway accepts."""
        secret = new_secret("fls")
        expires_at = now_ms() + limits.SESSION_SECONDS * 1000
        append(self._producer, SESSIONS_TOPIC, SignIn(digest_of(secret), key.digest, expires_at))
        self.refresh()  # an address that is limited for wrong keys cannot ask for that
        return secret

    def sign_out(self, digest: str) -> None:
        append(self._producer, SESSIONS_TOPIC, Revocation(digest, now_ms()))
        self.refresh()

    def refresh(self, asked_at: float | None = None) -> None:
        """Afterwards it knows all that Kafka held at that time, or at the call. Callers share one reading."""
        asked_at = asked_at or time.monotonic()
        with self._refreshing:
            if self._current_at < asked_at:
                started = time.monotonic()
                self._keys.refresh(self._cluster)
                self._sessions.refresh(self._cluster)
                self._current_at = started
                self._forget_ended_sessions()

    def follow(self, stop: Event) -> None:
        was_failing = False
        while not stop.wait(_REFRESH_SECONDS):
            try:
                self.refresh()
                was_failing = False
            except FaceleafError as error:
                if not (was_failing or stop.is_set()):
                    log.error("cannot read the keys", cause=str(error))
                was_failing = True
            except Exception as error:
                log_fault("cannot read the keys", error)

    def _forget_ended_sessions(self) -> None:
        sessions, now = self._sessions.credentials, now_ms()
        while isinstance(oldest := next(iter(sessions.granted.values()), None), SignIn) and oldest.expires_at < now:
            del sessions.granted[oldest.digest]
            sessions.revoked.pop(oldest.digest, None)
