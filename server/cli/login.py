"""`interlock login`: get a token by signing in through a browser."""

import time
import webbrowser
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import click
import httpx2

from interlock.server.auth.pkce import challenge_of, new_verifier
from interlock.server.cli.client import checked, open_http, printable
from interlock.server.cli.sockets import announced_url
from interlock.state.base.settings import load_settings

_SIGN_IN_SECONDS = 600


def _login_url(http: httpx2.Client, provider: str | None) -> str:
    """Return the URL that starts a sign-in with the named provider, or with the only one."""
    options = checked(http.get("/auth/providers")).json()["items"]
    urls: dict[str, str] = {option["name"]: option["login_url"] for option in options}
    if not urls:
        raise click.ClickException("This server has no sign-on provider. Use `interlock token`.")
    if not provider and len(urls) == 1:
        [provider] = urls
    if provider not in urls:
        raise click.UsageError(printable(f"Name a provider: {', '.join(urls)}."))
    # The server chose this text, and the desktop would open any kind of URL.
    if not urls[provider].startswith(("http://", "https://")):
        raise click.ClickException("The server's INTERLOCK_PUBLIC_URL is not an http(s) URL.")
    return urls[provider]


def _await_code(login_url: str, challenge: str, *, browser: bool) -> str:
    """Send the user to sign in, and return the code that their browser brings to a local port."""
    codes: list[str] = []

    class RedirectHandler(BaseHTTPRequestHandler):
        timeout = 2  # browsers open connections that they never use

        def do_GET(self) -> None:
            codes.extend(parse_qs(urlsplit(self.path).query).get("code", []))
            self.send_response(200 if codes else 404)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"You can close this tab." if codes else b"")

        def log_message(self, *_: Any) -> None:
            """Log nothing, because the request holds the code."""

    with HTTPServer(("127.0.0.1", 0), RedirectHandler) as redirect_server:
        url = f"{login_url}?port={redirect_server.server_port}&challenge={challenge}"
        click.echo(printable(f"Sign in at {url}"), err=True)
        if browser:
            webbrowser.open(url)
        redirect_server.timeout = 1
        deadline = time.monotonic() + _SIGN_IN_SECONDS
        while not codes:
            if time.monotonic() > deadline:
                raise click.ClickException("Nobody signed in within ten minutes.")
            redirect_server.handle_request()
    return codes[0]


@click.command()
@click.argument("provider", required=False)
@click.option("--url", envvar="INTERLOCK_URL", help="Default: this machine's server.")
@click.option("--browser/--no-browser", default=True, help="Open the page, or only print its URL.")
@click.option("--link", is_flag=True, help="Link the account to the user of --token instead.")
@click.option("--token", envvar="INTERLOCK_TOKEN", help="For --link.")
def login(
    provider: str | None, url: str | None, browser: bool, link: bool, token: str | None
) -> None:
    """Sign in through a browser and print a token: export INTERLOCK_TOKEN=$(interlock login)"""
    base_url = url or announced_url(load_settings())
    if not base_url:
        raise click.UsageError("No server runs on this machine. Give --url.")
    if link and not token:
        raise click.UsageError("--link needs --token, which says whom to link the account to.")
    verifier = new_verifier()
    with open_http(base_url, use_proxies=bool(url)) as http:
        code = _await_code(_login_url(http, provider), challenge_of(verifier), browser=browser)
        proof = {"code": code, "verifier": verifier}
        if link:
            headers = {"Authorization": f"Bearer {token}"}
            linked = checked(http.post("/api/identities", json=proof, headers=headers)).json()
            click.echo(printable(f"That account now signs in as {linked['user_id']}."))
        else:
            click.echo(checked(http.post("/auth/token", json=proof)).json()["access_token"])
