"""Waiting on the change logs of many galleries with one connection."""

from collections.abc import Mapping

from redis.exceptions import RedisClusterException, ResponseError

from faceleaf.store.connect import Connection, redis_errors

_MOST_ENTRIES = 16


class LogWatch:
    """Waits on all the logs with one command, or polls them if Redis refuses that command.

    A sharded Redis takes no command that spans its slots. Behind one address, only that refusal shows that it is one.
    """

    def __init__(self, redis: Connection) -> None:
        self.polls = False
        self._redis = redis
        self._keys: set[str] = set()

    def grown(self, read_to: Mapping[str, bytes], seconds: float) -> dict[str, bytes]:
        """By key, a later entry of each log that has one. Unless it `polls`, it waits that long for the first."""
        if read_to.keys() != self._keys:
            self._keys, self.polls = set(read_to), False
        with redis_errors():
            if not self.polls:
                try:
                    found = self._redis.xread(read_to, count=_MOST_ENTRIES, block=int(seconds * 1000))
                    return {key.decode(): entries[-1][0] for key, entries in found}
                except (ResponseError, RedisClusterException):
                    self.polls = len(read_to) > 1
                    if not self.polls:
                        raise
            pipeline = self._redis.pipeline(transaction=False)
            for key, entry in read_to.items():
                pipeline.xrange(key, b"(" + entry, count=_MOST_ENTRIES)
            replies = zip(read_to, pipeline.execute(raise_on_error=False), strict=True)
        # A log that cannot be read is left to its own tailer, which reports the cause.
        return {key: entries[-1][0] for key, entries in replies if entries and isinstance(entries, list)}
