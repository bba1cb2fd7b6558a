"""Settings, read once from `INTERLOCK_*` environment variables."""

from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from interlock.state.base.errors import InvalidError, SetupError


class Settings(BaseSettings):
    """What an operator can set. The field `log_level` is read from INTERLOCK_LOG_LEVEL."""

    model_config = SettingsConfigDict(env_prefix="INTERLOCK_", env_ignore_empty=True)

    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("interlock"))
    cache_dir: Path = Field(default_factory=lambda: platformdirs.user_cache_path("interlock"))
    database_url: SecretStr | None = None
    database_direct_url: SecretStr | None = None
    database_connections: int = Field(default=10, ge=2)
    secret_key: SecretStr | None = None
    old_secret_keys: Annotated[list[SecretStr], NoDecode] = []
    sso_file: Path | None = None
    model: str | None = None
    embeddings: str | None = None
    allow_hosts: Annotated[list[str], NoDecode] = []
    proxy: SecretStr | None = None
    public_url: str | None = None
    concurrency: int = Field(default=1250, ge=1)
    run_seconds: float = Field(default=6 * 3600, gt=0, allow_inf_nan=False)
    state_mb: float = Field(default=32, gt=0, le=1_000_000)
    queued_runs: int = Field(default=10_000, ge=1)
    waiting_requests: int = Field(default=1250, ge=1)
    takeover_seconds: float = Field(default=5, ge=1)
    drain_seconds: float = Field(default=25, ge=0)
    requests_per_second: float = Field(default=2000, gt=0)
    keep_events_days: float = Field(default=30, gt=0, le=36_500)
    keep_checkpoints_days: float | None = Field(default=None, gt=0, le=36_500)
    keep_traces_days: float | None = Field(default=None, ge=0, le=36_500)
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "warning"

    @field_validator("allow_hosts", mode="before")
    @classmethod
    def _split_at_commas_and_spaces(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("old_secret_keys", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        return [key.strip() for key in value.split(",")] if isinstance(value, str) else value

    @field_validator("data_dir", "cache_dir")
    @classmethod
    def _make_absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("model", "embeddings")
    @classmethod
    def _require_provider_prefix(cls, name: str | None, info: ValidationInfo) -> str | None:
        is_off = name is None or (name, info.field_name) == ("none", "embeddings")
        provider, _, model = (name or "").partition(":")
        if not is_off and not (provider and model):
            raise ValueError("write it as provider:name, such as openai:gpt-5.4-mini")
        if (provider, info.field_name) == ("anthropic", "embeddings"):
            raise ValueError(
                "anthropic has no embedding models; leave this unset for the built-in ones, or "
                "name one of openai, google, azure or ollama"
            )
        return name

    @field_validator("database_direct_url")
    @classmethod
    def _require_database_url(cls, url: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if url and not info.data.get("database_url"):
            raise ValueError("has no effect without INTERLOCK_DATABASE_URL; set that too")
        return url

    @field_validator("public_url")
    @classmethod
    def _require_http_scheme(cls, url: str | None) -> str | None:
        if url and not url.startswith(("http://", "https://")):
            raise ValueError("must start with http:// or https://")
        return url

    @property
    def state_bytes(self) -> int:
        """The most that a thread's state may grow to."""
        return int(self.state_mb * 1_000_000)

    @property
    def embedded(self) -> bool:
        """Whether Interlock runs a Postgres of its own, because no other is named."""
        return self.database_url is None


def load_settings() -> Settings:
    """Read the settings from the environment. A SetupError names each variable that is wrong."""
    try:
        return Settings()
    except ValidationError as error:
        faults = InvalidError.of(error).faults
        causes = (f"INTERLOCK_{field.upper()}: {cause}" for field, cause in faults)
        raise SetupError("; ".join(causes)) from None
