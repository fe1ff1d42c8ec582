from pathlib import Path

import click

from faceleaf.cli.options import log_options, logged, with_settings
from faceleaf.cli.photo_options import PhotoOptions, photo_options
from faceleaf.gateway import limits, require_extra
from faceleaf.settings import Settings

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(context_settings={"auto_envvar_prefix": "FACELEAF", "show_default": True})
# Not FACELEAF_GATEWAY_PORT, which Kubernetes sets for a service of that name.
@click.option(
    "--host",
    default="127.0.0.1",
    envvar="FACELEAF_HTTP_HOST",
    help="Address to listen on. Any but loopback needs --tls-cert or --behind-proxy.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8464,
    envvar="FACELEAF_HTTP_PORT",
    metavar="PORT",
    help="Port to listen on; 0 picks a free one.",
)
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate chain, which is read at the start.")
@click.option("--tls-key", type=_FILE, help="The certificate's private key, unless it is in the same file.")
@click.option("--behind-proxy", is_flag=True, help="A proxy terminates TLS.")
@click.option(
    "--address-header",
    metavar="NAME",
    help="Take the caller's address from the end of this header, such as X-Forwarded-For. The proxy must write it.",
)
@click.option(
    "--rate-limit",
    type=click.FloatRange(0.001, 1e9),
    default=limits.REQUESTS_A_SECOND,
    metavar="N",
    help="Requests a second for each key, in bursts of up to twice that.",
)
@click.option(
    "--photo-processes", type=click.IntRange(1), default=1, metavar="N", help="How many photos are processed at once."
)
@log_options
@photo_options
@with_settings
def command(
    settings: Settings,
    photos: PhotoOptions,
    host: str,
    port: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    behind_proxy: bool,
    address_header: str | None,
    rate_limit: float,
    photo_processes: int,
    log_format: str,
    log_level: str,
) -> None:
    """Serve the HTTP API and the web console for all galleries, and deliver alerts, until SIGINT or SIGTERM.

    Callers need an API key from `faceleaf key add`. Each option is also a variable, such as FACELEAF_TLS_CERT; --host
    and --port are FACELEAF_HTTP_HOST and FACELEAF_HTTP_PORT.

    \b
    Examples:
      faceleaf gateway
      faceleaf gateway --host 0.0.0.0 --tls-cert gateway.crt --tls-key gateway.key
    """
    require_extra()
    from faceleaf.gateway.gateway import Options
    from faceleaf.gateway.photos import PhotoSetup
    from faceleaf.gateway.server import Listener, serve

    options = Options(behind_proxy, rate_limit, PhotoSetup(photos.choice, photo_processes), address_header)
    with logged(log_format, log_level):
        serve(settings, Listener(host, port, tls_cert, tls_key), options)
