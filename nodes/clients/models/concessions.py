"""What to change in a request that a provider has refused.

A refusal is matched against `_RULES`, and the request is sent again with that rule's concession.
Once it succeeds, the lasting concessions are remembered, so each refusal is met only once.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from interlock.nodes.clients.models import history, tool_images, user_images
from interlock.nodes.clients.models.failures import ProviderError
from interlock.nodes.clients.models.grammar_schemas import with_grammar_schemas
from interlock.nodes.clients.models.request import Concession, Request
from interlock.state.specs.models import Api

_BAD_REQUEST = (400, 422)
# OpenRouter answers 404 when no model has a feature, and llama.cpp 500 when a template objects.
_MAY_BE_A_REFUSAL = {*_BAD_REQUEST, 404, 500, 501}
_UNKNOWN_FIELD = (
    r"unsupported|not support|unrecognized|unknown|unexpected|not permitted|not allowed"
    r"|extra_forbidden|deprecated|unavailable|not available|not enabled|cannot both"
)
_WRONG_VALUE = r"(unsupported|invalid)[ _]value|supported (levels|values)"
_STRUCTURED = r"response_format|json_schema|json_object|output_config|structured output"


@dataclass(frozen=True)
class _Rule:
    """When to make a concession."""

    concession: Concession
    patterns: tuple[str, ...]
    """What the provider says: all must be found. With none, any of `statuses` matches."""
    applies: Callable[[Request], object]
    """Whether the concession would change this request."""
    apis: tuple[Api, ...] = ()
    """The only APIs that it is for, if not all."""
    lasting: bool = True
    """The cause lies in the model, and not in this one request."""
    statuses: Collection[int] = _BAD_REQUEST

    def matches(self, error: ProviderError) -> bool:
        if not self.patterns:
            return error.status in self.statuses
        return all(re.search(pattern, error.body, re.I | re.S) for pattern in self.patterns)


def _has_calls(request: Request) -> bool:
    return any(map(history.calls_of, request.messages))


def _sampling_rule(concession: Concession, name: str) -> _Rule:
    """Return the rule that leaves out a sampling setting which the model does not take."""
    return _Rule(
        concession,
        (rf"\b{name}\b", f"{_UNKNOWN_FIELD}|may only be"),
        lambda request: name in request.sampling,
    )


_COMPATIBLE: tuple[Api, ...] = ("compatible",)
_RENAMED_CAP = _Rule(
    "max_completion_tokens",
    ("max_tokens", "max_completion_tokens", _UNKNOWN_FIELD),
    lambda request: request.max_tokens,
    _COMPATIBLE,
)

# The first rule that matches is taken, so the particular ones come first.
_RULES = (
    _Rule("responses_api", (r"/responses|responses api",), lambda request: True, _COMPATIBLE),
    # A proxy, or an Azure deployment's own URL, may send us to a route that it does not have.
    _Rule(
        "tools_without_reasoning",
        (),
        lambda request: request.tools and "responses_api" in request.concessions,
        statuses=(404,),
    ),
    # llama.cpp gives the second when it has dropped a grammar and the model has answered in prose.
    _Rule(
        "grammar_schemas",
        ("JSON schema conversion failed|Failed to parse input at pos",),
        lambda request: request.tools or request.output,
        _COMPATIBLE,
    ),
    _Rule(
        "no_native_tools",
        (
            r"support (tools|tool[ _](use|call)|function call)|enable-auto-tool-choice|--jinja"
            r"|\b(tools|tool[ _](use|call(s|ing))|function calling)\W*( is| are)? "
            r"(not (supported|enabled|available)|unsupported)",
        ),
        lambda request: request.tools,
    ),
    _RENAMED_CAP,
    _sampling_rule("no_top_p", "top_p"),
    _sampling_rule("no_temperature", "temperature"),
    _sampling_rule("no_seed", "seed"),
    _Rule(
        "no_reasoning_effort",
        # An unsupported *value* is the builder's to correct, and says nothing of the model.
        (r"effort|think", rf"^(?!.*({_WRONG_VALUE}))", _UNKNOWN_FIELD),
        lambda request: request.reasoning_effort,
    ),
    _Rule("no_stream_options", ("stream_options|include_usage",), lambda r: True, _COMPATIBLE),
    _Rule("no_cache_control", ("cache_control",), lambda request: True, ("anthropic",)),
    _Rule(
        "strict_schema",
        (r"\bstrict\W+(field required|input should be true|is required|must be true)",),
        lambda request: request.output,
        _COMPATIBLE,
    ),
    _Rule(
        "no_json_schema",
        (f"{_STRUCTURED}|output format", _UNKNOWN_FIELD, r"^(?!.*(invalid schema|keyword))"),
        lambda request: request.output,
    ),
    _Rule(
        "no_json_mode",
        (_STRUCTURED,),
        lambda request: request.output and "no_json_schema" in request.concessions,
        _COMPATIBLE,
    ),
    _Rule(
        "reasoning_on_every_call",
        ("reasoning_content", "missing|must be passed"),
        _has_calls,
        _COMPATIBLE,
    ),
    _Rule("signature_on_every_call", ("thought_signature", "missing"), _has_calls, _COMPATIBLE),
    _Rule("no_reasoning_sent_back", ("reasoning", _UNKNOWN_FIELD), _has_calls, _COMPATIBLE),
    _Rule("no_provider_state", ("signature|encrypted|thinking",), _has_calls, lasting=False),
    _Rule(
        "no_tool_images",
        ("image|vision|multi-?modal",),
        lambda request: tool_images.has_any(request.messages),
        lasting=False,
    ),
    # Not lasting, since it may be only this image that the provider refuses.
    _Rule(
        "no_user_images",
        (r"image|\bvision|multi-?modal|content\W+must be a string",),
        lambda request: user_images.has_any(request.messages),
        lasting=False,
    ),
    _Rule(
        "no_system_role",
        (
            r"system (role|message|prompt)s?\W*( is| are)? not supported|developer instruction"
            r"|does not support '(system|developer)'",
        ),
        lambda request: history.without_system_role(request.messages) != request.messages,
    ),
    _Rule(
        "alternating_roles",
        ("alternate|successive|consecutive|unexpected role|last role|system message must",),
        lambda request: history.alternating(request.messages) != request.messages,
    ),
    # The last resorts, for refusals in words that are not known here.
    _Rule("no_tool_images", (), lambda r: tool_images.has_any(r.messages), lasting=False),
    _Rule("schema_in_prompt", (), lambda request: request.output, lasting=False),
    _Rule(
        "alternating_roles",
        (),
        lambda request: history.alternating(request.messages) != request.messages,
    ),
    _Rule(
        "no_unanswered_messages",
        (),
        lambda request: history.without_unanswered(request.messages) != request.messages,
        lasting=False,
    ),
)


def concession_for(error: ProviderError, request: Request, api: Api) -> Concession | None:
    """Return the next concession to try after this error, or None if none could help."""
    if error.is_malformed_call and "second_try" not in request.concessions:
        return "second_try"
    if error.status not in _MAY_BE_A_REFUSAL or error.is_about_account:
        return None
    for rule in _RULES:
        if rule.concession in request.concessions or api not in (rule.apis or (api,)):
            continue
        if rule.matches(error) and rule.applies(request):
            return rule.concession
    return None


def renaming_of_cap(error: ProviderError, request: Request) -> Concession | None:
    """Return the concession that sends `max_tokens` by its other name, if that is now asked for."""
    is_new = _RENAMED_CAP.concession not in request.concessions
    return _RENAMED_CAP.concession if is_new and _RENAMED_CAP.matches(error) else None


def lasting(concessions: Iterable[Concession]) -> set[Concession]:
    """Return those of the concessions that later requests to the model need too."""
    return {rule.concession for rule in _RULES if rule.lasting}.intersection(concessions)


def conceded(request: Request) -> Request:
    """Return the request with those concessions made that are the same for every API.

    The others are made by the adapter.
    """
    concessions = request.concessions
    if "grammar_schemas" in concessions:
        request = with_grammar_schemas(request)
    messages = request.messages
    if "no_user_images" in concessions:
        messages = user_images.without_images(messages)
    if "no_unanswered_messages" in concessions:
        messages = history.without_unanswered(messages)
    if request.output and concessions & {"no_json_schema", "schema_in_prompt"}:
        schema = json.dumps(request.output.schema)
        instruction = f"Reply with only a JSON object that fits this schema: {schema}"
        messages = history.with_instruction(messages, instruction)
    if "alternating_roles" in concessions:
        messages = history.alternating(messages)
    if "no_system_role" in concessions:
        messages = history.without_system_role(messages)
    messages = tool_images.as_sent(messages, are_refused="no_tool_images" in concessions)
    effort = None if "no_reasoning_effort" in concessions else request.reasoning_effort
    if request.tools and "tools_without_reasoning" in concessions:
        effort = "none"
    sampling = {
        name: value for name, value in request.sampling.items() if f"no_{name}" not in concessions
    }
    return replace(request, messages=messages, sampling=sampling, reasoning_effort=effort)
