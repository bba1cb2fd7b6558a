"""Which model an agent uses, and what is known about a model."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from interlock.state.base.json_data import Input, Strict


def _validate_model_name(name: str) -> str:
    """Return the name if it has the form `provider:name`, or raise ValueError."""
    if not all(name.partition(":")):
        raise ValueError("write it as provider:name, such as openai:gpt-5.4-mini")
    return name


ModelName = Annotated[str, Field(max_length=300), AfterValidator(_validate_model_name)]
ToolCalls = Literal["native", "schema"]
"""How a model is offered tools: through the provider's own API, or through JSON schemas."""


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
    context_tokens: int | None = Field(default=None, ge=500)
    tool_calls: ToolCalls | None = None
    timeout_seconds: float = Field(default=300, gt=0, le=3600)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        """Read `model: provider:name` as `model: {name: provider:name}`."""
        return {"name": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _refuse_name_with_pool(self) -> Self:
        if self.name and self.pool:
            raise ValueError("takes `name` or `pool`, not both")
        return self


class Price(Strict):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)

    def of(self, input_tokens: int, output_tokens: int) -> float:
        """Return the cost of these tokens in US dollars."""
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


class ModelFacts(Input):
    """What an admin has recorded about a model. Providers do not publish this in one form."""

    context_tokens: int | None = Field(default=None, ge=500)
    tool_calls: ToolCalls = "native"
    price: Price | None = None
    tags: list[str] = []
