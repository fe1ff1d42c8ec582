import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from faceleaf.demo.faces import Faces
    from faceleaf.demo.stage import Stage


@click.command()
@click.option(
    "--faces",
    "path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Your own vectors, in any format that `faceleaf import` reads.  [default: generated faces]",
)
@click.option(
    "--metric",
    type=click.Choice(["cosine", "l2", "l1"]),
    default="cosine",
    show_default=True,
    help="How distance is measured.",
)
@click.option("--max-distance", type=float, help="Match threshold.  [default: 0.5 under cosine, otherwise none]")
@click.option("--keep", is_flag=True, help="Leave everything running afterwards, with the console, until Ctrl-C.")
def command(path: Path | None, metric: str, max_distance: float | None, keep: bool) -> None:
    """Start a temporary Kafka, Redis and worker, store and search faces, and print what was measured.

    \b
    Examples:
      faceleaf demo --keep
      faceleaf demo --faces vectors.npy --max-distance 0.4
    """
    from faceleaf.demo import faces, run, score, stage
    from faceleaf.protocol.gallery import GallerySettings

    # Each of these must unwind the stack, or the faces would stay on disk.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    gallery, queries = faces.hold_out(faces.from_file(path, metric) if path else faces.generated())
    if max_distance is None and metric == "cosine":
        max_distance = 0.5
    settings = GallerySettings.of(dim=gallery.vectors.shape[1], metric=metric, max_distance=max_distance)
    origin = f"faces from {path.name!r}" if path else "generated faces (not real people)"
    click.echo(f"{len(gallery.people):,} {origin}, and {len(queries.people):,} more held out as queries")

    click.echo("Starting Apache Kafka, Redis and a worker (the first start compiles the search kernels)")
    with stage.staged(settings) as staged:
        measured = run.run(staged, gallery, queries, click.echo)
        click.echo(f"\nMeasured on {origin}:")
        for name, finding in score.findings(measured, gallery, queries, settings).items():
            click.echo(f"  {name:<20}{finding}")
        if keep:
            _stay(staged, queries)


def _stay(staged: "Stage", queries: "Faces") -> None:
    import shlex
    import sysconfig

    import numpy as np

    from faceleaf.demo import gateway
    from faceleaf.demo.stage import variables
    from faceleaf.errors import SetupError
    from faceleaf.gateway import require_extra

    np.save(sample := staged.folder / "queries.npy", queries.vectors[:3])
    exports = " ".join(f"{name}={value}" for name, value in variables(staged.settings).items())
    with suppress(KeyboardInterrupt), ExitStack() as running:
        try:
            require_extra()
        except SetupError as error:
            click.echo(f"\nThere is no console, since {error}")
        else:
            address, key = running.enter_context(gateway.serving(staged))
            click.echo(f"\nThe console and the HTTP API:\n\n  Address  {address}\n  Key      {key}")
        click.echo(
            "\nEverything is still running. In another terminal, try:\n\n"
            f'  export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"\n'
            f"  export {exports}\n"
            f"  faceleaf search {shlex.quote(str(sample))}\n"
            "  faceleaf status --watch\n"
            f"  curl http://127.0.0.1:{staged.metrics_port}/metrics\n\n"
            "Ctrl-C here stops it all and deletes the data."
        )
        while staged.status():
            time.sleep(1)
