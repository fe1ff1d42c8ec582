"""Asking before a second spelling of a name makes a second person or a second list."""

import sys
from collections.abc import Mapping

import click

from faceleaf.cli.output import printable
from faceleaf.client import Client
from faceleaf.errors import BadInput
from faceleaf.jobs.naming import list_names, people_like, respelt
from faceleaf.protocol import fields

yes_option = click.option(
    "--yes", is_flag=True, help="Accept a new name that differs from an existing one only in case, accents or spacing."
)


def confirm_person(client: Client, name: str, yes: bool, replacing: str | None = None) -> None:
    """`replacing` is a name that is about to go."""
    if not yes:
        known = people_like(client, [name := fields.name(name, "person")]) - {fields.nfc(replacing or "")}
        confirm(respelt([name], known), "person")


def confirm_list(client: Client, name: str | None, yes: bool) -> None:
    if name is not None and not yes:
        confirm(respelt([fields.watchlist(name)], list_names(client)), "list")


def confirm(spellings: Mapping[str, str], kind: str) -> None:
    """Raises unless somebody at a terminal agrees to each."""
    for name, other in spellings.items():
        question = printable(f"There is already a {kind} named {other!r}. Make {name!r} a second one?")
        if not (sys.stdin and sys.stdin.isatty() and click.confirm(question, err=True)):
            raise BadInput(
                f"{name!r} differs from the {kind} {other!r} only in case, accents or spacing; "
                f"use that spelling, or give --yes to make a second {kind}"
            )
