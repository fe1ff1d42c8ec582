from typing import Any

import click

from faceleaf.admin import acls, lifecycle
from faceleaf.admin.topics import DEFAULT_PARTITIONS
from faceleaf.cli.gallery_options import adjustable_options, given_settings
from faceleaf.cli.options import with_settings
from faceleaf.errors import BadField
from faceleaf.kafka.cluster import Cluster
from faceleaf.limits import MAX_PARTITIONS
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.settings import Settings
from faceleaf.store import safety
from faceleaf.store.connect import connect
from faceleaf.store.store import read_head


@click.command()
@click.option("--dim", type=int, help="Dimension: how many numbers a vector has.")
@click.option(
    "--metric",
    type=click.Choice(["cosine", "l2", "l1"]),
    help="Distance: cosine is 1 - similarity, l2 is Euclidean (not squared), and l1 is Manhattan.",
)
@click.option(
    "--model", metavar="NAME", help="Name of the embedding model. Vectors that name another, or none, are refused."
)
@adjustable_options
@click.option(
    "--partitions",
    type=click.IntRange(1, MAX_PARTITIONS),
    default=DEFAULT_PARTITIONS,
    show_default=True,
    metavar="N",
    help="Partitions of the events, search, replies and sightings topics.",
)
@click.option(
    "--shards", type=int, help="Groups of Redis keys. On a Redis Cluster, use several for each primary.  [default: 1]"
)
@click.option(
    "--accept-loss", is_flag=True, help="After Redis was lost, go on although Kafka cannot replay the whole gallery."
)
@click.option(
    "--print-topics", is_flag=True, help="Only print the topics and least-privilege ACLs, for an administrator."
)
@with_settings
def command(settings: Settings, partitions: int, accept_loss: bool, print_topics: bool, **flags: Any) -> None:
    """Create a gallery and its Kafka topics. Topics that already exist are used as they are. Safe to repeat.

    A new gallery needs --dim, --metric and a threshold. After Redis was lost, run it with no settings: the gallery gets
    its last ones back, and workers replay its events.

    \b
    Examples:
      faceleaf create --dim 512 --metric cosine --min-similarity 0.5 --model my-model
      faceleaf create --print-topics --gallery lobby
    """
    if print_topics:
        click.echo("\n".join(acls.order_sheet(settings.gallery, partitions)))
        return
    with connect(settings) as redis, Cluster(settings) as cluster:
        wanted = _wanted(flags, lifecycle.last_settings(cluster, redis))
        created = lifecycle.create(cluster, redis, wanted, partitions, accept_loss)
        in_force, unknowns = read_head(redis, settings.gallery).settings, safety.unknowns(redis)
    for unknown in unknowns:
        click.echo(f"warning: {unknown}", err=True)
    if unmet := lifecycle.unmet_wishes(in_force, wanted):
        click.echo(f"its last settings came back from Kafka: {unmet}. `faceleaf configure` changes them", err=True)
    if created and in_force.model is None:
        click.echo(
            "warning: a gallery without --model cannot tell when vectors of two models are mixed, and their distances "
            "mean nothing. `faceleaf configure --model NAME` makes every vector name its model",
            err=True,
        )
    click.echo(
        f"created the gallery {settings.gallery}" if created else f"the gallery {settings.gallery} already exists"
    )


def _wanted(flags: dict[str, Any], last: GallerySettings | None) -> GallerySettings:
    """A gallery that has `last` settings needs no flag, and keeps its kind of vectors unless the flags state one."""
    if last and None in (flags["dim"], flags["metric"]):
        of_vectors = {"dim": last.dim, "metric": last.metric, "model": last.model}
        return GallerySettings.of(**of_vectors | given_settings(flags, flags["metric"] or last.metric))
    if None in (flags["dim"], flags["metric"]):
        raise click.UsageError("neither Redis nor Kafka knows this gallery, so --dim and --metric are required")
    given = given_settings(flags, flags["metric"])
    if not last and "max_distance" not in given:
        raise BadField(
            "give --max-distance, --min-similarity or --no-threshold: with no threshold, a stranger always has a match"
        )
    return GallerySettings.of(**given)
