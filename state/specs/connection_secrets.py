"""Which of a connection's secrets stay when it is saved again. They never follow it elsewhere."""

from dataclasses import dataclass, field
from typing import Any

from interlock.state.base.errors import InvalidError
from interlock.state.base.urls import origin_of

_ONLY_FOR_ITS_HOST = "A saved value is kept only while the scheme, host and port stay the same"


@dataclass(frozen=True)
class SavedSecrets:
    """The secrets of one version of a connection, and the URL that they were given for."""

    url: str
    version: int
    headers: dict[str, str] = field(repr=False)
    oauth2: dict[str, Any] | None = field(repr=False)


def with_kept_secrets(data: dict[str, Any], saved: SavedSecrets | None) -> dict[str, Any]:
    """Return a connection as it was sent, with the saved secrets that it leaves out.

    Raise InvalidError if it asks for one that cannot be kept. Other faults are left to the parser.
    """
    if saved and not _is_same_origin(saved.url, data.get("url")):
        saved = None
    kept = data | {"headers": _headers(data, saved.headers if saved else {})}
    if oauth2 := _oauth2(kept, saved.oauth2 if saved else None):
        kept["oauth2"] = oauth2
    return kept


def _headers(data: dict[str, Any], saved: dict[str, str]) -> Any:
    """Return the headers to store: all that are saved, or those sent with each null filled in."""
    if "headers" not in data:
        has_token = data.get("audience") or data.get("oauth2")
        return {n: v for n, v in saved.items() if not (has_token and _is_authorization(n))}
    sent = data["headers"]
    if not isinstance(sent, dict):
        return sent
    by_name = {name.lower(): value for name, value in saved.items()}
    nulls = [name for name, value in sent.items() if value is None]
    for name in nulls:
        if name.lower() not in by_name:
            raise InvalidError("headers", f"{name!r} needs its value. {_ONLY_FOR_ITS_HOST}")
    return sent | {name: by_name[name.lower()] for name in nulls}


def _oauth2(data: dict[str, Any], saved: dict[str, Any] | None) -> Any:
    """Return the OAuth2 client to store: the saved one, or the one sent with its secret."""
    if "oauth2" not in data:
        headers = data["headers"] if isinstance(data["headers"], dict) else {}
        signs_in_otherwise = data.get("audience") or any(map(_is_authorization, headers))
        return None if signs_in_otherwise or data.get("kind") == "model" else saved
    sent = data["oauth2"]
    if not isinstance(sent, dict) or sent.get("client_secret") is not None:
        return sent
    if not (saved and _is_same_origin(saved["token_url"], sent.get("token_url"))):
        raise InvalidError("oauth2.client_secret", f"is needed. {_ONLY_FOR_ITS_HOST}")
    return sent | {"client_secret": saved["client_secret"]}


def _is_authorization(header: str) -> bool:
    return header.lower() == "authorization"


def _is_same_origin(saved_url: str, sent_url: Any) -> bool:
    try:
        return isinstance(sent_url, str) and origin_of(saved_url) == origin_of(sent_url)
    except ValueError:
        return False
