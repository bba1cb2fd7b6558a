"""The audit trail: search it, or export it."""

import csv
import io
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from typing import Any, Literal

from litestar import Response, Router, get
from litestar.di import NamedDependency, Provide
from litestar.params import FromQuery, SkipValidation

from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, Page, Position, page
from interlock.server.web.streams import StreamedResponse
from interlock.state.base.json_data import as_text, dumps, plain
from interlock.state.stores.access import audit
from interlock.state.stores.access.audit import AuditEntry, AuditFilter

Wanted = NamedDependency[SkipValidation[AuditFilter]]
Batches = AsyncIterator[list[AuditEntry]]

# Where a formula could begin. Some locales split a line at ";" whatever the quotes say.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@\t\r\uff1d\uff0b\uff0d\uff20])""")


async def _wanted(
    actor: FromQuery[str | None] = None,
    action: FromQuery[str | None] = None,
    subject: FromQuery[str | None] = None,
    since: FromQuery[str | None] = None,
    until: FromQuery[str | None] = None,
) -> AuditFilter:
    return AuditFilter.parse(
        {"actor": actor, "action": action, "subject": subject, "since": since, "until": until}
    )


@get("/")
async def list_audit(
    caller: TheCaller, core: TheCore, wanted: Wanted, after: Position = None, limit: Limit = 100
) -> Page[AuditEntry]:
    """Newest first. `action` matches a prefix; `since` and `until` are ISO 8601 times."""
    caller.require_admin("read the audit trail")
    found = await audit.search(core.db, caller.org, wanted, after=after, limit=limit + 1)
    return page(found, limit, lambda entry: entry.id)


@get("/export")
async def export_audit(
    caller: TheCaller,
    core: TheCore,
    wanted: Wanted,
    format: FromQuery[Literal["jsonl", "csv"]] = "jsonl",
) -> Response[bytes]:
    """Every entry that matches, oldest first, as JSON Lines or CSV."""
    caller.require_admin("export the audit trail")
    encode, media_type = (_csv, "text/csv") if format == "csv" else (_jsonl, "application/x-ndjson")
    headers = {"Content-Disposition": f'attachment; filename="audit.{format}"'}
    return StreamedResponse(
        encode(audit.batches(core.db, caller.org, wanted)), media_type, b"", headers
    )


async def _jsonl(batches: Batches) -> AsyncGenerator[bytes]:
    async for batch in batches:
        yield b"".join(dumps(entry) + b"\n" for entry in batch)


async def _csv(batches: Batches) -> AsyncGenerator[bytes]:
    yield _lines([AuditEntry.model_fields])
    async for batch in batches:
        yield _lines(plain(entry).values() for entry in batch)


def _lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(
        ["" if cell is None else _FORMULA.sub("'", as_text(cell)) for cell in row] for row in rows
    )
    return text.getvalue().encode()


router = Router(
    "/api/audit",
    route_handlers=[list_audit, export_audit],
    dependencies={"wanted": Provide(_wanted)},
    tags=["history"],
)
