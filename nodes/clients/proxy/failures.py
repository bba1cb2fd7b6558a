"""Telling what a proxy did from what the service behind it did."""

import httpx2

NOT_SENT_EVENT = "proxy.not_sent"
"""What a request's `trace` hook is told when the request has been stopped before the service."""

FORWARDED_BY = "interlock_forwarded_by"
"""The extension of a response to plain HTTP that names the proxy which it came from."""

_STATUSES_OF_PROXIES = frozenset({403, 502, 503, 504})


class ProxyConnectError(httpx2.ConnectError):
    """The proxy was out of reach or did not let a request through, so the service got nothing."""

    def __init__(self, proxy: httpx2.Proxy, what: str) -> None:
        super().__init__(f"the proxy {proxy.url} {what}")  # this URL holds no credentials

    @classmethod
    def for_status(cls, proxy: httpx2.Proxy, status: int, target: str) -> "ProxyConnectError":
        """Return the error for a proxy that answered `status` when asked for the target."""
        if status in {401, 407} and proxy.auth:  # tinyproxy answers a wrong password with 401
            what = "did not accept the user and password in its URL"
        elif status == 407:
            what = "wants a user and password in its URL"
        elif status >= 500:
            what = f"could not reach {target}"
        else:
            what = f"does not allow {target}"
        return cls(proxy, f"{what} ({status})")


def proxy_note(response: httpx2.Response) -> str:
    """Return a remark to put after a status that may be the proxy's own, or else "".

    Over plain HTTP, a proxy's answer looks like the service's.
    """
    proxy = response.extensions.get(FORWARDED_BY)
    if proxy and response.status_code in _STATUSES_OF_PROXIES:
        return f" (perhaps from the proxy {proxy}, not from the service)"
    return ""
