"""Where the servers are and how to authenticate. For a gallery's own settings, see `faceleaf.protocol.gallery`."""

import os
import re
import tomllib
from base64 import b64decode
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, FilePath, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from faceleaf.errors import SetupError

GALLERY_NAME = r"^[a-z0-9][a-z0-9-]{0,62}$"

KafkaClient = Literal["librdkafka", "kafka-python"]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM"]


def is_loopback(host: str) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.[0-9]+){3}", host))


class Destination(BaseModel):
    """Somewhere that gateways deliver a gallery's alerts to."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    gallery: str | None = Field(
        None, pattern=GALLERY_NAME, description="Whose alerts to send; if unset, the setting `gallery`"
    )
    watchlists: list[str] = Field([], description="Send only the alerts of these watchlists, and of `rules`")
    rules: list[str] = Field([], description="Send only the alerts of these rules, and of `watchlists`")
    cameras: list[str] = Field([], description="Of those, send only these cameras' alerts. Shell patterns work")
    ca_file: FilePath | None = Field(
        None, description="For a webhook or MQTT: CA certificate (PEM) to trust, in place of the system's"
    )


class Notification(Destination):
    """A chat, a phone or an MQTT broker."""

    url: SecretStr = Field(description="An Apprise URL, or `mqtts://user:password@host:port/topic`")
    pictures: bool = Field(True, description="Send the face that was seen, if the gallery keeps thumbnails")
    allow_unencrypted: bool = Field(False, description="Allow a scheme such as `mqtt://` or `ntfy://` beyond loopback")


class Webhook(Destination):
    """A program that takes signed HTTP requests."""

    url: SecretStr = Field(
        description="Receives each alert as a JSON POST. A `user:password@` in it is sent as Basic authentication"
    )
    secret: SecretStr = Field(
        min_length=16, description="Signing key of 16 bytes or more: `whsec_` and base64, or plain text"
    )
    headers: dict[str, SecretStr] = Field({}, description="More headers to send, such as `Authorization`")
    allow_http: bool = Field(False, description="Allow an unencrypted `http://` URL beyond loopback")

    @property
    def signing_key(self) -> bytes:
        """Standard Webhooks writes a key as whsec_ and base64, with or without its padding."""
        text = self.secret.get_secret_value()
        if not text.startswith("whsec_"):
            return text.encode()
        bare = text.removeprefix("whsec_").rstrip("=")
        return b64decode(bare + "=" * (-len(bare) % 4), validate=True)

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        text = self.url.get_secret_value()
        try:
            url = urlsplit(text)
            is_plain = re.fullmatch("[!-~]+", text) and url.port != 0
        except ValueError:  # its text may quote a token
            is_plain = False
        if not (is_plain and url.scheme in ("http", "https") and url.hostname):
            raise ValueError("url must look like https://host/path, in ASCII")
        if url.scheme == "http" and not (self.allow_http or is_loopback(url.hostname)):
            raise ValueError("alerts name people, so url must be https beyond loopback, unless allow_http is set")
        if len(self.signing_key) < 16:
            raise ValueError("secret must have at least 16 bytes")
        for name, value in self.headers.items():
            if not (
                re.fullmatch(r"[\w-]+", name, re.ASCII) and re.fullmatch("[!-~]+( +[!-~]+)*", value.get_secret_value())
            ):
                raise ValueError("a header's name must be one word, and its value one line of ASCII")
            if name.lower() == "authorization" and url.username is not None:
                raise ValueError("give either a user name in url or the header Authorization")
        return self


class Settings(BaseSettings):
    """What a worker or client needs to reach its gallery, checked as a whole."""

    model_config = SettingsConfigDict(
        env_prefix="FACELEAF_", env_ignore_empty=True, frozen=True, extra="forbid", hide_input_in_errors=True
    )

    kafka: str = Field("127.0.0.1:9092", description="Kafka bootstrap servers, separated by commas")
    redis: SecretStr = Field(
        SecretStr("redis://127.0.0.1:6379"), description="URL of a Redis, a Cluster node or Sentinels"
    )
    gallery: str = Field("faces", pattern=GALLERY_NAME, description="Up to 63 lower-case letters, digits and hyphens")

    kafka_client: KafkaClient | None = Field(
        None, description="Kafka library; if unset, librdkafka unless a setting needs the other"
    )
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        "PLAINTEXT", description="As Kafka's `security.protocol`"
    )
    kafka_sasl_mechanism: Mechanism | None = Field(None, description="As Kafka's `sasl.mechanism`")
    kafka_username: str | None = Field(None, description="User name for PLAIN and SCRAM")
    kafka_password: SecretStr | None = Field(None, description="Password for PLAIN and SCRAM")
    kafka_token_provider: str | None = Field(
        None, description="For OAUTHBEARER: `module:Class` of a kafka-python `AbstractTokenProvider`, with no arguments"
    )
    kafka_ca_file: FilePath | None = Field(None, description="CA certificate (PEM) to trust, in place of the system's")
    kafka_cert_file: FilePath | None = Field(None, description="Client certificate (PEM), for mutual TLS")
    kafka_key_file: FilePath | None = Field(None, description="Its private key, unless that is in the same file")
    kafka_session_timeout: float = Field(
        6, ge=1, description="Seconds until a silent worker's partitions move; at least `group.min.session.timeout.ms`"
    )
    kafka_options: dict[str, Any] = Field(
        {}, repr=False, description="Other kafka-python connection options, such as `ssl_password`"
    )

    webhooks: dict[Annotated[str, Field(pattern=GALLERY_NAME)], Webhook] = Field(
        {}, description="The programs that gateways send alerts to, by name"
    )
    notifications: dict[Annotated[str, Field(pattern=GALLERY_NAME)], Notification] = Field(
        {}, description="The chats, phones and MQTT brokers that gateways send alerts to, by name"
    )
    console_url: str | None = Field(
        None, pattern=r"^https?://[^\s?#@]+$", description="The console's address, for the link in a notification"
    )

    @property
    def destinations(self) -> dict[str, Destination]:
        return {**self.webhooks, **self.notifications}

    @model_validator(mode="after")
    def _destinations_differ(self) -> Self:
        if shared := self.webhooks.keys() & self.notifications.keys():
            raise ValueError(f"a webhook and a notification are both named {min(shared)}")
        return self

    @property
    def kafka_servers(self) -> list[str]:
        return [server.strip() for server in self.kafka.split(",")]

    @property
    def kafka_backend(self) -> KafkaClient:
        """The library in use."""
        return self.kafka_client or ("kafka-python" if self.only_for_kafka_python() else "librdkafka")

    def only_for_kafka_python(self) -> list[str]:
        """The settings in use that librdkafka does not take."""
        mechanism = self.kafka_sasl_mechanism
        names = ["kafka_options"] if self.kafka_options else []
        return [*names, mechanism] if mechanism in ("GSSAPI", "AWS_MSK_IAM") else names

    def new_token_provider(self) -> Any:
        """An instance of the class that `kafka_token_provider` names, or None."""
        if not (name := self.kafka_token_provider):
            return None
        try:
            make = resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise SetupError(f"cannot load the kafka_token_provider {name}: {error}") from None
        return make()

    @model_validator(mode="after")
    def _client_takes_settings(self) -> Self:
        if self.kafka_client == "librdkafka" and (names := self.only_for_kafka_python()):
            raise ValueError(f"only kafka-python takes {' and '.join(names)}: unset kafka_client")
        return self

    @model_validator(mode="after")
    def _security_fits_protocol(self) -> Self:
        """Kafka's clients ignore what their protocol has no use for, and would go on unencrypted or unnamed."""
        protocol, mechanism = self.kafka_security_protocol, self.kafka_sasl_mechanism
        if "@" in self.kafka:
            raise ValueError("kafka takes host:port only; set kafka_username and kafka_password")
        if "SSL" not in protocol and (self.kafka_ca_file or self.kafka_cert_file or "SSL://" in self.kafka.upper()):
            raise ValueError(f"{protocol} is not encrypted: set kafka_security_protocol to SSL or SASL_SSL")
        if self.kafka_key_file and not self.kafka_cert_file:
            raise ValueError("kafka_key_file needs kafka_cert_file")
        if "SASL" not in protocol and (mechanism or self.kafka_username or self.kafka_password):
            raise ValueError(f"{protocol} does not authenticate: set kafka_security_protocol to SASL_SSL")
        if "SASL" in protocol and not mechanism:
            raise ValueError(f"{protocol} needs kafka_sasl_mechanism, such as PLAIN or SCRAM-SHA-512")
        if (mechanism or "").startswith(("PLAIN", "SCRAM")) and not (self.kafka_username and self.kafka_password):
            raise ValueError(f"{mechanism} needs kafka_username and kafka_password")
        if mechanism == "OAUTHBEARER" and not (self.kafka_token_provider or self.kafka_options):
            raise ValueError("OAUTHBEARER needs kafka_token_provider")
        return self

    @classmethod
    def load(cls, config: Path | None = None, **given: Any) -> Self:
        """Arguments win over `FACELEAF_*` variables, and those over the TOML file."""
        config = config or (Path(name) if (name := os.environ.get("FACELEAF_CONFIG")) else None)
        try:
            filed = tomllib.loads(config.read_text(encoding="utf-8-sig")) if config else {}
        except (OSError, ValueError) as error:
            raise SetupError(f"cannot read the settings file {config}: {error}") from None
        unset = {name: value for name, value in filed.items() if not os.environ.get(f"FACELEAF_{name.upper()}")}
        try:
            return cls(**unset | {name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise SetupError(f"bad setting: {explain(error)}") from None
        except SettingsError:
            raise SetupError(
                "bad setting: FACELEAF_KAFKA_OPTIONS, FACELEAF_WEBHOOKS and FACELEAF_NOTIFICATIONS "
                "must each be a JSON object"
            ) from None


def explain(error: ValidationError) -> str:
    """One line, without the offending values, which may be passwords."""
    faults = ([*map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ")] for fault in error.errors())
    return "; ".join(map(": ".join, faults))
