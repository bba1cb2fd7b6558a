"""Which proxy a call takes, by INTERLOCK_PROXY and the usual proxy variables."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.request import getproxies

import httpx2

from interlock.nodes.clients.guard import host_and_port, is_loopback
from interlock.state.base.errors import SetupError
from interlock.state.base.settings import Settings

_SCHEMES = ("http", "https")
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class _Variable:
    """An environment variable that names a proxy."""

    name: str
    url: str = field(repr=False)

    def proxy(self) -> httpx2.Proxy:
        """Return the proxy, or raise a SetupError that does not quote the URL."""
        malformed = SetupError(
            f"{self.name}: write it as http://host:port or http://user:password@host:port, and "
            "percent-encode / ? # in the password. An https:// proxy works too, and SOCKS does not."
        )
        try:
            url = httpx2.URL(self.url)
        except (httpx2.InvalidURL, UnicodeError):
            raise malformed from None
        has_more = url.raw_path != b"/" or url.fragment
        has_valid_port = url.port is None or 0 < url.port < 2**16
        if url.scheme not in _SCHEMES or not url.raw_host or has_more or not has_valid_port:
            raise malformed
        return httpx2.Proxy(url)


@dataclass(frozen=True)
class ProxyRules:
    """The proxy for each scheme, and the hosts that are called directly. By default, all are."""

    by_scheme: Mapping[str, _Variable] = field(default_factory=dict)
    exceptions: Sequence[str] = ()
    """The entries of NO_PROXY."""

    @classmethod
    def from_setting(cls, settings: Settings) -> "ProxyRules":
        """Return the rules that INTERLOCK_PROXY gives, or raise SetupError."""
        if settings.proxy is None:
            return cls()
        variable = _Variable("INTERLOCK_PROXY", settings.proxy.get_secret_value().strip())
        variable.proxy()  # a mistake stops the start
        return cls(dict.fromkeys(_SCHEMES, variable), _no_proxy_entries())

    @classmethod
    def from_usual_variables(cls) -> "ProxyRules":
        """Return the rules of HTTP_PROXY, HTTPS_PROXY and ALL_PROXY.

        They may be meant for other programs, so a bad one fails only the calls that would take it.
        """
        urls = getproxies()
        by_scheme = {}
        for scheme in _SCHEMES:
            source = scheme if scheme in urls else "all"
            if url := urls.get(source):
                with_scheme = url if "://" in url else f"http://{url}"
                by_scheme[scheme] = _Variable(f"{source.upper()}_PROXY", with_scheme)
        return cls(by_scheme, _no_proxy_entries())

    def proxy_for(self, url: httpx2.URL) -> httpx2.Proxy | None:
        """Return the proxy that a call to the URL takes, or None if it goes directly."""
        if url.scheme not in self.by_scheme:
            return None
        host, port = host_and_port(url)
        host = host.lower().rstrip(".")
        entries = (entry.removeprefix(f"{url.scheme}://") for entry in self.exceptions)
        if is_loopback(host) or any(_covers(entry, host, port) for entry in entries):
            return None
        return self.by_scheme[url.scheme].proxy()


def _no_proxy_entries() -> list[str]:
    """Return the entries of `no_proxy` or NO_PROXY, in lower case."""
    text = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    return text.lower().replace(",", " ").split()


def _covers(entry: str, host: str, port: int) -> bool:
    """Return whether an entry of NO_PROXY covers a host.

    It is `*`, an address, a network, or a domain with all below it. It may have a port. urllib's
    `proxy_bypass` knows no networks.
    """
    if entry in {"*", f"[{host}]:{port}"}:
        return True
    try:
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:  # one of the two is a name
        domain = entry.removesuffix(f":{port}").lstrip("*").strip(".")
        return host == domain or host.endswith(f".{domain}")


def export_to_libraries(settings: Settings) -> None:
    """Write INTERLOCK_PROXY, if it is set, into this process's usual proxy variables.

    Libraries with HTTP clients of their own, such as the model hub's, read only those.
    """
    rules = ProxyRules.from_setting(settings)
    if not rules.by_scheme:
        return
    values = {f"{scheme}_proxy": variable.url for scheme, variable in rules.by_scheme.items()}
    exceptions = dict.fromkeys([*rules.exceptions, *_LOOPBACK_HOSTS])
    values["no_proxy"] = "*" if "*" in exceptions else ",".join(exceptions)
    for name, value in values.items():
        os.environ[name] = value
        os.environ[name.upper()] = value
