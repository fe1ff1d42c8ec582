"""Connections to a single Redis, a Cluster or a Sentinel service, and Redis's errors as Faceleaf's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from redis import Redis, RedisCluster, Sentinel
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import OutOfMemoryError, RedisClusterException, RedisError
from redis.retry import Retry

from faceleaf.errors import SetupError, Unavailable
from faceleaf.settings import Settings

Connection = Any  # a Redis or a RedisCluster: the same commands, without a common type

_SENTINEL = "+sentinel"
_SENTINEL_PORT = 26379
# RESP2 is the protocol that every proxy and managed service speaks.
_OPTIONS: dict[str, Any] = {"socket_timeout": 5, "socket_connect_timeout": 3, "protocol": 2}
_NO_RETRY = Retry(NoBackoff(), 0)  # the library's ten would keep a cut-off worker on its partitions for minutes


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError:
        raise Unavailable("Redis is full: raise its `maxmemory`. Events wait in Kafka meanwhile") from None
    except (RedisError, RedisClusterException) as error:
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
            if not node.info("cluster").get("cluster_enabled"):
                return node
            node.close()
            return RedisCluster.from_url(url, retry=_NO_RETRY, **_OPTIONS)
    except (ValueError, TypeError):  # their text may quote a part of the password
        raise SetupError(
            "FACELEAF_REDIS must look like redis://[user:password@]host:port or rediss://…, or "
            "redis+sentinel://host:port,host:port/service, with special characters in a password percent-encoded"
        ) from None


def _through_sentinel(url: str) -> Connection:
    parts = urlsplit(url)
    account, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    options = parse_url(f"{parts.scheme.removesuffix(_SENTINEL)}://{account}{at}/{database}?{parts.query}")
    options |= _OPTIONS | {"retry": _NO_RETRY}
    if options.pop("connection_class", None):
        options["ssl"] = True
    sign_in = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not service or not all(address.hostname for address in addresses):
        raise ValueError
    sentinel = Sentinel(
        [(str(address.hostname), address.port or _SENTINEL_PORT) for address in addresses],
        sentinel_kwargs=options | sign_in | {"db": 0},
    )
    return sentinel.master_for(service, **options)
