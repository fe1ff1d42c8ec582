"""Running the Lua in `scripts/`. Users' text reaches a script only as an argument."""

from collections.abc import Sequence
from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis.exceptions import NoScriptError, ResponseError

from faceleaf.errors import NoGallery, Unavailable
from faceleaf.store.connect import Connection, redis_errors
from faceleaf.store.keys import SHARD_KEYS
from faceleaf.store.layouts import lua_definitions


class BrokenLog(Unavailable):
    """The change log no longer continues what a reader has, so the reader must start again."""


class Superseded(Unavailable):
    """Another process committed meanwhile, so what the caller has read is out of date."""


class Script:
    """One script, joined from files in `scripts/`."""

    def __init__(self, *parts: str, flags: str = "", preamble: str = "", last_line: str = "") -> None:
        # With this first line, a full Redis refuses a writing script before it starts, never halfway.
        shebang = f"#!lua flags={flags}" if flags else "#!lua"
        folder = files("faceleaf.store") / "scripts"
        texts = ((folder / f"{part}.lua").read_text() for part in parts)
        self._source = "\n".join([shebang, preamble, *texts, last_line])
        self._digest = sha1(self._source.encode(), usedforsecurity=False).hexdigest()

    def __call__(self, redis: Connection, keys: Sequence[str], *arguments: bytes | str | float) -> Any:
        with redis_errors():
            try:
                try:
                    return redis.evalsha(self._digest, len(keys), *keys, *arguments)
                except NoScriptError:
                    # Unlike SCRIPT LOAD, this needs only the node that holds the keys.
                    return redis.eval(self._source, len(keys), *keys, *arguments)
            except ResponseError as error:
                if "NOGALLERY" in str(error):
                    raise NoGallery(
                        "the gallery is gone from Redis, or was replaced; run `faceleaf create` or `faceleaf restore`"
                    ) from None
                if "BROKENLOG" in str(error):
                    raise BrokenLog("Redis lost its last writes, or its change log has moved on") from None
                if "SUPERSEDED" in str(error):
                    raise Superseded("another worker or command changed the gallery meanwhile") from None
                raise


def shard_script(*parts: str, flags: str = "", last_line: str = "") -> Script:
    """A script that takes a shard's keys, and knows them and the stored layouts by name."""
    names = ", ".join(name.upper() for name in SHARD_KEYS)
    return Script(
        *parts, flags=flags, preamble=f"local {names} = unpack(KEYS)\n{lua_definitions()}", last_line=last_line
    )


guarded_set = Script("guarded_set", flags="allow-oom")  # a shorter lifetime is a way out of a full Redis
