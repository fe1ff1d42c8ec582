import re
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from faceleaf.admin import lifecycle
from faceleaf.cli.file_options import BAD_ROWS_STATUS
from faceleaf.cli.gallery_options import given_settings
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows, progress_bar, warn
from faceleaf.cli.photo_options import PhotoOptions, photo_options
from faceleaf.client import Client
from faceleaf.errors import BadField
from faceleaf.jobs.freshness import current_store
from faceleaf.kafka import Cluster
from faceleaf.settings import GALLERY_NAME, Settings
from faceleaf.store.history import AlertFilter, History

_PATIENCE_SECONDS = 10  # for a worker of the new gallery to take in an earlier run's events


@click.command()
@click.argument("new", metavar="NEW_GALLERY")
@click.option("--metric", type=click.Choice(["cosine", "l2", "l1"]), default="cosine", help="The new model's distance.")
@click.option("--max-distance", type=float, help="The new gallery's threshold. The old one means nothing there.")
@click.option("--min-similarity", type=float, help="That threshold as a cosine similarity.")
@click.option("--no-threshold", is_flag=True, help="Give it none for now. It cannot alert until it has one.")
@click.option(
    "--photos-in",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The folder from which a `ref` that is a relative path counts.",
)
@output_options
@photo_options
@with_settings
def command(
    settings: Settings, photos: PhotoOptions, output: Output, new: str, metric: str, photos_in: Path, **threshold: Any
) -> None:
    """Change the face model: copy the gallery to a new one, with the extractor's vectors of the same photos.

    It keeps ids, names, fields, pictures, watchlists, rules and settings. Run it again to bring over what has changed
    in the old gallery since. Faces with neither a photo nor a thumbnail are listed, and make the exit status 3. Past
    alerts and exclusions are not copied.

    \b
    Example:
      faceleaf reembed faces-2 --extractor arcface.onnx --min-similarity 0.4
    """
    if new == settings.gallery or not re.fullmatch(GALLERY_NAME, new):
        raise click.UsageError("NEW_GALLERY needs a name of its own, in lower-case letters, digits and hyphens")
    models, extractor = photos.loaded
    from faceleaf.vision.reembedding import LeftOut, Pictures, Reembedding, create_like

    old, target = current_store(settings), settings.model_copy(update={"gallery": new})
    given = given_settings(threshold, metric)
    with closing(old.redis), Cluster(target) as cluster, ExitStack() as held:
        if not (existing := lifecycle.last_settings(cluster, old.redis)):
            if not given:
                raise BadField("give the new model's threshold: --min-similarity, --max-distance or --no-threshold")
            create_like(cluster, old, dim=extractor.dim, model=extractor.model, metric=metric, **given)
        else:
            extractor.check_fit(new, existing)
            if given and given["max_distance"] != existing.max_distance:
                warn(f"{new} keeps the threshold that it has; `faceleaf configure` changes it")
        store = current_store(target, _PATIENCE_SECONDS)
        held.enter_context(closing(store.redis))
        client = Client(settings=target)
        held.callback(client.close, confirm=False)  # the new gallery needs no worker yet
        run = Reembedding(old, store, client, Pictures(models, old.settings, photos_in), extractor, warn)
        with progress_bar("Embedding") as show:
            run.run(cluster, lambda share: show(share, new))
        history = History(old)
        alerts, exclusions = history.count(AlertFilter()), len(history.exclusions())

    print_rows(LeftOut._fields, (each._asdict() for each in run.left_out), output)
    counts = "".join(f"{kind}: {count:,}; " for kind, count in sorted(run.counts.items()))
    warn(f"faces {counts}left out: {len(run.left_out):,}")
    if alerts or exclusions:
        warn(
            f"only {settings.gallery} has its past alerts ({alerts:,}) and exclusions ({exclusions:,}), so look-alikes "
            "may raise alerts again. `faceleaf alerts --since 7d --seconds 0 --json` prints the alerts"
        )
    if not run.has_worker:
        warn(f"Kafka holds them. Next: faceleaf serve --gallery {new}")
    if run.left_out:
        raise SystemExit(BAD_ROWS_STATUS)
