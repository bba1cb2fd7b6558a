"""`/docs`: the OpenAPI document as a page to read."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from litestar import Request, Response
from litestar.openapi.plugins import OpenAPIRenderPlugin

from interlock.server.console.rendering import site_of

Schema = dict[str, Any]


class Word(NamedTuple):
    """A piece of a type's description."""

    text: str
    schema: str | None = None
    """The named schema that it links to."""


def _short(name: str) -> str:
    """Litestar qualifies a name with its modules where two would clash."""
    return re.sub(r"(?:[a-z0-9]+[_.])+(?=[A-Z])", "", name)


def _joined(kinds: list[Schema]) -> Iterator[Word]:
    for index, kind in enumerate(kinds):
        yield from [Word(" or ")] * bool(index)
        yield from type_of(kind)


def type_of(schema: Schema) -> list[Word]:
    match schema:
        case {"$ref": reference}:
            name = reference.rpartition("/")[2]
            return [Word(_short(name), name)]
        case {"oneOf": kinds} | {"anyOf": kinds} | {"allOf": kinds}:
            return list(_joined(kinds))
        case {"enum": values}:
            return [Word(" or ".join(map(json.dumps, values)))]
        case {"const": value}:
            return [Word(json.dumps(value))]
        case {"items": dict(items)}:
            return [Word("list of "), *type_of(items)]
        case {"type": list(names)}:
            return [Word(" or ".join(names))]
    return [Word(schema.get("format") or schema.get("type") or "any")]


def _by_tag(document: Schema) -> dict[str, list[Schema]]:
    groups = defaultdict(list)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            tag = (operation.get("tags") or ["other"])[0]
            groups[tag].append(operation | {"method": method.upper(), "path": path})
    return dict(sorted(groups.items()))


class Reference(OpenAPIRenderPlugin):
    def __init__(self) -> None:
        super().__init__(path="/")

    def render(self, request: Request[Any, Any, Any], openapi_schema: Schema) -> Any:
        page: Response[str] = site_of(request).page(
            request,
            "reference.html",
            section="docs",
            version=openapi_schema["info"]["version"],
            groups=_by_tag(openapi_schema),
            schemas=openapi_schema["components"]["schemas"],
            type_of=type_of,
            short=_short,
        )
        return page
