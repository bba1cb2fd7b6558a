"""Which model an agent uses, and what is known about a model."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from interlock.state.base.json_data import Input, Strict


def _model_name(name: str) -> str:
    if not all(name.partition(":")):
        raise ValueError("write it as provider:name, such as openai:gpt-5.4-mini")
    return name


ModelName = Annotated[str, Field(max_length=300), AfterValidator(_model_name)]
ToolCalls = Literal["native", "schema"]


class ModelSpec(Strict):
    name: ModelName | None = None
    pool: list[ModelName] = []
    """Equals, in place of `name`. Each call goes to the one with the fewest in flight."""
    fallbacks: list[ModelName] = []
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
        return {"name": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _one_or_many(self) -> Self:
        if self.name and self.pool:
            raise ValueError("takes `name` or `pool`, not both")
        return self


class Price(Strict):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


class ModelFacts(Input):
    """What an admin has recorded about a model. Providers do not publish this in one form."""

    context_tokens: int | None = Field(default=None, ge=500)
    tool_calls: ToolCalls = "native"
    price: Price | None = None
    tags: list[str] = []
