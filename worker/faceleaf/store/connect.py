"""Connections to a single Redis, a Cluster or a Sentinel service, and Redis's errors as Faceleaf's."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from redis import ConnectionPool, Redis, RedisCluster, Sentinel, SentinelManagedSSLConnection, SSLConnection
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import MasterDownError, OutOfMemoryError, ReadOnlyError, RedisClusterException, RedisError
from redis.retry import Retry

from faceleaf.errors import SetupError, Unavailable
from faceleaf.settings import Settings

Connection = Any  # a Redis or a RedisCluster: the same commands, without a common type

_SENTINEL = "+sentinel"
_SENTINEL_PORT = 26379
_IP_ADDRESS_MISMATCH = 64  # OpenSSL's X509_V_ERR_IP_ADDRESS_MISMATCH
# RESP2 is the protocol that every proxy and managed service speaks.
_OPTIONS: dict[str, Any] = {"socket_timeout": 5, "socket_connect_timeout": 3, "protocol": 2}
_NO_RETRY = Retry(NoBackoff(), 0)  # the library's ten would keep a cut-off worker on its partitions for minutes

REDIS_IS_FULL = (
    "Redis is full: raise its `maxmemory`, or make room with a shorter `faceleaf configure --unnamed-lifetime` "
    "or with `faceleaf drop` of a gallery that you no longer need"
)


class RedisFull(Unavailable):
    """Redis is at its `maxmemory` and refused a write. Reads, and scripts that free memory, still work."""

    def __init__(self, message: str = REDIS_IS_FULL) -> None:
        super().__init__(message)


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError:
        raise RedisFull from None
    except (ReadOnlyError, MasterDownError):
        raise Unavailable(
            "Redis answers as a replica: it is failing over, or else FACELEAF_REDIS must name the primary"
        ) from None
    except (RedisError, RedisClusterException) as error:
        if str(error) == "Out of memory":  # hiredis's words when this process, not Redis, has no room for a reply
            raise MemoryError from None
        raise Unavailable(f"Redis failed: {error}") from None


def connect(settings: Settings) -> Connection:
    url = settings.redis.get_secret_value()
    try:
        with redis_errors():
            parts = urlsplit(url)
            # A raw /, ? or # ends the address early, so that a part of the password would be dialled as a host.
            if url.count("@") != parts.netloc.count("@") or (parts.username and parts.password is None):
                raise ValueError
            if parts.scheme.endswith(_SENTINEL):
                return _through_sentinel(url)
            node = Redis.from_url(url, **_OPTIONS)
            _follow_failovers(node.connection_pool)
            if not node.info("cluster").get("cluster_enabled"):
                return node
            node.close()
            options = _OPTIONS | {"retry": _NO_RETRY}
            if parts.scheme == "rediss":  # that scheme would make redis-py put its own TLS class in place of this one
                url = "redis" + url[len(parts.scheme) :]
                options["connection_class"] = _also_trusting(SSLConnection, str(parts.hostname))
            return RedisCluster.from_url(url, **options)
    except (ValueError, TypeError):  # their text may quote a part of the password
        raise SetupError(
            "FACELEAF_REDIS must look like redis://[user:password@]host:port or rediss://…, or "
            "redis+sentinel://host:port,host:port/service, with special characters in a password percent-encoded"
        ) from None


def _follow_failovers(pool: ConnectionPool) -> None:
    """Managed Redis fails over by moving its address, and leaves open connections on what is now a replica.

    Only a write is told so. Once one is, every connection dials again, or the readers would stay behind.
    """
    failovers = 0

    class Redialling(pool.connection_class):  # type: ignore[name-defined,misc]
        """A connection that dials again once any other has met a replica."""

        failovers_seen = 0

        def connect(self) -> None:
            """The pool calls this whenever it lends the connection, so no command or handshake is under way."""
            if self.failovers_seen != failovers:
                self.failovers_seen = failovers
                self.disconnect()
            super().connect()

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            nonlocal failovers
            try:
                return super().read_response(*arguments, **options)
            except (ReadOnlyError, MasterDownError):
                failovers += 1
                raise

    pool.connection_class = Redialling


def _also_trusting(connection_class: type, configured_host: str) -> type:
    """A Cluster or Sentinel may announce its nodes by IP addresses that their certificates lack, as Azure's does.

    Such a node's certificate is checked against the host that the URL names instead.
    """

    class Announced(connection_class):  # type: ignore[misc]
        """A TLS connection to an address that a server announced."""

        host: str
        certified_host: str | None = None

        def _connect(self) -> Any:
            try:
                return super()._connect()
            except ssl.SSLCertVerificationError as error:
                if error.verify_code != _IP_ADDRESS_MISMATCH or self.certified_host:
                    raise
            self.certified_host = configured_host
            return super()._connect()

        def _wrap_socket_with_ssl(self, socket: Any) -> Any:
            address, self.host = self.host, self.certified_host or self.host  # redis-py checks against `host`
            try:
                return super()._wrap_socket_with_ssl(socket)
            finally:
                self.host = address

    return Announced


def _through_sentinel(url: str) -> Connection:
    parts = urlsplit(url)
    account, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    options = parse_url(f"{parts.scheme.removesuffix(_SENTINEL)}://{account}{at}/{database}?{parts.query}")
    options |= _OPTIONS | {"retry": _NO_RETRY}
    if options.pop("connection_class", None):
        options["ssl"] = True
    credentials = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not service or not all(address.hostname for address in addresses):
        raise ValueError
    sentinel = Sentinel(
        [(str(address.hostname), address.port or _SENTINEL_PORT) for address in addresses],
        sentinel_kwargs=options | credentials | {"db": 0},
    )
    if options.get("ssl"):
        options["connection_class"] = _also_trusting(SentinelManagedSSLConnection, str(addresses[0].hostname))
    return sentinel.master_for(service, **options)
