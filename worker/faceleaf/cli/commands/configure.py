from typing import Any

import click

from faceleaf.admin import configuration
from faceleaf.cli.gallery_options import adjustable_options, given_settings, shown
from faceleaf.cli.options import with_settings
from faceleaf.kafka import Cluster
from faceleaf.settings import Settings
from faceleaf.store import Store


@click.command()
@click.option(
    "--model", metavar="NAME", help="For a gallery that has none. Vectors that name another, or none, are then refused."
)
@adjustable_options
@with_settings
def command(settings: Settings, **flags: Any) -> None:
    """Change a gallery's settings while it runs.

    It lists the changes on standard error, and prints all the settings as JSON. If one value is bad, nothing changes.
    To clear a memory budget, minimum quality or lifetime, give it the value off.

    \b
    Examples:
      faceleaf configure
      faceleaf configure --min-similarity 0.55 --unnamed-lifetime 30d
    """
    store = Store.open(settings)
    before = after = store.settings
    if changes := given_settings(flags, before.metric):
        if "max_distance" in changes:  # it was not calibrated, as far as we know
            changes["calibrated_faces"] = None
        with Cluster(settings) as cluster:
            after = configuration.configure(cluster, store, **changes)
    for name, (old, new) in configuration.differences(before, after).items():
        click.echo(f"{name}: {shown(old)} -> {shown(new)}", err=True)
    click.echo(after.model_dump_json(indent=2))
