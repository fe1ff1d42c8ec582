"""Logging, for the commands that run until they are stopped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from faceleaf.errors import FaceleafError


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
