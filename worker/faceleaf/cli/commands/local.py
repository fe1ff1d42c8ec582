import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click
from click.core import ParameterSource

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
@click.option(
    "--secure-cluster",
    is_flag=True,
    help="To rehearse production: three brokers and Redis on free ports, with TLS, accounts and ACLs.",
)
def command(directory: Path, kafka_port: int, redis_port: int, secure_cluster: bool) -> None:
    """Run Kafka and Redis on this machine for development, until interrupted. Needs no Docker.

    \b
    Example:
      faceleaf local --dir ~/faceleaf-data
    """
    # SIGINT too, since a shell starts background jobs with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if secure_cluster:
            _run_secure_cluster(directory.expanduser())
        else:
            _run_pair(directory.expanduser(), kafka_port, redis_port)


def _run_pair(directory: Path, kafka_port: int, redis_port: int) -> None:
    from faceleaf.local import LocalServers

    with LocalServers(directory, kafka_port, redis_port) as servers:
        click.echo(f"ready FACELEAF_KAFKA={servers.kafka.bootstrap} FACELEAF_REDIS={servers.redis.url}")
        _keep_checking(servers.check)


def _run_secure_cluster(directory: Path) -> None:
    from faceleaf.admin.acls import redis_rule
    from faceleaf.local.secure_cluster import ACCOUNTS, SecureCluster

    sources = map(click.get_current_context().get_parameter_source, ("kafka_port", "redis_port"))
    if ParameterSource.COMMANDLINE in sources:
        raise click.UsageError("--secure-cluster picks its own ports, and writes them into its settings files")
    with SecureCluster(directory, str(redis_rule("*", ["worker"]))) as cluster:
        click.echo(f"ready; the settings files in {directory} are {', '.join(f'{name}.toml' for name in ACCOUNTS)}")
        _keep_checking(cluster.check)


def _keep_checking(check: Callable[[], None]) -> None:
    while True:
        check()
        time.sleep(0.25)
