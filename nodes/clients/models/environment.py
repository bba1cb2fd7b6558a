"""The providers that the operator sets up with their makers' usual environment variables."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from interlock.state.base.errors import ModelError
from interlock.state.specs.models import Api

_OPENAI_URL = "https://api.openai.com/v1"
_OLLAMA_PORT = 11434


@dataclass(frozen=True, kw_only=True)
class Access:
    """How to reach a provider, as someone has set it."""

    api: Api
    url: str
    headers: Mapping[str, str] = field(repr=False)
    setting: str
    """Where it was set, in words for an error message."""


@dataclass(frozen=True, kw_only=True)
class _Provider:
    """A built-in provider's variables. Of several in one field, the first that is set counts."""

    api: Api
    key_variables: tuple[str, ...]
    key_header: str
    url_variables: tuple[str, ...]
    usual_url: str | None
    default_model: str | None


# With several keys set, the first of these gives the default model.
PROVIDERS = {
    "openai": _Provider(
        api="openai",
        key_variables=("OPENAI_API_KEY",),
        key_header="Authorization",
        url_variables=("OPENAI_BASE_URL",),
        usual_url=_OPENAI_URL,
        default_model="gpt-5.4-mini",
    ),
    "anthropic": _Provider(
        api="anthropic",
        key_variables=("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        url_variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"),
        usual_url="https://api.anthropic.com",
        default_model="claude-sonnet-5",
    ),
    "google": _Provider(
        api="google",
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        key_header="x-goog-api-key",
        url_variables=("GOOGLE_GEMINI_BASE_URL",),
        usual_url="https://generativelanguage.googleapis.com",
        default_model="gemini-flash-latest",
    ),
    "azure": _Provider(
        api="azure",
        key_variables=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        url_variables=("AZURE_OPENAI_ENDPOINT",),
        usual_url=None,
        default_model="gpt-5.4-mini",
    ),
    "ollama": _Provider(
        api="ollama",
        key_variables=("OLLAMA_API_KEY",),
        key_header="Authorization",
        url_variables=("OLLAMA_HOST",),
        usual_url="127.0.0.1",
        default_model=None,
    ),
}


def _first_set(*variables: str) -> str | None:
    """Return the value of the first variable that is set and not blank."""
    values = (os.environ.get(name, "").strip() for name in variables)
    return next(filter(None, values), None)


def configured_providers() -> list[str]:
    """Return the names of the providers for which a key or an address is set."""
    return [
        name
        for name, provider in PROVIDERS.items()
        if _first_set(*provider.key_variables, *provider.url_variables)
    ]


def default_model() -> str | None:
    """Return the default model of the first provider whose key is set, if there is one."""
    for name, provider in PROVIDERS.items():
        if provider.default_model and _first_set(*provider.key_variables):
            deployment = _first_set("AZURE_OPENAI_DEPLOYMENT", "AZURE_OPENAI_DEPLOYMENT_NAME")
            if name == "azure" and deployment:
                return f"azure:{deployment}"
            return f"{name}:{provider.default_model}"
    return None


def access_to(label: str) -> Access:
    """Return how to reach the built-in provider of `provider:name`, or raise ModelError."""
    name = label.partition(":")[0]
    provider = PROVIDERS[name]
    key = _first_set(*provider.key_variables)
    own_url = _first_set(*provider.url_variables)
    url = own_url or provider.usual_url
    variables = (provider.key_variables[0], provider.url_variables[0])
    if url is None:
        raise ModelError(f"The model {label} needs {' and '.join(variables)}.")
    if not (key or own_url or name == "ollama"):
        raise ModelError(f"The model {label} needs {' or '.join(variables)}.")
    api = provider.api
    headers = {}
    if key:
        is_bearer = provider.key_header == "Authorization"
        headers[provider.key_header] = f"Bearer {key}" if is_bearer else key
    if name == "openai":
        headers |= _openai_account_headers()
        if url.rstrip("/") != _OPENAI_URL:
            api = "compatible"
    if name == "ollama" and "://" not in url:
        url = f"http://{url}" if ":" in url else f"http://{url}:{_OLLAMA_PORT}"
    if name == "ollama":
        # The same variable tells Ollama's own server where to listen.
        url = url.replace("://0.0.0.0", "://127.0.0.1")
    return Access(api=api, url=url, headers=headers, setting=" and ".join(variables))


def _openai_account_headers() -> dict[str, str]:
    """Return the headers that name the operator's organisation and project at OpenAI."""
    headers = {
        "OpenAI-Organization": _first_set("OPENAI_ORG_ID", "OPENAI_ORGANIZATION"),
        "OpenAI-Project": _first_set("OPENAI_PROJECT_ID"),
    }
    return {name: value for name, value in headers.items() if value}
