"""What a node asks of a model: an answer, an object or tool calls, from the first that works."""

import json
import re
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from interlock.nodes.clients.models.gateway import NO_ANSWER, Meter, Model, Models
from interlock.nodes.clients.models.providers import BUILT_IN_MODEL, SMALL_MODEL_NOTICE
from interlock.nodes.clients.models.replies import fault_of, object_in
from interlock.state.base.errors import ModelError
from interlock.state.base.json_data import as_text
from interlock.state.base.json_schema import schema_error
from interlock.state.specs.models import ModelSpec

T = TypeVar("T")
Messages = Sequence[BaseMessage]
Check = Callable[[dict[str, Any]], str | None]

REPAIRS = 2
_NO_TOOL = "(answer)"
_LACKS_TOOLS = re.compile(r"not support (tool|function)|tool.{0,30}(not supported|requires)", re.I)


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

    @property
    def first_choice(self) -> str:
        return (self.spec.pool or [self.spec.name or self.models.default])[0]

    @property
    def is_built_in(self) -> bool:
        return self.first_choice == BUILT_IN_MODEL

    async def answer(self, messages: Messages, *, private: bool = False) -> AIMessage:
        """Streamed to the run's clients, unless it is private: then no stream mode shows it."""
        config = _config(private=private)
        return await self._failing_over(
            lambda model: model.ask(_in_words(model.fit(messages)), config, stream=True)
        )

    async def structured(
        self, messages: Messages, name: str, schema: dict[str, Any], check: Check | None = None
    ) -> dict[str, Any]:
        """An object that fits the schema, and in which `check` finds nothing to report."""
        return await self._failing_over(
            lambda model: _structured(model, messages, name, schema, check)
        )

    async def act(
        self, messages: Messages, tools: Mapping[str, Offer], *, private: bool = False
    ) -> AIMessage:
        """A message with tool calls, or else the answer.

        A call whose arguments are not whole, strict JSON, and every call of a reply that ended
        abnormally, is in `invalid_tool_calls`. The others are not yet checked against a schema.
        """
        config = _config(private=private)
        offered = [
            {"name": name, "description": tool.description, "parameters": tool.parameters}
            for name, tool in tools.items()
        ]

        async def attempt(model: Model) -> AIMessage:
            if model.has_native_tools:
                functions = [{"type": "function", "function": each} for each in offered]
                try:
                    return await model.ask(messages, config, stream=True, tools=functions)
                except ModelError as error:
                    if not _LACKS_TOOLS.search(error.detail):
                        raise
            said = _in_words(model.fit(messages, offered))
            call = await _call_by_schema(model, said, offered)
            # A small model that is shown a call's result tends to make that call again.
            if call and _latest_call([call]) != _latest_call(messages):
                return call
            return await model.ask(said, config, stream=True)

        return (
            await self._failing_over(attempt)
            if tools
            else await self.answer(messages, private=private)
        )

    async def _failing_over(self, attempt: Callable[[Model], Awaitable[T]]) -> T:
        names, failures = self.models.in_order(self.org, self.spec), []
        for name in names:
            if self.models.providers.is_starting(name):
                detail = SMALL_MODEL_NOTICE if name == BUILT_IN_MODEL else f"It is {name}."
                self.meter.notice("The model is starting, which can take a while.", detail)
            try:
                with self.models.using(self.org, name):
                    last = name == names[-1]
                    model = await self.models.open(self.org, name, self.spec, self.meter, last=last)
                    return await attempt(model)
            except ModelError as error:
                failures.append(error.detail or str(error))
        raise ModelError(NO_ANSWER, detail=" ".join(failures))


def _config(*, private: bool) -> RunnableConfig:
    return {"callbacks": []} if private else {}


async def _structured(
    model: Model, messages: Messages, name: str, schema: dict[str, Any], check: Check | None = None
) -> dict[str, Any]:
    """Providers only claim to enforce a schema, so we check."""
    form = {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}
    messages = list(messages)
    for _ in range(REPAIRS + 1):
        reply = await model.ask(
            messages, {"tags": [TAG_NOSTREAM]}, stream=False, response_format=form
        )
        problem: str | None
        try:
            value = _whole_object(reply)
        except ValueError as error:
            problem = str(error)
        else:
            problem = schema_error(value, schema) or (check(value) if check else None)
            if problem is None:
                return value
        retry = f"That is not valid: {problem}. Reply with only JSON for {json.dumps(schema)}"
        messages += [AIMessage(reply.text), HumanMessage(retry)]
    raise ModelError(
        NO_ANSWER,
        detail=f"The model {model.endpoint.label} gave no valid {name} in {REPAIRS + 1} tries: "
        f"{problem}. Use a model that supports structured output.",
    )


def _whole_object(reply: AIMessage) -> dict[str, Any]:
    if fault := fault_of(reply):
        raise ValueError(fault)
    return object_in(reply.text)


async def _call_by_schema(
    model: Model, said: Messages, tools: Sequence[dict[str, Any]]
) -> AIMessage | None:
    """The tool first and its arguments second: each schema then goes to the model as it is."""
    lead, rest = (said[0].text, said[1:]) if isinstance(said[0], SystemMessage) else ("", said)

    async def ask(task: str, name: str, schema: dict[str, Any]) -> dict[str, Any]:
        prompt = [SystemMessage(f"{lead}\n\n{task}".strip()), *rest]
        return await _structured(model, prompt, name, schema)

    by_name = {tool["name"]: tool for tool in tools}
    menu = "".join(f"- {tool['name']}: {tool['description']}\n" for tool in tools)
    choice = await ask(
        f'Your tools:\n{menu}Reply with only {{"tool": "<name>"}} to call one, or with '
        f'{{"tool": "{_NO_TOOL}"}} if you have what you need to answer.',
        "tool",
        {
            "type": "object",
            "properties": {"tool": {"type": "string", "enum": [*by_name, _NO_TOOL]}},
            "required": ["tool"],
            "additionalProperties": False,
        },
    )
    if (tool := by_name.get(choice["tool"])) is None:
        return None
    task = f"Reply with only the JSON arguments for this tool: {json.dumps(tool)}"
    args = await ask(task, "arguments", tool["parameters"])
    call = {"name": tool["name"], "args": args, "id": f"call_{uuid.uuid4().hex[:24]}"}
    return AIMessage("", tool_calls=[call])


def _latest_call(messages: Messages) -> tuple[str, dict[str, Any]] | None:
    """The one that the messages end with, apart from results."""
    last = next((each for each in reversed(messages) if not isinstance(each, ToolMessage)), None)
    calls = last.tool_calls if isinstance(last, AIMessage) else []
    return (calls[-1]["name"], calls[-1]["args"]) if calls else None


def _in_words(messages: Messages) -> list[BaseMessage]:
    """Calls and their results as part of the user's turn, for a request that offers no tools.

    In a turn of its own, a call would be taken for an example of how to answer.
    """
    told: list[BaseMessage] = []
    args: dict[str | None, str] = {}
    for message in messages:
        if isinstance(message, AIMessage) and message.tool_calls:
            args = {call["id"]: as_text(call["args"]) for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            asked = told.pop().text if told and isinstance(told[-1], HumanMessage) else ""
            call = f"{message.name} was called with {args.get(message.tool_call_id)}"
            told.append(HumanMessage(f"{asked}\n\nThe tool {call} and returned:\n{message.text}"))
        else:
            told.append(message)
    return told
