"""Whether the installed libraries are versions that a feature can use.

Interlock shares its environment with a user's project, whose versions come first. Each feature
here is an extra in pyproject.toml, which lists the versions that it needs.
"""

from functools import cache
from importlib import metadata
from typing import Literal

from packaging.requirements import Requirement

from interlock.state.base.errors import InterlockError

Feature = Literal["a2a", "anthropic", "email", "google", "mcp", "ollama", "openai", "slack"]

_FEATURE_NAMES: dict[Feature, str] = {
    "a2a": "A2A",
    "anthropic": "Anthropic's API",
    "email": "mail",
    "google": "Google's API",
    "mcp": "MCP",
    "ollama": "Ollama's API",
    "openai": "OpenAI's API",
    "slack": "Slack",
}


def require_libraries(feature: Feature, error_type: type[InterlockError]) -> None:
    """Raise `error_type`, naming the library, unless the feature has the versions that it needs."""
    if refusal := _refusal(feature):
        raise error_type(refusal)


def refusals() -> list[str]:
    """Return, for each feature that cannot be used, a sentence that says why."""
    return [refusal for feature in _FEATURE_NAMES if (refusal := _refusal(feature))]


@cache
def _refusal(feature: Feature) -> str | None:
    """Return why the feature cannot be used, or None if it can."""
    for needed in _requirements():
        if not (needed.marker and needed.marker.evaluate({"extra": feature})):
            continue
        installed = _installed_version(needed.name)
        if installed is None or not needed.specifier.contains(installed, prereleases=True):
            bounds = ",".join(sorted(map(str, needed.specifier), reverse=True))
            return (
                f"Interlock cannot use {_FEATURE_NAMES[feature]} here: it needs "
                f"{needed.name}{bounds}, and this server has {installed or 'none'}."
            )
    return None


@cache
def _requirements() -> list[Requirement]:
    """Return what Interlock's own package asks for, with its extras."""
    return [Requirement(line) for line in metadata.requires("interlock") or ()]


def _installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
