"""Sealing secrets, and sealing them again under a new key."""

import pytest

from interlock.state.base.errors import SetupError
from interlock.state.base.secrets import Vault

OLD = "old" * 11
NEW = "new" * 11


def test_a_secret_opens_only_in_its_own_place():
    sealed = Vault(NEW, OLD).resealed(Vault(OLD).seal(b"marker", "here"))
    assert (Vault(NEW).open(sealed, "here"), Vault(NEW, OLD).resealed(sealed)) == (b"marker", None)
    for moved in (sealed, sealed.replace(b"here", b"there", 1), b""):
        with pytest.raises(SetupError, match="Cannot decrypt there"):
            Vault(NEW).open(moved, "there")
