"""The limits that providers set on JSON schemas."""

from support.model_apis.stand_in import RefusedError


def subschemas(schema):
    """Yield a schema and every schema within it."""
    if not isinstance(schema, dict):
        return
    yield schema
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    listed = [*schema.get("anyOf", []), *schema.get("oneOf", []), *schema.get("allOf", [])]
    for inner in [*named, *listed, schema.get("items")]:
        yield from subschemas(inner)


def check_for_openai(schema, subject, strict):
    """Refuse an object without `properties`, and in strict mode one that is open or optional."""

    def refuse(reason):
        raise RefusedError(f"Invalid schema for {subject}: In context=(), {reason}.")

    if schema.get("type") == "object" and "properties" not in schema:
        refuse("object schema missing properties")
    for inner in subschemas(schema) if strict else ():
        if "oneOf" in inner:
            refuse("'oneOf' is not permitted")
        if inner.get("type") != "object":
            continue
        if inner.get("additionalProperties") is not False:
            refuse("'additionalProperties' is required to be supplied and to be false")
        if set(inner.get("required", ())) != set(inner.get("properties", ())):
            refuse(
                "'required' is required to be supplied and to be an array including every key "
                "in properties"
            )


def check_for_anthropic(schema, field):
    """Refuse what Anthropic's constrained decoding cannot enforce."""
    for inner in subschemas(schema):
        kind = inner.get("type")
        if kind == "object" and inner.get("additionalProperties") is not False:
            reason = "'additionalProperties' must be explicitly set to false"
            raise RefusedError(f"{field}: For 'object' type, {reason}")
        for keyword in ("maxItems", "minimum", "maximum", "multipleOf", "uniqueItems"):
            if keyword in inner:
                reason = f"property '{keyword}' is not supported"
                raise RefusedError(f"{field}: For '{kind}' type, {reason}")
