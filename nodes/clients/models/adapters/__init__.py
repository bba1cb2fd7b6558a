"""One adapter for each provider's API, around LangChain's integration or a client of our own.

`base` holds what they share, and `chunks`, `tool_calls` and `think_tags` even out their replies.
`reply_limit` ends one that goes on for ever, and `repetition` a local model's that circles.
`chat_completions` is our own client for compatible servers. `chat_messages` writes its messages,
and `posting` makes its requests.
`joined_events` lets text that has already arrived travel as one chunk.
An integration is imported on first use, so a provider that is not used costs nothing.
"""

import pkgutil

from interlock.nodes.clients.models.adapters.base import Adapter
from interlock.state.base.errors import ModelError
from interlock.state.base.libraries import Feature, require_libraries
from interlock.state.specs.models import Api

_ADAPTERS: dict[Api, tuple[Feature | None, str]] = {
    "compatible": (None, "compatible:CompatibleAdapter"),
    "openai": ("openai", "responses:ResponsesAdapter"),
    "azure": ("openai", "responses:ResponsesAdapter"),
    "anthropic": ("anthropic", "anthropic:AnthropicAdapter"),
    "google": ("google", "google:GoogleAdapter"),
    "ollama": ("ollama", "ollama:OllamaAdapter"),
}


def load_adapter(api: Api) -> type[Adapter]:
    """Import and return the adapter for an API. The first time, that can take seconds."""
    feature, name = _ADAPTERS[api]
    if feature:
        require_libraries(feature, ModelError)
    adapter: type[Adapter] = pkgutil.resolve_name(f"{__name__}.{name}")
    return adapter
