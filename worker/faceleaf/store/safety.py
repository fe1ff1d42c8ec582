"""Whether a Redis can be trusted with a gallery."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from redis import RedisCluster
from redis.exceptions import ResponseError

from faceleaf.store.connect import REDIS_IS_FULL, Connection, redis_errors

_BATCH_BYTES = 4 << 20

Memory = tuple[int | None, int | None]  # bytes used and allowed, with 0 for no limit and None for what Redis hides


class _Concern(NamedTuple):
    text: str
    is_certain: bool = True


def primaries(redis: Connection) -> list[Connection]:
    if isinstance(redis, RedisCluster):
        return [redis.get_redis_connection(node) for node in redis.get_primaries()]
    return [redis]


def problems(redis: Connection) -> list[str]:
    """Each names the setting to change."""
    return [concern.text for concern in _concerns(redis) if concern.is_certain]


def unknowns(redis: Connection) -> list[str]:
    """What a hosted Redis hides, so that it may have a problem that nobody can see from here."""
    return [f"{concern.text}: ask its provider" for concern in _concerns(redis) if not concern.is_certain]


def fullest(redis: Connection) -> Memory:
    """Of the node that is nearest its limit."""
    with redis_errors():
        infos = [node.info("memory") for node in primaries(redis)]
    sizes: list[Memory] = [(info.get("used_memory"), info.get("maxmemory")) for info in infos]
    return max(sizes, key=lambda size: (size[0] / size[1] if size[0] and size[1] else 0, size[0] or 0))


def why_full(used: int | None, limit: int | None) -> str | None:
    """What to tell the user if a node of these sizes, from `fullest`, is known to refuse writes.

    A write counts as used memory while Redis reads it, so a node refuses batches a little below its limit.
    """
    return REDIS_IS_FULL if used and limit and used >= limit - min(_BATCH_BYTES, limit // 20) else None


def _concerns(redis: Connection) -> list[_Concern]:
    with redis_errors():
        return list(dict.fromkeys(each for node in primaries(redis) for each in _node_concerns(node, node.info())))


def _node_concerns(node: Connection, info: dict[str, Any]) -> Iterator[_Concern]:
    """INFO is asked first, since hosted services forbid CONFIG. They may also leave any field out of INFO."""
    if (version := info.get("redis_version")) is None:
        yield _Concern("Redis's version is unknown, and must be 7.0 or later", is_certain=False)
    elif int(str(version).split(".")[0]) < 7:
        yield _Concern(f"Redis {version} is too old: upgrade it to 7.0 or later")

    if (policy := info.get("maxmemory_policy") or _configured(node, "maxmemory-policy")) is None:
        yield _Concern("Redis's `maxmemory-policy` is unknown, and under `allkeys-*` it evicts faces", is_certain=False)
    elif policy.startswith("allkeys"):
        yield _Concern(f"Redis may evict faces under `maxmemory-policy {policy}`: set `maxmemory-policy noeviction`")

    if not (info.get("aof_enabled") or info.get("connected_slaves") or (save_points := _configured(node, "save"))):
        if save_points is None or not {"aof_enabled", "connected_slaves"} <= info.keys():
            yield _Concern("it is unknown whether Redis keeps its data through a restart", is_certain=False)
        else:
            yield _Concern("Redis has neither persistence nor a replica: set `appendonly yes`, or add a replica")

    if not {"used_memory", "maxmemory"} <= info.keys():
        yield _Concern("how full Redis is stays unknown, so nothing here can warn before it fills", is_certain=False)


def _configured(node: Connection, name: str) -> str | None:
    try:
        value: str | None = node.config_get(name).get(name)
    except ResponseError:  # CONFIG is forbidden
        return None
    return value
