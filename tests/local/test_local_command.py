import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from click.testing import CliRunner
from redis import Redis

from faceleaf.cli.app import main
from faceleaf.local import Child, LocalServers, free_port
from tests.local.processes import alive, eventually


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("local") / "café #1 data"


def arguments(folder, kafka_port, redis_port):
    return ["local", "--dir", str(folder), "--kafka-port", str(kafka_port), "--redis-port", str(redis_port)]


@contextmanager
def running(folder):
    """Yields the command, its descendants and its Redis port. The block must end the command, and so all of them."""
    redis_port = free_port()
    command = [sys.executable, "-c", "from faceleaf.cli.app import main; main()"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with Child([*command, *arguments(folder, free_port(), redis_port)], umask=0, **pipes) as local:
        assert local.stdout.readline().startswith("ready "), local.stderr.read()
        family = psutil.Process(local.pid).children(recursive=True)
        yield local, family, redis_port
        local.wait(60)
        eventually(lambda: not any(map(alive, family)))


def test_it_is_private_refuses_a_second_run_and_keeps_data_over_a_restart(folder, monkeypatch):
    monkeypatch.setenv("LC_ALL", "xx_XX.missing")
    monkeypatch.setenv("PYTHONUTF8", "1")
    with running(folder) as (local, family, redis_port):
        sockets = [each for member in family for each in member.net_connections() if each.status == "LISTEN"]
        assert [each.laddr.ip for each in sockets] == ["127.0.0.1"] * 3

        second = CliRunner().invoke(main, arguments(folder, free_port(), free_port()))
        assert second.exit_code == 1
        assert second.output.count("\n") == 1
        assert f"is running in {folder}" in second.output

        with Redis("127.0.0.1", redis_port) as client:
            client.set("a", 1)
        local.terminate()
    assert local.returncode == 0
    assert [path for path in [folder, *folder.rglob("*")] if path.stat().st_mode & 0o077] == []

    with running(folder) as (local, _, redis_port):
        with Redis("127.0.0.1", redis_port) as client:
            assert client.get("a") == b"1"
        local.send_signal(signal.SIGKILL)


def test_it_says_which_server_died_and_stops_the_other(tmp_path):
    with running(tmp_path) as (local, family, _):
        next(member for member in family if member.name() == "java").kill()
        assert local.wait(60) == 1
        assert local.stderr.read().splitlines()[-1].startswith("Error: Kafka was killed by signal 9")


def test_one_port_cannot_serve_both(tmp_path):
    port = free_port()
    assert f"cannot share port {port}" in CliRunner().invoke(main, arguments(tmp_path, port, port)).output


def test_settings_ignore_variables_meant_for_other_servers(tmp_path, monkeypatch):
    monkeypatch.setenv("FACELEAF_KAFKA_SECURITY_PROTOCOL", "SASL_SSL")
    monkeypatch.setenv("FACELEAF_KAFKA_OPTIONS", '{"client_id": "other"}')
    servers = LocalServers(tmp_path)
    settings = servers.settings("door")
    assert (settings.kafka, settings.redis.get_secret_value()) == (servers.kafka.bootstrap, servers.redis.url)
    assert (settings.gallery, settings.kafka_security_protocol, settings.kafka_options) == ("door", "PLAINTEXT", {})
