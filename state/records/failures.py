"""A failed run's error: how it is stored, and how much of it each viewer reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError, NotFoundError, SetupError
from interlock.state.base.json_data import clean_text

STEP_FAILED = "The step failed."
"""Stands in for an exception's own text in a stored agent's LangGraph tasks."""

_MAX_CHARACTERS = 4000


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a run failed."""

    kind: str
    """The name of the exception's class. It is stored, and sent to clients, as `error`."""
    message: str
    """A sentence for any user."""
    detail: str = ""
    """More about the cause, for builders and admins only."""

    @classmethod
    def from_exception(cls, error: BaseException, *, agent: str, verbatim: bool) -> Self:
        """Return the failure that describes the exception that ended an agent's run.

        Unless `verbatim`, text that was not written for users goes into the detail.
        """
        kind = type(error).__name__
        message = str(error)
        detail = error.detail if isinstance(error, InterlockError) else ""
        if not verbatim:
            if isinstance(error, NotFoundError | SetupError):
                message = f"The agent {agent} needs something that is not set up."
                detail = error.in_full
            elif not isinstance(error, InterlockError):
                message = f"The agent {agent} failed because of an unexpected error."
                detail = f"{kind}: {error}"
        return cls(kind, _storable(message), _storable(detail or ""))

    @classmethod
    def from_stored(cls, stored: Mapping[str, str]) -> Self:
        """Return the failure that a run's `error` column holds."""
        return cls(stored["error"], stored["message"], stored.get("detail", ""))

    def to_stored(self) -> dict[str, str]:
        """Return the JSON for a run's `error` column."""
        stored = {"error": self.kind, "message": self.message}
        if self.detail:
            stored["detail"] = self.detail
        return stored

    def is_a(self, error_class: type[BaseException]) -> bool:
        """Return whether the exception was of exactly this class. A subclass does not count."""
        return self.kind == error_class.__name__

    @property
    def summary(self) -> str:
        """The message, or the name of the exception's class if it had no message."""
        return self.message or self.kind


def shown_to(viewer: Caller | None, sentence: str, detail: str | None) -> str:
    """Return the sentence, followed by the detail if the viewer is a builder or an admin."""
    if detail and viewer and viewer.is_builder:
        return f"{sentence} {detail}"
    return sentence


def failure_view(failure: Failure, viewer: Caller | None) -> dict[str, str]:
    """Return a failure as LangGraph's clients expect it: `error` and `message`."""
    return {"error": failure.kind, "message": shown_to(viewer, failure.message, failure.detail)}


def _storable(text: str) -> str:
    """Return the text without characters that Postgres refuses, and cut to the longest kept."""
    return clean_text(text)[:_MAX_CHARACTERS]
