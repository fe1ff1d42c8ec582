import time

import click

from faceleaf.cli.options import with_settings
from faceleaf.settings import Settings
from faceleaf.store import Store


@click.command()
@with_settings
def command(settings: Settings) -> None:
    """Rebuild the search index now, in this process. Searches and ingest continue.

    Workers rebuild it by themselves when it is due, so this is seldom needed.

    \b
    Example:
      faceleaf rebuild
    """
    from faceleaf.worker.rebuild import builder, lease, memory

    store, waiting = Store.open(settings), False
    while True:
        with lease.hold(store.generations) as token:
            if token:
                generation = builder.build(store, token, room=memory.room())
                break
        if not waiting:
            click.echo("waiting for a rebuild that is under way", err=True)
        waiting = True
        time.sleep(0.2)
    built = store.head().built
    click.echo(f"generation {generation}: {built.faces:,} faces in {built.leaves:,} leaves, in {built.seconds:.1f} s")
