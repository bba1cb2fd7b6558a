"""Quicker ways through LangGraph and LangChain, which change nothing that a graph can see.

- `callbacks`: calling LangChain's handlers, when few or none listen.
- `steps`: what LangGraph does for each step.
- `nodes`: running a node, and writing its update.
- `saves`: handing a step's writes and checkpoint to the journal.
- `tokens`: taking a graph's tokens without waking its stream.
- `endings`: learning how a graph has ended, without streaming every step.

tests/unit/test_shortcuts.py compares the first three with the libraries' own ways.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from interlock.state.db.langgraph.shortcuts import callbacks, nodes, saves, steps


@contextmanager
def taking_shortcuts() -> Iterator[None]:
    """Have the libraries take the first four throughout this process, during the block."""
    with ExitStack() as undoing:
        for module in (callbacks, steps, nodes, saves):
            for owner, name, shortcut in module.SHORTCUTS:
                undoing.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, shortcut)
        yield
