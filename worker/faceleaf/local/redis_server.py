"""One Redis server that persists every write and never evicts."""

from collections.abc import Mapping
from pathlib import Path

from faceleaf.local.fetch import program
from faceleaf.local.ports import HOST, free_port
from faceleaf.local.server import Server

_DATA_OPTIONS = {
    "appendonly": "yes",
    "appendfsync": "everysec",
    "save": "",
    "maxmemory-policy": "noeviction",
    "rdbcompression": "no",  # vectors do not compress
    "slowlog-max-len": 0,  # it would keep the start of names and vectors after their erasure
}
# Readiness is read from the log, so no option may silence it.
_LOG_OPTIONS = {"loglevel": "notice", "logfile": ""}


class RedisServer(Server):
    """`options` are redis.conf directives, with values as that file spells them. A list repeats its directive."""

    name = "Redis"
    _ready_line = "Ready to accept connections|Sentinel ID is"
    _failure_line = r"^>>> .*\n.*|(?<= # )(?!WARNING).*"
    _locale = "C"  # Redis refuses to start in a locale that is not installed

    def __init__(
        self,
        directory: str | Path,
        port: int | None = None,
        *,
        options: Mapping[str, object] | None = None,
        sentinel: bool = False,
    ) -> None:
        super().__init__(directory, port)
        self.options = dict(options or {})
        self._sentinel = sentinel
        if _text(self.options.get("cluster-enabled")) == "yes":
            # The default, 10,000 above the clients' port, may be taken.
            self.options.setdefault("cluster-port", free_port())

    @property
    def url(self) -> str:
        if str(self.options.get("port")) == "0":
            return f"rediss://{HOST}:{self.options['tls-port']}"
        return f"redis://{HOST}:{self.port}"

    def _prepare(self) -> list[str | Path]:
        options = {"bind": HOST, "port": self.port, **({} if self._sentinel else _DATA_OPTIONS), **self.options}
        lines = (
            f"{directive} {_text(value)}\n"
            for directive, values in (options | _LOG_OPTIONS).items()
            for value in (values if isinstance(values, list) else [values])
        )
        self._write("redis.conf", "".join(lines))
        executable = program("redis-server", "redis-server>=8,<9", at_least=(7,))
        return [executable, "./redis.conf", *(["--sentinel"] if self._sentinel else [])]


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value) or '""'
