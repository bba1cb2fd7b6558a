"""JSON Schemas of a graph's input, output, state and context."""

from typing import Any, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter
from typing_extensions import NotRequired, Required, TypedDict, get_type_hints, is_typeddict  # noqa: UP035


def _describable_type(hint: Any, seen: frozenset[Any] = frozenset()) -> Any:
    """Return the type as pydantic can describe it, with `Any` for the parts that it cannot.

    Before Python 3.12 pydantic refuses `typing.TypedDict`, which most states are.
    """
    if _json_schema(hint) is not None:
        return hint
    if is_typeddict(hint) and hint not in seen:
        fields = {
            name: (Required if name in hint.__required_keys__ else NotRequired)[
                _describable_type(field, seen | {hint})
            ]
            for name, field in get_type_hints(hint).items()
        }
        make_typed_dict: Any = TypedDict
        return make_typed_dict(hint.__name__, fields)
    if (origin := get_origin(hint)) in {list, dict}:
        return origin[tuple(_describable_type(argument, seen) for argument in get_args(hint))]
    return Any


def _json_schema(hint: Any) -> dict[str, Any] | None:
    """Return a type's JSON Schema, or None if pydantic cannot describe it."""
    try:
        return TypeAdapter(hint).json_schema()
    except (PydanticUserError, TypeError, NameError):
        return None


def schemas_of(graph: Any, name: str) -> dict[str, Any]:
    """Return the JSON Schemas of a graph, as the `/schemas` route shows them."""

    def schema(kind: str) -> dict[str, Any] | None:
        hint = getattr(getattr(graph, "builder", graph), kind, None)
        return hint and _json_schema(_describable_type(hint))

    kinds = ("input_schema", "output_schema", "state_schema", "context_schema")
    schemas = {kind: schema(kind) for kind in kinds}
    return {"graph_id": name, **schemas, "config_schema": schemas["context_schema"]}
