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
    if "max_distance" in changes:
        changes["calibrated_faces"] = None
    click.echo((store.change_settings(**changes) if changes else store.settings).model_dump_json(indent=2))
