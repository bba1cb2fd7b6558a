"""Liveness, readiness and metrics."""

from contextlib import suppress

from litestar import Response, get
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from interlock.server.runs.follow import check_not_stopping
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.middleware.authentication import PUBLIC
from interlock.state.base.caller import GLOBAL
from interlock.state.base.errors import UnavailableError
from interlock.state.stores.reports import backlog


@get("/live", opt=PUBLIC, security=[{}], tags=["health"])
async def live() -> dict[str, bool]:
    """Answers 200 while the process runs, with or without its database."""
    return {"ok": True}


@get("/ok", opt=PUBLIC, security=[{}], tags=["health"])
async def ok(core: TheCore) -> dict[str, bool]:
    """Answers 200 while this server can take runs."""
    check_not_stopping(core)
    await core.db.ping()
    return {"ok": True}


@get("/metrics", media_type="text/plain", tags=["health"])
async def metrics(caller: TheCaller, core: TheCore) -> Response[bytes]:
    """This process's counters and the whole database's backlog, for Prometheus.

    Only admins of `global` get those by model, which name every organisation's models.
    """
    caller.require_admin("read metrics")
    now = CollectorRegistry()
    # In an outage this process's own counters must still arrive, before the scrape times out.
    with suppress(UnavailableError):
        await core.db.ping()
        for name, value in (await backlog.measure(core.db, core.settings.takeover_seconds)).items():
            Gauge(f"interlock_{name}", backlog.GAUGES[name], registry=now).set(value)
    counted = core.clients.metrics
    shown = counted.registry if caller.org == GLOBAL else counted.totals
    text = generate_latest(shown) + generate_latest(now)
    return Response(text, media_type=CONTENT_TYPE_LATEST.partition("; charset")[0])


handlers = [live, ok, metrics]
