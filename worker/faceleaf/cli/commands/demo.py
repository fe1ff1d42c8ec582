import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from faceleaf.demo.faces import Faces
    from faceleaf.demo.narration import Narrator
    from faceleaf.demo.site import Site
    from faceleaf.demo.stage import Stage

_STEP_SECONDS = 5  # between the site's visits, and its cameras' heartbeats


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
@click.option("--keep", is_flag=True, help="Go on until Ctrl-C, with the console and a simulated site to try.")
def command(path: Path | None, metric: str, max_distance: float | None, keep: bool) -> None:
    """Start a temporary Kafka, Redis and worker, store and search faces, and print what was measured.

    \b
    Examples:
      faceleaf demo --keep
      faceleaf demo --faces vectors.npy --max-distance 0.4
    """
    from faceleaf.demo import faces, run, score, stage
    from faceleaf.demo.narration import Narrator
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

    narrator = Narrator(click.echo)
    with ExitStack() as running:
        with narrator.step(
            "Starting Apache Kafka, Redis and a worker", "Kafka and Redis, which the first run downloads"
        ):
            staged = running.enter_context(stage.staged(settings))
            narrator.waiting_for = "the worker, whose first start compiles the search kernels"
            staged.wait_for_worker()
        measured = run.run(staged, gallery, queries, narrator)
        with narrator.step("Checking the answers against an exact search", "the exact search"):
            findings = score.findings(measured, gallery, queries, settings)
        click.echo(f"\nMeasured on {origin}:")
        for name, finding in findings.items():
            click.echo(f"  {name:<20}{finding}")
        if keep:
            with suppress(KeyboardInterrupt):
                _stay(staged, queries, narrator, running)


def _stay(staged: "Stage", queries: "Faces", narrator: "Narrator", running: ExitStack) -> None:
    import shlex
    import sysconfig

    import numpy as np

    from faceleaf.demo.stage import variables

    site = _open_site(staged, narrator, running)
    np.save(sample := staged.folder / "queries.npy", queries.vectors[:3])
    exports = " ".join(f"{name}={value}" for name, value in variables(staged.settings).items())
    click.echo(
        "\nThe measured gallery, `faces`, is still running. In another terminal, try:\n\n"
        f'  export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"\n'
        f"  export {exports}\n"
        f"  faceleaf search {shlex.quote(str(sample))}\n"
        "  faceleaf status --watch\n"
        f"  curl http://127.0.0.1:{staged.metrics_port}/metrics\n\n"
        "Ctrl-C here stops it all and deletes the data."
    )
    while staged.status():
        time.sleep(_STEP_SECONDS)
        if site:
            site.step()


def _open_site(staged: "Stage", narrator: "Narrator", running: ExitStack) -> "Site | None":
    from faceleaf.errors import SetupError
    from faceleaf.gateway import require_extra

    try:
        require_extra()
    except SetupError as error:
        click.echo(f"\nThere is no console, since {error}")
        return None
    from faceleaf.demo.site import GALLERY, running_site

    with narrator.step("\nSetting up a site for the console", "its worker, the gateway, and two days of visits"):
        site, address, keys = running.enter_context(running_site(staged))
    click.echo(
        f"\nOpen the console, and sign in with the key:\n\n  Address  {address}\n  Key      {keys[0]}\n\n"
        f"To be a second guard, sign in from a private window with {keys[1]}\n"
        f"Its gallery `{GALLERY}` has two simulated cameras, and invented people with drawn faces."
    )
    return site
