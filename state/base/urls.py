"""Checking a URL that someone has typed, and telling where it leads."""

import hashlib
import json
import re
from urllib.parse import parse_qsl, urlsplit

SECRET_PARAMETER = re.compile("auth|key|password|secret|sig|token", re.IGNORECASE)
"""Finds the query parameters that may hold a credential. Most, such as a version, hold none."""
_USUAL_PORTS = {"http": 80, "https": 443}


def check_url(url: str) -> str:
    """Return the URL if it is a well-formed HTTP or HTTPS one, or raise ValueError."""
    parts = urlsplit(url)
    if parts.scheme not in {"http", "https"} or not parts.hostname or parts.port == 0:
        raise ValueError("must be an http:// or https:// URL")
    if not url.isprintable() or " " in url:
        raise ValueError("must hold no spaces or control characters")
    return url


def origin_of(url: str) -> tuple[str, str | None, int | None]:
    """Return a URL's scheme, host and port."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _USUAL_PORTS.get(parts.scheme)


def destination_of(url: str) -> str:
    """Return a hash of where a URL leads: its origin, its path, and its query less credentials."""
    parts = urlsplit(url)
    query = parse_qsl(parts.query, keep_blank_values=True)
    public = sorted(pair for pair in query if not SECRET_PARAMETER.search(pair[0]))
    place = [origin_of(url), parts.path.rstrip("/"), public]
    return hashlib.sha256(json.dumps(place).encode()).hexdigest()
