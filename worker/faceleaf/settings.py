"""Where the servers are and how to sign in. A gallery's own settings live in Redis: see `faceleaf.gallery`."""

import os
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, FilePath, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from faceleaf.errors import SetupError

GALLERY_NAME = r"^[a-z0-9][a-z0-9-]{0,62}$"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FACELEAF_", env_ignore_empty=True, frozen=True, extra="forbid")

    kafka: str = Field("127.0.0.1:9092", description="Kafka bootstrap servers, separated by commas")
    redis: SecretStr = Field(SecretStr("redis://127.0.0.1:6379"), description="Redis URL")
    gallery: str = Field("faces", pattern=GALLERY_NAME, description="Lower-case letters, digits and hyphens")

    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_sasl_mechanism: str | None = Field(None, description="PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and so on")
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_ca_file: FilePath | None = Field(None, description="Authority to trust, in place of the system's")
    kafka_cert_file: FilePath | None = Field(None, description="Client certificate")
    kafka_key_file: FilePath | None = Field(None, description="Key of the client certificate")
    kafka_session_timeout: float = Field(6, ge=1, description="Seconds until a silent worker's partitions move")
    kafka_options: dict[str, Any] = Field({}, repr=False, description="More connection options for kafka-python")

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


def explain(error: ValidationError) -> str:
    """One line, without the offending values, which may be passwords."""
    return "; ".join(": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors())
