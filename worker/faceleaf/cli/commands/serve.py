import os
import signal
from typing import TYPE_CHECKING, Literal

import click
from click.core import ParameterSource

from faceleaf.cli.options import log_options, logged, with_settings
from faceleaf.errors import BadField
from faceleaf.settings import Settings

if TYPE_CHECKING:
    from faceleaf.worker.fleet import Fleet


@click.command(context_settings={"auto_envvar_prefix": "FACELEAF", "show_default": True})
@click.option(
    "--role",
    type=click.Choice(["all", "ingest", "search"]),
    default="all",
    help="ingest stores events and rebuilds the index; search answers searches and raises alerts.",
)
@click.option(
    "--galleries", metavar="PATTERN", help="Serve every gallery that matches this shell pattern, such as 'site-*'."
)
@click.option("--slice", metavar="I/N", help="Hold and search only slice I of N of the faces, such as 2/4.")
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65535),
    default=9464,
    metavar="PORT",
    help="Port for /metrics, /healthz and /readyz; 0 picks a free one, which is logged.",
)
@click.option(
    "--metrics-host",
    default="127.0.0.1",
    help="Address for that port, which has no authentication. 0.0.0.0 or :: lets other machines in.",
)
@log_options
@with_settings
def command(
    settings: Settings,
    role: Literal["all", "ingest", "search"],
    galleries: str | None,
    slice: str | None,
    metrics_port: int,
    metrics_host: str,
    log_format: str,
    log_level: str,
) -> None:
    """Run a worker, which stores events, answers searches and raises alerts, until SIGINT or SIGTERM.

    Each option is also a variable, such as FACELEAF_LOG_FORMAT.

    \b
    Examples:
      faceleaf serve
      faceleaf serve --role search --slice 1/2 --metrics-port 9465
      faceleaf serve --galleries 'site-*' --log-format json
    """

    # The worker computes on one thread, but OpenBLAS starts one for each core when NumPy is first imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    fleet = _fleet(galleries, slice, role)
    with logged(log_format, log_level):
        _serve(settings, role, fleet, metrics_host, metrics_port)


def _fleet(pattern: str | None, part: str | None, role: str) -> "Fleet":
    from faceleaf.admin.galleries import check_pattern
    from faceleaf.store.slices import WHOLE, Slice
    from faceleaf.worker.fleet import Fleet

    if pattern is not None:
        check_pattern(pattern)
        if click.get_current_context().get_parameter_source("gallery") is ParameterSource.COMMANDLINE:
            raise BadField("give either --gallery or --galleries")
    if part is not None and role == "ingest":
        raise BadField("--slice is for workers that search; one with --role ingest holds no faces")
    return Fleet(pattern, WHOLE if part is None else Slice.parse(part))


def _serve(settings: Settings, role: Literal["all", "ingest", "search"], fleet: "Fleet", host: str, port: int) -> None:
    from faceleaf.telemetry import logs
    from faceleaf.worker import http
    from faceleaf.worker.worker import Worker

    worker = Worker(settings, role, fleet)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: worker.stop.set())
    with http.serving(host, port, worker) as bound:
        logs.log.info("listening", url=f"http://{f'[{host}]' if ':' in host else host}:{bound}/metrics")
        worker.run()
