"""What LangGraph's clients send, and how it becomes a run request."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from interlock.server.runs.config import CHECKPOINT_KEYS, unreserved
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Input, Strict
from interlock.state.records.runs import RunRequest, Strategy
from interlock.state.stores.access.connections import check_url

MAX_DELAY_SECONDS = 366 * 24 * 3600

StreamMode = Literal[
    "values", "updates", "messages", "messages-tuple", "custom", "events", "debug", "tasks",
    "checkpoints", "tools",
]  # fmt: skip
Nodes = Literal["*"] | list[str] | None


class Body(Input):
    """To these clients, a null is the same as a field left out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k == "end_time"}


class Range(Body):
    limit: int = Field(default=10, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, le=2**31)


class Paged(Range):
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[str] | None = None


def selected(view: Mapping[str, Any], select: Collection[str] | None) -> Mapping[str, Any]:
    if unknown := [name for name in select or () if name not in view]:
        raise InvalidError("select", f"there is no field {unknown[0]!r}; use {', '.join(view)}")
    return {name: view[name] for name in select} if select else view


class CheckpointRef(Strict):
    model_config = ConfigDict(extra="ignore")

    checkpoint_id: str | None = None
    checkpoint_ns: str | None = None
    checkpoint_map: dict[str, str] | None = None

    def at(self) -> dict[str, Any]:
        return {key: value for key, value in self if value}


class Config(Strict):
    tags: list[str] | None = None
    recursion_limit: int | None = Field(default=None, ge=1, le=100_000)
    max_concurrency: int | None = Field(default=None, ge=1)
    run_name: str | None = None
    metadata: dict[str, Any] | None = None
    configurable: dict[str, Any] = {}

    def given(self) -> dict[str, Any]:
        kept = dict(self) | {"configurable": unreserved(self.configurable)}
        return {key: value for key, value in kept.items() if value}


class SendBody(Strict):
    node: str
    input: Any = None


class CommandBody(Strict):
    resume: Any = None
    update: dict[str, Any] | list[tuple[str, Any]] | None = None
    goto: str | SendBody | list[str | SendBody] | None = None

    def steering(self) -> dict[str, Any] | None:
        return {k: v for k, v in self.model_dump(exclude={"resume"}).items() if v} or None


class RunOptions(Body):
    """What runs and crons have in common."""

    input: Any = None
    metadata: dict[str, Any] = {}
    config: Config = Config()
    context: dict[str, Any] | None = None
    interrupt_before: Nodes = None
    interrupt_after: Nodes = None
    stream_mode: list[StreamMode] = ["values"]
    stream_subgraphs: bool = False
    stream_resumable: bool = True
    """Every stream is."""
    multitask_strategy: Strategy = "enqueue"
    webhook: Annotated[str, AfterValidator(check_url)] | None = None
    durability: Literal["sync", "async", "exit"] | None = None
    checkpoint_during: bool | None = None

    @field_validator("stream_mode", mode="before")
    @classmethod
    def _listed(cls, modes: Any) -> Any:
        return [modes] if isinstance(modes, str) else modes

    def request_fields(self) -> dict[str, Any]:
        """Only those that the client set: a resume takes the rest from the run that paused."""
        renamed = {"stream_subgraphs": "subgraphs", "multitask_strategy": "strategy"}
        fields = {renamed.get(name, name): getattr(self, name) for name in self.model_fields_set}
        if "config" in fields:
            fields["config"] = self.config.given()
        if self.checkpoint_during is False:
            fields.setdefault("durability", "exit")
        return {name: value for name, value in fields.items() if name in RunRequest.model_fields}


class RunBody(RunOptions):
    assistant_id: str
    thread_id: UUID | None = None
    command: CommandBody | None = None
    checkpoint: CheckpointRef = CheckpointRef()
    checkpoint_id: str | None = None
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] = "delete"
    if_not_exists: Literal["create", "reject"] = "reject"
    after_seconds: float = Field(default=0, ge=0, le=MAX_DELAY_SECONDS)
    strict_resume: bool = True
    """Every resume is."""
    feedback_keys: Any = None
    langsmith_tracer: Any = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in ("feedback_keys", "langsmith_tracer"):
            if getattr(self, name):
                raise InvalidError(name, "needs LangSmith's server; set LANGSMITH_* to trace")
        if self.command and self.command.resume is None and not self.command.steering():
            raise InvalidError("command", "needs a resume (not null), an update or a goto")
        if self.command and self.input not in (None, {}):
            raise InvalidError("command", "send either an input or a command")
        if self.command and self.command.resume is not None and self.after_seconds:
            raise InvalidError("after_seconds", "a resume cannot be delayed")
        return self

    def request(self, *, streamed: bool) -> RunRequest:
        configured = {key: self.config.configurable.get(key) for key in CHECKPOINT_KEYS}
        at = CheckpointRef.parse(configured).at() | self.checkpoint.at()
        if self.checkpoint_id:
            at["checkpoint_id"] = self.checkpoint_id
        modes = self.stream_mode if streamed or "stream_mode" in self.model_fields_set else []
        fields: dict[str, Any] = {
            "input": None if self.command else self.input,
            "command": self.command and self.command.steering(),
            "checkpoint": at or None,
            "stream_mode": modes,
            "subgraphs": self.stream_subgraphs,
        }
        return RunRequest(**self.request_fields() | fields)
