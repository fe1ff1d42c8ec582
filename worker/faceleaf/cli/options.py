"""Options that every command shares."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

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
