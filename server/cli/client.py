"""How commands reach the API: a given server, this machine's, or one started for the moment."""

import asyncio
import functools
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import click
import httpx2
import uvloop

from interlock.server.auth.tokens import Tokens
from interlock.server.cli.sockets import announced_url, listen, url_of
from interlock.state.base.caller import Caller
from interlock.state.base.secrets import secret_key
from interlock.state.base.settings import Settings, load_settings

_CONTROLS = re.compile("[\\x00-\\x08\\x0b-\\x1f\\x7f-\\x9f\\u202a-\\u202e\\u2066-\\u2069]")


@dataclass(frozen=True)
class Api:
    http: httpx2.Client
    org: str

    def call(self, method: str, path: str, **options: Any) -> Any:
        return checked(self.http.request(method, path, **options)).json()

    def items(self, path: str, **params: str) -> Iterator[Any]:
        while True:
            page = self.call("GET", path, params=params)
            yield from page["items"]
            if page["next"] is None:
                return
            params["after"] = page["next"]


def segment(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E")


def checked(response: httpx2.Response) -> httpx2.Response:
    if response.is_success:
        return response
    response.read()
    is_ours = response.headers.get("content-type", "").startswith("application/problem+json")
    cause = response.json()["detail"] if is_ours else f"The server answered {response.status_code}."
    raise click.ClickException(printable(cause))


def printable(text: str) -> str:
    """Others wrote this text, and a control character could redraw what an approver sees."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def with_api(*, runs: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options that say where and who, and pass it an `Api` for them."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.option("--url", envvar="INTERLOCK_URL", help="Default: this machine's server.")
        @click.option("--token", envvar="INTERLOCK_TOKEN", help="Default: one made for --user.")
        @click.option("--user", default="you", show_default=True)
        @click.option("--org", default="demo", show_default=True)
        @click.option("--role", "roles", multiple=True, help="Default: admin.")
        @functools.wraps(command)
        def run(
            url: str | None,
            token: str | None,
            user: str,
            org: str,
            roles: tuple[str, ...],
            **own: Any,
        ) -> None:
            settings = load_settings()
            if url and not token and not (settings.secret_key or url == announced_url(settings)):
                raise click.UsageError("--url needs --token, or the server's INTERLOCK_SECRET_KEY.")
            caller = Caller(user, org, roles or ("admin",))
            token = token or Tokens(secret_key(settings)).issue(caller, 24 * 3600)
            with ExitStack() as stack:
                where = url or announced_url(settings)
                where = where or stack.enter_context(_own_server(settings, worker=runs))
                try:
                    headers = {"Authorization": f"Bearer {token}"}
                    http = httpx2.Client(
                        base_url=where, headers=headers, timeout=60, trust_env=bool(url)
                    )
                    me = checked(stack.enter_context(http).get("/api/me")).json()
                    command(Api(http, me["org"]), **own)
                except (httpx2.TransportError, httpx2.InvalidURL) as error:
                    raise click.ClickException(
                        f"Cannot reach the server at {where}: {error}"
                    ) from None

        return run

    return decorate


@contextmanager
def _own_server(settings: Settings, *, worker: bool) -> Iterator[str]:
    from interlock.graphs.user_code.config import UserCode
    from interlock.server import starter
    from interlock.server.core import open_core, postgres
    from interlock.server.process import serving

    listener, done = listen("127.0.0.1", 0), threading.Event()
    url = url_of(listener)
    ready: Future[None] = Future()

    async def serve() -> None:
        try:
            board = starter.noticeboard_connection(settings, url)
            local = [board] if settings.embedded else []
            async with open_core(settings, UserCode(), address, local_connections=local) as core:
                await starter.install_starter_team(core)
                if settings.embedded:
                    await starter.save_noticeboard(core, board, temporary=True)
                async with serving(core, listener, worker=worker):
                    ready.set_result(None)
                    await asyncio.to_thread(done.wait)
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)

    with postgres(settings) as address:
        thread = threading.Thread(target=uvloop.run, args=[serve()])
        thread.start()
        try:
            ready.result()
            yield url
        finally:
            done.set()
            thread.join()
