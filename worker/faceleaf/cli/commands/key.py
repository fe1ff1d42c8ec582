import click

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows
from faceleaf.gateway import keys
from faceleaf.gateway.keys import SCOPES, Scope
from faceleaf.kafka import Cluster
from faceleaf.settings import Settings

_COLUMNS = ("name", "id", "scopes", "galleries", "created_at", "revoked_at")


@click.group()
def command() -> None:
    """Add, list and revoke the API keys of the HTTP gateway.

    \b
    Example:
      faceleaf key add front-desk --scope monitor --scope search
    """


@command.command()
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(SCOPES),
    multiple=True,
    required=True,
    help="What the key may do. Repeatable.",
)
@click.argument("more_scopes", metavar="", type=click.Choice(SCOPES), nargs=-1)
@click.option(
    "--galleries",
    metavar="PATTERN",
    help="Limit it to the galleries that match, as in 'shop-*'.  [default: all, or --gallery]",
)
@with_settings
def add(
    settings: Settings, name: str, scopes: tuple[Scope, ...], more_scopes: tuple[Scope, ...], galleries: str | None
) -> None:
    """Add an API key, and print it. Only its hash is stored, so it cannot be shown again.

    \b
    Scopes:
      camera   send sightings and unnamed faces, and read nothing
      enroll   send faces with names, and enroll photos
      search   search and verify
      monitor  read alerts with their pictures, rejections and status, and mark alerts as seen
      review   read alerts with their pictures, give any verdict, and remove exclusions
      manage   do everything

    \b
    Example:
      faceleaf key add door-camera --scope camera --galleries 'shop-*'
    """
    # --gallery is one letter from --galleries, and must not give a key to them all.
    pattern = galleries if galleries is not None else click.get_current_context().params["gallery"] or "*"
    with Cluster(settings) as cluster:
        click.echo(keys.add_key(cluster, name, scopes + more_scopes, pattern))


@command.command("list")
@click.option("--all", "with_revoked", is_flag=True, help="Include revoked keys.")
@output_options
@with_settings
def list_(settings: Settings, with_revoked: bool, output: Output) -> None:
    """List the API keys, without their secrets.

    \b
    Example:
      faceleaf key list --all
    """
    with Cluster(settings) as cluster:
        listed = [(key, at) for key, at in keys.list_keys(cluster) if with_revoked or at is None]
    rows = ((key.name, key.id, list(key.scopes), key.galleries, key.created_at, at) for key, at in listed)
    print_rows(_COLUMNS, (dict(zip(_COLUMNS, row, strict=True)) for row in rows), output)


@command.command()
@click.argument("name")
@with_settings
def revoke(settings: Settings, name: str) -> None:
    """Revoke an API key permanently. Its console sessions and alert streams end too.

    \b
    Example:
      faceleaf key revoke door-camera
    """
    with Cluster(settings) as cluster:
        keys.revoke_key(cluster, name)
    click.echo(f"revoked {name}", err=True)
