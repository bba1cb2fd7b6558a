"""A document's operations as tools, and the reasons why some cannot be."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

import orjson
from pydantic import BaseModel

from interlock.state.base.allowance import STEPS_IN_A_THREAD, Allowance, TooMuchWorkError
from interlock.state.openapi.arguments import Arguments, Given
from interlock.state.openapi.document import (
    CannotOfferError,
    Document,
    Node,
    list_in,
    mapping_in,
    resolved,
    text_in,
)
from interlock.state.openapi.layout import PATH_SLOT, Layout
from interlock.state.openapi.schemas import SchemaReader

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]

_METHODS: dict[str, Method] = {
    "get": "GET", "head": "HEAD", "post": "POST", "put": "PUT", "patch": "PATCH", "delete": "DELETE"
}  # fmt: skip
_STEPS_PER_CHARACTER = 10
_LONGEST_URL = 2000
_LONGEST_DEFAULT = 255  # of a server's variable, which its URL may hold many times
_TOO_MANY_REFERENCES = "is in a document whose references stand for too much; split that"
_DESCRIPTION_CHARACTERS = 1024  # the most that some providers take


@dataclass(frozen=True, kw_only=True)
class Operation:
    """One operation, with all that is needed to offer it and to call it."""

    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of its arguments."""
    method: Method
    path: str
    """As the document has it, such as `/orders/{id}`."""
    base: str
    """The path of the document's server, for a connection whose URL has no path."""
    layout: Layout

    @property
    def only_reads(self) -> bool:
        """Whether its method says that it changes nothing."""
        return self.method in {"GET", "HEAD"}


class LeftOut(BaseModel):
    """An operation that cannot be offered."""

    name: str
    reason: str


@dataclass(frozen=True)
class Operations:
    """What a document has, by name."""

    offered: dict[str, Operation] = field(default_factory=dict)
    left_out: dict[str, LeftOut] = field(default_factory=dict)

    def why_not(self, name: str, connection: str) -> str:
        """Return a sentence on why an operation is not among those offered."""
        if name in self.left_out:
            return f"The operation {name!r} cannot be offered: {self.left_out[name].reason}."
        return f"The document of the connection {connection!r} has no operation {name!r}."

    def leave_out(self, name: str, predicate: str) -> None:
        self.left_out[name] = LeftOut(name=name, reason=f"it {predicate[:_DESCRIPTION_CHARACTERS]}")


def read_operations(stored: str | bytes, given: Given) -> Operations:
    """Return the operations of a document in JSON."""
    document = Document(
        orjson.loads(stored), Allowance(STEPS_IN_A_THREAD + _STEPS_PER_CHARACTER * len(stored))
    )
    operations = Operations()
    reader = SchemaReader(document)
    servers = _server_urls(document.root)
    entries = list(_entries(document, operations))
    counts = Counter(entry.name for entry in entries)
    for entry in entries:
        try:
            if counts[entry.name] > 1:
                raise CannotOfferError("shares its operationId with another operation")
            operations.offered[entry.name] = _operation(entry, document, reader, given, servers)
        except CannotOfferError as error:
            operations.leave_out(entry.name, str(error))
        except TooMuchWorkError:
            operations.leave_out(entry.name, _TOO_MANY_REFERENCES)
        except RecursionError:
            operations.leave_out(entry.name, "has schemas that are nested too deeply")
    return operations


@dataclass(frozen=True)
class _Entry:
    """An operation as it stands in the document."""

    method: str
    path: str
    path_item: Node
    fields: Node

    @property
    def name(self) -> str:
        """Its operationId, or else a name such as `get_orders_id`."""
        from_path = "_".join([self.method, *re.findall(r"[A-Za-z0-9]+", self.path)])
        return text_in(self.fields, "operationId") or from_path


def _entries(document: Document, operations: Operations) -> Iterator[_Entry]:
    """Yield each operation of the document. A path that cannot be read is noted as left out."""
    for path, declared in document.root["paths"].items():
        if path.startswith("x-"):
            continue
        try:
            path_item = resolved(declared, document)
        except CannotOfferError as error:
            operations.leave_out(path, str(error))
            continue
        except TooMuchWorkError:
            operations.leave_out(path, _TOO_MANY_REFERENCES)
            continue
        for method, fields in path_item.items():
            if method in {*_METHODS, "options", "trace"} and isinstance(fields, dict):
                yield _Entry(method, path, path_item, fields)


def _operation(
    entry: _Entry, document: Document, reader: SchemaReader, given: Given, servers: list[str]
) -> Operation:
    """Return an entry as an operation, or raise CannotOfferError."""
    if entry.method not in _METHODS:
        raise CannotOfferError(f"has the method {entry.method.upper()}")
    _check_path(entry.path)
    # Many paths can refer to one item, so what is read of that is paid for each time.
    texts = dict.fromkeys(text_in(entry.fields, key) for key in ("summary", "description"))
    document.allowance.spend_on(
        [*texts, entry.fields.get("servers"), entry.path_item.get("servers")]
    )
    own_servers = _server_urls(entry.fields) or _server_urls(entry.path_item)
    document.allowance.spend(len(servers) if own_servers else 0)
    if servers and own_servers and not set(own_servers) & set(servers):
        raise CannotOfferError(f"is on a server of its own, {own_servers[0]}")
    arguments = Arguments(document, reader)
    declared = [*list_in(entry.path_item, "parameters"), *list_in(entry.fields, "parameters")]
    arguments.add_parameters(entry.path, declared, given)
    arguments.add_body(resolved(entry.fields.get("requestBody"), document))
    parameters = arguments.schema()
    try:
        Allowance().spend_on(parameters)  # it is written out for each call of a model
    except TooMuchWorkError:
        raise CannotOfferError("has parameters that are too large") from None
    method = _METHODS[entry.method]
    description = "\n".join(filter(None, texts)) or f"{method} {entry.path}"
    return Operation(
        name=entry.name,
        description=description[:_DESCRIPTION_CHARACTERS],
        parameters=parameters,
        method=method,
        path=entry.path,
        base=_path_of(servers[0]) if servers else "",
        layout=arguments.layout,
    )


def _check_path(path: str) -> None:
    """Refuse a path that could lead outside the connection's URL, or is not sent as it reads."""
    segments = re.split(r"[/\\?;]", re.sub("%2e", ".", path, flags=re.IGNORECASE))
    is_plain = path.isprintable() and "#" not in path and ".." not in segments
    if not (path.startswith("/") and is_plain):
        raise CannotOfferError(f"has the path {path!r}, which cannot be sent as it is")


def _server_urls(node: Node) -> list[str]:
    """Return the URLs of a document's, a path's or an operation's `servers`."""
    return [_url_of(server) for server in list_in(node, "servers") if isinstance(server, dict)]


def _url_of(server: Node) -> str:
    """Return a server's URL, with the default of each variable."""
    variables = mapping_in(server, "variables")
    defaults = {name: str(mapping_in(variables, name).get("default", "")) for name in variables}
    url = PATH_SLOT.sub(
        lambda slot: defaults.get(slot[1], "")[:_LONGEST_DEFAULT],
        text_in(server, "url")[:_LONGEST_URL],
    )
    return url.rstrip("/")


def _path_of(server_url: str) -> str:
    """Return the path of a server's URL. One that is relative to the document has none."""
    try:
        path = urlsplit(server_url).path
    except ValueError:
        return ""
    return path if path.startswith("/") else ""
