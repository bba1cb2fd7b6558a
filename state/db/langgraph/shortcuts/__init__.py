"""Quicker ways through LangGraph and LangChain, which change nothing that a graph can see.

- `callbacks`: calling LangChain's handlers, when few or none listen.
- `steps`: what LangGraph does for each step.
- `tokens`: taking a graph's tokens without waking its stream.
- `endings`: learning how a graph has ended, without streaming every step.

tests/unit/test_shortcuts.py compares the first two with the libraries' own ways.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from interlock.state.db.langgraph.shortcuts import callbacks, steps


@contextmanager
def taking_shortcuts() -> Iterator[None]:
    """Have the libraries use `callbacks` and `steps` throughout this process, during the block."""
    with ExitStack() as undoing:
        for owner, name, shortcut in [*callbacks.SHORTCUTS, *steps.SHORTCUTS]:
            undoing.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, shortcut)
        yield
