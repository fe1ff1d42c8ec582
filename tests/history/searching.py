from faceleaf.store import keys


def all_in_redis(redis, gallery):
    """Every key, field, member and value that the gallery has, as one run of bytes."""
    read = {
        b"string": redis.get,
        b"hash": redis.hgetall,
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"set": redis.smembers,
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"stream": redis.xrange,
        b"none": lambda _: b"",
    }
    found = redis.scan_iter(keys.pattern(gallery), count=10_000)
    return b"\n".join(_flat([(key, read[redis.type(key)](key)) for key in found]))


def _flat(value):
    if isinstance(value, bytes):
        yield value
    else:
        for item in value.items() if isinstance(value, dict) else value or ():
            yield from _flat(item)
