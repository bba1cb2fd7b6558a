"""The installation's secret key, and encryption at rest under it."""

import os
import secrets
import tempfile
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from interlock.state.errors import SetupError
from interlock.state.settings import Settings

MIN_KEY_LENGTH = 32
_NONCE_BYTES = 12


def stored_secret(path: Path) -> str:
    """Read a secret from a private file, making it first if there is none."""
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                draft.write(secrets.token_urlsafe(48))
                draft.flush()
                os.fsync(draft.fileno())
                # A link never replaces: of two processes that start at once, both keep the first.
                os.link(draft.name, path)
    except FileExistsError:
        pass
    except OSError as error:
        raise _unusable(path, error) from None
    try:
        return path.read_text().strip()
    except OSError as error:
        raise _unusable(path, error) from None


def _unusable(path: Path, error: OSError) -> SetupError:
    return SetupError(
        f"Cannot use {path}: {error.strerror}. Set INTERLOCK_DATA_DIR to a folder of your own."
    )


def secret_key(settings: Settings) -> str:
    if settings.secret_key is None and settings.embedded:
        return stored_secret(settings.data_dir / "secret_key")
    key = settings.secret_key.get_secret_value() if settings.secret_key else ""
    if len(key) < MIN_KEY_LENGTH:
        problem = "is too short" if key else "is required with INTERLOCK_DATABASE_URL"
        raise SetupError(
            f"INTERLOCK_SECRET_KEY {problem}. Give every process the same {MIN_KEY_LENGTH} or more "
            "random characters, such as the output of `openssl rand -hex 32`."
        )
    return key


class Vault:
    """Encrypts a value for one place, so that a ciphertext moved to another row is useless."""

    def __init__(self, key: str) -> None:
        derive = HKDF(hashes.SHA256(), length=32, salt=None, info=b"interlock vault")
        self._cipher = AESGCM(derive.derive(key.encode()))

    def seal(self, value: bytes, place: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, value, place.encode())

    def open(self, sealed: bytes, place: str) -> bytes:
        try:
            nonce, ciphertext = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
            return self._cipher.decrypt(nonce, ciphertext, place.encode())
        except InvalidTag:
            raise SetupError(
                f"Cannot decrypt {place}: it was saved under another INTERLOCK_SECRET_KEY. "
                "Restore that key, or save it again."
            ) from None
