"""How commands reach the API: a given server, this machine's, or one started for the moment."""

import functools
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click
import httpx2

from interlock.server.auth.tokens import Tokens
from interlock.server.cli.sockets import announced_url
from interlock.server.cli.temporary_server import temporary_server
from interlock.state.base.caller import Caller
from interlock.state.base.secrets import secret_key
from interlock.state.base.settings import Settings, load_settings

if TYPE_CHECKING:
    from interlock.graphs.user_code.config import UserCode

_config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="A langgraph.json with the agents' Python tools, for when no server is running.",
)
_TOKEN_SECONDS = 24 * 3600
_CONTROL_CHARACTERS = re.compile(
    "[\\x00-\\x08\\x0b-\\x1f\\x7f-\\x9f\\u202a-\\u202e\\u2066-\\u2069]"
)


@dataclass(frozen=True)
class Api:
    """The server's API, called as one user."""

    http: httpx2.Client
    org: str
    """The organisation of the user whom the token stands for."""

    def call(self, method: str, path: str, **options: Any) -> Any:
        """Send a request and return its JSON answer. Raise the server's message if it fails."""
        return checked(self.http.request(method, path, **options)).json()

    def items(self, path: str, **params: str) -> Iterator[Any]:
        """Yield the items of every page of a list."""
        while True:
            page = self.call("GET", path, params=params)
            yield from page["items"]
            if page["next"] is None:
                return
            params["after"] = page["next"]


def segment(text: str) -> str:
    """Return text as one segment of a URL's path. Dots are escaped too, so `..` leads nowhere."""
    return quote(text, safe="").replace(".", "%2E")


def checked(response: httpx2.Response) -> httpx2.Response:
    """Return a successful response. For any other, raise the server's message."""
    if response.is_success:
        return response
    response.read()
    is_ours = response.headers.get("content-type", "").startswith("application/problem+json")
    cause = response.json()["detail"] if is_ours else f"The server answered {response.status_code}."
    raise click.ClickException(printable(cause))


def printable(text: str) -> str:
    """Return text with its control characters written as escapes.

    Others wrote this text, and a control character could redraw what an approver sees.
    """
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


@contextmanager
def open_http(base_url: str, *, use_proxies: bool) -> Iterator[httpx2.Client]:
    """Yield a client for a server. A failure to reach it becomes a message for the user.

    `use_proxies` applies the environment's proxy and certificate settings.
    """
    # Reading the trusted certificates is slow, and plain HTTP with no proxy needs none.
    is_plain = base_url.startswith("http://") and not use_proxies
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else True
    try:
        with httpx2.Client(
            base_url=base_url, timeout=60, trust_env=use_proxies, verify=tls
        ) as http:
            yield http
    except (httpx2.TransportError, httpx2.InvalidURL) as error:
        raise click.ClickException(f"Cannot reach the server at {base_url}: {error}") from None


def _has_key_of(url: str, settings: Settings) -> bool:
    """Whether we can sign a token for that server: a key is set, or it is this machine's."""
    return bool(settings.secret_key) or url == announced_url(settings)


def _load_user_code(config: Path) -> "UserCode":
    """Return a file's graphs and tools, without its sign-in, its routes and its store."""
    from interlock.graphs.user_code.config import UserCode, load_user_code

    whole = load_user_code(config)
    servers = UserCode().config.model_copy(update={"mcp_servers": whole.config.mcp_servers})
    return UserCode(servers, whole.root, whole.graphs, whole.tools)


def with_api(
    *, needs_worker: bool = False, takes_config: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options that name a server and a user, and pass it an `Api` for them.

    `needs_worker` says that a temporary server must also execute runs. `takes_config` adds the
    option --config, whose tools a temporary server then knows.
    """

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
            config: Path | None = None,
            **command_options: Any,
        ) -> None:
            user_code = _load_user_code(config) if config else None  # its `env` may hold settings
            settings = load_settings()
            if url and not token and not _has_key_of(url, settings):
                raise click.UsageError("--url needs --token, or the server's INTERLOCK_SECRET_KEY.")
            caller = Caller(user, org, roles or ("admin",))
            token = token or Tokens(secret_key(settings)).issue(caller, _TOKEN_SECONDS)
            with ExitStack() as stack:
                base_url = url or announced_url(settings)
                if not base_url:
                    base_url = stack.enter_context(
                        temporary_server(settings, worker=needs_worker, user_code=user_code)
                    )
                with open_http(base_url, use_proxies=bool(url)) as http:
                    http.headers["Authorization"] = f"Bearer {token}"
                    me = checked(http.get("/api/me")).json()
                    command(Api(http, me["org"]), **command_options)

        return _config_option(run) if takes_config else run

    return decorate
