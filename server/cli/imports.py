"""Shortens a start, most of which goes on imports."""

import importlib.util
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any


@contextmanager
def importing(module: str) -> Iterator[None]:
    """Import it in another thread while the block waits for something else."""
    with ThreadPoolExecutor(1) as thread:
        imported = thread.submit(importlib.import_module, module)
        yield
        imported.result()


def defer_package(name: str) -> None:
    """Let a subpackage's modules be imported, and run its `__init__` only once a name is needed."""
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    if not (spec and (loader := spec.loader)):
        return
    package, lock, begun = importlib.util.module_from_spec(spec), threading.RLock(), False

    def missing(attribute: str) -> Any:
        nonlocal begun
        with lock:
            if not begun:
                begun = True
                loader.exec_module(package)
        return object.__getattribute__(package, attribute)

    vars(package)["__getattr__"] = missing
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, package)
