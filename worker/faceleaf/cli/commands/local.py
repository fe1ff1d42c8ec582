import signal
import time
from contextlib import suppress
from pathlib import Path

import click

_PORT = click.IntRange(1, 65535)


@click.command()
@click.option(
    "--dir",
    "directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Folder for the servers' data and logs.",
)
@click.option("--kafka-port", type=_PORT, default=9092, show_default=True, metavar="PORT", help="Kafka's port.")
@click.option("--redis-port", type=_PORT, default=6379, show_default=True, metavar="PORT", help="Redis's port.")
def command(directory: Path, kafka_port: int, redis_port: int) -> None:
    """Run Kafka and Redis on this machine for development, until interrupted. Needs no Docker.

    \b
    Example:
      faceleaf local --dir ~/faceleaf-data
    """
    from faceleaf.local import LocalServers

    # SIGINT too, since a shell starts background jobs with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalServers(directory.expanduser(), kafka_port, redis_port) as servers:
        click.echo(f"ready FACELEAF_KAFKA={servers.kafka.bootstrap} FACELEAF_REDIS={servers.redis.url}")
        while True:
            servers.check()
            time.sleep(0.25)
