"""Which model an agent uses, and what is known about a model."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from interlock.state.base.json_data import Input, Strict


def _validate_model_name(name: str) -> str:
    """Return the name if it has the form `provider:name`, or raise ValueError."""
    if not all(name.partition(":")):
        raise ValueError("write it as provider:name, such as openai:gpt-5.4-mini")
    return name


ModelName = Annotated[str, Field(max_length=300), AfterValidator(_validate_model_name)]
ToolCalls = Literal["native", "schema"]
"""How a model is offered tools: through the provider's own API, or through JSON schemas."""
Api = Literal["compatible", "openai", "azure", "anthropic", "google", "ollama"]
"""The API through which a model is called. `compatible` is OpenAI's chat completions."""
RESERVED_PROVIDERS = frozenset({"openai", "ollama", "local"})
"""The built-in providers whose names no connection may take."""

# The fields of a request that Interlock has to set itself, in the words of any provider.
_NOT_IN_EXTRA = {"model", "messages", "input", "contents", "stream", "tools", "n"}


class ModelSpec(Strict):
    """An agent's `model`: which one it calls, and with what settings. A text stands for `name`."""

    name: ModelName | None = None
    pool: list[ModelName] = []
    """Interchangeable models, in place of `name`. A call goes to the least busy one."""
    fallbacks: list[ModelName] = []
    """Tried in order when the others fail."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    seed: int | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    """How much a model that reasons should do so. Each model takes only some of these."""
    extra: dict[str, Any] = {}
    """Further fields of the request's body. They go to the provider as they are."""
    context_tokens: int | None = Field(default=None, ge=500)
    tool_calls: ToolCalls | None = None
    timeout_seconds: float = Field(default=300, gt=0, le=3600)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        """Read `model: provider:name` as `model: {name: provider:name}`."""
        return {"name": data} if isinstance(data, str) else data

    @field_validator("extra")
    @classmethod
    def _refuse_fields_that_interlock_sets(cls, extra: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(extra.keys() & _NOT_IN_EXTRA):
            raise ValueError(f"cannot hold `{taken[0]}`, which Interlock sets itself")
        return extra

    @model_validator(mode="after")
    def _refuse_name_with_pool(self) -> Self:
        if self.name and self.pool:
            raise ValueError("takes `name` or `pool`, not both")
        return self

    @property
    def names_by_field(self) -> list[tuple[str, str]]:
        """Each model that it names, after the field that does so."""
        own = [self.name] if self.name else []
        listed = {"name": own, "pool": self.pool, "fallbacks": self.fallbacks}
        return [(field, name) for field, names in listed.items() for name in names]


@dataclass(frozen=True, kw_only=True)
class TokenCounts:
    """The tokens of one call."""

    input: int
    output: int
    cached: int = 0
    """The part of `input` that was read from the provider's cache."""
    cache_write: int = 0
    """The part of `input` that was written to that cache."""
    reasoning: int = 0
    """The part of `output` that was spent on reasoning."""


A_MILLION_OUT = TokenCounts(input=0, output=1_000_000)
"""What this costs is a model's price for its replies."""


class Price(Strict):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(default=None, ge=0)
    """For input that is read from the provider's cache. By default it costs as other input."""
    cache_write: float | None = Field(default=None, ge=0)
    """For input that is written to that cache. By default it costs as other input."""

    def of(self, tokens: TokenCounts) -> float:
        """Return the cost of these tokens in US dollars."""
        cached_price = self.input if self.cached_input is None else self.cached_input
        write_price = self.input if self.cache_write is None else self.cache_write
        uncached = tokens.input - tokens.cached - tokens.cache_write
        per_million = (
            uncached * self.input
            + tokens.cached * cached_price
            + tokens.cache_write * write_price
            + tokens.output * self.output
        )
        return per_million / 1e6


class ModelFacts(Input):
    """What an admin has recorded about a model. It wins over what its provider publishes."""

    context_tokens: int | None = Field(default=None, ge=500)
    tool_calls: ToolCalls = "native"
    price: Price | None = None
    tags: list[str] = []
