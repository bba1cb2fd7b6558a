"""Every public name can be imported, also those that are loaded on first use."""

from importlib import import_module

import pytest


@pytest.mark.parametrize("package", ["graphs", "nodes", "state", "server.testing"])
def test_every_public_name_can_be_imported(package):
    module = import_module(f"interlock.{package}")
    assert module.__all__
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
