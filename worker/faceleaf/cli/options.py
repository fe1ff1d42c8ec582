"""Options that several commands share: the connection, storing faces, and logging."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click

from faceleaf.errors import FaceleafError
from faceleaf.settings import Settings


def connection_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the connection flags to a command, which receives them as `kafka`, `redis`, `gallery` and `config`."""
    kafka = click.option(
        "--kafka", metavar="HOST:PORT", help="Kafka bootstrap servers, separated by commas.  [env var: FACELEAF_KAFKA]"
    )
    redis = click.option("--redis", metavar="URL", help="Redis URL.  [env var: FACELEAF_REDIS]")
    gallery = click.option(
        "--gallery", metavar="NAME", help="Gallery name.  [env var: FACELEAF_GALLERY; default: faces]"
    )
    config = click.option(
        "--config",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="TOML file of settings.  [env var: FACELEAF_CONFIG]",
    )
    return kafka(redis(gallery(config(function))))


def with_settings(function: Callable[..., None]) -> Callable[..., None]:
    """The same, received as one `settings` argument."""

    @connection_options
    @wraps(function)
    def run(kafka: str | None, redis: str | None, gallery: str | None, config: Path | None, **others: Any) -> Any:
        return function(settings=Settings.load(config, kafka=kafka, redis=redis, gallery=gallery), **others)

    return run


def upsert_options(function: Callable[..., None]) -> Callable[..., None]:
    """For the commands that store faces."""
    readmit = click.option(
        "--readmit", is_flag=True, help="Store faces even if they were erased, and accept them from now on."
    )
    replace = click.option("--replace", is_flag=True, help="Overwrite stored faces, dropping later names and watches.")
    return readmit(replace(function))


def log_options(function: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `log_format` and `log_level`, for `logged`."""
    form = click.option(
        "--log-format",
        type=click.Choice(["text", "json"]),
        default="text",
        help="Write the log as text, or as one JSON object a line.",
    )
    level = click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        default="info",
        help="The least severe entries to log.",
    )
    return form(level(function))


@contextmanager
def logged(log_format: str, log_level: str) -> Iterator[None]:
    from faceleaf.telemetry import logs

    logs.configure(log_format == "json", log_level)
    try:
        yield
    except FaceleafError as error:
        if log_format == "text":
            raise
        # A log collector must be able to parse the last line too.
        logs.log.error("exiting", cause=str(error), code=error.code)
        raise SystemExit(1) from None
