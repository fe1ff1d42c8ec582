"""Settings that would leave a door open are refused, and no mistake in them shows a password."""

import json
import socket

import pytest
from click.testing import CliRunner
from pydantic import ValidationError

from faceleaf.cli.app import main
from faceleaf.errors import SetupError
from faceleaf.kafka import open_producer
from faceleaf.local import free_port
from faceleaf.settings import Settings
from tests.security.locked import SECRET

SASL = {"kafka_security_protocol": "SASL_SSL", "kafka_sasl_mechanism": "PLAIN", "kafka_username": "u"}


def refusal(*arguments, **variables):
    nowhere = {"kafka": f"127.0.0.1:{free_port()}", "redis": f"redis://127.0.0.1:{free_port()}"}
    env = {f"FACELEAF_{name.upper()}": value for name, value in (nowhere | variables).items()}
    result = CliRunner().invoke(main, ["status", *arguments], env=env, catch_exceptions=False)
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert SECRET not in result.output
    return result.output


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"kafka_username": "u", "kafka_password": SECRET}, "PLAINTEXT does not authenticate"),
        ({"kafka_ca_file": __file__}, "PLAINTEXT is not encrypted"),
        ({"kafka": "ssl://127.0.0.1:1"}, "PLAINTEXT is not encrypted"),
        (SASL | {"kafka_security_protocol": "SASL_PLAINTEXT", "kafka_ca_file": __file__}, "not encrypted"),
        ({"kafka_security_protocol": "SSL", "kafka_key_file": __file__}, "needs kafka_cert_file"),
        ({"kafka_security_protocol": "SASL_SSL", "kafka_password": SECRET}, "needs kafka_sasl_mechanism"),
        (SASL, "needs kafka_username and kafka_password"),
        (SASL | {"kafka_sasl_mechanism": SECRET}, "SCRAM-SHA-512"),
        ({"kafka": f"u:{SECRET}@127.0.0.1:1"}, "host:port only"),
        ({"kafka_options": f"ssl_password={SECRET}"}, "JSON object"),
        ({"kafka_client": "librdkafka", "kafka_options": f'{{"ssl_password": "{SECRET}"}}'}, "only kafka-python takes"),
        ({"kafka_client": "java"}, "'librdkafka' or 'kafka-python'"),
    ],
)
def test_kafka_settings_that_do_not_fit_together(variables, cause):
    assert cause in refusal(**variables)


@pytest.mark.parametrize(
    "url",
    [
        f"redis://:{SECRET}/x@127.0.0.1:1",
        f"redis://{SECRET}:12/x@127.0.0.1:1",
        f"redis://{SECRET}:12#x@127.0.0.1:1",
        f"redis://{SECRET}:12?x@127.0.0.1:1",
        f"redis://:[{SECRET}]@127.0.0.1:1",
        f"redis://{SECRET}@127.0.0.1:1",
        f"redis://127.0.0.1:{SECRET}",
        f"redis+sentinel://:{SECRET}@127.0.0.1:1",
        f"u:{SECRET}@127.0.0.1:1",
        f"redis+sentinel://{SECRET}:12/x@127.0.0.1:1/main",
        f"redis://:{SECRET}@127.0.0.1:1?ssl_ca_certs=ca.pem",
        f"redis://127.0.0.1:1?pasword={SECRET}",
    ],
)
def test_a_misspelt_redis_url_is_neither_dialled_nor_shown(url, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("dialled"))
    assert "percent-encoded" in refusal(redis=url)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"kafka_password = {SECRET}", "line 1"),
        (f'kafka_pasword = "{SECRET}"', "kafka_pasword"),
        (f'kafka_password = ["{SECRET}"]', "kafka_password"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, cause):
    (tmp_path / "faceleaf.toml").write_text(text)
    assert cause in refusal("--config", str(tmp_path / "faceleaf.toml"))


def test_flags_win_over_variables_and_those_over_the_file(tmp_path, monkeypatch):
    (tmp_path / "f.toml").write_text('gallery = "file"\r\nkafka = "file:1"\r\nredis = "file"\r\n', encoding="utf-8-sig")
    monkeypatch.setenv("FACELEAF_GALLERY", "variable")
    monkeypatch.setenv("FACELEAF_KAFKA", "variable:1")
    settings = Settings.load(tmp_path / "f.toml", gallery="flag")
    assert (settings.gallery, settings.kafka, settings.redis.get_secret_value()) == ("flag", "variable:1", "file")


@pytest.mark.parametrize(
    ("given", "backend"),
    [
        ({}, "librdkafka"),
        (SASL | {"kafka_password": SECRET}, "librdkafka"),
        ({"kafka_client": "kafka-python"}, "kafka-python"),
        ({"kafka_options": {"ssl_password": SECRET}}, "kafka-python"),
        (SASL | {"kafka_sasl_mechanism": "OAUTHBEARER", "kafka_token_provider": "a:B"}, "librdkafka"),
        (SASL | {"kafka_sasl_mechanism": "GSSAPI"}, "kafka-python"),
        (SASL | {"kafka_sasl_mechanism": "AWS_MSK_IAM"}, "kafka-python"),
    ],
)
def test_librdkafka_is_chosen_unless_a_setting_needs_kafka_python(given, backend, monkeypatch):
    monkeypatch.delenv("FACELEAF_KAFKA_CLIENT", raising=False)
    assert Settings(**given).kafka_backend == backend


def test_python_sees_no_password_either():
    secrets = {"redis": f"redis://:{SECRET}@h", "kafka_password": SECRET, "kafka_options": {"ssl_pasword": SECRET}}
    settings = Settings(kafka=f"127.0.0.1:{free_port()}", **SASL, **secrets)
    with pytest.raises(ValidationError) as invalid:
        Settings(**secrets)
    with pytest.raises(SetupError, match="ssl_pasword") as unknown:
        open_producer(settings)
    assert SECRET not in json.dumps([str(settings), repr(settings), str(invalid.value), str(unknown.value)])
