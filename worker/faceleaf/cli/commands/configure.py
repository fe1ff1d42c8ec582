from typing import Any

import click

from faceleaf.cli.gallery_options import adjustable_options, given_settings
from faceleaf.cli.options import with_settings
from faceleaf.settings import Settings
from faceleaf.store import Store


@click.command()
@adjustable_options
@with_settings
def command(settings: Settings, **flags: Any) -> None:
    """Change a gallery's adjustable settings while it runs, and print them all."""
    store = Store.open(settings)
    changes = given_settings(flags, store.settings.metric)
    if "max_distance" in changes:  # it was not calibrated, as far as we know
        changes["calibrated_faces"] = None
    changed = store.change_settings(**changes) if changes else store.settings
    before, after = store.settings.model_dump(), changed.model_dump()
    for name in changes:
        if before[name] != after[name]:
            click.echo(f"{name}: {_shown(before[name])} -> {_shown(after[name])}", err=True)
    click.echo(changed.model_dump_json(indent=2))


def _shown(value: object) -> object:
    return "off" if value is None else value
