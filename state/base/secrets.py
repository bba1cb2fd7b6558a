"""The installation's secret key, and encryption at rest under it."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from interlock.state.base.errors import SetupError
from interlock.state.base.settings import Settings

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


def secret_keys(settings: Settings) -> list[str]:
    """The key that signs and encrypts, and then the old ones, which only verify and decrypt."""
    old = [key.get_secret_value() for key in settings.old_secret_keys]
    if any(len(key) < MIN_KEY_LENGTH for key in old):
        raise SetupError(
            f"INTERLOCK_OLD_SECRET_KEYS holds a key of under {MIN_KEY_LENGTH} characters. "
            "Separate whole keys with commas."
        )
    return [secret_key(settings), *old]


def fingerprint(secret: str) -> bytes:
    """What is stored of a secret that we made. It is random, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _cipher(key: str) -> AESGCM:
    derive = HKDF(hashes.SHA256(), length=32, salt=None, info=b"interlock vault")
    return AESGCM(derive.derive(key.encode()))


class Vault:
    """Encrypts a value for one place, so that a ciphertext moved to another row is useless.

    Store the result in a bytea column named `sealed`, where a change of key will find it.
    """

    def __init__(self, key: str, *old_keys: str) -> None:
        self._ciphers = [_cipher(each) for each in (key, *old_keys)]

    def seal(self, value: bytes, place: str) -> bytes:
        nonce, label = os.urandom(_NONCE_BYTES), place.encode()
        return label + b"\0" + nonce + self._ciphers[0].encrypt(nonce, value, label)

    def open(self, sealed: bytes, place: str) -> bytes:
        return self._opened(sealed, place)[0]

    def resealed(self, sealed: bytes) -> bytes | None:
        """The same value under the current key, or None if it is under that already."""
        place = sealed.partition(b"\0")[0].decode(errors="replace")
        value, current = self._opened(sealed, place)
        return None if current else self.seal(value, place)

    def can_open(self, sealed: bytes) -> bool:
        try:
            self.resealed(sealed)
        except SetupError:
            return False
        return True

    def _opened(self, sealed: bytes, place: str) -> tuple[bytes, bool]:
        body = sealed.partition(b"\0")[2]
        for cipher in self._ciphers:
            with suppress(InvalidTag, ValueError):
                value = cipher.decrypt(body[:_NONCE_BYTES], body[_NONCE_BYTES:], place.encode())
                return value, cipher is self._ciphers[0]
        raise SetupError(
            f"Cannot decrypt {place}: it was saved under another INTERLOCK_SECRET_KEY. "
            "Add that key to INTERLOCK_OLD_SECRET_KEYS, or save it again."
        )
