"""What a node asks of a model: an answer, an object or tool calls, from the first that works."""

import json
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from interlock.nodes.clients.models.failures import CANNOT_SEE, NO_ANSWER, TOO_LONG
from interlock.nodes.clients.models.gateway import Models
from interlock.nodes.clients.models.history import calls_of, tool_calls_as_text, with_instruction
from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.clients.models.model import Model, NoNativeToolsError
from interlock.nodes.clients.models.providers import BUILT_IN_MODEL, SMALL_MODEL_NOTICE
from interlock.nodes.clients.models.replies import ending_of, fault_of, is_empty, object_in
from interlock.nodes.clients.models.request import Output, ToolDefinition
from interlock.nodes.clients.models.tool_schemas import acceptable_parameters
from interlock.state.base.errors import ModelError
from interlock.state.base.json_schema import schema_error
from interlock.state.records.marks import AnswerMarks
from interlock.state.specs.models import ModelSpec

T = TypeVar("T")
Messages = Sequence[BaseMessage]
Check = Callable[[dict[str, Any]], str | None]
"""Returns what is wrong with an object that fits its schema, or None."""

# How often a model is asked to correct an invalid object or tool call.
REPAIRS = 2
_NO_TOOL = "(answer)"
_FILTERED = "There is no answer, because the model's content filter stopped it."


class Offer(Protocol):
    """A tool, as a model sees it."""

    @property
    def description(self) -> str: ...

    @property
    def parameters(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class ToolOffer:
    """An `Offer` whose call its node handles itself."""

    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Chat:
    """One agent's use of its model, for one organisation."""

    models: Models
    org: str
    spec: ModelSpec
    meter: Meter = field(default_factory=Meter)
    recorded_facts: Mapping[str, Any] | None = None
    """What admins have recorded about models, as JSON by name, if that has been read already."""
    _opened: dict[str, Model] = field(default_factory=dict, init=False, compare=False)
    """By name, so that asking for the room in a prompt costs its call no second query."""

    @property
    def first_choice(self) -> str:
        """The name of the agent's model, or of the first in its pool."""
        return (self.spec.pool or [self.spec.name or self.models.default])[0]

    @property
    def is_built_in(self) -> bool:
        """Whether the first choice is the small model that is used when none is configured."""
        return self.first_choice == BUILT_IN_MODEL

    async def prompt_room(self) -> int | None:
        """Return how many tokens a prompt may take, or None if the window is not known.

        It is the room in the first of the agent's models that can be opened.
        """
        for name in dict.fromkeys([self.first_choice, *self.spec.pool, *self.spec.fallbacks]):
            with suppress(ModelError):
                return (await self._open(name, last=True)).prompt_room()
        return None

    async def answer(self, messages: Messages, *, private: bool = False) -> AIMessage:
        """Return the model's answer to the messages, with no tools on offer.

        It is streamed to the run's clients, unless it is private: then no stream mode shows it.
        """
        return await self.act(messages, {}, private=private)

    async def structured(
        self, messages: Messages, name: str, schema: dict[str, Any], check: Check | None = None
    ) -> dict[str, Any]:
        """Return an object that fits the schema, and in which `check` finds nothing to report."""
        return await self._with_failover(
            lambda model: _ask_for_object(model, messages, name, schema, check)
        )

    async def act(
        self,
        messages: Messages,
        tools: Mapping[str, Offer],
        *,
        private: bool = False,
        may_be_empty: bool = False,
        must_be_whole: bool = False,
    ) -> AIMessage:
        """Offer the tools, and return a message with tool calls, or else the answer.

        A call whose arguments are not whole, strict JSON, and every call of a reply that ended
        abnormally, is in `invalid_tool_calls`. The others are not yet checked against a schema.
        A reply with neither words nor calls raises ModelError, unless it `may_be_empty`.
        An answer that a budget has cut is returned as incomplete, unless it `must_be_whole`.
        """
        config = _call_config(private=private)
        offered = [
            ToolDefinition(
                name=name,
                description=tool.description,
                parameters=acceptable_parameters(tool.parameters),
            )
            for name, tool in tools.items()
        ]

        async def attempt(model: Model) -> AIMessage:
            """Ask one model with native tools if it has them, and through schemas otherwise."""
            ask = partial(
                _ask, model, config=config, may_be_empty=may_be_empty, must_be_whole=must_be_whole
            )
            if not tools:
                return await ask(tool_calls_as_text(model.fit(messages)))
            if model.has_native_tools:
                with suppress(NoNativeToolsError):
                    return await ask(messages, tools=offered)
            plain_messages = tool_calls_as_text(model.fit(messages, offered))
            call = await _call_by_schema(model, plain_messages, tools)
            # A small model that is shown a call's result tends to make that call again.
            if call and _latest_call([call]) != _latest_call(messages):
                return call
            return await ask(plain_messages)

        return await self._with_failover(attempt)

    async def _with_failover(self, attempt: Callable[[Model], Awaitable[T]]) -> T:
        """Run `attempt` on each of the agent's models in order, and return the first result."""
        names = self.models.in_order(self.org, self.spec)
        failures = []
        for name in names:
            try:
                with self.models.using(self.org, name):
                    return await attempt(await self._open(name, last=name == names[-1]))
            except ModelError as error:
                failures.append(error)
        sentences = {str(failure) for failure in failures}
        sentence = sentences.pop() if sentences in ({TOO_LONG}, {CANNOT_SEE}) else NO_ANSWER
        causes = " ".join(failure.detail or str(failure) for failure in failures)
        raise ModelError(sentence, detail=causes)

    async def _open(self, name: str, *, last: bool) -> Model:
        """Return one of the agent's models, after telling the user if it has to start first."""
        if name in self._opened:
            return replace(self._opened[name], is_last=last)
        if self.models.providers.is_starting(name):
            detail = SMALL_MODEL_NOTICE if name == BUILT_IN_MODEL else f"It is {name}."
            self.meter.notice("The model is starting, which can take a while.", detail)
        self._opened[name] = await self.models.open(
            self.org, name, self.spec, self.meter, last=last, recorded=self.recorded_facts
        )
        return self._opened[name]


async def _ask(
    model: Model,
    messages: Messages,
    tools: Sequence[ToolDefinition] = (),
    *,
    config: RunnableConfig,
    may_be_empty: bool,
    must_be_whole: bool,
) -> AIMessage:
    """Return the model's streamed reply, or raise ModelError if that is empty."""
    reply = await model.ask(messages, config, tools=tools, must_be_whole=must_be_whole)
    ending = ending_of(reply)
    if not is_empty(reply):
        return reply
    if model.is_last and ending == "content_filter":
        # It is no error, since only a marked answer keeps the turn out of later prompts.
        answer = AIMessage(_FILTERED)
        AnswerMarks(incomplete=ending, failed_call=_FILTERED).add_to(answer)
        return answer
    if model.is_last and may_be_empty:
        return reply
    what = f"gave an empty reply ({ending})."
    if ending == "length":
        what = (
            "reached its length limit before it began its answer. Raise `max_tokens`, or lower "
            "`reasoning_effort`."
        )
    raise ModelError(NO_ANSWER, detail=f"The model {model.endpoint.label} {what}")


def _call_config(*, private: bool) -> RunnableConfig:
    """Return a call's config. Without callbacks, a private call reaches no stream."""
    return {"callbacks": []} if private else {}


async def _ask_for_object(
    model: Model, messages: Messages, name: str, schema: dict[str, Any], check: Check | None = None
) -> dict[str, Any]:
    """Ask for an object that fits the schema, and have the model correct an invalid one.

    Providers only claim to enforce a schema, so it is checked here.
    """
    messages = list(messages)
    for _ in range(REPAIRS + 1):
        reply = await model.ask(messages, {"tags": [TAG_NOSTREAM]}, output=Output(name, schema))
        problem: str | None
        try:
            value = _object_of_reply(reply)
        except ValueError as error:
            problem = str(error)
        else:
            problem = schema_error(value, schema) or None
            if problem is None and check:
                problem = check(value)
            if problem is None:
                return value
        retry = f"That is not valid: {problem}. Reply with only JSON for {json.dumps(schema)}"
        messages += [AIMessage(reply.text), HumanMessage(retry)]
    raise ModelError(
        NO_ANSWER,
        detail=f"The model {model.endpoint.label} gave no valid {name} in {REPAIRS + 1} tries: "
        f"{problem}. Use a model that supports structured output.",
    )


def _object_of_reply(reply: AIMessage) -> dict[str, Any]:
    """Return the JSON object in a reply that was not cut short, or raise ValueError."""
    if fault := fault_of(reply):
        raise ValueError(fault)
    return object_in(reply.text)


async def _call_by_schema(
    model: Model, messages: Messages, tools: Mapping[str, Offer]
) -> AIMessage | None:
    """Get a tool call from a model that has no native tools, or None if it wants to answer.

    It is asked for the tool first and its arguments second. Each schema then goes to the model as
    it is.
    """

    async def ask(instruction: str, name: str, schema: dict[str, Any]) -> dict[str, Any]:
        """Ask for an object, with the instruction added to the system prompt."""
        return await _ask_for_object(model, with_instruction(messages, instruction), name, schema)

    menu = "".join(f"- {name}: {tool.description}\n" for name, tool in tools.items())
    choice = await ask(
        f'Your tools:\n{menu}Reply with only {{"tool": "<name>"}} to call one, or with '
        f'{{"tool": "{_NO_TOOL}"}} if you have what you need to answer.',
        "tool",
        {
            "type": "object",
            "properties": {"tool": {"type": "string", "enum": [*tools, _NO_TOOL]}},
            "required": ["tool"],
            "additionalProperties": False,
        },
    )
    name = choice["tool"]
    if (tool := tools.get(name)) is None:
        return None
    definition = {"name": name, "description": tool.description, "parameters": tool.parameters}
    instruction = f"Reply with only the JSON arguments for this tool: {json.dumps(definition)}"
    args = await ask(instruction, "arguments", tool.parameters)
    call = {"name": name, "args": args, "id": f"call_{uuid.uuid4().hex[:24]}"}
    return AIMessage("", tool_calls=[call])


def _latest_call(messages: Messages) -> tuple[str, dict[str, Any]] | None:
    """Return the name and arguments of the call that ends the messages, apart from results."""
    last = next(
        (message for message in reversed(messages) if not isinstance(message, ToolMessage)), None
    )
    calls = calls_of(last) if last else []
    return (calls[-1]["name"], calls[-1]["args"]) if calls else None
