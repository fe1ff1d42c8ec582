import click

from faceleaf.admin import acls
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import printable
from faceleaf.kafka import Cluster
from faceleaf.settings import Settings


@click.command()
@click.argument("user")
@click.argument("roles", metavar="ROLE...", type=click.Choice(list(acls.roles("G"))), nargs=-1, required=True)
@with_settings
def command(settings: Settings, user: str, roles: tuple[str, ...]) -> None:
    """Give the Kafka account USER the least ACLs for its roles in a gallery.

    Run it as a Kafka administrator. It takes no ACL away, and is harmless to repeat. If the roles need Redis, it prints
    the rule for their Redis account.

    The roles are camera, editor, sighting-sender, checked-writer, searcher, monitor, worker, sliced-worker,
    pattern-worker, verdict-worker, configurer, restorer, gateway and key-admin. `faceleaf create --print-topics` lists
    their ACLs.

    \b
    Example:
      faceleaf grant my-app editor checked-writer searcher
    """
    with Cluster(settings) as cluster:
        acls.grant(cluster, user, roles)
    click.echo(printable(f"granted to {user} in the gallery {settings.gallery}: {', '.join(roles)}"))
    if "camera" in roles and "editor" not in roles:
        click.echo("the role camera sends only sightings; to store faces, add the role editor", err=True)
    if rule := acls.redis_rule(settings.gallery, roles):
        click.echo(f"its Redis account needs the rule: {rule}")
