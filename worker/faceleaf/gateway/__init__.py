"""The HTTP API and the console. Serving needs the `gateway` extra; this file and the keys do not."""

from importlib.util import find_spec

from faceleaf.errors import SetupError


def require_extra() -> None:
    if not all(map(find_spec, ("apprise", "httptools", "httpx", "python_multipart", "starlette", "uvicorn"))):
        raise SetupError(
            "the gateway needs its extra: install Faceleaf again with it, as in pip install 'PATH[gateway]', "
            "where PATH is its checkout or wheel"
        )
