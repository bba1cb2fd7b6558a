"""JSON Schemas that builders write, and the values that are held to them."""

import re
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import UnknownType, best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable


def check_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema, or raise ValueError unless it is valid and describes an object."""
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: {error.message}") from None
    if schema.get("type", "object") != "object":
        raise ValueError("must describe an object")
    return schema


def schema_error(value: Any, schema: dict[str, Any]) -> str | None:
    """Return a sentence on how the value breaks the schema, or None if it fits."""
    # An empty registry keeps a `$ref` from fetching a URL.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        error = best_match(validator.iter_errors(value))
    except Unresolvable as unresolvable:
        return f"the schema refers to {unresolvable.ref}, which is not inside it"
    except RecursionError:
        return "the schema refers to itself without end"
    except (re.error, UnknownType, TypeError, AttributeError) as fault:  # an MCP server's own
        return f"the schema cannot be applied ({str(fault).splitlines()[0].rstrip(':')})"
    if error is None:
        return None
    field = ".".join(map(str, error.absolute_path))
    return f"{field}: {error.message}" if field else str(error.message)
