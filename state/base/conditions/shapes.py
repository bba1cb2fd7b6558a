"""What is known of a condition's values before there are any."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

Kind = Literal["null", "boolean", "number", "string", "array", "object"]

# How error messages call each type.
KIND_NAMES: dict[Kind, str] = {
    "null": "null",
    "boolean": "a boolean",
    "number": "a number",
    "string": "a text",
    "array": "a list",
    "object": "an object",
}

_DATE_OR_TIME = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?|\d\d:\d\d(:\d\d.*)?")


def kind_of(value: Any) -> Kind:
    """Return the JSON type of a value."""
    match value:
        case None:
            return "null"
        case bool():
            return "boolean"
        case int() | float():
            return "number"
        case str():
            return "string"
        case list():
            return "array"
    return "object"


def is_date_or_time(text: str) -> bool:
    """Return whether the text is a date or a time in ISO 8601.

    Other texts sort badly: "1000" comes before "500".
    """
    return _DATE_OR_TIME.fullmatch(text) is not None


@dataclass(frozen=True)
class Shape:
    """The type and the parts of a value, which may also be null. By default nothing is known."""

    kind: Kind | None = None
    fields: Mapping[str, "Shape"] = field(default_factory=dict)
    closed: bool = False
    """It has no other fields than these."""
    item: "Shape | None" = None
    """The shape of a list's items."""
    options: Sequence[Any] = ()
    """The only values that it can have. Empty: any."""


ANY = Shape()
TEXT = Shape("string")
TEXTS = Shape("array", item=TEXT)


def record(fields: Mapping[str, Shape]) -> Shape:
    """Return the shape of an object that has these fields and no others."""
    return Shape("object", fields, closed=True)


USER = record({"id": TEXT, "org": TEXT, "roles": TEXTS})
"""The shape of `user` in a condition."""


def any_of(shapes: Sequence[Shape]) -> Shape:
    """Return what can be said of a value that has one of these shapes."""
    if len(shapes) == 1:
        return shapes[0]
    kinds = {shape.kind for shape in shapes}
    if len(kinds) != 1:
        return ANY
    fields: dict[str, Shape] = {}
    for shape in shapes:
        for name, inner in shape.fields.items():
            fields[name] = ANY if name in fields else inner
    return Shape(kinds.pop(), fields, closed=all(shape.closed for shape in shapes))


def shape_of(schema: Mapping[str, Any], *, lists_every_field: bool) -> Shape:
    """Return the shape that a JSON Schema describes. What cannot be read from it is unknown.

    With `lists_every_field`, an object has only its `properties` unless the schema allows more in
    so many words. That suits a tool's parameters, since a model sends what it is shown.
    """
    try:
        return _SchemaReader(schema, lists_every_field).read(schema)
    except RecursionError:
        return ANY


@dataclass
class _SchemaReader:
    """Reads shapes from one JSON Schema, and follows each of its `$ref`s once."""

    root: Mapping[str, Any]
    lists_every_field: bool
    shapes_by_reference: dict[str, Shape] = field(default_factory=dict)

    def read(self, schema: Any) -> Shape:
        """Return the shape that a part of the schema describes."""
        if not isinstance(schema, Mapping):
            return ANY
        if "properties" not in schema:
            if isinstance(schema.get("$ref"), str):
                return self._read_reference(schema["$ref"])
            if variants := schema.get("anyOf") or schema.get("oneOf"):
                shapes = [self.read(variant) for variant in variants]
                return any_of([shape for shape in shapes if shape.kind != "null"])
        properties = schema.get("properties", {})
        shape = Shape(
            _kind_in(schema),
            {name: self.read(inner) for name, inner in properties.items()},
            closed=self._is_closed(schema),
            options=[schema["const"]] if "const" in schema else schema.get("enum", ()),
        )
        if "items" in schema and "prefixItems" not in schema:
            return replace(shape, item=self.read(schema["items"]))
        return shape

    def _is_closed(self, schema: Mapping[str, Any]) -> bool:
        """Return whether an object of this schema can have no fields besides its `properties`."""
        if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties"}:
            return False
        if "additionalProperties" in schema:
            return schema["additionalProperties"] is False
        return self.lists_every_field and "properties" in schema

    def _read_reference(self, reference: str) -> Shape:
        """Return the shape that a `$ref` points to. One outside the schema is unknown."""
        if reference not in self.shapes_by_reference:
            self.shapes_by_reference[reference] = ANY  # where a schema refers to itself
            target: Any = self.root if reference.startswith("#/") else None
            for name in reference.split("/")[1:]:
                target = target.get(name) if isinstance(target, Mapping) else None
            self.shapes_by_reference[reference] = self.read(target)
        return self.shapes_by_reference[reference]


def _kind_in(schema: Mapping[str, Any]) -> Kind | None:
    """Return the schema's type, if it has only one beside null."""
    declared = schema.get("type")
    listed = declared if isinstance(declared, list) else [declared]
    names = ["number" if name == "integer" else name for name in listed]
    kinds: list[Kind] = [kind for kind in get_args(Kind) if kind in names]
    if len(kinds) > 1 and "null" in kinds:
        kinds.remove("null")
    return kinds[0] if len(kinds) == 1 else None
