"""Reading and lowering the cap on a reply, in each LangChain integration's words for it."""

from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel

from interlock.nodes.clients.models.adapters.reply_limit import MAX_REPLY_TOKENS

_CAPS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("max_new_tokens", "num_predict"),
)
# Arguments and fields that hold further settings, which win over a model's own fields.
_GROUPS = ("model_kwargs", "extra_body", "generation_config", "options")


def longest_reply(model: BaseChatModel, arguments: Mapping[str, Any]) -> int:
    """Return how many tokens a reply can have, as the graph has asked for it."""
    fields = vars(model)
    for settings in (*_groups(arguments).values(), arguments, *_groups(fields).values(), fields):
        for cap in map(settings.get, _CAPS):
            if isinstance(cap, int) and cap > 0:  # some write -1 for no cap
                return cap
    return (model.profile or {}).get("max_output_tokens") or MAX_REPLY_TOKENS


def replies_asked_for(model: BaseChatModel, arguments: Mapping[str, Any]) -> int:
    """Return how many replies a call asks for. A cap is for each of them."""
    count = arguments.get("n") or vars(model).get("n")
    return count if isinstance(count, int) and count > 0 else 1


def with_cap(
    model: BaseChatModel, arguments: Mapping[str, Any], cap: int
) -> tuple[BaseChatModel, dict[str, Any]] | None:
    """Return a copy of the model and a call's arguments with this cap, or None if it has none."""
    fields = vars(model)
    name = next((name for name in _CAPS if name in fields), None)
    if name is None:
        return None
    capped = {**arguments, **_lowered(arguments, cap)}
    if name == "num_predict" and capped.get("options"):  # Ollama then ignores its fields
        capped["options"] = {**capped["options"], name: cap}
    return model.model_copy(update={**_lowered(fields, cap), name: cap}), capped


def _groups(settings: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    return {name: settings[name] for name in _GROUPS if isinstance(settings.get(name), Mapping)}


def _lowered(settings: Mapping[str, Any], cap: int) -> dict[str, Any]:
    """Return the settings that must change for every cap among them to be this one."""
    groups = {name: {**group, **_lowered(group, cap)} for name, group in _groups(settings).items()}
    return {name: cap for name in _CAPS if settings.get(name) is not None} | groups
