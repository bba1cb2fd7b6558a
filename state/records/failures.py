"""A failed run's error: how it is stored, and how much of it each viewer reads.

It is stored as `error` (the exception's class), `message` (a sentence for any user) and, where
there is more to say, `detail` (for builders and admins).
"""

from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError, NotFoundError, SetupError
from interlock.state.base.json_data import clean_text
from interlock.state.records.runs import Target

Failure = dict[str, str]

STEP_FAILED = "The step failed."
"""Stands in for an exception's own text in a stored agent's LangGraph tasks."""

_MAX_CHARACTERS = 4000


def is_users_graph(target: Target) -> bool:
    """Whether the run executes a graph in code, whose exceptions its own clients expect."""
    return bool(target.graphs) and not (target.agents or target.role)


def failure_of(error: BaseException, target: Target) -> Failure:
    """Return what to store of the exception that ended a run of this target."""
    kind = type(error).__name__
    message = str(error)
    detail = error.detail if isinstance(error, InterlockError) else ""
    if not is_users_graph(target):
        if isinstance(error, NotFoundError | SetupError):
            message = f"The agent {target.name} needs something that is not set up."
            detail = error.in_full
        elif not isinstance(error, InterlockError):
            message = f"The agent {target.name} failed because of an unexpected error."
            detail = f"{kind}: {error}"
    failure = {"error": kind, "message": _storable(message)}
    if detail:
        failure["detail"] = _storable(detail)
    return failure


def shown_to(viewer: Caller | None, sentence: str, detail: str | None) -> str:
    """Return the sentence, followed by the detail if the viewer is a builder or an admin."""
    if detail and viewer and viewer.is_builder:
        return f"{sentence} {detail}"
    return sentence


def failure_view(failure: Failure, viewer: Caller | None) -> Failure:
    """Return a stored failure as LangGraph's clients expect it: `error` and `message`."""
    message = shown_to(viewer, failure["message"], failure.get("detail"))
    return {"error": failure["error"], "message": message}


def _storable(text: str) -> str:
    return clean_text(text)[:_MAX_CHARACTERS]
