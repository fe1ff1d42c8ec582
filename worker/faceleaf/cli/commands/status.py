import json

import click
import msgspec

from faceleaf.broker.cluster import Cluster
from faceleaf.cli.options import with_settings
from faceleaf.settings import Settings
from faceleaf.store import Store


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_settings
def command(settings: Settings, as_json: bool) -> None:
    """Show a gallery's size, index, lag and workers."""
    from faceleaf.service.status import read_status

    store = Store.open(settings)
    with Cluster(settings) as cluster:
        status = read_status(cluster, store)
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(status, enc_hook=lambda model: model.model_dump()), indent=2))
    else:
        click.echo(f"{status.gallery}: {status.faces:,} faces, generation {status.generation}, lag {status.lag:,}")
        if status.threshold_outgrown:
            click.echo(
                f"The gallery has doubled since its threshold was calibrated on {status.settings.calibrated_faces:,} "
                "faces, so more strangers match. Run `faceleaf calibrate`."
            )
