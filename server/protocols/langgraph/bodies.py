"""What LangGraph's clients send, and how it becomes a run request."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from interlock.server.runs.config import CHECKPOINT_KEYS, unreserved
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Input, Labels, Strict
from interlock.state.base.urls import check_url
from interlock.state.db.langgraph.state_limit import check_message_count
from interlock.state.graph import messages_in
from interlock.state.records.runs import RunRequest, Strategy

MAX_DELAY_SECONDS = 366 * 24 * 3600
MAX_AT_ONCE = 100
"""Of the jumps or the writes of one step, which LangGraph applies without a pause."""
_FEW = Field(max_length=MAX_AT_ONCE)

StreamMode = Literal[
    "values", "updates", "messages", "messages-tuple", "custom", "events", "debug", "tasks",
    "checkpoints", "tools",
]  # fmt: skip
Selection = Annotated[list[str], _FEW] | None
"""The fields to return."""
Nodes = Literal["*"] | list[str] | None


class Body(Input):
    """A request's body. To LangGraph's clients, a null is the same as a field left out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        """Drop the null fields, except `end_time`, where a null removes a cron's end."""
        if not isinstance(data, dict):
            return data
        return {
            name: value for name, value in data.items() if value is not None or name == "end_time"
        }


class Range(Body):
    """Which page of a list to return."""

    limit: int = Field(default=10, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, le=2**31)


class Paged(Range):
    """Which page of a search to return, in what order, and with which fields."""

    sort_order: Literal["asc", "desc"] = "desc"
    select: Selection = None


def select_fields(view: Mapping[str, Any], select: Collection[str] | None) -> Mapping[str, Any]:
    """Return the fields of a view that `select` names, or all of them if it names none."""
    if unknown := [name for name in select or () if name not in view]:
        raise InvalidError("select", f"there is no field {unknown[0]!r}; use {', '.join(view)}")
    return {name: view[name] for name in select} if select else view


class CheckpointRef(Strict):
    """A reference to a checkpoint. Left empty, it means the thread's latest."""

    model_config = ConfigDict(extra="ignore")

    checkpoint_id: str | None = None
    checkpoint_ns: str | None = Field(default=None, max_length=10_000)
    checkpoint_map: Annotated[dict[str, str], _FEW] | None = None

    def to_configurable(self) -> dict[str, Any]:
        """Return the fields that are set, as entries for a config's `configurable`."""
        return {key: value for key, value in self if value}


class Config(Strict):
    """The part of LangGraph's `RunnableConfig` that a client may set."""

    tags: list[str] | None = Field(default=None, max_length=100)
    recursion_limit: int | None = Field(default=None, ge=1, le=100_000)
    max_concurrency: int | None = Field(default=None, ge=1)
    run_name: str | None = None
    metadata: Labels | None = None
    configurable: Labels = Field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set, without the keys that the server reserves."""
        kept = dict(self) | {"configurable": unreserved(self.configurable)}
        return {key: value for key, value in kept.items() if value}


def messages_in_update(update: Any) -> list[Any]:
    """Return the messages in a command's update, whose pairs may name them more than once."""
    if not isinstance(update, list):
        return messages_in(update)
    return [message for name, value in update for message in messages_in({name: value})]


class SendBody(Strict):
    """LangGraph's `Send`: a node to run, and its input."""

    node: str
    input: Any = None


class CommandBody(Strict):
    """LangGraph's `Command`: an answer to an interrupt, a state update, or nodes to go to."""

    resume: Any = None
    update: Annotated[dict[str, Any] | list[tuple[str, Any]], _FEW] | None = None
    goto: str | SendBody | Annotated[list[str | SendBody], _FEW] | None = None

    @field_validator("update")
    @classmethod
    def _with_few_messages(cls, update: Any) -> Any:
        check_message_count(messages_in_update(update))
        return update

    def update_and_goto(self) -> dict[str, Any] | None:
        """Return the command without its `resume`, or None if it has nothing else."""
        fields = self.model_dump(exclude={"resume"})
        return {name: value for name, value in fields.items() if value} or None


class RunOptions(Body):
    """The options that runs and crons have in common."""

    input: Any = None
    metadata: Labels = Field(default_factory=dict)
    config: Config = Field(default_factory=Config)
    context: Labels | None = None
    interrupt_before: Nodes = None
    interrupt_after: Nodes = None
    stream_mode: list[StreamMode] = ["values"]
    stream_subgraphs: bool = False
    stream_resumable: bool = True
    """Accepted and ignored: every stream is resumable."""
    multitask_strategy: Strategy = "enqueue"
    webhook: Annotated[str, AfterValidator(check_url)] | None = None
    durability: Literal["sync", "async", "exit"] | None = None
    checkpoint_during: bool | None = None

    @field_validator("stream_mode", mode="before")
    @classmethod
    def _as_list(cls, modes: Any) -> Any:
        return [modes] if isinstance(modes, str) else modes

    @field_validator("input")
    @classmethod
    def _with_few_messages(cls, graph_input: Any) -> Any:
        check_message_count(messages_in(graph_input))
        return graph_input

    def request_fields(self) -> dict[str, Any]:
        """Return the options that the client set, as fields of a `RunRequest`.

        Defaults are left out: a resume takes the rest from the run that paused.
        """
        renamed = {"stream_subgraphs": "subgraphs", "multitask_strategy": "strategy"}
        fields = {renamed.get(name, name): getattr(self, name) for name in self.model_fields_set}
        if "config" in fields:
            fields["config"] = self.config.to_dict()
        if self.checkpoint_during is False:
            fields.setdefault("durability", "exit")
        return {name: value for name, value in fields.items() if name in RunRequest.model_fields}


class RunBody(RunOptions):
    """A run to start, or the resume of one that paused."""

    assistant_id: str
    thread_id: UUID | None = None
    command: CommandBody | None = None
    checkpoint: CheckpointRef | None = None
    checkpoint_id: str | None = None
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] = "delete"
    if_not_exists: Literal["create", "reject"] = "reject"
    after_seconds: float = Field(default=0, ge=0, le=MAX_DELAY_SECONDS)
    strict_resume: bool = True
    """Accepted and ignored: every resume is strict."""
    feedback_keys: Any = None
    langsmith_tracer: Any = None

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        """Refuse options that need LangSmith's server, and options that exclude each other."""
        for name in ("feedback_keys", "langsmith_tracer"):
            if getattr(self, name):
                raise InvalidError(name, "needs LangSmith's server; set LANGSMITH_* to trace")
        if self.command and self.command.resume is None and not self.command.update_and_goto():
            raise InvalidError("command", "needs a resume (not null), an update or a goto")
        if self.command and self.input not in (None, {}):
            raise InvalidError("command", "send either an input or a command")
        if self.command and self.command.resume is not None and self.after_seconds:
            raise InvalidError("after_seconds", "a resume cannot be delayed")
        return self

    def request(self, *, streamed: bool) -> RunRequest:
        """Return the body as a `RunRequest`.

        Unless the run is `streamed`, it logs only the stream modes that the client set.
        """
        checkpoint = {}
        if configurable := self.config.configurable:
            configured = {key: configurable.get(key) for key in CHECKPOINT_KEYS}
            checkpoint = CheckpointRef.parse(configured).to_configurable()
        if self.checkpoint:
            checkpoint |= self.checkpoint.to_configurable()
        if self.checkpoint_id:
            checkpoint["checkpoint_id"] = self.checkpoint_id
        modes = self.stream_mode if streamed or "stream_mode" in self.model_fields_set else []
        fields: dict[str, Any] = {
            "input": None if self.command else self.input,
            "command": self.command and self.command.update_and_goto(),
            "checkpoint": checkpoint or None,
            "stream_mode": modes,
            "subgraphs": self.stream_subgraphs,
        }
        return RunRequest(**self.request_fields() | fields)
