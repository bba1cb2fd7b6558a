"""Making a tool's JSON Schema one that every provider accepts.

The changes only loosen it. A call is still checked against the tool's own schema.
"""

from typing import Any

_COMBINATORS = ("anyOf", "oneOf", "allOf")
# OpenAI and Anthropic refuse these at the top of a tool's schema.
_NOT_AT_THE_TOP = {*_COMBINATORS, "enum", "not", "$schema"}


def acceptable_parameters(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema as an object with `properties`, in which every array has `items`."""
    properties: dict[str, Any] = {}
    for keyword in _COMBINATORS:
        for branch in schema.get(keyword, ()):
            if isinstance(branch, dict):
                properties |= branch.get("properties", {})
    properties |= schema.get("properties") or {}
    top = {keyword: value for keyword, value in schema.items() if keyword not in _NOT_AT_THE_TOP}
    completed: dict[str, Any] = _with_items(top | {"type": "object", "properties": properties})
    return completed


def _with_items(node: Any) -> Any:
    """Return a part of a schema with `items` added to each array that has none."""
    if isinstance(node, list):
        return [_with_items(child) for child in node]
    if not isinstance(node, dict):
        return node
    completed = {keyword: _with_items(child) for keyword, child in node.items()}
    if node.get("type") == "array":
        completed.setdefault("items", {})
    return completed


def has_open_object(node: Any) -> bool:
    """Return whether a schema has an object whose keys are not all named in it."""
    if isinstance(node, list):
        return any(map(has_open_object, node))
    if not isinstance(node, dict):
        return False
    if node.get("type") == "object":
        further_keys = node.get("additionalProperties", not node.get("properties"))
        if further_keys is not False:
            return True
    return any(map(has_open_object, node.values()))
