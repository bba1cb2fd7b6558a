"""What a workflow asks of whoever runs it: typed inputs, and directions."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Strict
from interlock.state.base.json_schema import check_schema, schema_error
from interlock.state.specs.agents import Slug

FILE_FIELDS = ("name", "content", "media_type")

_TEXT = {"type": "string"}
_FILE = {
    "type": "object",
    "properties": dict.fromkeys(FILE_FIELDS, _TEXT),
    "required": ["name", "content"],
    "additionalProperties": False,
}


class Direction(Strict):
    """A choice that steers the whole workflow. Every agent is told of it."""

    name: Slug
    description: str = ""
    options: list[str] = Field(default=[], max_length=200)
    default: Any = None

    @property
    def is_required(self) -> bool:
        return False

    @property
    def _shape(self) -> dict[str, Any]:
        return _TEXT | ({"enum": self.options} if self.options else {})

    @property
    def json_schema(self) -> dict[str, Any]:
        return self._shape | ({"description": self.description} if self.description else {})

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        if self.default is not None and (problem := schema_error(self.default, self.json_schema)):
            raise ValueError(f"its default does not fit: {problem}")
        return self


class WorkflowInput(Direction):
    type: Literal["text", "file", "data", "selection"] = "text"
    required: bool = False
    data_schema: Annotated[dict[str, Any], AfterValidator(check_schema)] | None = None

    @property
    def is_required(self) -> bool:
        return self.required and self.default is None

    @property
    def _shape(self) -> dict[str, Any]:
        if self.type == "data":
            return self.data_schema or {"type": ["object", "array"]}
        return _FILE if self.type == "file" else super()._shape

    @model_validator(mode="after")
    def _suits_its_type(self) -> Self:
        if (self.type == "selection") != bool(self.options):
            raise ValueError("`options` go with the type selection, which needs them")
        if self.data_schema and self.type != "data":
            raise ValueError("`data_schema` goes with the type data")
        return self


def schema_of(declared: Sequence[Direction]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {each.name: each.json_schema for each in declared},
        "required": [each.name for each in declared if each.is_required],
    }


def validate_arguments(
    declared: Sequence[Direction], given: Mapping[str, Any], at: str
) -> dict[str, Any]:
    """The given values with their defaults. Every fault is named."""
    values = {each.name: given.get(each.name) for each in declared}
    known = ", ".join(values) or "none"
    faults = [(f"{at}.{n}", f"is unknown; it takes: {known}") for n in given if n not in values]
    for each in declared:
        value = values[each.name]
        if value is None or (value == "" and each.is_required):
            values[each.name] = each.default
            problem = "is required" if each.is_required else None
        else:
            problem = schema_error(value, each.json_schema)
        faults += [(f"{at}.{each.name}", problem[:300])] if problem else []
    if faults:
        raise InvalidError(*faults[0], *faults[1:])
    return values
