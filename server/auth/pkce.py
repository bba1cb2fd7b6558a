"""Proof Key for Code Exchange (RFC 7636), by the method S256."""

import base64
import hashlib
import secrets


def new_verifier() -> str:
    """Return a new secret, which whoever starts a login keeps until it is finished."""
    return secrets.token_urlsafe(48)


def challenge_of(verifier: str) -> str:
    """Return the verifier's hash, which can be sent openly."""
    digest = hashlib.sha256(verifier.encode()).digest()
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")
