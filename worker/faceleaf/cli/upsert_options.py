"""Flags of the commands that store faces."""

from collections.abc import Callable

import click


def upsert_options(function: Callable[..., None]) -> Callable[..., None]:
    readmit = click.option(
        "--readmit", is_flag=True, help="Store faces even if they were erased, and accept them from now on."
    )
    replace = click.option("--replace", is_flag=True, help="Overwrite stored faces, dropping later names and watches.")
    return readmit(replace(function))
